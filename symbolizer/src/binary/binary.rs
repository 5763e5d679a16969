//! What is known of one program or library. Every process that maps it shares this.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use object::elf::{EM_NONE, EM_X86_64};

use super::debug_file;
use super::demangle::demangle;
use super::dwarf::{DebugInfo, Source};
use super::eh_frame::{FrameEntry, FrameIndex};
use super::plt;
use super::symbol_table::{Found, SymbolTable};
use crate::binary::elf::{Elf, span};
use crate::index::BinaryFile;
use crate::profile::{CodeKind, Module, Reason, Symbol};
use crate::symbolize::memory::Memory;

/// How far a symbol with neither a size nor unwind data is believed to reach.
const MAX_SIZELESS_BYTES: u64 = 4096;
/// A function's code is kept once it has been the leaf this often.
const HOT_SAMPLES: u8 = 5;
const MAX_CODE_BYTES: u64 = 256 << 10;
/// What a symbol takes besides its name and code.
const SYMBOL_BYTES: usize = 256;

/// What can be read again if memory is short.
#[derive(Default)]
struct Tables {
    frames: OnceCell<FrameIndex>,
    symbols: OnceCell<Option<SymbolTable>>,
    debug_info: Option<Option<DebugInfo>>,
    /// By file offset, with how often each has been the leaf.
    functions: HashMap<u64, (Arc<Symbol>, u8)>,
    function_bytes: usize,
}

pub(crate) struct Binary {
    /// Never reused in a run.
    pub id: u64,
    pub(super) elf: Elf,
    debug_file: Option<Elf>,
    pub(super) module: Arc<Module>,
    tables: Tables,
    /// The file offsets of the calls by which a C library starts programs and threads.
    pub start_up_calls: Vec<u64>,
}

impl Binary {
    /// `process` maps `file` at `path`.
    pub(super) fn open(
        id: u64,
        file: &Arc<BinaryFile>,
        path: &Path,
        process: &mut Memory,
        wants_lines: bool,
    ) -> Self {
        let elf = Elf::open(Arc::clone(file));
        let lacks_much = !elf.has_symbols() || (wants_lines && !elf.has_lines());
        let debug_file = lacks_much.then(|| debug_file::find(&elf, path, process));
        Self {
            id,
            module: Arc::new(Module {
                path: file.open.path.to_string_lossy().into(),
                build_id: elf.build_id.clone(),
            }),
            elf,
            debug_file: debug_file.flatten(),
            tables: Tables::default(),
            start_up_calls: Vec::new(),
        }
    }

    /// About how much its tables take, in memory and in private files.
    pub(super) fn bytes(&self) -> usize {
        let tables = &self.tables;
        let symbols = tables.symbols.get().and_then(Option::as_ref);
        let debug_info = tables.debug_info.as_ref().and_then(Option::as_ref);
        tables.frames.get().map_or(0, FrameIndex::bytes)
            + symbols.map_or(0, |table| table.bytes)
            + debug_info.map_or(0, DebugInfo::bytes)
            + tables.function_bytes
    }

    pub(super) fn drop_tables(&mut self) {
        self.tables = Tables::default();
    }

    /// Whether its code is for another instruction set than x86-64, such as i386.
    pub(crate) fn is_foreign(&self) -> bool {
        ![EM_NONE, EM_X86_64].contains(&self.elf.machine)
    }

    fn preceding_entry(&self, address: u64) -> Option<FrameEntry> {
        if self.is_foreign() {
            return None;
        }
        let index = self
            .tables
            .frames
            .get_or_init(|| FrameIndex::new(&self.elf));
        let entry = index.preceding(&self.elf, address);
        entry.filter(|_| self.elf.file.is_unchanged())
    }

    /// The unwind data that may cover `file_offset`, and the address that it knows that place by.
    pub(crate) fn frame_entry(&self, file_offset: u64) -> Option<(FrameEntry, u64)> {
        let address = self.elf.address_of(file_offset)?;
        Some((self.preceding_entry(address)?, address))
    }

    /// As much of `range` as the file has. Empty if that is too much, or no longer the code that ran.
    pub(crate) fn code(&self, range: Range<u64>) -> Vec<u8> {
        let range = range.start..range.end.min(self.elf.file.stamp.0);
        let code = self.elf.read(range, MAX_CODE_BYTES);
        code.filter(|_| self.elf.file.is_unchanged())
            .unwrap_or_default()
    }

    pub(crate) fn symbol(&mut self, file_offset: u64) -> Result<Arc<Symbol>, Reason> {
        let load = || SymbolTable::new(&self.elf, self.debug_file.as_ref());
        let table = self.tables.symbols.get_or_init(load).as_ref();
        let table = table.filter(|_| self.elf.machine != EM_NONE);
        let table = table.ok_or(Reason::UnreadableBinary)?;
        let address = self.elf.address_of(file_offset).ok_or(Reason::NoSymbol)?;
        let found = table.find(address).ok_or(Reason::NoSymbol)?;
        let size = found
            .size
            .or_else(|| self.guess_size(&found, address, table));
        let start = file_offset.checked_sub(address.wrapping_sub(found.address));
        let (start, size) = start.zip(size).ok_or(Reason::NoSymbol)?;
        let (symbol, _) = self.tables.functions.entry(start).or_insert_with(|| {
            let name = match found.name.strip_suffix(plt::SUFFIX) {
                Some(target) => demangle(target) + plt::SUFFIX,
                None => demangle(&found.name),
            };
            self.tables.function_bytes += SYMBOL_BYTES + name.len();
            (
                Arc::new(Symbol::new(CodeKind::Native, name, start, size)),
                0,
            )
        });
        Ok(Arc::clone(symbol))
    }

    /// The size, or else 0, of a symbol that has none, if it is believed to reach `address`.
    fn guess_size(&self, symbol: &Found, address: u64, table: &SymbolTable) -> Option<u64> {
        let function = self.preceding_entry(address).map(|entry| entry.function);
        if let Some(function) = function.filter(|function| function.start >= symbol.address) {
            let is_it = function.start == symbol.address && function.contains(&address);
            return is_it.then(|| function.end - function.start);
        }
        let shares_section = self.elf.sections.iter().any(|section| {
            let range = span(section.address, section.size);
            section.address != 0 && range.contains(&symbol.address) && range.contains(&address)
        });
        let is_near = span(symbol.address, MAX_SIZELESS_BYTES).contains(&address);
        (address == symbol.address || (table.is_complete && shares_section && is_near)).then_some(0)
    }

    /// The file offsets of the function that holds `file_offset`.
    pub(crate) fn function_at(&mut self, file_offset: u64) -> Option<Range<u64>> {
        let symbol = self.symbol(file_offset).ok()?;
        Some(span(symbol.start, symbol.size)).filter(|range| range.contains(&file_offset))
    }

    pub(crate) fn source(&mut self, file_offset: u64) -> Option<Source> {
        let debug_info = self.tables.debug_info.get_or_insert_with(|| {
            let mut files = [&self.elf].into_iter().chain(&self.debug_file);
            DebugInfo::new(files.find(|file| file.has_lines())?)
        });
        debug_info
            .as_mut()?
            .source(self.elf.address_of(file_offset)?)
    }

    /// Counts a sample in `symbol`, and says whether that has just given it its code.
    pub(crate) fn note_leaf(&mut self, symbol: &Arc<Symbol>) -> bool {
        let known = self.tables.functions.entry(symbol.start);
        let (_, samples) = known.or_insert_with(|| (Arc::clone(symbol), 0));
        *samples = samples.saturating_add(1);
        if *samples != HOT_SAMPLES {
            return false;
        }
        let code = self.code(span(symbol.start, symbol.size));
        self.tables.function_bytes += code.len();
        !code.is_empty() && symbol.code.set(code.into()).is_ok()
    }
}
