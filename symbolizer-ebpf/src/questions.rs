//! Programs that are never attached. The agent runs them for their results, which aya's macro would drop.

use aya_ebpf::helpers::generated::bpf_snprintf;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::abi::KernelName;
use crate::kernel::{Registers, load, read};
use crate::target::find_level;

#[map]
static KERNEL_NAME: Array<KernelName> = Array::with_max_entries(1, 0);

/// Finds what the other programs need and no file tells. Zero means failure.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn calibrate(_arguments: *const u64) -> u32 {
    find_level();
    Registers::locate().into()
}

/// Reads four bytes of the kernel's memory.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn peek(arguments: *const u64) -> u32 {
    read(load(arguments as u64))
}

/// Prints the symbol at an address into [`KERNEL_NAME`], and returns its length. Zero means failure.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn name_address(arguments: *const u64) -> u32 {
    static FORMAT: [u8; 4] = *b"%pS\0";
    let Some(name) = KERNEL_NAME.get_ptr_mut(0) else {
        return 0;
    };
    let (mut address, room): (u64, _) = (load(arguments as u64), size_of::<KernelName>() as u32);
    // SAFETY: the buffer has that room, and the format takes the one word that is given.
    let length = unsafe {
        bpf_snprintf(
            name.cast(),
            room,
            FORMAT.as_ptr().cast(),
            &raw mut address,
            8,
        )
    };
    length.max(0) as u32
}
