//! Finds the header of Go's table, and the parts that it points to.

use object::{Endian as _, Endianness};

use crate::binary::elf::Elf;
use crate::binary::symbol_table::MAX_NAME_BYTES;
use crate::text::until_nul;

/// The release that began each layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Go2,
    Go16,
    Go18,
    Go20,
}

const MAGICS: [(u32, Version); 4] = [
    (0xffff_fff1, Version::Go20),
    (0xffff_fff0, Version::Go18),
    (0xffff_fffa, Version::Go16),
    (0xffff_fffb, Version::Go2),
];
const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];

/// Reads numbers and texts at offsets in the file.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    bytes: &'a [u8],
    endian: Endianness,
}

impl<'a> Words<'a> {
    pub(super) fn rest(self, at: u64) -> Option<&'a [u8]> {
        self.bytes.get(at as usize..)
    }

    /// `size` is 1, 4 or 8.
    pub(super) fn number(self, at: u64, size: u64) -> Option<u64> {
        let bytes = self.rest(at)?;
        Some(match size {
            1 => (*bytes.first()?).into(),
            4 => self.endian.read_u32(*bytes.first_chunk()?).into(),
            _ => self.endian.read_u64(*bytes.first_chunk()?),
        })
    }

    pub(super) fn text(self, at: u64) -> Option<&'a [u8]> {
        let bytes = self.rest(at)?;
        Some(until_nul(&bytes[..bytes.len().min(MAX_NAME_BYTES)]))
    }
}

/// Every place is an offset in the file, and lies inside it.
pub(super) struct Header {
    pub version: Version,
    endian: Endianness,
    pub start: u64,
    /// The length of the shortest instruction, in which runs count.
    pub quantum: u64,
    pub pointer_bytes: u64,
    pub functions: u64,
    /// Go 1.26 no longer writes it here.
    pub text: Option<u64>,
    pub names: u64,
    /// For each unit, the offsets of its files' names.
    pub units: u64,
    pub files: u64,
    pub runs: u64,
    pub function_list: u64,
    /// What the list's offsets count from.
    pub records: u64,
}

impl Header {
    pub(super) fn find(elf: Elf<'_>, bytes: &[u8]) -> Option<Self> {
        let words = Words {
            bytes,
            endian: elf.endian,
        };
        if let Some(section) = SECTIONS.iter().find_map(|name| elf.section(name)) {
            return Self::parse(words, section.bytes.start);
        }
        // A C linker merges the section into another, and `sstrip` leaves none. Searching is slow,
        // so it is done only in a file that has Go's note, which comes in its first page.
        let has_note =
            memchr::memmem::find(&bytes[..bytes.len().min(4096)], b"\x04\0\0\0Go\0\0").is_some();
        if !has_note && elf.section(".go.buildinfo").is_none() {
            return None;
        }
        MAGICS.iter().find_map(|&(magic, _)| {
            let pattern = [&elf.endian.write_u32(magic)[..], &[0, 0]].concat();
            memchr::memmem::find_iter(bytes, &pattern).find_map(|at| Self::parse(words, at as u64))
        })
    }

    fn parse(words: Words<'_>, start: u64) -> Option<Self> {
        let magic = words.number(start, 4)?;
        let &(_, version) = MAGICS.iter().find(|(it, _)| u64::from(*it) == magic)?;
        let quantum = words
            .number(start + 6, 1)
            .filter(|it| matches!(it, 1 | 2 | 4))?;
        let pointer_bytes = words
            .number(start + 7, 1)
            .filter(|it| matches!(it, 4 | 8))?;
        let word = |index: u64| words.number(start + 8 + index * pointer_bytes, pointer_bytes);
        let place = |offset: u64| {
            start
                .checked_add(offset)
                .filter(|&at| at < words.bytes.len() as u64)
        };
        let functions =
            word(0).filter(|&count| count > 0 && count < words.bytes.len() as u64 / 8)?;
        let has_text = matches!(version, Version::Go18 | Version::Go20);
        let [names, units, files, runs, function_list, records] = if version == Version::Go2 {
            let list = start + 8 + pointer_bytes;
            let files = words.number(list + (2 * functions + 1) * pointer_bytes, 4)?;
            [start, place(files)?, start, start, list, start]
        } else {
            let parts = (0..5).map(|index| place(word(2 + u64::from(has_text) + index)?));
            let parts: Vec<_> = parts
                .collect::<Option<_>>()
                .filter(|it: &Vec<_>| it.is_sorted() && it[0] > start)?;
            [0, 1, 2, 3, 4, 4].map(|index| parts[index])
        };
        let text = word(2).filter(|&text| has_text && text != 0);
        let endian = words.endian;
        Some(Self {
            version,
            endian,
            start,
            quantum,
            pointer_bytes,
            functions,
            text,
            names,
            units,
            files,
            runs,
            function_list,
            records,
        })
    }

    pub(super) fn words<'a>(&self, bytes: &'a [u8]) -> Words<'a> {
        Words {
            bytes,
            endian: self.endian,
        }
    }

    /// Since Go 1.18, entries and data are 32-bit offsets, where they were pointers.
    pub(super) fn row_field_bytes(&self) -> u64 {
        match self.version {
            Version::Go2 | Version::Go16 => self.pointer_bytes,
            Version::Go18 | Version::Go20 => 4,
        }
    }
}
