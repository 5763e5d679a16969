//! What a sample stands for, and how much of it.
//!
//! Every sample has an event and a weight. The weight of CPU time and of a wait is in nanoseconds. That of
//! one of perf's events is its period: how often the event happened for this sample to be taken.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Run;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Event {
    #[default]
    Cpu,
    Wait(Wait),
    /// A position in [`Run::counters`].
    Counter(u8),
}

/// Why a thread was off the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Wait {
    /// As for a lock, a socket or a timer.
    Sleeping,
    /// In a sleep that no signal ends, as for the disk.
    Uninterruptible,
    /// It could have run, and another thread had the CPU.
    Preempted,
    /// Sleeping for want of work. The kernel cannot know that, so a view tells it from the stack.
    Idle,
}

impl Wait {
    pub(crate) const ALL: [Self; 4] = [
        Self::Sleeping,
        Self::Uninterruptible,
        Self::Preempted,
        Self::Idle,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sleeping => "sleeping",
            Self::Uninterruptible => "uninterruptible",
            Self::Preempted => "preempted",
            Self::Idle => "idle",
        }
    }
}

/// An event that perf has sampled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counter {
    pub name: String,
    /// Samples for each second of CPU time, or 0 if it does not measure time or has several rates.
    pub frequency: u32,
}

impl Counter {
    /// Whether its periods are nanoseconds.
    pub(crate) fn is_clock(&self) -> bool {
        self.name.contains("-clock")
    }
}

/// The events that a view adds up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Events {
    /// CPU time, or the first of perf's events.
    #[default]
    Main,
    OffCpu,
    /// CPU time and waits.
    Wall,
    One(Event),
    /// To copy a profile. Their weights cannot be added up, so each sample counts as one.
    All,
}

impl Events {
    /// Those that `run` has, each once.
    pub(crate) fn of(run: &Run) -> Vec<Self> {
        let counters = (0..=u8::MAX).take(run.counters.len()).skip(1);
        let waits = Wait::ALL.map(|wait| Self::One(Event::Wait(wait)));
        let waits = [Self::OffCpu, Self::Wall].into_iter().chain(waits);
        std::iter::once(Self::Main)
            .chain(counters.map(|at| Self::One(Event::Counter(at))))
            .chain(waits.filter(|_| run.has_waits))
            .collect()
    }

    /// The one event that is meant, if it is only one.
    pub(crate) fn single(self, run: &Run) -> Option<Event> {
        match self {
            Self::Main if run.counters.is_empty() => Some(Event::Cpu),
            Self::Main => Some(Event::Counter(0)),
            Self::One(event) => Some(event),
            Self::OffCpu | Self::Wall | Self::All => None,
        }
    }

    pub(super) fn admits(self, event: Event, run: &Run) -> bool {
        match (self, event) {
            (Self::All, _) | (Self::Wall, Event::Cpu) => true,
            (Self::OffCpu | Self::Wall, Event::Wait(_)) => true,
            _ => self.single(run) == Some(event),
        }
    }

    pub(crate) fn has_waits(self) -> bool {
        matches!(self, Self::OffCpu | Self::Wall | Self::One(Event::Wait(_)))
    }

    /// As `--event` takes it. It is not yet printable.
    pub(crate) fn name(self, run: &Run) -> &str {
        match (self, self.single(run)) {
            (_, Some(Event::Cpu)) => "cpu",
            (_, Some(Event::Wait(wait))) => wait.name(),
            (_, Some(Event::Counter(at))) => run.counter(at).map_or("", |it| &it.name),
            (Self::OffCpu, None) => "off-cpu",
            (Self::Wall, None) => "wall",
            (_, None) => "all",
        }
    }
}

/// What the weights of a selection count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Unit {
    /// All its samples weigh the same.
    #[default]
    Samples,
    /// It has waits.
    Nanoseconds,
    /// Its samples were taken at different periods.
    Periods,
}

/// How to read the weights of a selection.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Measure {
    pub unit: Unit,
    /// How many samples a weight of one comes to.
    pub(super) samples: f64,
    /// And how many seconds, unless the event does not measure time.
    pub(super) seconds: Option<f64>,
}

impl Measure {
    pub(crate) fn time(self, weight: u64) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds? * weight as f64).ok()
    }

    /// The number that other programs are given: microseconds for waits, and otherwise samples. Periods are
    /// scaled so that their sum is the number of samples.
    pub(crate) fn count(self, weight: u64) -> u64 {
        match self.unit {
            Unit::Samples => weight,
            Unit::Nanoseconds => weight.saturating_add(500) / 1000,
            Unit::Periods => (self.samples * weight as f64).round() as u64,
        }
    }
}
