//! Gathers a binary's functions, and keeps the best known name of each.

use std::fs::File;
use std::ops::ControlFlow;

use blazesym::SymType;
use blazesym::inspect::Inspector;
use blazesym::inspect::source::{self, Source};
use foldhash::HashSet;
use object::Endian as _;
use object::elf;

use super::mapped::MappedFile;
use super::protocol::{Failure, Limit, MAX_SYMBOL_BYTES, MAX_TABLE_BYTES};
use crate::binary::elf::{Elf, span};
use crate::binary::symbol_table::{Coverage, FunctionSymbol, MAX_NAME_BYTES, SymbolTable};
use crate::text::until_nul;

/// How much of two names for one function is compared.
const COMPARED_BYTES: usize = 128;
/// blazesym sorts a table by name before it lists it. For the 110,000 symbols of Node that takes three
/// times as long as copying them does, so a larger table than this is copied.
const MAX_SORTED_BYTES: u64 = 2 << 20;
const TABLES: [u32; 2] = [elf::SHT_SYMTAB, elf::SHT_DYNSYM];

pub(super) struct FunctionList<'a> {
    binary: Elf<'a>,
    list: Vec<FunctionSymbol>,
    /// Each ends in a NUL.
    names: Vec<u8>,
    is_full: bool,
}

impl<'a> FunctionList<'a> {
    pub(super) fn new(binary: Elf<'a>) -> Self {
        Self {
            binary,
            list: Vec::new(),
            names: Vec::new(),
            is_full: false,
        }
    }

    /// Adds the symbols of the binary or its debug file: `.symtab` or MiniDebugInfo, and `.dynsym`.
    pub(super) fn add_file(&mut self, file: &MappedFile) -> Result<Coverage, Failure> {
        let layout = &file.layout;
        if layout.has_too_many_sections {
            return Err(Failure::Limit(Limit::Sections));
        }
        let tables = layout
            .sections
            .iter()
            .filter(|it| TABLES.contains(&it.kind));
        let largest = tables.map(|table| table.size).max().unwrap_or(0);
        let unpacked = file.unpacked_bytes(|name| !name.starts_with(b".debug_"));
        if largest.max(unpacked) > MAX_SYMBOL_BYTES {
            return Err(Failure::Limit(Limit::Table));
        }
        let has_mini_debug_info = layout.section(".gnu_debugdata").is_some();
        // blazesym reads only this machine's byte order, and finds tables by the names of sections.
        let is_ordinary = layout.endian.is_little_endian()
            && layout.sections.iter().any(|it| !it.name.is_empty())
            && (largest <= MAX_SORTED_BYTES || has_mini_debug_info);
        let is_whole = match is_ordinary.then(|| self.add_by_blazesym(file)) {
            Some(Ok(())) => true,
            Some(Err(failure @ Failure::Limit(_))) => return Err(failure),
            // One name that is not UTF-8 makes blazesym refuse a whole table.
            _ => self.add_plain_tables(file).is_some() && !has_mini_debug_info,
        };
        Ok(match is_whole && !layout.has_lost_sections {
            false => Coverage::Damaged,
            true if layout.has_symbols() || has_mini_debug_info => Coverage::Complete,
            true => Coverage::Exported,
        })
    }

    fn add_by_blazesym(&mut self, file: &MappedFile) -> Result<(), Failure> {
        let source = Source::Elf(source::Elf {
            debug_syms: false,
            ..source::Elf::new(file.path())
        });
        let listed = Inspector::new().for_each(&source, |symbol| {
            if symbol.sym_type != SymType::Variable {
                self.add_symbol(
                    symbol.name.as_bytes(),
                    symbol.addr,
                    symbol.size.unwrap_or(0) as u64,
                    symbol.sym_type == SymType::Function,
                );
            }
            ControlFlow::Continue(())
        });
        listed.map_err(Failure::of)
    }

    fn add_plain_tables(&mut self, file: &MappedFile) -> Option<()> {
        let add_table = |kind| {
            let Some(table) = file.layout.section_of_kind(kind) else {
                return Some(());
            };
            let strings = file.slice(&table.linked)?;
            // `.dynsym` mostly repeats `.symtab`, and a name costs far more than this look-up.
            let known: HashSet<_> = self
                .list
                .iter()
                .map(|it| (it.address, u64::from(it.size)))
                .collect();
            file.elf().symbols(table, MAX_SYMBOL_BYTES, |symbol| {
                let is_function = matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
                if symbol.is_defined
                    && (is_function || symbol.kind == elf::STT_NOTYPE)
                    && !known.contains(&(symbol.value, symbol.size))
                {
                    let name = strings.get(symbol.name..).unwrap_or_default();
                    self.add_symbol(
                        until_nul(&name[..name.len().min(MAX_NAME_BYTES)]),
                        symbol.value,
                        symbol.size,
                        is_function,
                    );
                }
            })
        };
        TABLES.map(add_table).into_iter().collect()
    }

    fn add_symbol(&mut self, name: &[u8], value: u64, size: u64, is_function: bool) {
        // Assembly often gives no type. `$x` and `.L1` are the assembler's own marks.
        let is_mark = !is_function && matches!(name, [b'$' | b'.', ..]);
        let name = &name[..memchr::memchr(b'@', name).unwrap_or(name.len())];
        if let Some(address) = self.code_address(value).filter(|_| !is_mark) {
            self.add(name, address, size);
        }
    }

    /// Where the code of a symbol with this value is, if it stands for code.
    fn code_address(&self, value: u64) -> Option<u64> {
        let binary = self.binary;
        // On big-endian 64-bit PowerPC, a function's symbol is that of a pointer to its code.
        let descriptors = (binary.machine == elf::EM_PPC64)
            .then(|| binary.section(".opd"))
            .flatten();
        if descriptors.is_some_and(|it| span(it.address, it.size).contains(&value)) {
            return Some(
                binary
                    .endian
                    .read_u64(*binary.read_loaded(value, 8)?.first_chunk()?),
            );
        }
        let thumb_bit = u64::from(binary.machine == elf::EM_ARM);
        binary
            .texts()
            .any(|text| span(text.address, text.size).contains(&value))
            .then_some(value & !thumb_bit)
    }

    pub(super) fn add(&mut self, name: &[u8], address: u64, size: u64) {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        self.is_full |= (self.names.len() + size_of_val(&self.list[..]) + 2 * MAX_NAME_BYTES)
            as u64
            > MAX_TABLE_BYTES;
        if let (Ok(size), Some(_), [_, ..], false) = (
            u32::try_from(size),
            address.checked_add(size),
            name,
            self.is_full,
        ) {
            self.list.push(FunctionSymbol {
                address,
                size,
                name: self.names.len() as u32,
            });
            self.names.extend_from_slice(name);
            self.names.push(0);
        }
    }

    /// The name of the function that starts at `address`. The list must be tidy.
    pub(super) fn name_at(&self, address: u64) -> Option<&[u8]> {
        let at = self
            .list
            .binary_search_by_key(&address, |function| function.address)
            .ok()?;
        Some(until_nul(&self.names[self.list[at].name as usize..]))
    }

    /// Sorts them, keeps the best known name of each, and drops labels inside functions.
    pub(super) fn tidy(&mut self) {
        let names = &self.names;
        // `malloc` is better known than `__libc_malloc`.
        let rank = |function: &FunctionSymbol| {
            let name = &names[function.name as usize..];
            let name = until_nul(&name[..name.len().min(COMPARED_BYTES)]);
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (function.size == 0, underscores, name.len(), name)
        };
        self.list.sort_unstable_by_key(|function| function.address);
        self.list.dedup_by(|alias, kept| {
            let is_alias = alias.address == kept.address;
            if is_alias && rank(alias) < rank(kept) {
                *kept = *alias;
            }
            is_alias
        });
        let mut covered = 0;
        self.list.retain(|function| {
            let is_label = function.size == 0 && function.address < covered;
            covered = covered.max(function.address.saturating_add(function.size.into()));
            !is_label
        });
    }

    pub(super) fn write(self, coverage: Coverage) -> Result<File, Failure> {
        if self.is_full {
            return Err(Failure::Limit(Limit::Table));
        }
        SymbolTable::write(&self.list, &self.names, coverage)
            .map_err(|error| Failure::NoWorker(error.to_string()))
    }
}

#[cfg(test)]
#[test]
fn a_copied_table_is_what_blazesym_lists() {
    let file = MappedFile::new(File::open("/proc/self/exe").unwrap()).unwrap();
    let [mut listed, mut copied] = [(); 2].map(|()| FunctionList::new(file.elf()));
    listed.add_by_blazesym(&file).unwrap();
    copied.add_plain_tables(&file).unwrap();
    let [listed, copied] = [listed, copied].map(|mut functions| {
        functions.tidy();
        let name = |at| {
            functions
                .name_at(at)
                .map(|name| name[..name.len().min(COMPARED_BYTES)].to_vec())
        };
        Vec::from_iter(
            functions
                .list
                .iter()
                .map(|it| (it.address, name(it.address))),
        )
    });
    assert!(listed.len() > 1000 && listed == copied);
}
