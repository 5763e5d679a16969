//! The raw tracepoint hook, for kernels that refuse fentry. Every system call on the host pays for
//! its first few lines.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use crate::abi::Register;
use crate::files::{Access, Format, PROT_EXEC, format_of, report};
use crate::kernel::Registers;
use crate::syscall::{WriteCall, file_at, is_native};

const MMAP: u64 = 9;
const MAP_ANONYMOUS: u64 = 0x20;

#[raw_tracepoint(tracepoint = "sys_exit")]
fn on_syscall_exit(context: RawTracePointContext) -> u32 {
    let result: i64 = context.arg(1);
    if result <= 0 {
        return 0;
    }
    let registers = Registers::of_user();
    let access = match registers.get(Register::Syscall) {
        MMAP => mapped(registers),
        call => written(registers, call, result as u64),
    };
    if let Some(access) = access
        && is_native(registers)
    {
        report(&access);
    }
    0
}

#[inline(always)]
fn mapped(registers: Registers) -> Option<Access> {
    if registers.get(Register::Dx) & PROT_EXEC == 0
        || registers.get(Register::R10) & MAP_ANONYMOUS != 0
    {
        return None;
    }
    let descriptor = registers.get(Register::R8);
    let file = file_at(descriptor);
    (format_of(file) == Format::Jitdump).then(|| Access::marker(file, descriptor))
}

#[inline(always)]
fn written(registers: Registers, call: u64, length: u64) -> Option<Access> {
    let call = WriteCall::of(registers, call)?;
    let end = match call.position {
        None => call.descriptor_position(),
        Some(_) if call.appends => call.file_size(),
        Some(position) => position + length,
    };
    Some(call.ending_at(end, length))
}
