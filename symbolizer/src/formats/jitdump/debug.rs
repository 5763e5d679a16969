//! The entries of a debug record.

use super::layout::Raw;

/// The length of an entry before its file name.
const ENTRY_SIZE: usize = 16;

/// The same in the first version of perf's JVMTI agent, which had no discriminator.
pub(super) const SHORT_ENTRY_SIZE: usize = 12;

/// The source lines of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DebugInfo<'a> {
    /// The address of the load that this describes.
    pub code_address: u64,
    /// How many entries the record claims to hold.
    pub entry_count: u64,
    pub(crate) table: Raw<'a>,
}

impl<'a> DebugInfo<'a> {
    /// The entries as they were written.
    ///
    /// V8, LLVM and Dart add 0x40 to each address. Node 20 to 24 can write NULs inside a file name,
    /// and the entries after such a name are meaningless.
    pub fn entries(&self) -> DebugEntries<'a> {
        // No real discriminator or column is so large that all of its bytes are text.
        let discriminator = self.table.bytes.get(SHORT_ENTRY_SIZE..ENTRY_SIZE);
        let short = discriminator.is_some_and(|bytes| bytes.iter().all(u8::is_ascii_graphic));
        DebugEntries {
            rest: self.table,
            left: self.entry_count,
            entry_size: if short { SHORT_ENTRY_SIZE } else { ENTRY_SIZE },
            file: &[],
        }
    }
}

/// The source of the code from one address up to the next entry's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DebugEntry<'a> {
    /// Where this line's code starts.
    pub address: u64,
    /// From 1. Anything less means that the code has no source.
    pub line: i32,
    /// A column or a DWARF discriminator, as the writer chose.
    pub discriminator: i32,
    /// The source file. Where the record says "as before", it is the previous entry's.
    pub file: &'a [u8],
}

/// The iterator of [`DebugInfo::entries`]. It ends early if the record does.
#[derive(Clone, Debug)]
pub struct DebugEntries<'a> {
    rest: Raw<'a>,
    left: u64,
    entry_size: usize,
    file: &'a [u8],
}

impl<'a> DebugEntries<'a> {
    /// The next entry, with a file name that may hold NULs. It ends at the first one for which
    /// `is_end` holds, given what follows and whether this is the last entry.
    pub(crate) fn next_ending(
        &mut self,
        is_end: impl Fn(Raw<'a>, bool) -> bool,
    ) -> Option<DebugEntry<'a>> {
        self.left = self.left.checked_sub(1)?;
        let (fixed, text) = (
            self.rest.take(self.entry_size),
            self.rest.skip(self.entry_size),
        );
        let mut ends = memchr::memchr_iter(0, text.bytes);
        let Some(end) = ends.find(|end| is_end(text.skip(end + 1), self.left == 0)) else {
            self.left = 0;
            return None;
        };
        self.rest = text.skip(end + 1);
        match text.take(end).bytes {
            [0xff] => {}
            file => self.file = file,
        }
        Some(DebugEntry {
            address: fixed.u64(0)?,
            line: fixed.u32(8)?.cast_signed(),
            discriminator: fixed.u32(12).unwrap_or(0).cast_signed(),
            file: self.file,
        })
    }

    /// The bytes after the entries read so far.
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest.bytes
    }
}

impl<'a> Iterator for DebugEntries<'a> {
    type Item = DebugEntry<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_ending(|_, _| true)
    }
}
