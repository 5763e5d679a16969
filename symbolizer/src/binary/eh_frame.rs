//! Finds one function's unwind data in a binary. Only that entry is read: a large library has
//! megabytes of them.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, LittleEndian};
use object::elf::PT_GNU_EH_FRAME;

use super::elf::Elf;
use super::frame_entries::entries;

/// A pointer, a count, and a sorted table of offsets from the header, all in 32 bits.
const SEARCHABLE_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const HEADER_BYTES: u64 = 12;
const ROW_BYTES: u64 = 8;
/// This many rows cost no more to read than one.
const ROWS_AT_ONCE: u64 = 256;
const MAX_UNINDEXED_BYTES: u64 = 16 << 20;

/// An `.eh_frame` that describes one function.
pub(crate) struct FrameEntry {
    pub eh_frame: Vec<u8>,
    /// The address that its relative pointers count from.
    pub base: u64,
    pub function: Range<u64>,
}

pub(super) enum FrameIndex {
    /// The table in `.eh_frame_hdr`.
    Linked { header: u64, rows: u64 },
    /// The addresses of each function and its entry. Static programs often have no table.
    Built(Vec<(u64, u64)>),
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Each function's addresses, and the offset of its entry.
fn functions(eh_frame: &[u8], base: u64, mut found: impl FnMut(Range<u64>, usize)) {
    let section = EhFrame::new(eh_frame, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(base);
    for entry in entries(&section, &bases) {
        found(entry.initial_address()..entry.end_address(), entry.offset());
    }
}

impl FrameIndex {
    pub(super) fn new(elf: Elf<'_>) -> Self {
        Self::linked(elf).unwrap_or_else(|| {
            let mut rows = Vec::new();
            if let Some(section) = elf.section(".eh_frame")
                && let Some(bytes) = elf.read(section.bytes.clone(), MAX_UNINDEXED_BYTES)
            {
                functions(&bytes, section.address, |function, offset| {
                    rows.push((function.start, section.address.wrapping_add(offset as u64)));
                });
            }
            rows.sort_unstable();
            Self::Built(rows)
        })
    }

    fn linked(elf: Elf<'_>) -> Option<Self> {
        let mut segments = elf.segments.iter();
        let header = segments.find(|it| it.kind == PT_GNU_EH_FRAME)?.address;
        let bytes = elf.read_loaded(header, HEADER_BYTES)?;
        let rows = word(&bytes, 8)?.into();
        bytes
            .starts_with(&SEARCHABLE_HEADER)
            .then_some(Self::Linked { header, rows })
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Linked { .. } => 0,
            Self::Built(rows) => size_of_val(&rows[..]),
        }
    }

    /// Where the entry lies of the last function that starts no later than `address`.
    fn locate(&self, elf: Elf<'_>, address: u64) -> Option<u64> {
        let last = |rows: &[(u64, u64)]| {
            let earlier = rows.partition_point(|row| row.0 <= address);
            Some(rows[..earlier].last()?.1)
        };
        let (header, mut range) = match *self {
            Self::Built(ref rows) => return last(rows),
            Self::Linked { header, rows } => (header, 0..rows),
        };
        let read = |first: u64, count: u64| {
            let start = header.checked_add(HEADER_BYTES + first * ROW_BYTES)?;
            let bytes = elf.read_loaded(start, count * ROW_BYTES)?;
            let field =
                |row, at| Some(header.wrapping_add_signed(word(row, at)?.cast_signed().into()));
            let rows = bytes.chunks(ROW_BYTES as usize);
            rows.map(|row| field(row, 0).zip(field(row, 4)))
                .collect::<Option<Vec<_>>>()
        };
        while range.end - range.start > ROWS_AT_ONCE {
            let middle = range.start.midpoint(range.end);
            match last(&read(middle, 1)?) {
                Some(_) => range.start = middle,
                None => range.end = middle,
            }
        }
        last(&read(range.start, range.end - range.start)?)
    }

    /// The entry of the last function that starts no later than `address`.
    pub(super) fn preceding(&self, elf: Elf<'_>, address: u64) -> Option<FrameEntry> {
        let record = |at| {
            let length = word(&elf.read_loaded(at, 4)?, 0)?;
            elf.read_loaded(at, u64::from(length) + 4)
        };
        let place = self.locate(elf, address)?;
        let mut entry = record(place)?;
        // An entry's second word is the distance from there back to its common part.
        let mut eh_frame = record(place.checked_add(4)?.checked_sub(word(&entry, 4)?.into())?)?;
        let common = eh_frame.len() as u32;
        *entry.get_mut(4..)?.first_chunk_mut()? = (common + 4).to_le_bytes();
        eh_frame.append(&mut entry);
        let base = place.wrapping_sub(common.into());
        let mut function = None;
        functions(&eh_frame, base, |found, _| function = Some(found));
        Some(FrameEntry {
            function: function?,
            eh_frame,
            base,
        })
    }
}
