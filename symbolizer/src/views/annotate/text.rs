//! A listing as plain text.

use std::io::{self, Write};

use super::{Instruction, Listing, Row, Source};
use crate::profile::{FunctionId, Functions, Measure, Order, Weight};
use crate::text::printable;
use crate::views::grid::{Column, Fit};
use crate::views::label::{self, count, percent};
use crate::views::report::table;

const MAX_CANDIDATES: usize = 20;
const MAX_OTHER_VERSIONS: usize = 8;
/// Where remarks begin, from the start of the instruction.
const REMARK_COLUMN: usize = 32;

/// With `others`, also tells of the function's other versions.
pub(crate) fn write_text(
    out: &mut impl Write,
    functions: &Functions,
    listing: &Listing,
    others: bool,
) -> io::Result<()> {
    write_header(out, functions, listing, others)?;
    let measure = functions.selection.measure;
    let title = label::cell_title(measure);
    match listing.symbol.is_bytecode() {
        true => writeln!(out, "\n TOTAL    SELF  {title:>7}    LINE  SOURCE")?,
        false => writeln!(out, "\n  SELF  {title:>7}  CALLED  OFFSET  INSTRUCTION")?,
    }
    for row in &listing.rows {
        match row {
            Row::Source(source) => match source.weight {
                Some(weight) => write_line(out, source, weight, (measure, listing.weight.total))?,
                None => write_source(out, source)?,
            },
            Row::Instruction(instruction) => {
                write_instruction(out, instruction, (measure, listing.weight.own))?
            }
        }
    }
    Ok(())
}

fn write_header(
    out: &mut impl Write,
    functions: &Functions,
    listing: &Listing,
    others: bool,
) -> io::Result<()> {
    let (function, versions) = (
        &functions[listing.function],
        functions.versions(listing.function),
    );
    let process = functions.selection.profile.process(function.process);
    writeln!(
        out,
        "{} in {}",
        label::title(function),
        label::process(process)
    )?;
    let name = printable(&listing.symbol.name);
    let version = format!("Version {} of {}", listing.version + 1, versions.len());
    let host = if versions[listing.version].is_inlined {
        "within "
    } else {
        ""
    };
    let measure = functions.selection.measure;
    let size = count(listing.size as u64, "byte");
    match listing.symbol.is_bytecode() {
        true => writeln!(out, "{version}: {name}, {size} of bytecode")?,
        false => writeln!(
            out,
            "{version}: {host}{name}, {size} at {}",
            listing.address
        )?,
    }
    writeln!(
        out,
        "{} in this code ({} of the profile), and {} in what it calls",
        label::amount(measure, listing.weight.own),
        percent(listing.weight.own, functions.selection.total()),
        label::cell(measure, listing.weight.total - listing.weight.own),
    )?;
    if !others || versions.len() < 2 {
        return Ok(());
    }
    let mut rest: Vec<_> = (1..)
        .zip(&versions)
        .filter(|(number, _)| *number != listing.version + 1)
        .collect();
    rest.sort_by_key(|(_, version)| Order::Own.key(version.weight));
    let started = functions.selection.profile.run().started;
    let rows = rest
        .iter()
        .take(MAX_OTHER_VERSIONS)
        .map(|(number, version)| {
            let [first, last] =
                [version.first, version.last].map(|time| time.since(started).as_secs_f64());
            [
                number.to_string(),
                label::cell(measure, version.weight.own),
                format!("{first:.2}..{last:.2}"),
                printable(&version.symbol.name).into(),
            ]
        });
    writeln!(
        out,
        "\nOther versions, which --version N or --all-versions shows:"
    )?;
    let columns = [
        Column("N", Fit::Number, 0),
        Column(label::cell_title(measure), Fit::Number, 0),
        Column("SECONDS", Fit::Word, 1),
        Column("NAME", Fit::Head(20), 0),
    ];
    table::write(out, columns, rows, None)?;
    table::write_rest(out, rest.len().saturating_sub(MAX_OTHER_VERSIONS))
}

fn write_source(out: &mut impl Write, source: &Source) -> io::Result<()> {
    let Some(place) = &source.place else {
        return writeln!(out, "{:25}(no source)", "");
    };
    let file = printable(place.file.rsplit('/').next().unwrap_or_default());
    let line = format!(
        "{:25}{file}:{}  {}",
        "",
        place.line,
        source.text.as_deref().unwrap_or("")
    );
    writeln!(out, "{}", line.trim_end())
}

/// A line of an interpreted function. Much of its time is in the interpreter's own functions, so both
/// shares are of the function's total.
fn write_line(
    out: &mut impl Write,
    source: &Source,
    weight: Weight,
    (measure, whole): (Measure, u64),
) -> io::Result<()> {
    let cell = |samples: u64, text: String| if samples > 0 { text } else { String::new() };
    let [total, own] = [weight.total, weight.own].map(|it| cell(it, percent(it, whole)));
    let samples = cell(weight.total, label::cell(measure, weight.total));
    let (number, text) = match &source.place {
        Some(place) => (place.line.to_string(), source.text.as_deref().unwrap_or("")),
        None => (String::new(), "(no source)"),
    };
    let line = format!("{total:>6}  {own:>6}  {samples:>7}  {number:>6}  {text}");
    writeln!(out, "{}", line.trim_end())
}

fn write_instruction(
    out: &mut impl Write,
    instruction: &Instruction,
    (measure, whole): (Measure, u64),
) -> io::Result<()> {
    let Instruction {
        offset,
        text,
        remark,
        weight,
        is_target,
    } = instruction;
    let number = |samples: u64| {
        if samples == 0 {
            String::new()
        } else {
            label::cell(measure, samples)
        }
    };
    let share = if weight.own == 0 {
        String::new()
    } else {
        percent(weight.own, whole)
    };
    let (own, called) = (number(weight.own), number(weight.total - weight.own));
    let offset = format!("{}{offset:x}", if *is_target { ">" } else { "" });
    write!(out, "{share:>6}  {own:>7}  {called:>6}  {offset:>6}  ")?;
    match remark {
        Some(remark) => writeln!(out, "{text:<REMARK_COLUMN$} ; {remark}"),
        None => writeln!(out, "{text}"),
    }
}

/// A numbered table of the functions that a name could mean.
pub(crate) fn write_candidates(
    out: &mut impl Write,
    functions: &Functions,
    candidates: &[FunctionId],
    room: Option<usize>,
) -> io::Result<()> {
    let rows = (1..)
        .zip(candidates)
        .take(MAX_CANDIDATES)
        .map(|(number, &id): (usize, _)| {
            let function = &functions[id];
            [
                number.to_string(),
                label::cell(functions.selection.measure, function.weight.own),
                label::cell(functions.selection.measure, function.weight.total),
                label::process(functions.selection.profile.process(function.process)),
                label::short_name(function),
                label::source(function),
            ]
        });
    let columns = [
        Column("N", Fit::Number, 0),
        Column("SELF", Fit::Number, 2),
        Column("TOTAL", Fit::Number, 1),
        Column("PROCESS", Fit::Tail(12), 0),
        Column("FUNCTION", Fit::Name(24), 0),
        Column("SOURCE", Fit::Tail(12), 0),
    ];
    table::write(out, columns, rows, room)?;
    table::write_rest(out, candidates.len().saturating_sub(MAX_CANDIDATES))
}
