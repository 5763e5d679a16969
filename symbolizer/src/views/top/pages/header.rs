//! The updates above every page, most important first.

use crate::profile::{Completeness, Events};
use crate::text::printable;
use crate::views::clock;
use crate::views::label;
use crate::views::top::data::{Overview, Scope, Span};
use crate::views::top::words::{count, duration, head, mebibytes, percent};

const MAX_TARGET_WIDTH: usize = 60;

/// The time of day at the end of the span.
pub(in crate::views::top) fn clock(overview: &Overview) -> Option<String> {
    let end = clock::local(overview.run.unix_ns(overview.times.end)?);
    Some(end.strftime("%T %Z").to_string())
}

/// The target, then how it is sampled.
pub(in crate::views::top) fn run(overview: &Overview) -> Vec<String> {
    let run = &overview.run;
    let target = head(&printable(&run.target), MAX_TARGET_WIDTH).into_owned();
    let mut updates = vec![target];
    updates.extend((run.frequency > 0).then(|| format!("{} Hz", run.frequency)));
    updates.extend(run.hooks.map(|hooks| format!("{} hooks", hooks.name())));
    updates
}

pub(in crate::views::top) fn cost(overview: &Overview) -> Option<String> {
    let cost = overview.cost?;
    let memory = mebibytes(cost.resident_bytes);
    Some(format!("own {:.1}% CPU {memory}", cost.cpu))
}

pub(in crate::views::top) fn counts(overview: &Overview, scope: &Scope) -> Vec<String> {
    let (counts, length) = (overview.counts, duration(overview.length()));
    let mut updates = vec![
        match scope.span {
            _ if scope.between.is_some() => length,
            Span::Recent => format!("last {length}"),
            Span::Whole => format!("whole {length}"),
        },
        count(counts.total, "sample"),
        match overview.events {
            Events::Main if overview.run.counters.is_empty() => {
                format!("{:.0}% CPU", overview.load(overview.total))
            }
            events => format!(
                "{} {}",
                printable(events.name(&overview.run)),
                label::load(overview.measure, overview.total, overview.length())
            ),
        },
    ];
    let Completeness {
        complete,
        but_for_symbols,
    } = overview.completeness;
    if counts.total > 0 {
        let [complete, nearly] = [complete, but_for_symbols].map(|it| percent(it, counts.total));
        updates.push(match 100 * but_for_symbols < counts.total {
            true => format!("{complete} complete"),
            false => format!("{complete} complete, {nearly} lack only symbols"),
        });
    }
    let taken = overview.kept.saturating_add(overview.lost);
    updates.push(format!("{} lost", percent(overview.lost, taken)));
    updates.extend(backlog(overview));
    updates
}

pub(in crate::views::top) fn backlog(overview: &Overview) -> Option<String> {
    let left = Some(overview.backlog_bytes).filter(|&bytes| bytes > 0 && !overview.is_over)?;
    Some(format!("reading JIT files: {} left", mebibytes(left)))
}
