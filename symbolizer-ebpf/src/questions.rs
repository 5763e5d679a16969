//! Programs that are never attached. The agent runs them as it starts, for their results, which aya's macro
//! would drop.

use crate::kernel::{Registers, load, read};
use crate::target::find_level;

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
