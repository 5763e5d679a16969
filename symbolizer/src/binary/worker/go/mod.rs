//! Go's own table of functions, lines and inlined calls. The runtime needs it for its stack traces, so
//! `-ldflags='-s -w'` leaves it in.
//!
//! It has a header, a sorted list of functions, and a record for each. A record points into tables of
//! names and files, and to runs that give each instruction its file, line and inlined call.

mod header;
mod module_data;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt as _;

use self::header::{Header, Version, Words};
use self::module_data::ModuleData;
use super::dwarf::{MAX_INLINED, inlined_call, source_line};
use super::protocol::Source;
use crate::binary::elf::{Elf, Segment};
use crate::profile::SourceLine;

/// The places, in a function's lists, of the run of inlined calls and of their tree.
const INLINE_RUN: u64 = 2;
const INLINE_TREE: u64 = 3;
/// So many functions must have a sound tree for a pointer to be taken as the base of all trees.
const TREES_CHECKED: usize = 32;

pub(super) struct Pclntab {
    header: Header,
    /// The address that functions' entries count from.
    text: u64,
    /// The address that their trees count from.
    tree_base: Option<u64>,
    segments: Vec<Segment>,
}

/// One function's record.
struct Record<'a> {
    table: &'a Pclntab,
    words: Words<'a>,
    code: Range<u64>,
    /// The file offset of the fields that follow its entry.
    fields: u64,
}

impl Pclntab {
    /// `bytes` are all of the file.
    pub(super) fn find(elf: Elf<'_>, bytes: &[u8]) -> Option<Self> {
        let header = Header::find(elf, bytes)?;
        let module = ModuleData::find(elf, &header, bytes);
        let text = match header.version {
            Version::Go2 | Version::Go16 => 0,
            _ => module
                .as_ref()
                .and_then(ModuleData::text)
                .or(header.text)
                .or_else(|| Some(elf.section(".text")?.address))?,
        };
        let mut table = Self {
            header,
            text,
            tree_base: None,
            segments: elf.loads().cloned().collect(),
        };
        let bases = match table.header.version {
            Version::Go2 => Vec::new(),
            Version::Go16 => vec![0],
            _ => module
                .map(|it| it.possible_tree_bases())
                .unwrap_or_default(),
        };
        for base in bases {
            table.tree_base = Some(base);
            if table.has_sound_trees(bytes) {
                return Some(table);
            }
        }
        Some(Self {
            tree_base: None,
            ..table
        })
    }

    fn has_sound_trees(&self, bytes: &[u8]) -> bool {
        let records = (0..self.header.functions).map_while(|index| self.record(bytes, index));
        let mut with_trees = records
            .filter(|it| it.tree_address().is_some())
            .take(TREES_CHECKED);
        with_trees.all(|record| record.inlined_call(0).is_some())
    }

    /// The entry of the function with this index, and the offset of its record. One more entry ends the last.
    fn row(&self, words: Words<'_>, index: u64) -> Option<(u64, u64)> {
        let size = self.header.row_field_bytes();
        let at = self.header.function_list + 2 * size * index;
        Some((
            self.text.checked_add(words.number(at, size)?)?,
            words.number(at + size, size).unwrap_or(0),
        ))
    }

    fn record<'a>(&'a self, bytes: &'a [u8], index: u64) -> Option<Record<'a>> {
        let words = self.header.words(bytes);
        let ((start, offset), (end, _)) = (self.row(words, index)?, self.row(words, index + 1)?);
        let fields = self
            .header
            .records
            .checked_add(offset)?
            .checked_add(self.header.row_field_bytes())?;
        (start <= end && fields < bytes.len() as u64).then_some(Record {
            table: self,
            words,
            code: start..end,
            fields,
        })
    }

    pub(super) fn for_each_function(&self, bytes: &[u8], mut visit: impl FnMut(&[u8], Range<u64>)) {
        for record in (0..self.header.functions).map_while(|index| self.record(bytes, index)) {
            if let Some(name) = record.field(0).and_then(|name| record.name(name)) {
                visit(name, record.code);
            }
        }
    }

    pub(super) fn source(&self, bytes: &[u8], address: u64) -> Option<Source> {
        let (words, mut range) = (self.header.words(bytes), 0..self.header.functions);
        while range.end - range.start > 1 {
            let middle = range.start.midpoint(range.end);
            match self.row(words, middle)?.0 <= address {
                true => range.start = middle,
                false => range.end = middle,
            }
        }
        let record = self
            .record(bytes, range.start)
            .filter(|it| it.code.contains(&address))?;
        // Each inlined call names an instruction that has the line of the call, in its caller.
        let (mut calls, mut address) = (Vec::new(), address);
        while let Some((name, caller)) = record
            .call_at(address)
            .filter(|_| calls.len() < MAX_INLINED)
        {
            calls.push(inlined_call(name, record.line(address)));
            address = caller;
        }
        calls.push(inlined_call(&[], record.line(address)));
        Source::of_calls(calls)
    }
}

impl<'a> Record<'a> {
    /// The 32-bit fields are its name, two that do not matter here, its runs of stack depths, files and
    /// lines, the number of its other runs, and where its unit's files begin.
    fn field(&self, index: u64) -> Option<u64> {
        self.words.number(self.fields + 4 * index, 4)
    }

    /// The file offset of its list of other runs. The last byte before that counts its data.
    fn runs(&self) -> u64 {
        self.fields
            + if self.table.header.version == Version::Go20 {
                40
            } else {
                36
            }
    }

    fn name(&self, offset: u64) -> Option<&'a [u8]> {
        self.words.text(self.table.header.names + offset)
    }

    /// The value that a run gives to `address`. A run is pairs of a change of value and a length of code.
    fn value(&self, run: u64, address: u64) -> Option<i64> {
        let bytes = self
            .words
            .rest(self.table.header.runs + run)
            .filter(|_| run != 0)?;
        let mut bytes = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
        let mut next = || u32::try_from(gimli::leb128::read::unsigned(&mut bytes).ok()?).ok();
        let (mut value, mut end) = (-1_i64, self.code.start);
        loop {
            let change = next().filter(|&change| change != 0 || end == self.code.start)?;
            value = value.wrapping_add(i64::from(change >> 1) ^ -i64::from(change & 1));
            end = end.checked_add(u64::from(next()?) * self.table.header.quantum)?;
            if address < end {
                return Some(value);
            }
        }
    }

    fn line(&self, address: u64) -> Option<SourceLine> {
        let header = &self.table.header;
        let number = |field| u32::try_from(self.value(self.field(field)?, address)?).ok();
        let unit = if header.version == Version::Go2 {
            0
        } else {
            self.field(7)?
        };
        let file = self
            .words
            .number(header.units + 4 * (unit + u64::from(number(4)?)), 4)?;
        source_line(
            OsStr::from_bytes(self.words.text(header.files + file)?).as_ref(),
            number(5)?,
        )
    }

    fn tree_address(&self) -> Option<u64> {
        let (header, base) = (&self.table.header, self.table.tree_base?);
        self.words
            .number(self.runs() - 1, 1)
            .filter(|&count| count > INLINE_TREE)?;
        let size = header.row_field_bytes();
        let data = (self.runs() + 4 * self.field(6)?).next_multiple_of(size);
        let absent = if header.version == Version::Go16 {
            0
        } else {
            u32::MAX.into()
        };
        base.checked_add(
            self.words
                .number(data + size * INLINE_TREE, size)
                .filter(|&it| it != absent)?,
        )
    }

    /// The name of the call with this index in its tree, and an address with the line of that call.
    fn inlined_call(&self, index: u64) -> Option<(&'a [u8], u64)> {
        let (size, name_at) = if self.table.header.version == Version::Go20 {
            (16, 4)
        } else {
            (20, 12)
        };
        let address = self.tree_address()?.checked_add(size * index)?;
        let at = self
            .table
            .segments
            .iter()
            .find_map(|segment| segment.offset_of(address))?;
        let at = Some(at).filter(|&at| at < u64::MAX / 2)? + name_at;
        let (name, caller) = (self.words.number(at, 4)?, self.words.number(at + 4, 4)?);
        let starts_name = match name {
            // Memory that is all zeros is no tree.
            0 => caller != 0,
            _ => self.name(name - 1)?.is_empty(),
        };
        let caller = self
            .code
            .start
            .checked_add(caller)
            .filter(|it| starts_name && self.code.contains(it))?;
        Some((self.name(name).filter(|name| !name.is_empty())?, caller))
    }

    fn call_at(&self, address: u64) -> Option<(&'a [u8], u64)> {
        self.field(6)
            .filter(|&runs| runs > INLINE_RUN && self.table.tree_base.is_some())?;
        let index = self.value(self.words.number(self.runs() + 4 * INLINE_RUN, 4)?, address)?;
        self.inlined_call(u32::try_from(index).ok()?.into())
    }
}
