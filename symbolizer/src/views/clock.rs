//! Moments of a run, as the reader's clock shows them.

use std::ops::Range;
use std::time::Duration;

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use crate::profile::Run;
use crate::units::Timestamp;

const SECOND: u64 = 1_000_000_000;
/// Lengths at which a timeline's steps start on round times, in milliseconds.
const ROUND_STEPS: [u64; 19] = [
    100, 200, 500, 1000, 2000, 5000, 10_000, 15_000, 30_000, 60_000, 120_000, 300_000, 600_000,
    900_000, 1_800_000, 3_600_000, 7_200_000, 21_600_000, 86_400_000,
];

pub(crate) fn zone() -> TimeZone {
    match cfg!(test) {
        true => TimeZone::UTC,
        false => TimeZone::system(),
    }
}

pub(crate) fn local(unix_ns: u64) -> ZonedDateTime {
    let time = jiff::Timestamp::from_nanosecond(unix_ns.into());
    time.unwrap_or_default().to_zoned_datetime(zone())
}

/// `2026-12-27 03:10:05 to 03:15:00 CET`
pub(crate) fn between(unix_ns: Range<u64>) -> String {
    let [from, to] = [unix_ns.start, unix_ns.end].map(local);
    let rest = match from.date() == to.date() {
        true => "%T %Z",
        false => "%F %T %Z",
    };
    format!("{} to {}", from.strftime("%F %T"), to.strftime(rest))
}

/// The same for a part of a run, if that has a date.
pub(crate) fn span(run: &Run, times: &Range<Timestamp>) -> Option<String> {
    Some(between(run.unix_ns(times.start)?..run.unix_ns(times.end)?))
}

/// `03:10:05`, with as much more as tells apart the moments of `whole`. A run with no date has `12.5 s`.
pub(crate) fn moment(run: &Run, time: Timestamp, whole: &Range<Timestamp>) -> String {
    let Some(unix_ns) = run.unix_ns(time) else {
        return format!("{:.1} s", time.since(run.started).as_secs_f64());
    };
    let format = match whole.end.since(whole.start).as_secs() {
        ..30 => "%T%.1f",
        30..86_400 => "%T",
        _ => "%m-%d %R",
    };
    local(unix_ns).strftime(format).to_string()
}

/// The round times that cut `span` into about `most` steps, or fewer. No step is much shorter than the rest.
pub(crate) fn edges(
    run: &Run,
    span: &Range<Timestamp>,
    most: u64,
) -> impl Iterator<Item = Timestamp> + use<> {
    let least = span.end.0.saturating_sub(span.start.0) / most.max(1);
    let mut steps = ROUND_STEPS.iter().map(|step| step * 1_000_000);
    let step = steps.find(|&step| step >= least).unwrap_or(least);
    let on_the_clock = run.unix_ns(span.start).map(|unix_ns| {
        let offset = i64::from(local(unix_ns).offset().seconds()) * SECOND.cast_signed();
        unix_ns.saturating_add_signed(offset)
    });
    let past = on_the_clock.unwrap_or(span.start.0.saturating_sub(run.started.0)) % step;
    let (step, half) = (Duration::from_nanos(step), Duration::from_nanos(step / 2));
    let Range { start, end } = *span;
    let first = start + step - Duration::from_nanos(past);
    std::iter::successors(Some(first), move |&edge| Some(edge + step))
        .take_while(move |&edge| edge + half < end)
        .filter(move |&edge| start + half <= edge)
}

#[cfg(test)]
#[test]
fn steps_start_on_round_times_and_none_is_a_sliver() {
    let run = Run {
        started: Timestamp(7 * SECOND),
        started_unix_ns: 1_700_000_039 * SECOND,
        ..Run::default()
    };
    let whole = run.started..run.started + Duration::from_secs(200);
    let edges = edges(&run, &whole, 5).map(|edge| moment(&run, edge, &whole));
    assert_eq!(Vec::from_iter(edges), ["22:15:00", "22:16:00"]);
    assert_eq!(
        span(&run, &whole).unwrap(),
        "2023-11-14 22:13:59 to 22:17:19 UTC"
    );
}
