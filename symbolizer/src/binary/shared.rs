//! What the replicas of one binary share. It holds no descriptor of theirs, so each replica's mount is
//! free as soon as its own processes have gone.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::blocks::Blocks;
use super::debuginfod;
use super::eh_frame::FrameIndex;
use super::file::BinaryFile;
use super::jobs::{Miss, Pending};
use super::symbol_table::SymbolTable;
use super::worker::{Source, Worker};
use crate::mutex::lock;
use crate::profile::{Reason, Symbol};

const MAX_SOURCE_BYTES: usize = 32 << 20;

/// The kinds of job. A file has at most one of each running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    Blocks,
    Symbols,
    Sources,
}

impl Task {
    /// How long a replica waits for a job that reads another's file, which may have stalled.
    fn takeover(self) -> Duration {
        match self {
            Self::Blocks => Duration::from_secs(1),
            Self::Symbols | Self::Sources => Duration::from_secs(5),
        }
    }
}

#[derive(Default)]
pub(super) enum Symbols {
    #[default]
    Unread,
    Read(SymbolTable),
    /// With the pause after which another try is worth while, if one is.
    Failed(Reason, Option<Pending>),
}

/// A worker that has a binary's debug info open.
pub(super) struct SourceWorker {
    pub worker: Worker,
    /// It holds this file's descriptor, and so must end with it.
    pub file: Weak<BinaryFile>,
    pub last_used: Instant,
}

/// The source lines that have been asked for.
#[derive(Default)]
pub(super) struct Sources {
    known: HashMap<u64, Source>,
    bytes: usize,
    pub wanted: Vec<u64>,
    pub worker: Option<SourceWorker>,
    pub are_unreadable: bool,
}

impl Sources {
    pub(super) fn get(&self, address: u64) -> Option<&Source> {
        self.known.get(&address)
    }

    /// All of them stay until the next call.
    pub(super) fn add(&mut self, sources: impl Iterator<Item = (u64, Source)>) {
        if self.bytes > MAX_SOURCE_BYTES {
            (self.known, self.bytes) = Default::default();
        }
        for (address, source) in sources {
            self.bytes += source.bytes();
            self.known.insert(address, source);
        }
    }
}

/// A function that has been sampled.
pub(super) struct SampledFunction {
    pub symbol: Arc<Symbol>,
    /// How often it has been the leaf.
    pub leaves: u8,
}

#[derive(Default)]
pub(super) struct Tables {
    pub blocks: Blocks,
    pub symbols: Symbols,
    /// By file offset.
    pub functions: HashMap<u64, SampledFunction>,
    pub function_bytes: usize,
    /// Demangling one of its names took too long, so the rest stay as they are.
    pub has_slow_names: bool,
    pub sources: Sources,
    /// The latest request for a debug file, and all that have been made.
    pub download: Option<Pending>,
    pub requested: Vec<debuginfod::Request>,
    /// Goes up when a debug file arrives. What a job has read without it is then dropped.
    pub edition: u32,
    /// With the serial number of the file that each reads.
    running: Vec<(Task, u64, Pending)>,
}

pub(super) struct Binary {
    /// Never reused in a run.
    pub serial: u64,
    pub frame_index: FrameIndex,
    /// In the store's seconds.
    pub last_used: AtomicU32,
    tables: Mutex<Tables>,
}

impl Binary {
    pub(super) fn new(frame_index: FrameIndex) -> Self {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed),
            frame_index,
            last_used: AtomicU32::new(0),
            tables: Mutex::default(),
        }
    }

    /// The lock is never held while a file is read.
    pub(super) fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.tables)
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let tables = self.tables();
        let symbols = match &tables.symbols {
            Symbols::Read(table) => table.bytes(),
            _ => 0,
        };
        self.frame_index.bytes()
            + tables.blocks.bytes()
            + symbols
            + tables.function_bytes
            + tables.sources.bytes
    }
}

impl Tables {
    /// Starts `work`, which reads `file`, unless a job that will do as well is running.
    pub(super) fn request(
        &mut self,
        task: Task,
        file: &BinaryFile,
        work: impl FnOnce() + Send + 'static,
    ) -> Miss {
        self.running.retain(|(.., pending)| !pending.is_done());
        let mut running = self.running.iter().filter(|(other, ..)| *other == task);
        let joined = running
            .find(|(_, serial, pending)| *serial == file.serial || pending.age() < task.takeover());
        match (joined, file.failure.get()) {
            (Some((.., pending)), _) => Miss::Pending(pending.clone()),
            (None, Some(&reason)) => Miss::Failed(reason),
            (None, None) => {
                let pending = file.store.jobs.start(work);
                self.running.push((task, file.serial, pending.clone()));
                Miss::Pending(pending)
            }
        }
    }

    /// Drops the names, which are read again if they are asked for.
    pub(super) fn forget_names(&mut self) {
        (
            self.symbols,
            self.functions,
            self.function_bytes,
            self.sources,
        ) = Default::default();
        self.edition += 1;
    }
}
