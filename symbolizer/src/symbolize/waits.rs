//! Decides whether a sample waits for a binary that is being read.
//!
//! Only the samples of the processes that need that binary wait. Say that a server's symbols take 5 s
//! to read: its samples wait for the first second, then go out as `not-read-yet`, and are corrected
//! when the symbols come. A stack cannot be corrected: one that goes out without its unwind data stays
//! cut. So a sample waits longer for what its walk needs.

use std::time::{Duration, Instant};

use crate::binary::{JobKind, Pending};

/// The clock starts when the read is requested, so an overloaded jitsym does not give up early.
const WAIT_FOR_NAME: Duration = Duration::from_secs(1);
const WAIT_FOR_STACK: Duration = Duration::from_secs(5);
/// A process that needs one slow read after another falls no further behind than this.
const MAX_BACKLOG: Duration = Duration::from_secs(5);
const MAX_BACKLOG_SAMPLES: usize = 16384;
/// With so many, it waits only for the small reads that a walk needs, which come in milliseconds.
const LONG_BACKLOG_SAMPLES: usize = 2048;
const WAIT_WHILE_BEHIND: Duration = Duration::from_millis(250);

/// What a sample lacks until a job is done.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Name,
    Stack,
}

/// A job that a sample cannot be finished without.
pub(super) struct Blocker {
    pub job: Pending,
    pub need: Need,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Waiting {
    Never,
    /// For the reads of a walk, and only while they are quick.
    ForStacks,
    /// For jobs that are young, and never for a download.
    Briefly,
    /// There is no live run to hold up.
    UntilDone,
}

impl Waiting {
    /// For a live process that has had samples waiting for binaries since `blocked_since`.
    pub(super) fn of_backlog(blocked_since: Option<Instant>, samples: impl Fn() -> usize) -> Self {
        match blocked_since.map(|since| since.elapsed()) {
            Some(behind) if behind > MAX_BACKLOG => Self::Never,
            Some(behind) if behind > WAIT_FOR_NAME => match samples() {
                MAX_BACKLOG_SAMPLES.. => Self::Never,
                LONG_BACKLOG_SAMPLES.. => Self::ForStacks,
                _ => Self::Briefly,
            },
            _ => Self::Briefly,
        }
    }

    pub(super) fn is_for(self, Blocker { job, need }: &Blocker) -> bool {
        let limit = match (self, need) {
            (Self::UntilDone, _) => return job.kind() != JobKind::Pause,
            (Self::Never, _) | (Self::ForStacks, Need::Name) => return false,
            (Self::ForStacks, Need::Stack) => WAIT_WHILE_BEHIND,
            (Self::Briefly, Need::Name) => WAIT_FOR_NAME,
            (Self::Briefly, Need::Stack) => WAIT_FOR_STACK,
        };
        job.kind() == JobKind::Read && job.age() < limit
    }
}
