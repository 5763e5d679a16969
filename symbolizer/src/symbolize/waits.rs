//! Decides whether a sample waits for a binary that is being read.
//!
//! Only the samples of the processes that need that binary wait. Say that a server's symbols take 5 s
//! to read: its samples wait for the first second, then go out as `not-read-yet`, and are corrected
//! when the symbols come. A stack cannot be corrected, so one that goes out without its unwind data
//! stays cut.

use std::time::{Duration, Instant};

use crate::binary::{JobKind, Pending};

/// The clock starts when the read is requested, so an overloaded jitsym does not give up early.
const WAIT_FOR_JOB: Duration = Duration::from_secs(1);
/// A process that needs one slow read after another falls no further behind than this.
const MAX_BACKLOG: Duration = Duration::from_secs(5);
const MAX_BACKLOG_SAMPLES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Waiting {
    Never,
    /// For jobs that are young, and never for a download.
    Briefly,
    /// There is no live run to hold up.
    UntilDone,
}

impl Waiting {
    /// For a live process that has had samples waiting for binaries since `blocked_since`.
    pub(super) fn of_backlog(blocked_since: Option<Instant>, samples: usize) -> Self {
        match blocked_since.map(|since| since.elapsed()) {
            Some(behind)
                if behind > MAX_BACKLOG
                    || behind > WAIT_FOR_JOB && samples > MAX_BACKLOG_SAMPLES =>
            {
                Self::Never
            }
            _ => Self::Briefly,
        }
    }

    pub(super) fn is_for(self, job: &Pending) -> bool {
        match self {
            Self::Never => false,
            Self::Briefly => job.kind() == JobKind::Read && job.age() < WAIT_FOR_JOB,
            Self::UntilDone => job.kind() != JobKind::Pause,
        }
    }
}
