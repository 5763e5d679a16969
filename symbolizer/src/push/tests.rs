use std::time::Duration;

use super::intervals::Intervals;
use crate::profile::testing::{SECOND, correction, jit, sample, unnamed};
use crate::profile::{Filter, Profile, Reason, Record, Run, Status};
use crate::units::Timestamp;

fn every_ten_seconds() -> Intervals {
    Intervals::new(&Run::default(), Duration::from_secs(10))
}

/// Its span in seconds, and its samples' names.
fn describe(profile: &Profile) -> String {
    let (all, stacks) = (Filter::everything(), profile.stacks());
    let names = profile
        .samples(&all)
        .map(|it| stacks.frame(stacks.leaf(it.stack)).label());
    let span = profile.select(&all).span();
    let names = Vec::from_iter(names).join(" ");
    format!("{}..{} {names}", span.start.0 / SECOND, span.end.0 / SECOND)
}

/// What has become due by `second`.
fn tick(intervals: &mut Intervals, second: u64) -> Vec<String> {
    intervals.apply(&Record::Status(Status {
        time: Timestamp(second * SECOND),
        ..Status::default()
    }));
    let due = std::iter::from_fn(|| intervals.take_due());
    due.map(|it| describe(&it)).collect()
}

#[test]
fn an_interval_waits_for_late_names_and_later_ones_are_counted() {
    let mut intervals = every_ten_seconds();
    for (second, address) in [(8, 1), (9, 2), (11, 2)] {
        let frames = [unnamed(Reason::NotAnnounced, address)];
        intervals.apply(&sample(1, second * SECOND, &frames));
    }
    assert_eq!(tick(&mut intervals, 14), [""; 0]);
    intervals.apply(&correction(1, 8 * SECOND..=8 * SECOND, &jit("soon", 1)));
    assert_eq!(
        tick(&mut intervals, 15),
        ["0..10 soon [unknown: not-announced]"]
    );
    assert_eq!(intervals.late_corrections, 0);

    intervals.apply(&correction(1, 9 * SECOND..=11 * SECOND, &jit("late", 2)));
    assert_eq!(tick(&mut intervals, 25), ["10..20 late"]);
    assert_eq!(intervals.late_corrections, 1);
}

#[test]
fn a_straggler_goes_with_the_next_interval_and_a_long_pause_makes_no_empty_ones() {
    let mut intervals = every_ten_seconds();
    assert_eq!(tick(&mut intervals, 16), ["0..10 "]);
    intervals.apply(&sample(1, 3 * SECOND, &[jit("slow", 1)]));
    intervals.apply(&sample(1, 1003 * SECOND, &[jit("after", 2)]));
    assert_eq!(tick(&mut intervals, 1004), ["10..20 slow"]);
    let rest = Vec::from_iter(intervals.take_rest().iter().map(describe));
    assert_eq!(rest, ["1000..1004 after"]);
}

#[test]
fn an_interval_with_very_many_samples_ends_early() {
    let (mut intervals, frames) = (every_ten_seconds(), [jit("f", 1)]);
    (0..250_000).for_each(|time| intervals.apply(&sample(1, time, &frames)));
    let count = |it: Profile| it.samples(&Filter::everything()).count();
    let counts = Vec::from_iter(intervals.take_rest().into_iter().map(count));
    assert_eq!(counts, [100_000, 100_000, 50_000]);
}
