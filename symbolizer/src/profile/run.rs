//! Updates about a whole run.

use serde::{Deserialize, Serialize};

use super::Counter;
use crate::units::{ProcessId, Timestamp};

/// How and when a profile was taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub started: Timestamp,
    /// The same moment in nanoseconds since 1970, or 0 if it is not known.
    pub started_unix_ns: u64,
    /// Samples per second of CPU time.
    pub frequency: u32,
    /// What was profiled, in words: `pid 42`, `all processes`, `node app.js`.
    pub target: String,
    pub kernel_release: String,
    /// `None` where jitsym did not take the samples itself.
    pub hooks: Option<HookSet>,
    pub machine: Machine,
    /// Whether waits were recorded.
    pub has_waits: bool,
    /// For a `perf.data`, its events that have samples.
    pub counters: Vec<Counter>,
}

impl Run {
    /// The target of `--all`.
    pub(crate) const ALL_PROCESSES: &str = "all processes";

    /// The weight of a sample of CPU time.
    pub(crate) fn period(&self) -> u64 {
        1_000_000_000_u64
            .checked_div(self.frequency.into())
            .unwrap_or(1)
    }

    pub(crate) fn counter(&self, position: u8) -> Option<&Counter> {
        self.counters.get(usize::from(position))
    }

    /// A moment of the run in nanoseconds since 1970, if it has a date.
    pub(crate) fn unix_ns(&self, time: Timestamp) -> Option<u64> {
        let later = time.0.wrapping_sub(self.started.0).cast_signed();
        (self.started_unix_ns > 0).then(|| self.started_unix_ns.saturating_add_signed(later))
    }

    /// The reverse.
    pub(crate) fn time_at(&self, unix_ns: u64) -> Timestamp {
        let time =
            i128::from(self.started.0) + i128::from(unix_ns) - i128::from(self.started_unix_ns);
        Timestamp(time.clamp(0, u64::MAX.into()) as u64)
    }

    /// The part of the run from `start` on.
    pub(crate) fn starting_at(&self, start: Timestamp) -> Self {
        Self {
            started: start,
            started_unix_ns: self.unix_ns(start).unwrap_or(0),
            ..self.clone()
        }
    }
}

/// Where a profile was taken. What is not known is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Machine {
    /// As `uname -m` has it.
    pub architecture: String,
    pub name: String,
    /// Stands for one boot and one pid namespace. Pids can be compared only within those.
    pub pid_space: String,
}

impl Default for Machine {
    /// Before recordings gave an architecture, there was only one.
    fn default() -> Self {
        Self {
            architecture: "x86_64".into(),
            name: String::new(),
            pid_space: String::new(),
        }
    }
}

/// The kernel hooks that watch mmaps and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum HookSet {
    Fentry,
    Tracepoint,
    Fsnotify,
}

impl HookSet {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fentry => "fentry",
            Self::Tracepoint => "tracepoint",
            Self::Fsnotify => "fsnotify",
        }
    }
}

/// Running totals. Each replaces the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub time: Timestamp,
    pub lost: Losses,
    /// Marker mmaps that the eBPF watchers reported.
    pub markers_seen: u64,
    /// Writes to perf maps and jitdumps that the eBPF watchers reported.
    pub writes_seen: u64,
    /// Bytes of existing perf maps and jitdumps that are still to be read.
    pub backlog_bytes: u64,
}

impl Status {
    /// Adds the totals of another run, which ended at `time`.
    pub(super) fn add(&mut self, other: Self, time: Timestamp) {
        self.time = self.time.max(time);
        for (sum, part) in [
            (&mut self.lost.samples, other.lost.samples),
            (&mut self.lost.events, other.lost.events),
            (&mut self.lost.side_band, other.lost.side_band),
            (&mut self.markers_seen, other.markers_seen),
            (&mut self.writes_seen, other.writes_seen),
        ] {
            *sum = sum.saturating_add(part);
        }
    }
}

/// What did not fit in a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Losses {
    pub samples: u64,
    /// Marker mmaps, writes, forks, execs and exits.
    pub events: u64,
    /// Perf's side-band records: native mappings and names.
    pub side_band: u64,
}

/// A warning that the user should see, once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub process: Option<ProcessId>,
    /// One whole line that names its subject, the cause and, if there is one, the remedy.
    pub text: String,
}
