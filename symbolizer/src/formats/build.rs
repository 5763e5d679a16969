//! What tests need to make files: a jitdump writer, and ways to damage and split any file.

use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::jitdump::Record;
use super::jitdump::layout::{CLOSE, DEBUG_INFO, LOAD, MAGIC, MOVE, UNWIND_INFO};

/// A jitdump in the making. Each method appends to `bytes`, and the public fields apply from then on.
#[derive(Clone, Debug)]
pub(crate) struct Dump {
    pub bytes: Vec<u8>,
    /// The span of each record so far.
    pub spans: Vec<Range<u64>>,
    pub big_endian: bool,
    pub pid: u32,
    /// The next load's code index.
    pub index: u64,
    /// The vma of loads, where it is not their address.
    pub vma: Option<u64>,
}

impl Dump {
    /// A little-endian file with the usual header.
    pub(crate) fn new(pid: u32) -> Self {
        let mut dump = Self::headless(pid, false);
        dump.header(0, 0);
        dump
    }

    /// An empty file.
    pub(crate) fn headless(pid: u32, big_endian: bool) -> Self {
        Self {
            bytes: Vec::new(),
            spans: Vec::new(),
            big_endian,
            pid,
            index: 0,
            vma: None,
        }
    }

    /// `filler` is the unused field, where V8 puts 0xdeadbeef.
    pub(crate) fn header(&mut self, filler: u32, flags: u64) -> &mut Self {
        let words = self.u32s(&[MAGIC, 1, 40, 62, filler, self.pid]);
        self.raw(&[words, self.u64s(&[0, flags])].concat())
    }

    /// A load of as many bytes as `code` has.
    pub(crate) fn load(&mut self, time: u64, address: u64, name: &str, code: &[u8]) -> &mut Self {
        let rest = [name.as_bytes(), b"\0", code].concat();
        self.load_with(time, address, code.len() as u64, &rest)
    }

    /// A load whose name, NUL, padding and code are `rest`.
    pub(crate) fn load_with(
        &mut self,
        time: u64,
        address: u64,
        size: u64,
        rest: &[u8],
    ) -> &mut Self {
        let ids = self.u32s(&[self.pid, self.pid]);
        let fields = self.u64s(&[self.vma.unwrap_or(address), address, size, self.index]);
        self.index += 1;
        self.record(LOAD, time, &[&ids, &fields, rest].concat())
    }

    pub(crate) fn moved(
        &mut self,
        time: u64,
        old: u64,
        new: u64,
        size: u64,
        index: u64,
    ) -> &mut Self {
        let (ids, fields) = (
            self.u32s(&[self.pid, self.pid]),
            self.u64s(&[new, old, new, size, index]),
        );
        self.record(MOVE, time, &[ids, fields].concat())
    }

    /// Each entry is an offset from `address`, a line and a file.
    pub(crate) fn debug(
        &mut self,
        time: u64,
        address: u64,
        entries: &[(i64, u32, &[u8])],
    ) -> &mut Self {
        let mut body = self.u64s(&[address, entries.len() as u64]);
        for &(offset, line, file) in entries {
            body.extend(self.u64s(&[address.wrapping_add_signed(offset)]));
            body.extend(self.u32s(&[line, 0]));
            body.extend([file, b"\0"].concat());
        }
        body.resize(body.len().next_multiple_of(8), 0);
        self.record(DEBUG_INFO, time, &body)
    }

    /// `data` holds both sections, and `header_size` bytes of it are the `.eh_frame_hdr`.
    pub(crate) fn unwind(
        &mut self,
        time: u64,
        data: &[u8],
        header_size: u64,
        mapped_size: u64,
    ) -> &mut Self {
        let mut body = self.u64s(&[data.len() as u64, header_size, mapped_size]);
        body.extend(data);
        body.resize(body.len().next_multiple_of(8), 0);
        self.record(UNWIND_INFO, time, &body)
    }

    pub(crate) fn close(&mut self, time: u64) -> &mut Self {
        self.record(CLOSE, time, &[])
    }

    pub(crate) fn record(&mut self, id: u32, time: u64, body: &[u8]) -> &mut Self {
        let start = self.bytes.len() as u64;
        let (words, time) = (self.u32s(&[id, 16 + body.len() as u32]), self.u64s(&[time]));
        self.raw(&[&words, &time, body].concat());
        self.spans.push(start..self.bytes.len() as u64);
        self
    }

    pub(crate) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend(bytes);
        self
    }

    /// The bytes of the record with this position among the records.
    pub(crate) fn record_bytes(&self, position: usize) -> &[u8] {
        let span = &self.spans[position];
        &self.bytes[span.start as usize..span.end as usize]
    }

    /// The record with this position among the records, as the parser gives it.
    pub(crate) fn decoded(&self, position: usize) -> Record<'_> {
        let mut record = Record::decode(self.record_bytes(position), self.big_endian).unwrap();
        record.span = self.spans[position].clone();
        record
    }

    pub(crate) fn u32s(&self, values: &[u32]) -> Vec<u8> {
        let encode = if self.big_endian {
            u32::to_be_bytes
        } else {
            u32::to_le_bytes
        };
        values.iter().copied().flat_map(encode).collect()
    }

    pub(crate) fn u64s(&self, values: &[u64]) -> Vec<u8> {
        let encode = if self.big_endian {
            u64::to_be_bytes
        } else {
            u64::to_le_bytes
        };
        values.iter().copied().flat_map(encode).collect()
    }
}

/// An `.eh_frame` with one CIE and a terminator.
pub(super) const FRAMES: &[u8] = b"\x0c\0\0\0\0\0\0\0\x01\0\x01\x78\x10\0\0\0\0\0\0\0";

/// The `.eh_frame_hdr` that V8 writes alone for code with a frame pointer.
pub(super) const BARE_HEADER: &[u8] = b"\x01\x1b\x03\x3b\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// ORC's `.eh_frame_hdr` for an `.eh_frame` at `address`.
pub(super) fn orc_header(address: u64) -> Vec<u8> {
    [&[1, 0x0c, 0xff, 0xff], &address.to_le_bytes()[..]].concat()
}

/// The same cases in every run.
pub(super) fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(0x4a69_5444),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// One of `files` after up to three accidents: bytes lost, changed, zeroed or written twice.
pub(super) fn damaged(files: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let accident = (0..4, any::<Index>(), any::<Index>(), 1..=255u8);
    (files, prop::collection::vec(accident, 0..4)).prop_map(|(mut file, accidents)| {
        for (kind, at, from, amount) in accidents {
            let stretch = |start: Index| {
                let start = start.index(file.len() + 1);
                start..file.len().min(start + usize::from(amount))
            };
            let (at, from) = (stretch(at), stretch(from));
            match kind {
                0 => drop(file.drain(at)),
                1 => file[at].iter_mut().take(1).for_each(|byte| *byte ^= amount),
                2 => file[at].fill(0),
                _ => drop(file.splice(at.start..at.start, file[from].to_vec())),
            }
        }
        file
    })
}

/// `file` in pieces that end at `cuts`.
pub(super) fn pieces<'a>(file: &'a [u8], cuts: &[Index]) -> Vec<&'a [u8]> {
    let mut ends: Vec<_> = cuts.iter().map(|cut| cut.index(file.len() + 1)).collect();
    ends.extend([0, file.len()]);
    ends.sort_unstable();
    ends.windows(2)
        .map(|pair| &file[pair[0]..pair[1]])
        .collect()
}
