//! What the process table and the file workers have found out. The index and the symbolizer act on it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use crate::event::{KernelCode, ProgramKey, RawSample};
use crate::host::ProcessHandle;
use crate::index::{Announcement, Birth, Mapping, Scan};
use crate::profile::{JitFile, Notice, Service, Status};
use crate::runtimes::{Guest, Reader};
use crate::units::{ProcessId, Timestamp, Window};

#[derive(Debug)]
pub(crate) enum Update {
    /// Comes before all else about a process.
    Started(Birth, Option<LiveProcess>),
    Renamed(ProcessId, String),
    Mapped(ProcessId, Timestamp, Mapping),
    Sample(ProcessId, Timestamp, Box<RawSample>),
    Ended(ProcessId, Timestamp),
    /// No more samples of it will come.
    Released(ProcessId),
    KernelCode(Timestamp, KernelCode),
    /// Every event up to `Status::time` has been passed on.
    Tick(Status),

    /// What the mapping that was reported at this time has turned out to be.
    Opened(ProcessId, Timestamp, Mapping),
    Scanned(ProcessId, Scan),
    /// The switches that are known to be on in it.
    Switches(ProcessId, Vec<String>),
    Serves(ProcessId, Service),
    /// It holds a runtime that has a reader.
    Recognised(ProcessId, Box<dyn Reader>),
    /// What a user-mode QEMU is running, in place of what was known of that.
    Emulates(ProcessId, Arc<Guest>),
    Announced(Vec<Announcement>),
    /// Code may have been announced in this window, and what it was will never be known.
    Missed(ProcessId, Window),
    Watermark(ProcessId, Reading),
    Notice(Notice),
}

/// The ways to a process that is running. One in a `perf.data` has none.
#[derive(Clone, Debug)]
pub(crate) struct LiveProcess {
    pub handle: Arc<ProcessHandle>,
    /// Set when a sample falls in memory that nothing names. The file workers then rescan it.
    pub wants_rescan: Arc<AtomicBool>,
    /// Set at the end of its exec.
    pub program: Arc<OnceLock<ProgramKey>>,
}

/// How far a process's JIT files have been read.
#[derive(Debug, Default)]
pub(crate) struct Reading {
    /// All code that it announced before this time has been passed on.
    pub until: Timestamp,
    pub files: Vec<JitFile>,
    /// It has a file that could not be trusted or read.
    pub refused: bool,
}
