//! The readers with no process or file behind them, for fuzzing and benchmarks.

use super::decoder::{Decoder, Finding, Owner, Provenance};
use super::pending::Pending;
use super::stdio::Stream;
use crate::index::Change;
use crate::profile::JitFormat;
use crate::units::{ForkGroupId, Pid, ProcessId, Timestamp, Window};

pub(crate) const STREAM_BYTES: usize = 128;

const OWNER: Owner = Owner {
    id: ProcessId(1),
    fork_group: ForkGroupId(1),
    pid: Pid(1),
    inner_pid: Pid(1),
    began: Timestamp::ORIGIN,
    traced: true,
    forked_at: None,
    has_unseen_workers: false,
    clock_offset: 0,
};

/// Decodes a file whose bytes were written a nanosecond apart, long after boot.
#[derive(Clone)]
pub(crate) struct Reader(Decoder);

impl Reader {
    pub(crate) fn new(format: JitFormat) -> Self {
        Self(Decoder::new(format, None, &OWNER, false))
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Vec<Change> {
        let from = Provenance {
            writer: Some(OWNER.id),
            now: &|| Timestamp::NEVER,
            date: &|end| Window::at(Timestamp((1 << 60) + end)),
        };
        let mut changes = Vec::new();
        self.0.feed(bytes, &OWNER, &from, |finding| {
            if let Finding::Announcement(announcement, _) = finding {
                changes.push(announcement.change);
            }
        });
        changes
    }
}

/// How many bytes wait in the buffer, if `bytes` are a `FILE` at 0x1000 that writes to descriptor 3.
pub(crate) fn unflushed_len(bytes: &[u8]) -> Option<usize> {
    Some(Stream::recognise(bytes, 0x1000, 3)?.unflushed_len())
}

/// Where the bytes that were `written` first differ from those `seen` in the buffer.
pub(crate) fn reconcile(seen: &[u8], written: &[u8]) -> Option<usize> {
    let mut pending = Pending::default();
    pending.bytes = seen.to_vec();
    pending.reconcile(written)
}
