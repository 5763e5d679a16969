//! Code that a runtime has announced.

use std::ops::Range;
use std::sync::Arc;

use super::DumpStore;
use crate::model::JitFormat;
use crate::units::{Address, FamilyId, Pid, ProcessId, Window};

#[derive(Debug)]
pub(crate) struct Announcement {
    pub writer: Writer,
    pub change: Change,
}

/// In whose memory the code lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writer {
    Process(ProcessId),
    /// The member with this inner pid, which the process table may not have met.
    Relative(FamilyId, Pid),
}

#[derive(Debug)]
pub(crate) enum Change {
    Load(Code),
    Move {
        from: Address,
        to: Address,
        when: Window,
    },
    /// Line numbers for the function at `address`, which came after it.
    Lines {
        address: Address,
        when: Window,
        span: Range<u64>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub start: Address,
    pub size: u32,
    /// Empty where the range now holds no known code.
    pub name: Box<str>,
    pub born: Window,
    pub format: JitFormat,
    pub writer_pid: Pid,
    pub index: u64,
    pub spans: Option<DumpSpans>,
}

impl Code {
    pub(crate) fn range(&self) -> Range<Address> {
        self.start.span(self.size.into())
    }
}

/// Where a function's records lie in its jitdump. They are read only if it is sampled.
#[derive(Clone, Debug)]
pub(crate) struct DumpSpans {
    pub store: Arc<DumpStore>,
    pub load: Range<u64>,
    /// Empty if there is no such record.
    pub debug: Range<u64>,
    pub unwind: Range<u64>,
}
