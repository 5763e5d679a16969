//! What a binary says of its data: its variables, and the slots that the dynamic linker fills.
//!
//! These read the file itself, so they are not for the symbolizer.

use foldhash::HashMap;
use object::elf::{self, Rela64};
use object::{Endianness, pod};

use super::elf::Elf;
use crate::text::until_nul;

const MAX_SYMBOL_BYTES: u64 = 64 << 20;
const MAX_STRING_BYTES: u64 = 128 << 20;
const MAX_RELOCATION_BYTES: u64 = 64 << 20;
const MAX_NAMES: usize = 200_000;
const MAX_NAME_BYTES: usize = 1024;

/// What the dynamic linker puts in a slot.
#[derive(Clone)]
pub(crate) enum Import {
    Named(String),
    /// An address in the binary itself.
    Local(u64),
    /// What the function at this address picks when the binary is loaded.
    Indirect(u64),
}

/// Without its `@VERSION`.
fn name_at(strings: &[u8], offset: usize) -> Option<String> {
    let name = strings.get(offset..)?;
    let name = until_nul(&name[..name.len().min(MAX_NAME_BYTES)])
        .split(|&byte| byte == b'@')
        .next()?;
    Some(String::from_utf8_lossy(name).into_owned())
}

impl Elf<'_> {
    /// The mangled name of each variable, by its address.
    pub(crate) fn variables(&self) -> HashMap<u64, String> {
        let mut variables = HashMap::default();
        let tables = [elf::SHT_SYMTAB, elf::SHT_DYNSYM].map(|kind| self.section_of_kind(kind));
        for table in tables.into_iter().flatten() {
            let strings = self.strings(table, MAX_STRING_BYTES).unwrap_or_default();
            self.symbols(table, MAX_SYMBOL_BYTES, |symbol| {
                if symbol.kind == elf::STT_OBJECT
                    && symbol.is_defined
                    && variables.len() < MAX_NAMES
                {
                    variables
                        .extend(name_at(&strings, symbol.name).map(|name| (symbol.value, name)));
                }
            });
        }
        variables
    }

    /// What goes into each slot that is `wanted`, by its address. Only x86-64 is read.
    pub(crate) fn imports(&self, wanted: impl Fn(u64) -> bool) -> HashMap<u64, Import> {
        let (mut imports, mut names, mut strings) = (HashMap::default(), Vec::new(), Vec::new());
        if self.machine != elf::EM_X86_64 || !self.is_64 {
            return imports;
        }
        if let Some(table) = self.section_of_kind(elf::SHT_DYNSYM) {
            strings = self.strings(table, MAX_STRING_BYTES).unwrap_or_default();
            self.symbols(table, MAX_SYMBOL_BYTES, |symbol| names.push(symbol.name));
        }
        // Go's linker has only the last.
        for section in [".rela.plt", ".rela.dyn", ".rela"] {
            let (bytes, mut named) = (
                self.read_section(section, MAX_RELOCATION_BYTES)
                    .unwrap_or_default(),
                0,
            );
            for relocation in
                pod::slice_from_all_bytes::<Rela64<Endianness>>(&bytes).unwrap_or_default()
            {
                let slot = relocation.r_offset.get(self.endian);
                let target = relocation.r_addend.get(self.endian).cast_unsigned();
                let import = match (
                    relocation.r_type(self.endian, false),
                    relocation.r_sym(self.endian, false),
                ) {
                    _ if !wanted(slot) => None,
                    (elf::R_X86_64_IRELATIVE, _) => Some(Import::Indirect(target)),
                    (_, 0) => Some(Import::Local(target)),
                    (_, symbol) => {
                        named += 1;
                        let name = names.get(symbol as usize).filter(|_| named <= MAX_NAMES);
                        name.and_then(|&name| name_at(&strings, name))
                            .map(Import::Named)
                    }
                };
                imports.extend(import.map(|import| (slot, import)));
            }
        }
        imports
    }
}
