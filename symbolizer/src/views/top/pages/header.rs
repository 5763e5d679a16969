//! The updates above every page, most important first.

use crate::profile::Completeness;
use crate::text::printable;
use crate::views::top::data::{Overview, Span};
use crate::views::top::words::{count, duration, head, mebibytes, percent};

const MAX_TARGET_WIDTH: usize = 60;

/// The time of day at the end of the span.
pub(in crate::views::top) fn clock(overview: &Overview) -> Option<String> {
    let (run, end) = (&overview.run, overview.times.end);
    let now = std::time::Duration::from_nanos(run.started_unix_ns) + end.since(run.started);
    let [hour, minute, second] =
        [(3600, 24), (60, 60), (1, 60)].map(|(unit, wrap)| now.as_secs() / unit % wrap);
    (run.started_unix_ns > 0).then(|| format!("{hour:02}:{minute:02}:{second:02} UTC"))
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

pub(in crate::views::top) fn counts(overview: &Overview, span: Span) -> Vec<String> {
    let (counts, length) = (overview.counts, duration(overview.length()));
    let mut updates = vec![
        match span {
            Span::Recent => format!("last {length}"),
            Span::Whole => format!("whole {length}"),
        },
        count(counts.total, "sample"),
        format!("{:.0}% CPU", overview.cpu(counts.total)),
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
