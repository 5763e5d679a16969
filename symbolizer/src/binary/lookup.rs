//! The questions that can be asked of a binary. Each is answered from memory, or starts a job.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use object::elf::EM_NONE;

use super::blocks::{self, Cached};
use super::debug_file::Root;
use super::eh_frame::FrameEntry;
use super::elf::{Elf, span};
use super::file::BinaryFile;
use super::jobs::{Miss, Pending, wait_for};
use super::loader::Loader;
use super::shared::{Binary, SampledFunction, Symbols, Task};
use super::symbol_table::{Coverage, FunctionSymbol};
use super::worker::{PLT_SUFFIX, Source, demangle};
use crate::profile::{CodeKind, Frame, InlinedCall, Placement, Reason, SourceLine, Symbol};
use crate::units::Address;

/// How far a symbol with neither a size nor unwind data is believed to reach.
const MAX_SIZELESS_BYTES: u64 = 4096;
/// A function's code is kept once it has been the leaf this often.
const HOT_SAMPLES: u8 = 5;
const MAX_CODE_BYTES: u64 = 256 << 10;
/// What a symbol takes besides its name and code.
const SYMBOL_BYTES: usize = 256;

/// A binary, with the file and the root through which it is read for this asker.
#[derive(Clone, Copy)]
pub(crate) struct Lookup<'a> {
    file: &'a Arc<BinaryFile>,
    binary: &'a Arc<Binary>,
    root: &'a Root,
}

/// A frame as far as it is known now.
pub(crate) struct NativeFrame {
    pub frame: Frame,
    /// A job after which more may be known.
    pub pending: Option<Pending>,
}

impl BinaryFile {
    pub(crate) fn lookup<'a>(self: &'a Arc<Self>, root: &'a Root) -> Result<Lookup<'a>, Miss> {
        let binary = self.binary()?;
        self.store.note_use(binary);
        Ok(Lookup {
            file: self,
            binary,
            root,
        })
    }

    /// Has its names read, and does not wait for that.
    pub(crate) fn read_ahead(self: &Arc<Self>, root: &Root) {
        let (file, root) = (Arc::clone(self), Arc::clone(root));
        self.store
            .jobs
            .start(move || _ = wait_for(|| file.lookup(&root)?.preceding_symbol(0)));
    }

    /// The frame for `address`, at which a process has the byte at `file_offset`.
    pub(crate) fn frame(
        self: &Arc<Self>,
        root: &Root,
        (address, file_offset): (Address, u64),
        wants_lines: bool,
    ) -> NativeFrame {
        let link_address = self.layout.address_of(file_offset);
        let placement = Placement {
            link_address,
            ..Placement::new(Arc::clone(&self.module), file_offset)
        };
        self.frame_at(root, address, placement, wants_lines)
    }

    /// The same by link address alone, so this may be a debug file, whose offsets are its own.
    pub(crate) fn frame_at(
        self: &Arc<Self>,
        root: &Root,
        address: Address,
        mut placement: Placement,
        wants_lines: bool,
    ) -> NativeFrame {
        let mut pending = None;
        let mut note = |miss| match miss {
            Miss::Failed(reason) => reason,
            Miss::Pending(job) => {
                pending.get_or_insert(job);
                Reason::NotReadYet
            }
        };
        let lookup = self.lookup(root).map_err(&mut note);
        // One that ends while the frame is worked out may have brought a name too.
        let earlier_job = lookup.ok().and_then(Lookup::background_job);
        let symbol = lookup.and_then(|it| {
            it.symbol_at(placement.link_address, placement.file_offset)
                .map_err(&mut note)
        });
        let linked = lookup.ok().zip(placement.link_address);
        placement.unnamed_function =
            linked
                .filter(|_| symbol.is_err())
                .and_then(|(lookup, address)| {
                    let function = lookup
                        .frame_entry_at(address)
                        .map_err(&mut note)
                        .ok()??
                        .function;
                    function.contains(&address).then_some(function.start)
                });
        let source = linked
            .filter(|_| wants_lines)
            .and_then(|(lookup, address)| lookup.source(address).map_err(&mut note).ok());
        let (line, inlined) = source.unwrap_or_default();
        NativeFrame {
            frame: Frame {
                address,
                symbol,
                placement: Some(placement),
                line,
                inlined,
            },
            pending: pending
                .or(earlier_job)
                .or_else(|| lookup.ok()?.background_job()),
        }
    }
}

impl Lookup<'_> {
    /// Tells the binary from every other in this run. Replicas have the same.
    pub(crate) fn serial(self) -> u64 {
        self.binary.serial
    }

    fn loader(self) -> Loader {
        Loader {
            file: Arc::clone(self.file),
            binary: Arc::clone(self.binary),
            root: Arc::clone(self.root),
        }
    }

    /// The request for its debug file, or the pause before another try, while that is running.
    fn background_job(self) -> Option<Pending> {
        let tables = self.binary.tables();
        let pause = match &tables.symbols {
            Symbols::Failed(_, pause) => pause.as_ref(),
            _ => None,
        };
        tables
            .download
            .iter()
            .chain(pause)
            .find(|it| !it.is_done())
            .cloned()
    }

    fn read<T>(self, read: impl FnOnce(Elf<'_>) -> T) -> Result<T, Miss> {
        let mut tables = self.binary.tables();
        let cached = Cached::new(&tables.blocks);
        let result = read(self.file.layout.over(&cached));
        let Some(missing) = cached.into_missing() else {
            return Ok(result);
        };
        tables.blocks.want(missing);
        let (file, binary) = (Arc::clone(self.file), Arc::clone(self.binary));
        Err(tables.request(Task::Blocks, self.file, move || {
            blocks::fetch(&file, &binary)
        }))
    }

    /// The unwind data of the last function that starts no later than `file_offset`, and the address
    /// that it knows that place by.
    pub(crate) fn frame_entry(self, file_offset: u64) -> Result<Option<(FrameEntry, u64)>, Miss> {
        let Some(address) = self.file.layout.address_of(file_offset) else {
            return Ok(None);
        };
        Ok(self.frame_entry_at(address)?.map(|entry| (entry, address)))
    }

    fn frame_entry_at(self, address: u64) -> Result<Option<FrameEntry>, Miss> {
        match self.file.layout.is_foreign() {
            true => Ok(None),
            false => self.read(|elf| self.binary.frame_index.preceding(elf, address)),
        }
    }

    /// As much of `range` as the file has. It is empty if that is too much.
    pub(crate) fn code(self, range: Range<u64>) -> Result<Vec<u8>, Miss> {
        let range = range.start..range.end.min(self.file.layout.size);
        self.read(|elf| elf.read(range, MAX_CODE_BYTES).unwrap_or_default())
    }

    /// The function that holds `file_offset`. Its start is a file offset too.
    pub(crate) fn symbol(self, file_offset: u64) -> Result<Arc<Symbol>, Miss> {
        self.symbol_at(self.file.layout.address_of(file_offset), file_offset)
    }

    fn symbol_at(self, address: Option<u64>, file_offset: u64) -> Result<Arc<Symbol>, Miss> {
        if self.file.layout.machine == EM_NONE {
            return Err(Miss::Failed(Reason::UnreadableBinary));
        }
        let (found, coverage) = self.preceding_symbol(address.unwrap_or(0))?;
        let missing = || self.no_name(coverage);
        let (address, (function, name)) = address.zip(found).ok_or_else(missing)?;
        let size = match function.size {
            0 => self.guess_size(function.address, address, coverage)?,
            size => span(function.address, size.into())
                .contains(&address)
                .then_some(size.into()),
        };
        let start = file_offset.checked_sub(address.wrapping_sub(function.address));
        let (start, size) = start.zip(size).ok_or_else(missing)?;
        let known = self
            .binary
            .tables()
            .functions
            .get(&start)
            .map(|it| Arc::clone(&it.symbol));
        Ok(
            known
                .unwrap_or_else(|| self.add_function(&String::from_utf8_lossy(&name), start, size)),
        )
    }

    fn add_function(self, name: &str, start: u64, size: u64) -> Arc<Symbol> {
        let (mangled, suffix) = name.split_at(name.strip_suffix(PLT_SUFFIX).unwrap_or(name).len());
        let may_demangle = !self.binary.tables().has_slow_names;
        let readable = may_demangle.then(|| demangle(mangled)).flatten();
        if may_demangle && readable.is_none() {
            let path = &self.file.module.path;
            self.file.store.warn(format!("a name in {path} takes over the limit of time to demangle, so its names stay mangled; try c++filt on them"));
        }
        let mut tables = self.binary.tables();
        tables.has_slow_names |= readable.is_none();
        let name = readable.map_or_else(|| name.into(), |readable| readable + suffix);
        tables.function_bytes += SYMBOL_BYTES + name.len();
        let symbol = Arc::new(Symbol::new(CodeKind::Native, name, start, size));
        let sampled = tables
            .functions
            .entry(start)
            .or_insert(SampledFunction { symbol, leaves: 0 });
        Arc::clone(&sampled.symbol)
    }

    /// Why a table with this coverage has no name for an address.
    fn no_name(self, coverage: Coverage) -> Miss {
        let mut tables = self.binary.tables();
        let has_sought = self.file.sought_names.load(Ordering::Relaxed) == tables.edition;
        match coverage {
            Coverage::Damaged => Miss::Failed(Reason::UnreadableBinary),
            Coverage::Exported if !has_sought && self.file.failure.get().is_none() => {
                let loader = self.loader();
                tables.request(Task::Symbols, self.file, move || {
                    loader.symbols_from_debug_file()
                })
            }
            _ => Miss::Failed(Reason::NoSymbol),
        }
    }

    fn preceding_symbol(self, address: u64) -> Result<(Option<NamedFunction>, Coverage), Miss> {
        let mut tables = self.binary.tables();
        match tables.symbols {
            Symbols::Read(ref table) => {
                let found = table
                    .preceding(address)
                    .map(|(function, name)| (function, name.to_vec()));
                Ok((found, table.coverage()))
            }
            Symbols::Failed(reason, ref pause) if !pause.as_ref().is_some_and(Pending::is_done) => {
                Err(Miss::Failed(reason))
            }
            _ => {
                let loader = self.loader();
                Err(tables.request(Task::Symbols, self.file, move || loader.symbols()))
            }
        }
    }

    /// The size, or else 0, of a symbol at `start` that has none, if it is believed to reach `address`.
    fn guess_size(self, start: u64, address: u64, coverage: Coverage) -> Result<Option<u64>, Miss> {
        let function = self.frame_entry_at(address)?.map(|entry| entry.function);
        if let Some(function) = function.filter(|function| function.start >= start) {
            let is_it = function.start == start && function.contains(&address);
            return Ok(is_it.then(|| function.end - function.start));
        }
        let shares_section = self.file.layout.sections.iter().any(|section| {
            let range = span(section.address, section.size);
            section.address != 0 && range.contains(&start) && range.contains(&address)
        });
        let is_near = span(start, MAX_SIZELESS_BYTES).contains(&address);
        let is_likely = coverage == Coverage::Complete && shares_section && is_near;
        Ok((address == start || is_likely).then_some(0))
    }

    /// The line in the function at a link address, and the calls inlined there, outermost first.
    pub(crate) fn source(
        self,
        address: u64,
    ) -> Result<(Option<SourceLine>, Vec<InlinedCall>), Miss> {
        let mut tables = self.binary.tables();
        if let Some(Source { line, inlined }) = tables.sources.get(address).cloned() {
            return Ok((line, inlined));
        }
        if tables.sources.are_unreadable
            || self.file.sought_lines.load(Ordering::Relaxed) == tables.edition
        {
            return Ok(Default::default());
        }
        if !tables.sources.wanted.contains(&address) {
            tables.sources.wanted.push(address);
        }
        let loader = self.loader();
        Err(tables.request(Task::Sources, self.file, move || loader.sources()))
    }

    /// Counts a sample in `symbol`, and says whether that has just given it its code.
    pub(crate) fn note_leaf(self, symbol: &Arc<Symbol>) -> Result<bool, Miss> {
        let count = |added: u8| {
            let mut tables = self.binary.tables();
            let new = || SampledFunction {
                symbol: Arc::clone(symbol),
                leaves: 0,
            };
            let leaves = &mut tables
                .functions
                .entry(symbol.start)
                .or_insert_with(new)
                .leaves;
            *leaves = leaves.saturating_add(added);
            *leaves
        };
        // The sample that makes it hot is counted once the code is at hand.
        let is_hot = count(0) == HOT_SAMPLES - 1;
        let code = is_hot
            .then(|| self.code(span(symbol.start, symbol.size)))
            .transpose()?;
        count(1);
        let Some(code) = code.filter(|code| !code.is_empty()) else {
            return Ok(false);
        };
        self.binary.tables().function_bytes += code.len();
        Ok(symbol.code.set(code.into()).is_ok())
    }
}

type NamedFunction = (FunctionSymbol, Vec<u8>);
