//! What the process table asks of the file workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::event::{FileKey, FileWrite, JitFileRef};
use crate::index::{Birth, Mapping};
use crate::symbolize::LiveProcess;
use crate::units::{ProcessId, Timestamp, Window};

/// A fork group's jobs are done in the order of their events.
#[derive(Debug)]
pub(crate) enum Job {
    Join(Birth, LiveProcess, Arc<Progress>),
    /// Open the file behind a new mapping, while it can still be had.
    Mapped {
        process: ProcessId,
        time: Timestamp,
        mapping: Mapping,
        /// It lies where a file's code was.
        covers_text: bool,
    },
    Marker(ProcessId, JitFileRef),
    /// It has a new jitdump, of which the hooks have said no more than that.
    Rescan(ProcessId),
    Write(ProcessId, JitFileRef, Timestamp, FileWrite),
    /// Another fork group wrote to a map that this one writes too.
    ForeignWrite(FileKey, Timestamp, FileWrite),
    /// A sample found the process's stdio buffers filled this far.
    Pointers(ProcessId, Timestamp, [u64; 2]),
    /// Events from this window were lost.
    Lost(Window),
    /// Samples are waiting. All jobs from events up to this time came before this one.
    Sync(ProcessId, Timestamp),
    Leave(ProcessId, Timestamp),
    /// The run is over: read whatever is left of this process's files.
    Finish(ProcessId),
}

/// How far the file workers have got with one process.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    watermark: AtomicU64,
    is_asked: AtomicBool,
    is_sampled: AtomicBool,
    is_scanned: AtomicBool,
    has_successor: AtomicBool,
}

impl Progress {
    pub(crate) fn watermark(&self) -> Timestamp {
        Timestamp(self.watermark.load(Ordering::Relaxed))
    }

    pub(crate) fn note_sample(&self) {
        self.is_sampled.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_sampled(&self) -> bool {
        self.is_sampled.load(Ordering::Relaxed)
    }

    /// Whether its mappings have been read from /proc.
    pub(crate) fn is_scanned(&self) -> bool {
        self.is_scanned.load(Ordering::Relaxed)
    }

    pub(super) fn note_scan(&self) {
        self.is_scanned.store(true, Ordering::Relaxed);
    }

    /// Another program or process has its pid now, and so the names of its files.
    pub(crate) fn note_successor(&self) {
        self.has_successor.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_successor(&self) -> bool {
        self.has_successor.load(Ordering::Relaxed)
    }

    /// Whether to send a [`Job::Sync`]: not while the last one is unanswered.
    pub(crate) fn ask(&self) -> bool {
        !self.is_asked.swap(true, Ordering::Relaxed)
    }

    pub(super) fn answer(&self, until: Timestamp) {
        self.watermark.fetch_max(until.0, Ordering::Relaxed);
        self.is_asked.store(false, Ordering::Relaxed);
    }
}
