//! Names kernel frames from /proc/kallsyms.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::recent::Recent;
use crate::model::{CodeKind, Frame, Reason, Symbol};
use crate::units::Address;

const MAX_FRAMES: usize = 14_000;
/// Symbols have no sizes, and a module or an eBPF program may be followed by unlisted code.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;
/// Modules and eBPF programs come and go, so a new address in one has an older list read again.
const LIST_LIFE: Duration = Duration::from_secs(30);

/// The kernel's functions, in about 40 bytes each.
#[derive(Default)]
struct List {
    /// Each address, and where its name lies. An empty name marks the end of some code.
    rows: Vec<(u64, Range<u32>)>,
    names: String,
    /// The code of the kernel itself.
    core: Range<u64>,
}

impl List {
    fn parse(mut input: impl BufRead) -> Self {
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
        if address == 0 || !matches!(kind, "t" | "T" | "w" | "W") {
            return None;
        }
        match name {
            "_stext" => self.core.start = address,
            "_etext" => self.core.end = address,
            _ => {}
        }
        let is_mark = ["_text", "_stext", "_etext", "_sinittext", "_einittext"].contains(&name)
            || name.ends_with("text_start")
            || name.ends_with("text_end");
        let start = u32::try_from(self.names.len()).ok()?;
        self.names.push_str(if is_mark { "" } else { name });
        let end = u32::try_from(self.names.len()).ok()?;
        self.rows.push((address, start..end));
        Some(())
    }

    /// The name, start and size of the function at `address`.
    fn find(&self, address: u64) -> Result<(&str, u64, u64), Reason> {
        if self.rows.is_empty() {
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

pub(super) struct KernelNames {
    list: List,
    read_at: Option<Instant>,
    frames: Recent<Address, Arc<Frame>>,
    symbols: HashMap<u64, Arc<Symbol>>,
}

impl Default for KernelNames {
    fn default() -> Self {
        Self {
            list: List::default(),
            read_at: None,
            frames: Recent::new(MAX_FRAMES),
            symbols: HashMap::default(),
        }
    }
}

impl KernelNames {
    pub(super) fn frame(&mut self, address: Address) -> Arc<Frame> {
        if let Some(frame) = self.frames.get(address) {
            return frame;
        }
        let is_old = |read_at: Instant| read_at.elapsed() > LIST_LIFE;
        if !self.list.core.contains(&address.0) && self.read_at.is_none_or(is_old) {
            self.read_list();
        }
        let symbol = self.list.find(address.0).map(|(name, start, size)| {
            let new = || Arc::new(Symbol::new(CodeKind::Kernel, name, start, size));
            Arc::clone(self.symbols.entry(start).or_insert_with(new))
        });
        self.frames
            .insert(address, Arc::new(Frame::new(address, symbol)))
    }

    fn read_list(&mut self) {
        self.list = List::default();
        if let Ok(file) = File::open("/proc/kallsyms") {
            self.list = List::parse(BufReader::with_capacity(1 << 16, file));
        }
        self.read_at = Some(Instant::now());
        self.frames = Recent::new(MAX_FRAMES);
        self.symbols.retain(|&start, symbol| {
            let now = self.list.find(start);
            now.is_ok_and(|now| (now.0, now.1) == (&*symbol.name, start))
        });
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
