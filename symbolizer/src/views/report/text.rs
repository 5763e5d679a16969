//! The report for people.

use std::io::{self, Write};

use super::{Options, header, table};
use crate::profile::{
    FunctionId, Functions, JitFile, JitFormat, Order, Profile, ProfiledFunction, Selection, Usage,
    Weight,
};
use crate::text::printable;
use crate::views::grid::{Column, Fit};
use crate::views::label::{self, percent};
use crate::views::shorten::shorten;

/// How many JIT functions are shown for their total time alone, and from which part of it.
const JIT_CALLERS: usize = 20;
const JIT_CALLER_PART: u64 = 20;
/// A table that is cut anyway drops its rows of a single sample, beyond this many rows.
const MIN_ROWS: usize = 10;
const MAX_JIT_FILES: usize = 20;

const SHARE: Column = Column("SHARE", Fit::Number, 0);
const SAMPLES: Column = Column("SAMPLES", Fit::Number, 3);
const KIND: Column = Column("KIND", Fit::Word, 5);
const FUNCTION: Column = Column("FUNCTION", Fit::Name(30), 0);
const SOURCE: Column = Column("SOURCE", Fit::Tail(16), 2);
const MEANING: Column = Column("MEANING", Fit::Head(30), 2);

/// A function, or one of its lines.
struct Row {
    function: FunctionId,
    weight: Weight,
    delegated: Option<u64>,
    source: String,
}

impl Row {
    /// What it ranks by.
    fn standing(&self) -> Weight {
        Weight {
            own: self.delegated.unwrap_or(self.weight.own),
            ..self.weight
        }
    }
}

pub(crate) fn write_text(
    out: &mut impl Write,
    functions: &Functions,
    options: &Options,
) -> io::Result<()> {
    let mut page = Page {
        out,
        functions,
        selection: functions.selection,
        total: functions.selection.total(),
        options,
    };
    header::write(page.out, page.selection)?;
    if options.lines {
        page.lines()?;
    } else if options.callers.is_empty() && options.callees.is_empty() {
        page.functions()?;
    }
    for &id in &options.callers {
        page.neighbours("Callers", id, functions.callers(id))?;
    }
    for &id in &options.callees {
        page.neighbours("Callees", id, functions.callees(id))?;
    }
    page.unnamed()?;
    page.cuts()?;
    page.jit_files()
}

struct Page<'a, W> {
    out: &'a mut W,
    functions: &'a Functions<'a>,
    selection: &'a Selection<'a>,
    total: u64,
    options: &'a Options,
}

impl<W: Write> Page<'_, W> {
    fn group(&self, function: &ProfiledFunction) -> String {
        let row = &self.selection.groups()[function.group_id.index()];
        label::group(self.selection.profile, row)
    }

    fn table<const N: usize>(
        &mut self,
        columns: [Column; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> io::Result<()> {
        table::write(self.out, columns, rows, self.options.room)
    }

    fn is_waiting(&self) -> bool {
        self.selection.filter.events.has_waits()
    }

    fn weights(&self) -> Column {
        Column(label::cell_title(self.selection.measure), Fit::Number, 3)
    }

    fn name(&self, function: &ProfiledFunction) -> String {
        match self.options.limit {
            Some(_) => label::short_name(function),
            None => label::full_name(function),
        }
    }

    fn rows(&mut self, rows: impl Iterator<Item = Row>) -> io::Result<()> {
        let rows = rows.map(|row| {
            let function = &self.functions[row.function];
            [
                label::own_share(row.weight, row.delegated, self.total),
                percent(row.weight.total, self.total),
                label::cell(self.selection.measure, row.standing().own),
                self.group(function),
                label::tier(function).into(),
                self.name(function),
                row.source,
            ]
        });
        let rows: Vec<_> = rows.collect();
        let columns = [
            Column("SELF", Fit::Number, 0),
            Column("TOTAL", Fit::Number, 1),
            self.weights(),
            Column(
                label::groups_title(self.selection.filter.group_by),
                Fit::Tail(12),
                4,
            ),
            KIND,
            FUNCTION,
            SOURCE,
        ];
        self.table(columns, rows)
    }

    /// How many of `rows` rows to show.
    fn shown(&self, rows: usize) -> usize {
        self.options.limit.map_or(rows, |limit| rows.min(limit))
    }

    fn rest(&mut self, rows: usize) -> io::Result<()> {
        let rest = rows - self.shown(rows);
        table::write_rest(self.out, rest)
    }

    /// Writes the head of `ranked`, and returns how many rows that is.
    fn ranking<T>(&mut self, ranked: &[T], row: impl Fn(&T) -> Row) -> io::Result<usize> {
        let (order, mut shown) = (self.options.order, self.shown(ranked.len()));
        if shown < ranked.len() {
            let measure = self.selection.measure;
            let is_repeated = |item: &T| measure.count(order.key(row(item).standing()).0.0) > 1;
            shown = shown.min(ranked.partition_point(is_repeated).max(MIN_ROWS));
        }
        // Most of the functions on a waiting stack are charged with nothing.
        if self.is_waiting() && self.options.limit.is_some() {
            shown = ranked[..shown].partition_point(|it| order.key(row(it).weight).0.0 > 0);
        }
        writeln!(self.out)?;
        self.rows(ranked[..shown].iter().map(&row))?;
        if let rest @ [_, ..] = &ranked[shown..] {
            let share = percent(rest.iter().map(|it| row(it).weight.own).sum(), self.total);
            writeln!(
                self.out,
                "... and {} more, with {share} of the samples",
                rest.len()
            )?;
        }
        if ranked[..shown].iter().any(|it| row(it).delegated.is_some()) {
            writeln!(self.out, "{}", label::DELEGATED)?;
        }
        Ok(shown)
    }

    fn functions(&mut self) -> io::Result<()> {
        let functions = self.functions;
        let ranked = functions.ranked_for_tables(self.options.order);
        let row = |&id: &FunctionId| Row {
            function: id,
            weight: functions[id].weight,
            delegated: functions[id].delegated(),
            source: label::source(&functions[id]),
        };
        let hidden = &ranked[self.ranking(&ranked, row)?..];

        // A function that only calls others would not show at all by its own time.
        let is_heavy = |id: &FunctionId| {
            let function = &functions[*id];
            function.is_runtimes()
                && function.name.is_ok()
                && (function.usage == Usage::Program || !self.is_waiting())
                && function.weight.total >= self.total.div_ceil(JIT_CALLER_PART)
        };
        let mut callers: Vec<_> = hidden.iter().copied().filter(is_heavy).collect();
        if callers.is_empty() || self.options.order == Order::Total {
            return Ok(());
        }
        callers.sort_by_key(|&id| Order::Total.key(functions[id].weight));
        callers.truncate(JIT_CALLERS);
        writeln!(self.out, "\nMore JIT functions, by total time:")?;
        self.rows(callers.iter().map(row))
    }

    fn lines(&mut self) -> io::Result<()> {
        let lines = self.functions.lines(self.options.order);
        self.ranking(&lines, |row| Row {
            function: row.function,
            weight: row.weight,
            delegated: None,
            source: format!("{}:{}", printable(&row.source.file), row.source.line),
        })?;
        match self.total - lines.iter().map(|row| row.weight.own).sum::<u64>() {
            0 => Ok(()),
            rest => writeln!(
                self.out,
                "No line is known for {} ({}). Lines come from a jitdump's debug records and from debug info; a perf map has none.",
                label::amount(self.selection.measure, rest),
                percent(rest, self.total),
            ),
        }
    }

    fn neighbours(
        &mut self,
        title: &str,
        id: FunctionId,
        rows: Vec<(FunctionId, u64)>,
    ) -> io::Result<()> {
        let function = &self.functions[id];
        let Weight { own, total } = function.weight;
        let (names, process) = (label::title(function), self.group(function));
        let measure = self.selection.measure;
        writeln!(
            self.out,
            "\n{title} of {names} in {process} ({}, {} in itself):",
            label::amount(measure, total),
            label::cell(measure, own),
        )?;
        if rows.is_empty() {
            return writeln!(self.out, "none was sampled");
        }
        let shown = rows[..self.shown(rows.len())]
            .iter()
            .map(|&(other, samples)| {
                let other = &self.functions[other];
                [
                    percent(samples, total),
                    label::cell(measure, samples),
                    label::tier(other).into(),
                    self.name(other),
                    label::source(other),
                ]
            });
        let shown: Vec<_> = shown.collect();
        self.table([SHARE, self.weights(), KIND, FUNCTION, SOURCE], shown)?;
        self.rest(rows.len())
    }

    fn unnamed(&mut self) -> io::Result<()> {
        let reasons = self.selection.unnamed();
        if reasons.is_empty() {
            return Ok(());
        }
        let all = self.selection.sample_count();
        let rows = reasons.into_iter().map(|(reason, samples)| {
            [
                percent(samples, all),
                samples.to_string(),
                reason.key().into(),
                reason.explanation().into(),
            ]
        });
        writeln!(self.out, "\nSamples with no name:")?;
        self.table(
            [SHARE, SAMPLES, Column("REASON", Fit::Word, 0), MEANING],
            rows,
        )
    }

    fn cuts(&mut self) -> io::Result<()> {
        let cuts = self.selection.cuts(label::of_frame);
        if cuts.is_empty() {
            return Ok(());
        }
        let all = self.selection.sample_count();
        let rows = cuts.into_iter().map(|row| {
            let commonest = row.ends_in.into_iter().next();
            [
                percent(row.samples, all),
                row.samples.to_string(),
                row.cause.key().into(),
                row.cause.explanation().into(),
                commonest
                    .map(|(name, _)| shorten(&name, label::MAX_WIDTH).into_owned())
                    .unwrap_or_default(),
            ]
        });
        writeln!(self.out, "\nSamples with a cut stack:")?;
        let [cause, end] = [
            Column("CAUSE", Fit::Word, 0),
            Column("MOST END IN", Fit::Name(20), 1),
        ];
        self.table([SHARE, SAMPLES, cause, MEANING, end], rows)
    }

    fn jit_files(&mut self) -> io::Result<()> {
        let processes = self.selection.processes();
        let files = processes
            .iter()
            .flat_map(|row| row.process.jit_files.iter().map(|file| (row.process, file)));
        let mut files: Vec<_> = files.collect();
        if files.is_empty() {
            return Ok(());
        }
        files.sort_by_key(|(_, file)| file.damaged == 0);
        let shown = self
            .options
            .limit
            .map_or(files.len(), |_| files.len().min(MAX_JIT_FILES));
        let profile = self.selection.profile;
        let rows = files[..shown].iter().map(|(process, file)| {
            let (loads, damaged) = (file.loads.to_string(), file.damaged.to_string());
            [
                loads,
                damaged,
                label::process(process),
                describe(file, profile),
            ]
        });
        writeln!(self.out, "\nJIT files:")?;
        let columns = [
            Column("LOADS", Fit::Number, 0),
            Column("DAMAGED", Fit::Number, 0),
            Column("PROCESS", Fit::Tail(12), 1),
            Column("FILE", Fit::Tail(30), 0),
        ];
        self.table(columns, rows)?;
        table::write_rest(self.out, files.len() - shown)
    }
}

/// The path, and for a map that did not change during the run, how old it was.
fn describe(file: &JitFile, profile: &Profile) -> String {
    let path = printable(&file.path);
    let written = file.written.filter(|_| file.format == JitFormat::PerfMap);
    let Some(age) = written
        .map(|time| profile.run().started.since(time).as_secs())
        .filter(|&age| age > 0)
    else {
        return path.into_owned();
    };
    let age = match age {
        ..120 => format!("{age} s"),
        120..7200 => format!("{} min", age / 60),
        7200.. => format!("{} h", age / 3600),
    };
    format!("{path} (last written {age} before the run)")
}
