//! Says why a view has no samples, or which other view would tell more.

use std::time::Duration;

use crate::profile::{Event, Events, Filter, Run, Selection, Wait};
use crate::text::printable;
use crate::views::clock;
use crate::views::label::percent;

/// A target that used less of one CPU than this, for at least so long, has mostly waited.
const MOSTLY_WAITING: f64 = 0.25;
const LONG_ENOUGH: Duration = Duration::from_secs(1);

/// Why `selection` has no samples, and what to do about it. `None` if it has some.
pub(crate) fn why_empty(selection: &Selection) -> Option<String> {
    if selection.sample_count() > 0 {
        return None;
    }
    let (profile, events) = (selection.profile, selection.filter.events);
    let (run, seconds) = (profile.run(), profile.duration().as_secs_f64());
    let all = profile.select(&Filter {
        events,
        ..Filter::default()
    });
    let (lost, frequency) = (profile.status().lost.samples, run.frequency);
    Some(if let Some(busiest) = all.threads().first() {
        let dates = clock::span(run, &all.span()).map(|it| format!(" ({it})"));
        format!(
            "none of the {} samples passes the filter; they span 0..{seconds:.1} s{}, and the busiest thread is --pid {} --tid {}",
            all.sample_count(),
            dates.unwrap_or_default(),
            profile.process(busiest.thread.process).pid,
            busiest.thread.tid,
        )
    } else if profile.has_dropped() {
        "--ignore leaves out every sample; give more of the function's name".into()
    } else if let Some(other) = profile.samples(&Filter::everything()).next() {
        let other = match other.event {
            Event::Wait(_) => Events::OffCpu,
            event => Events::One(event),
        };
        format!(
            "the profile has no samples of {}; --event {} shows others",
            printable(events.name(run)),
            printable(other.name(run))
        )
    } else if lost > 0 {
        format!("the profile has no samples: all {lost} were lost; lower the rate with -F")
    } else if seconds * f64::from(frequency) < 1.0 {
        "the profile has no samples: it ended before the first was due; record for longer, or raise the rate with -F".into()
    } else {
        format!(
            "the profile has no samples: the target used next to no CPU in {seconds:.1} s at {frequency} Hz; record while it is busy, raise the rate with -F, or see where it waits with --off-cpu"
        )
    })
}

/// For a target that had so much `cpu` time in a run of this `length`, if that is little.
pub(crate) fn mostly_waited(run: &Run, cpu: Duration, length: Duration) -> Option<String> {
    let share = cpu.div_duration_f64(length);
    let is_target = run.hooks.is_some() && run.target != Run::ALL_PROCESSES;
    let remedy = match run.has_waits {
        true => "--event off-cpu shows where",
        false => "to see where, record it with --off-cpu",
    };
    // A run with no sample at all gets an error instead.
    let has_samples = run.has_waits || !cpu.is_zero();
    (is_target && length >= LONG_ENOUGH && share < MOSTLY_WAITING && has_samples).then(|| {
        let percent = (share * 100.0).ceil();
        format!("the target used {percent}% of a CPU, so it mostly waited; {remedy}")
    })
}

/// What another event, or another flag, would show.
pub(crate) fn other_view(selection: &Selection) -> Option<String> {
    let (filter, run) = (&selection.filter, selection.profile.run());
    if filter.events == Events::Main && !filter.picks_threads() {
        let cpu = selection.measure.time(selection.total())?;
        return mostly_waited(run, cpu, selection.length());
    }
    let (idle, total) = (
        selection.weight_of(Event::Wait(Wait::Idle)),
        selection.total(),
    );
    (idle > total / 10 && filter.events.single(run).is_none()).then(|| {
        let share = percent(idle, total);
        format!("{share} of this time is spent waiting for work; --no-idle sets that aside")
    })
}
