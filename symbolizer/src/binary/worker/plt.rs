//! Names the stubs through which a binary calls other libraries. No symbol table lists them.

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::elf::EM_X86_64;

use super::functions::FunctionList;
use crate::binary::data::Import;
use crate::binary::elf::Elf;

const MAX_PLT_BYTES: u64 = 4 << 20;
pub(in crate::binary) const SUFFIX: &str = "@plt";

/// Each stub, by the address of the pointer that it jumps through.
fn stubs(elf: Elf<'_>) -> HashMap<u64, (u64, u32)> {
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

/// Adds `NAME@plt` for each stub. `functions` must be tidy.
pub(super) fn add_stubs(elf: Elf<'_>, functions: &mut FunctionList<'_>) {
    if elf.machine != EM_X86_64 {
        return;
    }
    let stubs = stubs(elf);
    let imports = elf.imports(|slot| stubs.contains_key(&slot)).into_iter();
    let named = imports.filter_map(|(slot, import)| match import {
        Import::Named(name) => Some((slot, name.into_bytes())),
        Import::Indirect(resolver) => {
            let nameless = || format!("*ABS*+{resolver:#x}").into();
            Some((
                slot,
                functions
                    .name_at(resolver)
                    .map_or_else(nameless, <[u8]>::to_vec),
            ))
        }
        Import::Local(_) => None,
    });
    for (slot, name) in named
        .filter(|(_, name)| !name.is_empty())
        .collect::<Vec<_>>()
    {
        let (address, size) = stubs[&slot];
        functions.add(&[&name, SUFFIX.as_bytes()].concat(), address, size.into());
    }
}
