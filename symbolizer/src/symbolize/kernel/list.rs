//! What /proc/kallsyms said at one time.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;

use crate::host::clock;
use crate::profile::Reason;
use crate::units::Timestamp;

/// Symbols have no sizes, and a module or an eBPF program may be followed by unlisted code.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

/// The kernel's functions, in about 40 bytes each.
#[derive(Default)]
pub(crate) struct List {
    /// Each address, and where its name lies. An empty name marks the end of some code.
    rows: Vec<(u64, Range<u32>)>,
    names: String,
    /// The code of the kernel itself.
    pub core: Range<u64>,
    pub read_at: Timestamp,
    modules: String,
}

/// Each module's name, size and address.
fn modules() -> String {
    let text = fs::read_to_string("/proc/modules").unwrap_or_default();
    let lines = text.lines().map(|line| line.split(' '));
    let places = lines.flat_map(|mut words| [words.next(), words.next(), words.nth(3)]);
    places.flatten().collect()
}

/// Whether the symbol only says where a section starts or ends.
pub(super) fn is_mark(name: &str) -> bool {
    ["_text", "_stext", "_etext", "_sinittext", "_einittext"].contains(&name)
        || name.ends_with("text_start")
        || name.ends_with("text_end")
}

impl List {
    /// It takes about 0.1 s.
    pub(super) fn read() -> Self {
        let (read_at, modules) = (clock::now(), modules());
        let file = File::open("/proc/kallsyms");
        let list = file.map(|file| Self::parse(BufReader::with_capacity(1 << 16, file)));
        Self {
            read_at,
            modules,
            ..list.unwrap_or_default()
        }
    }

    pub(super) fn is_hidden(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn has_other_modules(&self) -> bool {
        modules() != self.modules
    }

    pub(super) fn parse(mut input: impl BufRead) -> Self {
        let (mut list, mut line) = (Self::default(), Vec::new());
        while input
            .read_until(b'\n', &mut line)
            .is_ok_and(|read| read > 0)
        {
            list.add(&line);
            line.clear();
        }
        // Of several names for an address, the first that is no mere mark is kept.
        list.rows
            .sort_by_key(|(address, name)| (*address, name.is_empty()));
        list.rows.dedup_by_key(|(address, _)| *address);
        list.rows.shrink_to_fit();
        list.names.shrink_to_fit();
        list
    }

    fn add(&mut self, line: &[u8]) -> Option<()> {
        let mut words = str::from_utf8(line).ok()?.split_ascii_whitespace();
        let (address, kind, name) = (words.next()?, words.next()?, words.next()?);
        let address = u64::from_str_radix(address, 16).ok()?;
        // The padding before each function has a symbol too, and never runs.
        let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_");
        if address == 0 || is_padding || !matches!(kind, "t" | "T" | "w" | "W") {
            return None;
        }
        match name {
            "_stext" => self.core.start = address,
            "_etext" => self.core.end = address,
            _ => {}
        }
        let start = u32::try_from(self.names.len()).ok()?;
        self.names.push_str(if is_mark(name) { "" } else { name });
        let end = u32::try_from(self.names.len()).ok()?;
        self.rows.push((address, start..end));
        Some(())
    }

    /// The name, start and size of the function at `address`.
    pub(super) fn find(&self, address: u64) -> Result<(&str, u64, u64), Reason> {
        if self.is_hidden() {
            return Err(Reason::KernelSymbolsHidden);
        }
        let (earlier, later) = self
            .rows
            .split_at(self.rows.partition_point(|row| row.0 <= address));
        let (start, name) = earlier
            .last()
            .filter(|(start, name)| !name.is_empty() && address - start < MAX_FUNCTION_BYTES)
            .ok_or(Reason::NoKernelSymbol)?;
        let next = later.first().filter(|_| self.core.contains(start));
        let name = &self.names[name.start as usize..name.end as usize];
        Ok((name, *start, next.map_or(0, |next| next.0 - start)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_data_and_distant_symbols_name_nothing() {
        let text = "\
            ffffffff81000000 T _stext\n\
            ffffffff81000000 T startup_64\n\
            ffffffff81000100 t helper\n\
            ffffffff81000200 T _etext\n\
            ffffffff81000300 D jiffies\n\
            ffffffffc0002000 t late\t[one]\n\
            ffffffffc0001000 t early\t[other]\n";
        let list = List::parse(text.as_bytes());
        let found = |address| list.find(address).map(|(name, _, size)| (name, size));
        assert_eq!(found(0xffff_ffff_8100_00ff), Ok(("startup_64", 0x100)));
        assert_eq!(found(0xffff_ffff_c000_1010), Ok(("early", 0)));
        for nameless in [1, 0xffff_ffff_8100_0300, 0xffff_ffff_c100_0000] {
            assert_eq!(found(nameless), Err(Reason::NoKernelSymbol));
        }
    }

    #[test]
    fn a_list_without_addresses_is_hidden() {
        let list = List::parse(&b"0000000000000000 T _stext\n0000000000000000 t helper\n"[..]);
        assert_eq!(list.find(u64::MAX), Err(Reason::KernelSymbolsHidden));
    }
}
