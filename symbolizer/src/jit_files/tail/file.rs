//! The file that a tail follows.

use std::sync::Arc;

use crate::host::open::{FileState, OpenFile, ReadAt};
use crate::units::Timestamp;

/// All that a tail does with a file. Tests give one in memory.
pub(in crate::jit_files) trait TailedFile: ReadAt + Send + Sync {
    fn state(&self) -> Option<FileState>;
    /// Where the hole at `offset` ends, if anything follows it.
    fn next_data(&self, offset: u64) -> Option<u64>;
    /// Whether it may be slow, and has its times from another machine's clock.
    fn is_remote(&self) -> bool;
}

impl TailedFile for OpenFile {
    fn state(&self) -> Option<FileState> {
        self.state().ok()
    }

    fn next_data(&self, offset: u64) -> Option<u64> {
        self.next_data(offset)
    }

    fn is_remote(&self) -> bool {
        self.is_remote()
    }
}

pub(super) struct Followed {
    /// `None` if it could not be opened or trusted. The bytes in write events then have to do.
    open: Option<Arc<dyn TailedFile>>,
    pub created: Option<Timestamp>,
}

impl Followed {
    pub(super) fn new(open: Option<Arc<dyn TailedFile>>) -> Self {
        let created = open.as_ref().and_then(|open| open.state()?.created);
        Self { open, created }
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn state(&self) -> Option<FileState> {
        self.open.as_ref()?.state()
    }

    pub(super) fn is_remote(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_remote())
    }

    /// The file, if the symbolizer may read it.
    pub(super) fn local(&self) -> Option<Arc<dyn ReadAt + Send + Sync>> {
        Some(self.open.clone().filter(|open| !open.is_remote())?)
    }

    pub(super) fn read_at(&self, offset: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.open.as_ref()?.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    pub(super) fn next_data(&self, offset: u64) -> Option<u64> {
        self.open.as_ref()?.next_data(offset)
    }
}

const FINGERPRINT_BYTES: usize = 256;

/// How far a file has been decoded.
#[derive(Default)]
pub(super) struct Position {
    pub offset: u64,
    /// Whatever ends by here has been announced, perhaps from the writer's buffer.
    pub announced: u64,
    /// The last bytes decoded.
    fingerprint: Vec<u8>,
}

impl Position {
    pub(super) fn at(offset: u64) -> Self {
        Self {
            offset,
            announced: offset,
            fingerprint: Vec::new(),
        }
    }

    pub(super) fn advance(&mut self, bytes: &[u8]) {
        self.offset += bytes.len() as u64;
        self.fingerprint
            .extend(&bytes[bytes.len().saturating_sub(FINGERPRINT_BYTES)..]);
        self.fingerprint
            .drain(..self.fingerprint.len().saturating_sub(FINGERPRINT_BYTES));
    }

    /// Whether `file` still has the last bytes decoded. If not, it was rewritten.
    pub(super) fn is_in(&self, file: &Followed) -> bool {
        let length = self.fingerprint.len();
        length == 0
            || !file.is_open()
            || file.read_at(self.offset - length as u64, length).as_ref() == Some(&self.fingerprint)
    }

    /// Whether `bytes` end as the last bytes decoded do.
    pub(super) fn follows(&self, bytes: &[u8]) -> bool {
        let overlap = bytes.len().min(self.fingerprint.len());
        self.fingerprint.ends_with(&bytes[bytes.len() - overlap..])
    }
}
