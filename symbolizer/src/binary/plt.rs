//! Names the stubs through which a binary calls other libraries. No symbol table lists them.

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::elf::{EM_X86_64, R_X86_64_IRELATIVE, Rela64, SHT_DYNSYM};
use object::{Endianness, pod};

use super::functions::{FunctionSymbol, Functions, strings, symbols};
use crate::binary::elf::Elf;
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
        let code = elf
            .read(section.bytes.clone(), MAX_PLT_BYTES)
            .unwrap_or_default();
        // A static program's section states no size. Its stubs are a jump and a nop.
        let is_short =
            section.entry_size == 8 || matches!(code[..], [0xff, 0x25, _, _, _, _, 0x66, 0x90, ..]);
        let size = if is_short { 8 } else { 16 };
        for (index, stub) in code.chunks(size).enumerate() {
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

/// The name of the function at `address`, which picks an implementation when the binary is loaded.
fn resolver_name(functions: &[FunctionSymbol], names: &[u8], address: u64) -> Vec<u8> {
    match functions.binary_search_by_key(&address, |function| function.address) {
        Ok(at) => until_nul(&names[functions[at].name as usize..]).to_vec(),
        Err(_) => format!("*ABS*+{address:#x}").into(),
    }
}

/// Adds `NAME@plt` for each stub. `functions` must be tidy.
pub(super) fn add_stubs(elf: &Elf, functions: &mut Functions) -> Option<()> {
    let mut stubs = (elf.machine == EM_X86_64 && elf.is_64).then(|| stubs(elf))?;
    let (mut names, mut name_offsets) = (Vec::new(), Vec::new());
    if let Some(table) = elf.section_of_kind(SHT_DYNSYM) {
        names = strings(elf, table)?;
        symbols(elf, table, |symbol| name_offsets.push(symbol.name as usize))?;
    }
    let (own, limit) = (
        functions.list.len(),
        functions.names.len() + MAX_ADDED_NAME_BYTES,
    );
    for section in [".rela.plt", ".rela.dyn"] {
        let section = elf.section(section).filter(|_| !stubs.is_empty());
        let bytes = section.and_then(|it| elf.read(it.bytes.clone(), MAX_RELOCATION_BYTES));
        let bytes = bytes.unwrap_or_default();
        for relocation in pod::slice_from_all_bytes::<Rela64<Endianness>>(&bytes).ok()? {
            let Some((address, size)) = stubs.remove(&relocation.r_offset.get(elf.endian)) else {
                continue;
            };
            let name = if relocation.r_type(elf.endian, false) == R_X86_64_IRELATIVE {
                let resolver = relocation.r_addend.get(elf.endian).cast_unsigned();
                resolver_name(&functions.list[..own], &functions.names, resolver)
            } else {
                let symbol = relocation.r_sym(elf.endian, false) as usize;
                until_nul(names.get(*name_offsets.get(symbol)?..)?).to_vec()
            };
            if !name.is_empty() && functions.names.len() < limit {
                functions.list.push(FunctionSymbol {
                    address,
                    size,
                    name: functions.names.len() as u32,
                    is_local: true,
                });
                functions
                    .names
                    .extend([&name, SUFFIX.as_bytes(), &[0]].concat());
            }
        }
    }
    Some(())
}
