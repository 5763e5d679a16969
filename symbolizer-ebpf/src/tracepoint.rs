//! The raw tracepoint hook, for kernels that refuse fentry. Every system call on the host pays for
//! its first few lines.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use crate::abi::Register;
use crate::files::{Access, Format, PROT_EXEC, format_of, report};
use crate::kernel::{Registers, field, read, typed_field, typed_task};

const WRITE: u64 = 1;
const MMAP: u64 = 9;
const PWRITE: u64 = 18;
const WRITEV: u64 = 20;
const PWRITEV: u64 = 296;
const PWRITEV2: u64 = 328;

const MAP_ANONYMOUS: u64 = 0x20;
const O_APPEND: u32 = 0o2000;
const RWF_APPEND: u64 = 0x10;
/// The code segment of 64-bit programs. Others number their system calls differently.
const USER_CS: u16 = 0x33;

#[raw_tracepoint(tracepoint = "sys_exit")]
fn on_syscall_exit(context: RawTracePointContext) -> u32 {
    let result: i64 = context.arg(1);
    if result <= 0 {
        return 0;
    }
    let registers = Registers::of_user();
    let access = match registers.get(Register::Syscall) {
        MMAP => mapped(registers),
        call @ (WRITE | PWRITE | WRITEV | PWRITEV | PWRITEV2) => {
            written(registers, call, result as u64)
        }
        _ => None,
    };
    if let Some(access) = access
        && registers.code_segment() == USER_CS
    {
        report(&access);
    }
    0
}

/// The file behind a descriptor that the system call has just used, and so is in range.
#[inline(always)]
fn file_at(descriptor: u64) -> u64 {
    let files: u64 = typed_field!(typed_task(), task_files);
    let table: u64 = typed_field!(files, files_fdt);
    let array: u64 = typed_field!(table, fdtable_fd);
    read(array + 8 * u64::from(descriptor as u32))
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
    let descriptor = registers.get(Register::Di);
    let file = file_at(descriptor);
    if format_of(file) == Format::Other {
        return None;
    }
    let position = registers.get(Register::R10);
    let file_flags: u32 = field!(file, file_flags);
    // Another writer may have moved the position or the size on by now. The agent sorts that out.
    let end: u64 = if call == WRITE || call == WRITEV || position == u64::MAX {
        field!(file, file_pos)
    } else if file_flags & O_APPEND != 0
        || call == PWRITEV2 && registers.get(Register::R9) & RWF_APPEND != 0
    {
        let inode: u64 = field!(file, file_inode);
        field!(inode, inode_size)
    } else {
        position + length
    };
    Some(Access {
        file,
        descriptor,
        offset: end.saturating_sub(length),
        length,
        source: registers.get(Register::Si),
        vectored: call != WRITE && call != PWRITE,
    })
}
