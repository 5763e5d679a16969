//! Gathers a binary's functions from its symbol tables.

use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;
use object::{Endian as _, Endianness, pod};

use crate::binary::elf::{Elf, Section};
use crate::text::until_nul;

const MAX_SYMBOL_BYTES: u64 = 64 << 20;
const MAX_STRING_BYTES: u64 = 128 << 20;
const MAX_NAME_BYTES: usize = 16 * 1024;
/// How much of two names for one function is compared.
const COMPARED_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct FunctionSymbol {
    pub address: u64,
    /// Zero if the table gives none.
    pub size: u32,
    /// An offset into [`Functions::names`].
    pub name: u32,
    pub is_local: bool,
}

pub(super) struct Functions {
    pub list: Vec<FunctionSymbol>,
    /// Each ends in a NUL.
    pub names: Vec<u8>,
}

/// An entry of a symbol table of either class.
pub(super) struct RawSymbol {
    pub name: u32,
    value: u64,
    size: u64,
    kind: u8,
    binding: u8,
    section: u16,
}

pub(super) fn symbols(elf: &Elf, table: &Section, mut visit: impl FnMut(RawSymbol)) -> Option<()> {
    fn each<S: Sym<Endian = Endianness>>(
        bytes: &[u8],
        endian: Endianness,
        visit: &mut impl FnMut(RawSymbol),
    ) -> Option<()> {
        for symbol in pod::slice_from_all_bytes::<S>(bytes).ok()? {
            visit(RawSymbol {
                name: symbol.st_name(endian),
                value: symbol.st_value(endian).into(),
                size: symbol.st_size(endian).into(),
                kind: symbol.st_type(),
                binding: symbol.st_bind(),
                section: symbol.st_shndx(endian),
            });
        }
        Some(())
    }
    let bytes = elf.read(table.bytes.clone(), MAX_SYMBOL_BYTES)?;
    match elf.is_64 {
        true => each::<Sym64<_>>(&bytes, elf.endian, &mut visit),
        false => each::<Sym32<_>>(&bytes, elf.endian, &mut visit),
    }
}

/// The names of `table`, each without its `@VERSION` and of bounded length.
pub(super) fn strings(elf: &Elf, table: &Section) -> Option<Vec<u8>> {
    let section = elf.sections.get(table.link as usize)?;
    let mut bytes = elf.read(section.bytes.clone(), MAX_STRING_BYTES)?;
    let mut next = 0;
    while let Some(rest) = bytes.get_mut(next..).filter(|rest| !rest.is_empty()) {
        let longest = MAX_NAME_BYTES.min(rest.len() - 1);
        let length = memchr::memchr2(0, b'@', &rest[..longest]).unwrap_or(longest);
        rest[length] = 0;
        next += length + 1;
    }
    Some(bytes)
}

impl Functions {
    pub(super) fn new() -> Self {
        Self {
            list: Vec::new(),
            names: vec![0],
        }
    }

    /// Adds the code symbols of the table of this kind, and says whether there is one.
    pub(super) fn add_table(&mut self, elf: &Elf, kind: u32) -> bool {
        self.try_add_table(elf, kind).is_some()
    }

    fn try_add_table(&mut self, elf: &Elf, kind: u32) -> Option<()> {
        let table = elf.section_of_kind(kind)?;
        let (names, first_name) = (strings(elf, table)?, self.names.len() as u32);
        // On big-endian 64-bit PowerPC, a function's symbol is that of a pointer to its code.
        let descriptors = elf.section(".opd").filter(|_| elf.machine == elf::EM_PPC64);
        let descriptors = descriptors.and_then(|it| elf.read(it.bytes.clone(), MAX_SYMBOL_BYTES));
        let address = |symbol: &RawSymbol| {
            let section = elf.sections.get(usize::from(symbol.section))?;
            let inside = symbol.value.checked_sub(section.address)?;
            if *section.name == *b".opd" {
                let pointer = descriptors
                    .as_ref()?
                    .get(inside as usize..)?
                    .first_chunk()?;
                return Some(elf.endian.read_u64(*pointer));
            }
            let thumb_bit = u64::from(elf.machine == elf::EM_ARM);
            let is_code = section.flags & u64::from(elf::SHF_EXECINSTR) != 0;
            (is_code && inside < section.size).then_some(symbol.value & !thumb_bit)
        };
        symbols(elf, table, |symbol| {
            let name = names.get(symbol.name as usize..).unwrap_or_default();
            let is_function = match symbol.kind {
                _ if matches!(name, [] | [0, ..]) => false,
                elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
                // Assembly often gives no type. `$x` and `.L1` are the assembler's own marks.
                elf::STT_NOTYPE => !matches!(name, [b'$' | b'.', ..]),
                _ => false,
            };
            if is_function
                && let Some(address) = address(&symbol)
                && let Ok(size) = u32::try_from(symbol.size)
                && address.checked_add(symbol.size).is_some()
            {
                self.list.push(FunctionSymbol {
                    address,
                    size,
                    name: first_name + symbol.name,
                    is_local: symbol.binding == elf::STB_LOCAL,
                });
            }
        })?;
        self.names.extend(names);
        Some(())
    }

    /// Sorts them, keeps the best known name of each, and drops labels inside functions.
    pub(super) fn tidy(&mut self) {
        let names = &self.names;
        let rank = |function: &FunctionSymbol| {
            let name = &names[function.name as usize..];
            let name = until_nul(&name[..name.len().min(COMPARED_BYTES)]);
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            let is_sizeless = function.size == 0;
            (
                is_sizeless,
                function.is_local,
                underscores,
                name.len(),
                name,
            )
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
}
