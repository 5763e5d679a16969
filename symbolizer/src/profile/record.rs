//! What a profile is made of. The agent and the file readers produce a stream of [`Record`]s, and
//! `top`, the recording and the reports consume it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Event, Frame, Notice, Process, Run, StackEnd, Status, Symbol};
use crate::units::{Pid, ProcessId, Timestamp};

/// One step of a profile.
#[derive(Clone, Debug)]
pub(crate) enum Record {
    /// Comes first, once.
    Run(Run),
    /// Comes before the process's first sample, and again whenever it changes. The last one counts.
    Process(Arc<Process>),
    /// In time order within a process, but only roughly so across processes.
    Sample(Sample),
    Correction(Correction),
    /// [`Symbol::code`] was filled in after the symbol's first sample.
    Code(Arc<Symbol>),
    Notice(Notice),
    /// Comes several times a second in a live run, and last of all.
    Status(Status),
}

/// Where one thread was at one moment.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub time: Timestamp,
    pub process: ProcessId,
    pub tid: Pid,
    pub thread_name: Arc<str>,
    /// Leaf first: kernel frames, then user frames. Never empty.
    pub frames: Arc<[Arc<Frame>]>,
    pub end: StackEnd,
    /// A wait has the time at which it ended, or was last seen to go on.
    pub event: Event,
    pub weight: u64,
}

/// A better name for frames that were already delivered.
///
/// It replaces every frame at `frame.address` in the samples of `process` that came before it in
/// the stream and whose time lies in `during`.
#[derive(Clone, Debug)]
pub(crate) struct Correction {
    pub process: ProcessId,
    pub during: RangeInclusive<Timestamp>,
    pub frame: Arc<Frame>,
}
