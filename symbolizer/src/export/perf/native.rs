//! ELF files that stand in for a binary that is gone, and for the kernel.

use std::collections::BTreeMap;
use std::io;

use foldhash::HashMap;
use object::elf::EM_X86_64;

use super::elf::{BuildId, ElfSymbol, Fingerprint, Image, TEXT};
use super::jitted::MAX_SIZE;
use crate::profile::{Symbol, SymbolId};
use crate::text::printable;

const MAX_FILE_NAME: usize = 100;

/// The sampled functions of one binary.
#[derive(Default)]
pub(super) struct Functions<'a> {
    /// By start, with a size that covers every sample: the stated one may be zero.
    by_start: BTreeMap<(u64, SymbolId), (&'a Symbol, u64)>,
}

pub(super) struct StandIn {
    /// Not the binary's own, or perf could take one for the other.
    pub build_id: BuildId,
    pub bytes: Vec<u8>,
    /// Each function's file offset and size.
    pub places: HashMap<SymbolId, (u64, u64)>,
    /// No function lies at or after this file offset.
    pub end: u64,
}

impl<'a> Functions<'a> {
    /// Notes a sample at `position`, which is in the terms of [`Symbol::start`].
    pub(super) fn note(&mut self, symbol: &'a Symbol, position: u64) {
        let entry = self.by_start.entry((symbol.start, symbol.id));
        let (_, size) = entry.or_insert((symbol, symbol.size.min(MAX_SIZE)));
        *size = (*size).max(position.saturating_sub(symbol.start).min(MAX_SIZE) + 1);
    }

    pub(super) fn symbols(&self) -> Vec<&'a Symbol> {
        self.by_start.values().map(|(symbol, _)| *symbol).collect()
    }

    /// A file with the functions one after another, so that its size follows theirs.
    pub(super) fn packed(&self) -> io::Result<StandIn> {
        let code_of =
            |symbol: &'a Symbol, size| symbol.code.get().filter(|code| code.len() as u64 == size);
        let mut functions: Vec<_> = self.by_start.values().copied().collect();
        functions.sort_by_key(|&(symbol, size)| code_of(symbol, size).is_none());
        let (mut code, mut next) = (Vec::new(), 0);
        let laid_out = functions.into_iter().map(|(symbol, size)| {
            code.extend_from_slice(code_of(symbol, size).map_or(&[], |bytes| bytes));
            next += size;
            (symbol, next - size, size)
        });
        stand_in(&laid_out.collect::<Vec<_>>(), &code)
    }

    /// A file with the functions as far apart as they were, and the address of the first. perf maps
    /// a kernel file in one piece.
    pub(super) fn spread(&self) -> io::Result<Option<(u64, StandIn)>> {
        let Some(&(base, _)) = self.by_start.keys().next() else {
            return Ok(None);
        };
        let nexts = self
            .by_start
            .keys()
            .skip(1)
            .map(|&(start, _)| start)
            .chain([u64::MAX]);
        let laid_out = self
            .by_start
            .values()
            .zip(nexts)
            .map(|(&(symbol, size), next)| {
                (symbol, symbol.start - base, size.min(next - symbol.start))
            });
        let fits = |&(_, offset, size): &(_, u64, u64)| size > 0 && offset < u64::MAX / 2;
        Ok(Some((
            base,
            stand_in(&laid_out.filter(fits).collect::<Vec<_>>(), &[])?,
        )))
    }
}

/// `functions` have an offset from the start of the text and a size, and are in that order.
fn stand_in(functions: &[(&Symbol, u64, u64)], code: &[u8]) -> io::Result<StandIn> {
    let mut print = Fingerprint::default();
    print.bytes(code);
    let symbols = functions.iter().map(|&(symbol, offset, size)| {
        print
            .bytes(symbol.name.as_bytes())
            .number(offset)
            .number(size);
        ElfSymbol {
            name: printable(&symbol.name),
            offset,
            size,
        }
    });
    let symbols: Vec<_> = symbols.collect();
    let text_size = functions
        .last()
        .map_or(0, |(_, offset, size)| offset + size);
    let image = Image {
        build_id: print.finish(),
        machine: EM_X86_64,
        code,
        unread: text_size - code.len() as u64,
        symbols: &symbols,
        unwind: None,
        debug: &[],
    };
    let places = functions
        .iter()
        .map(|&(symbol, offset, size)| (symbol.id, (TEXT + offset, size)));
    Ok(StandIn {
        build_id: image.build_id,
        bytes: image.to_bytes()?,
        places: places.collect(),
        end: TEXT + text_size,
    })
}

/// What perf shows as a binary's name, with nothing in it that means something in a path.
pub(super) fn safe_file_name(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._+-[]".contains(c);
    let kept = name.trim_start_matches('.').chars().take(MAX_FILE_NAME);
    let safe: String = kept.map(|c| if is_plain(c) { c } else { '_' }).collect();
    if safe.is_empty() { "_".into() } else { safe }
}
