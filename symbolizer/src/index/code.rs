//! Code that a runtime has announced.

use std::ops::Range;
use std::sync::Arc;

use super::DumpStore;
use crate::formats::jitdump::{Body, Record};
use crate::formats::limits::MAX_CODE_BYTES;
use crate::formats::pairing::Pairing;
use crate::formats::perf_map;
use crate::profile::JitFormat;
use crate::units::{Address, ForkGroupId, Pid, ProcessId, Window};

#[derive(Debug)]
pub(crate) struct Announcement {
    pub writer: Writer,
    pub change: Change,
}

/// In whose memory the code lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writer {
    Process(ProcessId),
    /// The process with this inner pid, which the process table may not have met.
    Relative(ForkGroupId, Pid),
}

#[derive(Debug)]
pub(crate) enum Change {
    Load(Code),
    /// A line of a map that has been written afresh. It is a load only if it says something new.
    Restate(Code),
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

/// A range that claims to be larger than any function. It would hide or misname other code.
pub(crate) struct Oversized;

impl Change {
    pub(crate) fn announces_code(&self) -> bool {
        matches!(self, Self::Load(_) | Self::Restate(_))
    }

    /// What a jitdump's record does to the code, if anything.
    pub(crate) fn of_record(
        record: &Record<'_>,
        pairing: Pairing,
        when: Window,
        store: &Arc<DumpStore>,
    ) -> Result<Option<Self>, Oversized> {
        Ok(Some(match (&record.body, pairing) {
            (Body::Load(load), Pairing::Load { debug, unwind }) => Self::Load(Code {
                start: Address(load.code_address),
                size: code_size(load.code_size)?,
                name: text(load.name),
                born: when,
                format: JitFormat::Jitdump,
                writer_pid: Pid(load.pid),
                index: load.code_index,
                spans: Some(DumpSpans {
                    store: Arc::clone(store),
                    load: record.span.clone(),
                    debug: debug.unwrap_or_default(),
                    unwind: unwind.unwrap_or_default(),
                }),
            }),
            (Body::Move(moved), _) => Self::Move {
                from: Address(moved.old_address),
                to: Address(moved.new_address),
                when,
            },
            (_, Pairing::LateDebug { code_address }) => Self::Lines {
                address: Address(code_address),
                when,
                span: record.span.clone(),
            },
            _ => return Ok(None),
        }))
    }
}

fn code_size(size: u64) -> Result<u32, Oversized> {
    let size = u32::try_from(size).ok();
    size.filter(|&size| size <= MAX_CODE_BYTES).ok_or(Oversized)
}

fn text(name: &[u8]) -> Box<str> {
    // The strict check is several times faster.
    str::from_utf8(name).map_or_else(|_| String::from_utf8_lossy(name).into(), Box::from)
}

impl Code {
    /// What a perf map's line announces. `index` counts the lines before it.
    pub(crate) fn of_line(
        line: &perf_map::Entry<'_>,
        born: Window,
        writer_pid: Pid,
        index: u64,
    ) -> Result<Self, Oversized> {
        Ok(Self {
            start: Address(line.start),
            size: code_size(line.size)?,
            name: text(line.name),
            born,
            format: JitFormat::PerfMap,
            writer_pid,
            index,
            spans: None,
        })
    }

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
