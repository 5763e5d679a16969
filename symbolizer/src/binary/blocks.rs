//! The parts of a binary that unwinding has needed lately. The unwinder reads only these, so a slow
//! filesystem holds up only the samples that need it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::file::BinaryFile;
use super::shared::Binary;
use crate::host::open::ReadAt;
use crate::profile::Reason;

/// Larger blocks cost memory, and smaller ones cost more jobs.
const BLOCK_BYTES: u64 = 16 << 10;
/// For each binary. Unwind rules are cached apart, so a block is needed only for new addresses.
const MAX_BLOCKS: usize = 256;
const BLOCK_LIFE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Blocks {
    /// Each block by its number, with when it was read.
    read: HashMap<u64, (Box<[u8]>, Instant)>,
    /// What the next job is to read. On a busy host, starting a job takes longer than its reads.
    wanted: BTreeSet<u64>,
}

impl Blocks {
    pub(super) fn want(&mut self, numbers: RangeInclusive<u64>) {
        if self.wanted.len() < MAX_BLOCKS / 4 {
            self.wanted.extend(numbers);
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.read.len() * BLOCK_BYTES as usize
    }

    pub(super) fn forget_old(&mut self) {
        self.read.retain(|_, (_, read)| read.elapsed() < BLOCK_LIFE);
    }

    fn insert(&mut self, number: u64, bytes: Vec<u8>) {
        let oldest = self.read.iter().min_by_key(|(_, (_, read))| *read);
        if let Some((&oldest, _)) = oldest.filter(|_| self.read.len() >= MAX_BLOCKS) {
            self.read.remove(&oldest);
        }
        self.read.insert(number, (bytes.into(), Instant::now()));
    }
}

/// Reads from the blocks alone, and notes the first read that they could not serve.
pub(super) struct Cached<'a> {
    blocks: &'a Blocks,
    missing: RefCell<Option<RangeInclusive<u64>>>,
}

impl<'a> Cached<'a> {
    pub(super) fn new(blocks: &'a Blocks) -> Self {
        Self {
            blocks,
            missing: RefCell::default(),
        }
    }

    /// The numbers of the blocks to [`Blocks::want`].
    pub(super) fn into_missing(self) -> Option<RangeInclusive<u64>> {
        self.missing.into_inner()
    }
}

impl ReadAt for Cached<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let first = offset / BLOCK_BYTES;
        let Some((block, _)) = self.blocks.read.get(&first) else {
            let last = offset.saturating_add(buffer.len().saturating_sub(1) as u64) / BLOCK_BYTES;
            self.missing.borrow_mut().get_or_insert(first..=last);
            return Err(io::ErrorKind::WouldBlock.into());
        };
        (&**block).read_at(buffer, offset % BLOCK_BYTES)
    }
}

/// The job that reads the wanted blocks through `file`.
pub(super) fn fetch(file: &BinaryFile, binary: &Binary) {
    let numbers = std::mem::take(&mut binary.tables().blocks.wanted);
    let read = |number: u64| {
        let start = number * BLOCK_BYTES;
        let end = start.saturating_add(BLOCK_BYTES).min(file.layout.size);
        Some((number, file.elf().read(start..end, BLOCK_BYTES)?))
    };
    match numbers
        .into_iter()
        .map(read)
        .collect::<Option<Vec<_>>>()
        .filter(|_| file.check().is_ok())
    {
        Some(blocks) => {
            let mut tables = binary.tables();
            blocks
                .into_iter()
                .for_each(|(number, bytes)| tables.blocks.insert(number, bytes));
        }
        None => _ = file.fail(Reason::UnreadableBinary),
    }
}
