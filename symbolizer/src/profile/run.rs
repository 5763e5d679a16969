//! Updates about a whole run.

use serde::{Deserialize, Serialize};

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
}

/// The kernel hooks that watch mmaps and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum HookSet {
    Fentry,
    Tracepoint,
}

impl HookSet {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fentry => "fentry",
            Self::Tracepoint => "tracepoint",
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
