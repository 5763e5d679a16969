//! Native functions with known names, which tell from a stack alone what code was running.
//!
//! Each link takes a count in `rdi` and a list of addresses in `rsi`. It calls the first address
//! with the same count and the rest of the list, so a list spells out a stack.

use anyhow::{Result, ensure};

const GENERATIONS: u64 = 100;
const LINK_SIZE: u64 = 16;

std::arch::global_asm!(
    r#"
    .macro function_start name
    .globl \name
    .type \name, @function
    \name:
    .cfi_startproc
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .endm

    .macro function_end name
    pop rbp
    .cfi_def_cfa rsp, 8
    ret
    .cfi_endproc
    .size \name, . - \name
    .endm

    .macro link name
    .balign 16
    function_start \name
    add rsi, 8
    call qword ptr [rsi - 8]
    function_end \name
    .endm

    .pushsection .text.links, "ax", @progbits
    .irpc tens, 0123456789
    .irpc ones, 0123456789
    link caller_\tens\ones
    .endr
    .endr
    .irpc letter, abcdefghijklmnop
    link link_\letter
    .endr
    link recurse
    link enter_jit

    .balign 4096
    function_start library_spin
    2: imul rax, rax
    dec rdi
    jnz 2b
    function_end library_spin
    .popsection
    "#
);

mod symbols {
    unsafe extern "C" {
        pub(super) fn caller_00();
        pub(super) fn link_a();
        pub(super) fn recurse();
        pub(super) fn enter_jit();
        pub(super) fn library_spin();
    }
}

fn address(function: unsafe extern "C" fn()) -> u64 {
    function as usize as u64
}

pub(crate) fn caller(generation: u64) -> Result<u64> {
    ensure!(generation < GENERATIONS, "generations go up to 99");
    Ok(address(symbols::caller_00) + generation * LINK_SIZE)
}

/// `link_a` to `link_p`, by the last hex digit of `number`.
pub(crate) fn link(number: u64) -> u64 {
    address(symbols::link_a) + number % 16 * LINK_SIZE
}

pub(crate) fn recurse() -> u64 {
    address(symbols::recurse)
}

/// Stands between a caller and its code. A sample in a prologue may lose this frame, and no other.
pub(crate) fn enter_jit() -> u64 {
    address(symbols::enter_jit)
}

/// A spinner at the start of a page, which runs wherever that page is mapped.
pub(crate) fn library_spin() -> u64 {
    address(symbols::library_spin)
}

/// Calls down `stack`, outermost first.
///
/// # Safety
/// `stack` must be one or more links and then a generated function that is still in place.
pub(crate) unsafe fn call(stack: &[u64], turns: u64) {
    // SAFETY: the caller vouches for the addresses, and links follow the C calling convention.
    let first: extern "C" fn(u64, *const u64) = unsafe { std::mem::transmute(stack[0]) };
    first(turns, stack[1..].as_ptr());
}
