//! The runtime's `moduledata`, which has the addresses that the table's offsets count from.

use std::ops::Range;

use super::header::Header;
use crate::binary::data::Import;
use crate::binary::elf::Elf;

/// The positions of its fields, in pointers. It begins with the table's address and then its names'.
const TEXT: usize = 22;
/// Releases add fields before `gofunc`, without changing the table's version.
const TREE_BASE: Range<usize> = 38..48;

pub(super) struct ModuleData(Vec<u64>);

impl ModuleData {
    pub(super) fn find(elf: Elf<'_>, header: &Header, bytes: &[u8]) -> Option<Self> {
        let (words, size) = (header.words(bytes), header.pointer_bytes);
        let start = [elf.address_of(header.start)?, elf.address_of(header.names)?];
        // In a position-independent file, a linker may leave pointers to the relocations alone.
        let relocated = elf.imports(|_| true);
        let pointer = |address: u64| match relocated.get(&address) {
            Some(&Import::Local(target)) => Some(target),
            _ => words.number(elf.offset_of(address)?, size),
        };
        let fields = |address: u64| {
            (0..TREE_BASE.end as u64)
                .map_while(move |index| pointer(address.checked_add(index * size)?))
        };
        let data = elf
            .loads()
            .filter(|it| it.is_writable && it.bytes.end <= elf.size);
        let mut places = data.flat_map(|it| {
            (0..it.bytes.end - it.bytes.start)
                .step_by(size as usize)
                .map(|offset| it.address.wrapping_add(offset))
        });
        let found = places.find(|&address| fields(address).take(2).eq(start))?;
        Some(Self(fields(found).collect()))
    }

    pub(super) fn text(&self) -> Option<u64> {
        self.0.get(TEXT).copied()
    }

    pub(super) fn possible_tree_bases(&self) -> Vec<u64> {
        self.0.iter().skip(TREE_BASE.start).copied().collect()
    }
}
