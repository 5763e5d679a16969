//! Finds and reads the machine code at an address.
//!
//! An `InstructionStream` holds the instructions, after a header that points to a `Code`. That has their
//! bounds and tier, a table of positions, and for optimized code the deoptimization data, which says what
//! is compiled and what is inlined.

use super::abi::is_pointer;
use super::heap::Heap;
use super::positions::{self, Position};
use crate::runtimes::reader::Identity;

/// The header is searched for so far before an address, in stretches that lie within one of V8's pages.
const REACH: u64 = 1 << 20;
const STRETCH: u64 = 4096;
const CODE_STREAM: u64 = 32;
const CODE_START: u64 = 40;
const KIND: u64 = 15;
const WRAPPER_SHARED: u64 = 8;
/// A weak pointer has this bit too.
const WEAK: u64 = 2;
const MAX_INLININGS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Sparkplug,
    Maglev,
    TurboFan,
    RegExp,
    /// Such as a copy of the interpreter's entry, under `--interpreted-frames-native-stack`.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Inlining {
    /// Of the call.
    pub position: Position,
    pub function: Identity,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Found {
    pub start: u64,
    pub kind: Kind,
    pub bytes: Vec<u8>,
    /// The function that it was compiled from.
    pub owner: Option<Identity>,
    /// For Sparkplug's code, it has the size of the prologue and then of each bytecode's code.
    pub table: Vec<u8>,
    pub inlinings: Vec<Inlining>,
}

impl Heap<'_> {
    /// The bounds of `code`, if it is a `Code` whose instructions are in `stream`.
    fn bounds(&mut self, code: u64, stream: u64) -> Option<(u64, u64)> {
        (self.word(code, CODE_STREAM)? == stream + 1
            && self.type_of(code)? == self.engine.types.code)
            .then_some(())?;
        let start = self
            .word(code, CODE_START)
            .filter(|&it| it == stream + self.engine.stream_header)?;
        Some((start, self.word(code, self.engine.code_size)? & 0xffff_ffff))
    }

    /// The nearest `Code` whose stream begins before `address`, and that stream.
    fn search(&mut self, address: u64) -> Option<(u64, u64)> {
        let (mut end, mut above, mut tries) = (address & !7, 0, 0..1024);
        while address - end < REACH {
            let start = end.checked_sub(1)? / STRETCH * STRETCH;
            let bytes = self.memory.read_all(start, (end - start) as usize)?;
            for (index, word) in bytes.as_chunks().0.iter().enumerate().rev() {
                let (map, stream) = (u64::from_le_bytes(*word), start + 8 * index as u64);
                let code = std::mem::replace(&mut above, map);
                if is_pointer(map)
                    && is_pointer(code)
                    && tries.next().map(|_| self.bounds(code, stream))?.is_some()
                {
                    return Some((code, stream));
                }
            }
            end = start;
        }
        None
    }

    fn identity(&mut self, object: u64) -> Option<Identity> {
        Some(Identity {
            object,
            stamp: self.stamp(object)?,
        })
    }

    fn inlinings(&mut self, data: u64, owner: Identity) -> Option<Vec<Inlining>> {
        let literals = self.item(data, self.engine.data_literals)?;
        let table = self.item(data, self.engine.data_shared + 1)?;
        let table = self
            .bytes(table)
            .filter(|it| it.len() <= 16 * MAX_INLININGS)?;
        let inlining = |entry: &[u8; 16]| {
            let [position, index]: [u64; 2] = bytemuck::pod_read_unaligned(entry);
            // A function that is inlined in itself has no literal.
            let function = match usize::try_from(index as i32) {
                Ok(index) => self
                    .item(literals, index)
                    .and_then(|it| self.identity(it & !WEAK))?,
                Err(_) => owner,
            };
            Some(Inlining {
                position: Position(position),
                function,
            })
        };
        table.as_chunks().0.iter().map(inlining).collect()
    }

    fn read_code(&mut self, (code, stream): (u64, u64), owners: &[Identity]) -> Option<Found> {
        let (engine, (start, size)) = (self.engine, self.bounds(code, stream)?);
        let number = self.word(code, engine.code_flags)? & KIND;
        let kind = match number.checked_sub(engine.baseline_kind) {
            Some(0) => Kind::Sparkplug,
            Some(1) => Kind::Maglev,
            Some(2) => Kind::TurboFan,
            _ if number == engine.regexp_kind => Kind::RegExp,
            _ => Kind::Other,
        };
        let (owner, inlinings) = match kind {
            Kind::RegExp | Kind::Other => (None, Vec::new()),
            // It has no link to its function.
            Kind::Sparkplug => {
                let owns = |it: &&Identity| {
                    self.data(it.object) == Some(code) && self.stamp(it.object) == Some(it.stamp)
                };
                (Some(*owners.iter().find(owns)?), Vec::new())
            }
            Kind::Maglev | Kind::TurboFan => {
                let data = self.word(code, engine.code_data)?;
                let shared = self.item(data, engine.data_shared)?;
                let owner = self.identity(shared).or_else(|| {
                    self.word(shared, WRAPPER_SHARED)
                        .and_then(|it| self.identity(it))
                })?;
                (Some(owner), self.inlinings(data, owner)?)
            }
        };
        let table = self.word(code, engine.code_positions)?;
        Some(Found {
            start,
            kind,
            bytes: (size <= REACH).then(|| self.memory.read_all(start, size as usize))??,
            owner,
            table: self
                .bytes(table)
                .filter(|_| owner.is_some())
                .unwrap_or_default(),
            inlinings,
        })
    }

    /// The code that holds `address` now. `owners` are the functions that it may have been compiled from.
    /// The collector may be at work, so it is read twice.
    pub(super) fn code_at(&mut self, address: u64, owners: &[Identity]) -> Option<Found> {
        let place = self.search(address)?;
        let found = self.read_code(place, owners)?;
        let is_inside = address.wrapping_sub(found.start) < found.bytes.len() as u64;
        (is_inside && self.read_code(place, owners)? == found).then_some(found)
    }
}

impl Found {
    /// The offset from which each position holds. Sparkplug's come from those of its `bytecode`.
    pub(super) fn positions(
        &self,
        bytecode: Option<&super::function::Bytecode>,
        has_unsigned_steps: bool,
    ) -> Vec<(u32, Position)> {
        if self.kind != Kind::Sparkplug {
            return positions::decode(&self.table, has_unsigned_steps);
        }
        let sizes: Vec<_> = positions::numbers(&self.table).collect();
        let Some(bytecode) = bytecode.filter(|it| it.starts.len() + 1 == sizes.len()) else {
            return Vec::new();
        };
        let mut offset = 0_u32;
        let row = |(size, &start): (u64, _)| {
            offset = offset.saturating_add(size as u32);
            Some((offset, positions::find(&bytecode.positions, start)?))
        };
        let mut rows: Vec<_> = sizes
            .into_iter()
            .zip(&bytecode.starts)
            .filter_map(row)
            .collect();
        rows.dedup_by_key(|(_, position)| *position);
        rows
    }
}
