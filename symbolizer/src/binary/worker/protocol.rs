//! What jitsym and a worker say to each other, and a worker's limits.
//!
//! jitsym first sends two descriptors: the worker's log, and the binary. It then sends requests. Before
//! a worker answers one, it may ask for further files, each of which comes as a descriptor or not at all.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::profile::{InlinedCall, SourceLine};

/// For each request.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const MAX_HEAP_BYTES: u64 = 2 << 30;
pub(super) const MAX_SYMBOL_BYTES: u64 = 256 << 20;
pub(super) const MAX_TABLE_BYTES: u64 = 512 << 20;
pub(super) const MAX_COPY_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Symbols,
    Sources(Vec<u64>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Wants(Wanted),
    /// It comes with the table's descriptor.
    Symbols,
    Sources(Option<Vec<Source>>),
    Failed(Failure),
}

/// A file that holds part of a binary's debug info.
#[derive(Serialize, Deserialize)]
pub(in crate::binary) enum Wanted {
    DebugFile,
    /// What dwz has made.
    Supplement {
        path: OsString,
        build_id: Vec<u8>,
    },
    /// A `.dwp` file.
    Package,
    /// A `.dwo` file.
    SplitUnit(OsString),
}

/// The source of one address.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::binary) struct Source {
    /// In the function itself: with inlining, the line of the outermost inlined call.
    pub line: Option<SourceLine>,
    /// Outermost first.
    pub inlined: Vec<InlinedCall>,
}

impl Source {
    /// About how much memory it takes.
    pub(in crate::binary) fn bytes(&self) -> usize {
        let path = |line: &Option<SourceLine>| line.as_ref().map_or(0, |it| it.file.len());
        let calls = self
            .inlined
            .iter()
            .map(|it| size_of_val(it) + it.name.len() + path(&it.line));
        size_of_val(self) + path(&self.line) + calls.sum::<usize>()
    }
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub(in crate::binary) enum Limit {
    #[error("its symbols are over the limit of {} MiB, or {} MiB with their names", MAX_SYMBOL_BYTES >> 20, MAX_TABLE_BYTES >> 20)]
    Table,
    #[error("its table of sections is over the limit")]
    Sections,
    #[error("reading them takes over the limit of {} GiB of memory", MAX_HEAP_BYTES >> 30)]
    Memory,
    #[error("reading them takes over the limit of {} s", TIMEOUT.as_secs())]
    Time,
    #[error("it is on a user's FUSE mount, and over the limit of {} GiB for a copy", MAX_COPY_BYTES >> 30)]
    Copy,
    #[error("the binaries in use are at the limit for all of them")]
    Budget,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub(in crate::binary) enum Failure {
    #[error("{0}; a local copy with fewer symbols, or a narrower target, may fit")]
    Limit(Limit),
    #[error("it is damaged ({0}); check the file with readelf")]
    Damaged(String),
    #[error("no worker process could be run ({0}); check `ulimit -n` and `ulimit -u`")]
    NoWorker(String),
}

impl Failure {
    pub(super) fn of(error: impl std::error::Error + 'static) -> Self {
        let first: &dyn std::error::Error = &error;
        let mut causes = std::iter::successors(Some(first), |error| error.source());
        // Each library wraps the kernel's error in a type of its own, and keeps only its text.
        match causes.any(|it| {
            it.to_string().contains("out of memory") || it.to_string().contains("os error 12")
        }) {
            true => Self::Limit(Limit::Memory),
            false => Self::Damaged(error.to_string()),
        }
    }
}
