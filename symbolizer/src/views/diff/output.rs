//! A comparison as a table for people, or as JSON for programs.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Change, Diff, Share, Shares};
use crate::profile::Selection;
use crate::text::printable;
use crate::views::clock;
use crate::views::grid::{Column, Fit};
use crate::views::label;
use crate::views::report::table;

const VERSION: u32 = 1;

fn describe(selection: &Selection) -> String {
    let (run, length) = (selection.profile.run(), selection.length());
    let when = clock::span(run, &selection.span());
    format!(
        "{}\n        {}: {}, {}",
        printable(&run.target),
        when.unwrap_or_else(|| label::duration(length)),
        label::amount(selection.measure, selection.total()),
        label::load(selection.measure, selection.total(), length),
    )
}

pub(crate) fn write_text(
    out: &mut impl Write,
    diff: &Diff,
    limit: Option<usize>,
    room: Option<usize>,
) -> io::Result<()> {
    let [before, after] = diff.selections.map(describe);
    writeln!(out, "Before: {before}\nAfter:  {after}")?;
    let event = diff.selections[1].filter.events;
    let event = printable(event.name(diff.selections[1].profile.run()));
    match diff.changes.iter().filter(|it| it.is_significant()).count() {
        0 => write!(out, "No function's share of {event} changed")?,
        count => write!(
            out,
            "The share of {event} changed in {}",
            label::count(count as u64, "function")
        )?,
    }
    writeln!(out, " beyond sampling error.\n")?;
    let moved = diff.changes.iter().filter(|it| it.change != 0.0);
    let shown = moved.clone().take(limit.unwrap_or(usize::MAX));
    let columns = [
        Column("CHANGE", Fit::Number, 0),
        Column("BEFORE", Fit::Number, 0),
        Column("AFTER", Fit::Number, 0),
        Column("GROUP", Fit::Head(10), 1),
        Column("FUNCTION", Fit::Name(24), 0),
        Column("SOURCE", Fit::Tail(12), 2),
    ];
    let rows = shown
        .clone()
        .map(|it| row(it, diff.compared, limit.is_some()));
    match diff.changes.iter().all(|it| it.group.is_empty()) {
        true => table::write(out, ungrouped(columns), rows.map(ungrouped), room)?,
        false => table::write(out, columns, rows, room)?,
    }
    table::write_rest(out, moved.count() - shown.count())?;
    writeln!(out, "\n~ marks a change that lies within sampling error.")
}

fn ungrouped<T>([change, before, after, _, function, source]: [T; 6]) -> [T; 5] {
    [change, before, after, function, source]
}

fn row(change: &Change, compared: Share, is_short: bool) -> [String; 6] {
    let mark = if change.is_significant() { "" } else { "~" };
    let percent = |shares: Shares| format!("{:.1}%", shares.by(compared) * 100.0);
    [
        format!("{mark}{:+.1}", change.change * 100.0),
        percent(change.before),
        percent(change.after),
        change.group.clone(),
        match is_short {
            true => label::short_name(change.function),
            false => label::full_name(change.function),
        },
        label::source(change.function),
    ]
}

/// Writes one object on one line.
pub(crate) fn write_json(
    out: &mut impl Write,
    diff: &Diff,
    limit: Option<usize>,
) -> io::Result<()> {
    let [before, after] = diff.selections.map(|selection| {
        let (run, span) = (selection.profile.run(), selection.span());
        json!({
            "target": printable(&run.target),
            "event": printable(selection.filter.events.name(run)),
            "started": run.unix_ns(span.start).map(|it| it as f64 / 1e9),
            "duration": selection.length().as_secs_f64(),
            "samples": selection.sample_count(),
            "seconds": selection.measure.time(selection.total()).map(|it| it.as_secs_f64()),
        })
    });
    let changes = diff.changes.iter().take(limit.unwrap_or(usize::MAX));
    let functions: Vec<_> = changes.map(function).collect();
    let all =
        json!({ "version": VERSION, "before": before, "after": after, "functions": functions });
    serde_json::to_writer(&mut *out, &all)?;
    writeln!(out)
}

fn function(change: &Change) -> Value {
    let shares = |it: Shares| json!({ "self": it.own, "total": it.total, "charged": it.charged });
    let function = change.function;
    json!({
        "name": label::name(function),
        "file": function.file.map(printable),
        "line": function.line,
        "kind": label::kind(function.kind),
        "module": function.module.map(|module| printable(&module.path)),
        "group": Some(&change.group).filter(|group| !group.is_empty()),
        "before": shares(change.before),
        "after": shares(change.after),
        "change": change.change,
        "error": change.error,
        "significant": change.is_significant(),
    })
}
