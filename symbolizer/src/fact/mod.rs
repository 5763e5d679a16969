//! What the process table and the sources have found out. The index and the namer act on it.

mod code;
mod dump_store;
pub(crate) mod elf;
mod guest;
mod mapping;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use code::{Announcement, Change, Code, DumpSpans, Oversized, Writer};
pub(crate) use dump_store::DumpStore;
pub(crate) use guest::Guest;
pub(crate) use mapping::{BinaryFile, Mapping};

use crate::event::{KernelCode, RawSample};
use crate::host::ProcessHandle;
use crate::model::{JitFile, Notice, Status};
use crate::units::{FamilyId, ProcessId, Timestamp, Window};

#[derive(Debug)]
pub(crate) enum Fact {
    /// Comes before all else about a process.
    Started(Birth),
    Renamed(ProcessId, String),
    Mapped(ProcessId, Timestamp, Mapping),
    Sample(ProcessId, Timestamp, Box<RawSample>),
    Ended(ProcessId, Timestamp),
    /// No more samples of it will come.
    Released(ProcessId),
    KernelCode(Timestamp, KernelCode),
    /// Every event up to `Status::time` has been passed on.
    Tick(Status),

    Scanned(ProcessId, Scan),
    /// What a user-mode QEMU is running, in place of what was known of that.
    Emulates(ProcessId, Arc<Guest>),
    Announced(Vec<Announcement>),
    /// Code may have been announced in this window, and what it was will never be known.
    Missed(ProcessId, Window),
    CaughtUp(ProcessId, Reading),
    Notice(Notice),
}

#[derive(Clone, Debug)]
pub(crate) struct Birth {
    pub id: ProcessId,
    pub family: FamilyId,
    /// Its exec or fork. For a process that was found running, no later than that.
    pub began: Timestamp,
    /// Events cover its whole life.
    pub witnessed: bool,
    /// The process that it was forked from, at `began`.
    pub parent: Option<ProcessId>,
    /// Empty if only a sample will tell.
    pub comm: String,
    pub handle: Arc<ProcessHandle>,
    /// Set when a sample falls in memory that nothing names. The sources then look again.
    pub wants_look: Arc<AtomicBool>,
}

/// A process's executable mappings, from /proc.
#[derive(Debug)]
pub(crate) struct Scan {
    pub read_at: Timestamp,
    /// Since when mapping events may have been lost.
    pub lost_since: Option<Timestamp>,
    /// The program's own come first.
    pub mappings: Vec<Mapping>,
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
