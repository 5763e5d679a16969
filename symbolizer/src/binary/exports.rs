//! Looks up one exported symbol. It reads the file itself, so it is not for the symbolizer.
//!
//! Every program that starts is asked whether it is a runtime. So this reads a few words of the hash
//! table, where `object` would need all of it, and the symbols and their names too.

use std::ops::Range;

use object::elf;
use object::{Endian as _, Endianness};

use super::elf::{Elf, RawSymbol, Section, span};

/// A table that has no hash is searched only if it is this small.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;
/// Real chains have a handful of entries.
const MAX_CHAIN: u64 = 64;

impl Elf<'_> {
    /// The link addresses of an exported symbol.
    pub(crate) fn export(&self, name: &str) -> Option<Range<u64>> {
        let table = self.section_of_kind(elf::SHT_DYNSYM)?;
        let wanted = [name.as_bytes(), b"\0"].concat();
        let mut found = None;
        let mut note = |symbol: RawSymbol, is_named: bool| {
            if symbol.is_defined && is_named {
                found = Some(span(symbol.value, symbol.size));
            }
        };
        match self
            .section_of_kind(elf::SHT_GNU_HASH)
            .filter(|_| self.is_64)
        {
            Some(hash) => {
                for index in self.candidates(hash, elf::gnu_hash(name.as_bytes()))? {
                    let size = size_of::<elf::Sym64<Endianness>>() as u64;
                    let entry = Section {
                        bytes: span(table.bytes.start.saturating_add(index * size), size),
                        ..Section::default()
                    };
                    self.symbols(&entry, size, |symbol| {
                        let start = table.linked.start.saturating_add(symbol.name as u64);
                        let length = wanted.len() as u64;
                        let name = self.read(span(start, length), length);
                        note(symbol, name.as_ref() == Some(&wanted));
                    });
                }
            }
            None => {
                let strings = self.strings(table, MAX_SEARCHED_BYTES)?;
                self.symbols(table, MAX_SEARCHED_BYTES, |symbol| {
                    let name = strings.get(symbol.name..).unwrap_or_default();
                    note(symbol, name.starts_with(&wanted));
                });
            }
        }
        found
    }

    /// The numbers of the symbols that have this hash. The table has a header, a Bloom filter, the first
    /// symbol of each bucket, and then each symbol's hash, in which the low bit marks a bucket's last.
    fn candidates(&self, table: &Section, hash: u32) -> Option<Vec<u64>> {
        let words = |offset: u64, count: u64| {
            let wanted = span(table.bytes.start.checked_add(offset)?, 4 * count);
            let bytes = self.read(wanted.start..wanted.end.min(table.bytes.end), 4 * count)?;
            let (words, _) = bytes.as_chunks();
            Some(Vec::from_iter(
                words.iter().map(|&it| self.endian.read_u32(it)),
            ))
        };
        let &[buckets, first_hashed, filter_words] = words(0, 3)?.first_chunk()?;
        let start = 16 + 8 * u64::from(filter_words);
        let bucket = u64::from(hash.checked_rem(buckets)?);
        let first = *words(start + 4 * bucket, 1)?.first()?;
        let skipped = u64::from(first.checked_sub(first_hashed).filter(|_| first != 0)?);
        let chain = words(start + 4 * (u64::from(buckets) + skipped), MAX_CHAIN)?;
        let chain = chain.split_inclusive(|entry| entry & 1 == 1).next()?;
        let numbered = (u64::from(first)..).zip(chain);
        let matching = numbered.filter(|&(_, entry)| entry | 1 == hash | 1);
        Some(matching.map(|(number, _)| number).collect())
    }
}
