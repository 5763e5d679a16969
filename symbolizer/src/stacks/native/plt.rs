//! Names the stubs through which a binary calls other libraries. No symbol table lists them.

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::elf::{EM_X86_64, Rela64, SHT_DYNSYM};
use object::{Endianness, pod};

use super::functions::{Function, Functions, strings, symbols};
use crate::fact::elf::Elf;
use crate::text::until_nul;

const MAX_PLT_BYTES: u64 = 4 << 20;
const MAX_RELOCATION_BYTES: u64 = 32 << 20;
const MAX_ADDED_NAME_BYTES: usize = 16 << 20;
pub(super) const SUFFIX: &str = "@plt";

/// Each stub, by the address of the pointer that it jumps through.
fn stubs(elf: &Elf) -> HashMap<u64, (u64, u32)> {
    let mut stubs = HashMap::default();
    let sections = [".plt", ".plt.sec", ".plt.got"].map(|name| elf.section(name));
    for section in sections.into_iter().flatten() {
        let size = if section.entry_size == 8 { 8 } else { 16 };
        let code = elf.read(section.bytes.clone(), MAX_PLT_BYTES);
        for (index, stub) in code.unwrap_or_default().chunks(size).enumerate() {
            let address = section.address.wrapping_add((index * size) as u64);
            let jump = Decoder::with_ip(64, stub, address, DecoderOptions::NONE)
                .into_iter()
                .find(|it| it.mnemonic() == Mnemonic::Jmp && it.is_ip_rel_memory_operand());
            if let Some(jump) = jump.filter(|_| address.checked_add(size as u64).is_some()) {
                stubs.insert(jump.ip_rel_memory_address(), (address, size as u32));
            }
        }
    }
    stubs
}

/// Adds `NAME@plt` for each stub that leads to a named symbol.
pub(super) fn add_stubs(elf: &Elf, functions: &mut Functions) -> Option<()> {
    let table = elf.section_of_kind(SHT_DYNSYM);
    let table = table.filter(|_| elf.machine == EM_X86_64 && elf.is_64)?;
    let (mut stubs, names, mut name_offsets) = (stubs(elf), strings(elf, table)?, Vec::new());
    symbols(elf, table, |symbol| name_offsets.push(symbol.name as usize))?;
    let limit = functions.names.len() + MAX_ADDED_NAME_BYTES;
    for section in [".rela.plt", ".rela.dyn"] {
        let section = elf.section(section).filter(|_| !stubs.is_empty());
        let bytes = section.and_then(|it| elf.read(it.bytes.clone(), MAX_RELOCATION_BYTES));
        let bytes = bytes.unwrap_or_default();
        for relocation in pod::slice_from_all_bytes::<Rela64<Endianness>>(&bytes).ok()? {
            let symbol = relocation.r_sym(elf.endian, false) as usize;
            if let Some((address, size)) = stubs.remove(&relocation.r_offset.get(elf.endian))
                && let name @ [_, ..] = until_nul(names.get(*name_offsets.get(symbol)?..)?)
                && functions.names.len() < limit
            {
                functions.list.push(Function {
                    address,
                    size,
                    name: functions.names.len() as u32,
                    is_local: true,
                });
                functions
                    .names
                    .extend([name, SUFFIX.as_bytes(), &[0]].concat());
            }
        }
    }
    Some(())
}
