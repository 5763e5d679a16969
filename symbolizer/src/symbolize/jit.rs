//! Makes frames for announced code, with its bytes, lines and unwind data.

use std::sync::Arc;

use super::memory::Memory;
use crate::formats::jitdump::{Body, Record};
use crate::formats::{lines, unwind};
use crate::index::{Code, DumpSpans};
use crate::profile::{CodeKind, Frame, JitDetail, LineRow, SourceLine, Symbol};
use crate::runtimes;
use crate::units::Address;

/// Larger ranges are blocks of stubs or whole heaps, whose bytes are of no use.
const MAX_CODE_COPY: u32 = 1 << 20;
/// Runtimes patch running code with single stores, to redirect a call or an entry.
const PATCH_BYTES: usize = 8;

/// The code that a sample found at its instruction pointer.
#[derive(Clone, Copy)]
pub(crate) struct Glimpse<'a> {
    pub address: Address,
    pub bytes: &'a [u8],
}

impl Glimpse<'_> {
    /// Whether `code`, which lies at `start`, is what the sample saw, but for one patch.
    fn fits(self, start: Address, code: &[u8]) -> bool {
        let offset = self.address.offset_from(start) as usize;
        let there = code.get(offset..).unwrap_or_default();
        let mut changes = (0..there.len().min(self.bytes.len()))
            .filter(|&place| there[place] != self.bytes[place]);
        let span = changes.next().zip(changes.next_back());
        span.is_none_or(|(first, last)| last - first < PATCH_BYTES)
    }
}

/// The symbol for announced code. `is_current` tells whether nothing is known to have replaced it.
/// The process runs ahead of what is known, so `glimpse` checks the bytes that its memory gives.
/// `in_guest` gives the function and line at an address of an emulated program.
pub(crate) fn symbol(
    code: Code,
    memory: &mut Memory,
    glimpse: Option<Glimpse<'_>>,
    is_current: impl FnOnce() -> bool,
    in_guest: impl FnOnce(u64, &mut Memory) -> Option<(Box<str>, Option<SourceLine>)>,
) -> Symbol {
    let mut detail = JitDetail {
        format: code.format,
        writer_pid: code.writer_pid,
        index: code.index,
        loaded: code.born.latest,
        lines: Vec::new(),
        unwind: None,
    };
    let from_dump = code
        .spans
        .as_ref()
        .and_then(|spans| read_records(&code, spans, &mut detail));
    let from_memory = || {
        (code.size <= MAX_CODE_COPY && is_current())
            .then(|| memory.read(code.start, code.size as usize))?
            .filter(|bytes| glimpse.is_none_or(|glimpse| glimpse.fits(code.start, bytes)))
    };
    let bytes = from_dump
        .filter(|bytes| !is_blank(bytes) && !runtimes::is_salted(&code.name, bytes))
        .or_else(from_memory);
    let mut name = code.name;
    if let Some((function, source)) =
        runtimes::guest_address(&name).and_then(|address| in_guest(address, memory))
    {
        name = runtimes::guest_name(&function, &name).into();
        if source.is_some() && detail.lines.iter().all(|row| row.source.is_none()) {
            detail.lines = vec![LineRow { offset: 0, source }];
        }
    }
    let symbol = Symbol {
        jit: Some(detail),
        ..Symbol::new(CodeKind::Jit, name, code.start.0, code.size.into())
    };
    if let Some(bytes) = bytes {
        let _ = symbol.code.set(bytes.into());
    }
    symbol
}

/// Julia announces a function before it copies the code to where it will run.
fn is_blank(code: &[u8]) -> bool {
    code.iter().all(|&byte| byte == 0)
}

/// Fills in lines and unwind data, and returns the code, if the dump still has this function.
fn read_records(code: &Code, spans: &DumpSpans, detail: &mut JitDetail) -> Option<Vec<u8>> {
    let header = spans.store.header.get().copied().unwrap_or_default();
    let [load, debug, unwind] = [&spans.load, &spans.debug, &spans.unwind]
        .map(|span| spans.store.read(span).unwrap_or_default());
    let body = |bytes| Record::decode(bytes, header.big_endian).map(|record| record.body);
    let Body::Load(load) = body(&load)? else {
        return None;
    };
    if load.code_index != code.index || String::from_utf8_lossy(load.name) != *code.name {
        return None;
    }
    if let Some(Body::DebugInfo(debug)) = body(&debug) {
        detail.lines = lines::table(&debug, &load, &header);
    }
    if let Some(Body::UnwindInfo(info)) = body(&unwind) {
        detail.unwind = unwind::split(&info, &load);
    }
    Some(load.code.to_vec())
}

pub(crate) fn frame(address: Address, symbol: &Arc<Symbol>) -> Frame {
    let offset = address.offset_from(Address(symbol.start));
    let rows = symbol.jit.as_ref().map_or(&[][..], |detail| &detail.lines);
    let row = rows[..rows.partition_point(|row| u64::from(row.offset) <= offset)].last();
    Frame {
        line: row.and_then(|row| row.source.clone()),
        ..Frame::new(address, Ok(Arc::clone(symbol)))
    }
}

#[cfg(test)]
#[test]
fn a_glimpse_allows_one_patch_and_ignores_the_next_function() {
    let fits = |changed: &[usize]| {
        let mut bytes = [0x90; 32];
        changed.iter().for_each(|&place| bytes[place] = 0xcc);
        let (address, bytes) = (Address(0x110), &bytes[..]);
        Glimpse { address, bytes }.fits(Address(0x100), &[0x90; 0x28])
    };
    assert!(fits(&[]) && fits(&[5]) && fits(&[5, 12]) && fits(&[0, 24, 31]));
    assert!(!fits(&[5, 13]) && !fits(&[0, 23]));
}
