//! Encodes jitdump records.

use anyhow::{Result, bail};

use crate::script::Step;
use crate::system;

const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const CLOSE: u32 = 3;
const UNWINDING_INFO: u32 = 4;

/// A piece of code, as both formats announce it.
#[derive(Clone)]
pub(crate) struct AnnouncedCode {
    pub address: u64,
    pub name: Vec<u8>,
    pub code: Vec<u8>,
    pub index: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Lines {
    Before,
    After,
    /// Binary over the start of each file name, as Node 20 writes them.
    Damaged,
}

pub(crate) struct Encoder {
    clock: fn() -> u64,
    claims_tsc: bool,
    big_endian: bool,
    /// Version 2, and a header that gives its size as 8.
    mono_header: bool,
    lines: Option<Lines>,
    unwind: bool,
    padded: bool,
}

fn tsc() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

fn monotonic() -> u64 {
    system::clock(libc::CLOCK_MONOTONIC).as_nanos() as u64
}

fn wall() -> u64 {
    system::clock(libc::CLOCK_REALTIME).as_nanos() as u64
}

impl Encoder {
    pub(crate) fn new(step: &Step) -> Result<Self> {
        let (clock, claims_tsc): (fn() -> u64, _) = match step.option("clock") {
            None | Some("monotonic") => (monotonic, false),
            Some("tsc") => (tsc, true),
            Some("false-tsc") => (monotonic, true),
            Some("wall") => (wall, false),
            Some("zero") => (|| 0, false),
            Some(other) => bail!("there is no `{other}` clock"),
        };
        let lines = match step.option("debug") {
            None => None,
            Some("before") => Some(Lines::Before),
            Some("after") => Some(Lines::After),
            Some("damaged") => Some(Lines::Damaged),
            Some(other) => bail!("debug records cannot be `{other}`"),
        };
        Ok(Self {
            clock,
            claims_tsc,
            big_endian: step.flag("big-endian"),
            mono_header: step.flag("mono-header"),
            lines,
            unwind: step.flag("unwind"),
            padded: step.flag("padded"),
        })
    }

    /// 32-bit fields and then 64-bit ones, which is how the format's structures are laid out.
    fn fields(&self, narrow: &[u32], wide: &[u64]) -> Vec<u8> {
        let narrow = narrow.iter().map(|value| value.to_le_bytes().to_vec());
        let wide = wide.iter().map(|value| value.to_le_bytes().to_vec());
        let in_order = |mut field: Vec<u8>| {
            if self.big_endian {
                field.reverse();
            }
            field
        };
        narrow.chain(wide).flat_map(in_order).collect()
    }

    fn record(&self, id: u32, body: &[u8]) -> Vec<u8> {
        let mut record = self.fields(&[id, 16 + body.len() as u32], &[(self.clock)()]);
        record.extend(body);
        record
    }

    pub(crate) fn header(&self) -> Vec<u8> {
        let (version, size) = if self.mono_header { (2, 8) } else { (1, 40) };
        let (machine, pid) = (libc::EM_X86_64.into(), std::process::id());
        let narrow = [0x4a69_5444, version, size, machine, 0, pid];
        self.fields(&narrow, &[(self.clock)(), self.claims_tsc.into()])
    }

    /// The LOAD record, and those that go with it.
    pub(crate) fn load(&self, function: &AnnouncedCode, with_code: bool) -> Vec<u8> {
        let (address, size) = (function.address, function.code.len() as u64);
        let mut body = self.fields(&system::ids(), &[address, address, size, function.index]);
        body.extend(&function.name);
        body.push(0);
        if self.padded {
            body.resize(body.len().next_multiple_of(8), 0);
        }
        if with_code {
            body.extend(&function.code);
        }
        let mut records = Vec::new();
        if matches!(self.lines, Some(Lines::Before | Lines::Damaged)) {
            records.extend(self.debug_info(function));
        }
        if self.unwind {
            records.extend(self.unwinding_info(size));
        }
        records.extend(self.record(LOAD, &body));
        if self.lines == Some(Lines::After) {
            records.extend(self.debug_info(function));
        }
        records
    }

    pub(crate) fn moved(&self, function: &AnnouncedCode, from: u64) -> Vec<u8> {
        let (to, size) = (function.address, function.code.len() as u64);
        let body = self.fields(&system::ids(), &[to, from, to, size, function.index]);
        self.record(MOVE, &body)
    }

    pub(crate) fn close(&self) -> Vec<u8> {
        self.record(CLOSE, &[])
    }

    /// Line 10 for the first half of the code, and line 20 for the second, which has the loop.
    fn debug_info(&self, function: &AnnouncedCode) -> Vec<u8> {
        let mut body = self.fields(&[], &[function.address, 2]);
        for (offset, line) in [(0, 10), (function.code.len() as u64 / 2, 20)] {
            let mut file = *b"/src/generated/program.toy\0";
            if self.lines == Some(Lines::Damaged) {
                file[..16].copy_from_slice(b"\x90\x1e\x7f\x05\0\0\0\0\x10\xc0\x02\x05\0\0\0\0");
            }
            body.extend(self.fields(&[], &[function.address + offset]));
            body.extend(self.fields(&[line, 0], &[]));
            body.extend(file);
        }
        self.record(DEBUG_INFO, &body)
    }

    /// `.eh_frame` for a function with a frame pointer and then its header, placed after the code.
    fn unwinding_info(&self, code_size: u64) -> Vec<u8> {
        let start = code_size.next_multiple_of(8) as i32;
        let words = |words: &[i32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let parts: [Vec<u8>; 7] = [
            // The CIE: at entry the CFA is rsp + 8, with the return address below it.
            words(&[20, 0]),
            b"\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\0\0".to_vec(),
            // The FDE: rbp is saved after one byte, and the CFA is rbp + 16 after four.
            words(&[24, 28, -(start + 32), code_size as i32]),
            b"\0\x41\x0e\x10\x86\x02\x43\x0d\x06\0\0\0".to_vec(),
            words(&[0]),
            // The header, 56 bytes in: where `.eh_frame` is, and a table of one entry.
            vec![0x01, 0x1b, 0x03, 0x3b],
            words(&[-60, 1, -(start + 56), 24 - 56]),
        ];
        let data = parts.concat();
        let mut body = self.fields(&[], &[data.len() as u64, 20, 0]);
        body.extend(data);
        self.record(UNWINDING_INFO, &body)
    }
}
