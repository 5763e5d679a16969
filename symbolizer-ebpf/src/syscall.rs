//! The system call that the current task is in, for the hooks that are not given its arguments.

use crate::abi::Register;
use crate::files::{Access, Format, format_of};
use crate::kernel::{Registers, field, read, typed_field, typed_task};

const WRITE: u64 = 1;
const PWRITE: u64 = 18;
const WRITEV: u64 = 20;
const PWRITEV: u64 = 296;
const PWRITEV2: u64 = 328;

const O_APPEND: u32 = 0o2000;
const RWF_APPEND: u64 = 0x10;
/// The code segment of 64-bit programs. Others number their system calls differently.
const USER_CS: u16 = 0x33;

#[inline(always)]
pub(crate) fn is_native(registers: Registers) -> bool {
    registers.code_segment() == USER_CS
}

/// The file behind a descriptor that the system call has used, and so is in range.
#[inline(always)]
pub(crate) fn file_at(descriptor: u64) -> u64 {
    let files: u64 = typed_field!(typed_task(), task_files);
    let table: u64 = typed_field!(files, files_fdt);
    let array: u64 = typed_field!(table, fdtable_fd);
    read(array + 8 * u64::from(descriptor as u32))
}

/// A system call that writes to a perf map or a jitdump.
pub(crate) struct WriteCall {
    /// It has no offset and no length yet.
    pub access: Access,
    /// The offset that the call has asked for, if it does not use the descriptor's.
    pub position: Option<u64>,
    pub appends: bool,
}

impl WriteCall {
    #[inline(always)]
    pub(crate) fn of(registers: Registers, call: u64) -> Option<Self> {
        if !matches!(call, WRITE | PWRITE | WRITEV | PWRITEV | PWRITEV2) {
            return None;
        }
        let descriptor = registers.get(Register::Di);
        let file = file_at(descriptor);
        if format_of(file) == Format::Other {
            return None;
        }
        let (position, flags): (_, u32) = (registers.get(Register::R10), field!(file, file_flags));
        Some(Self {
            access: Access {
                file,
                descriptor,
                source: registers.get(Register::Si),
                vectored: call != WRITE && call != PWRITE,
                ..Access::default()
            },
            position: (call != WRITE && call != WRITEV && position != u64::MAX).then_some(position),
            appends: flags & O_APPEND != 0
                || call == PWRITEV2 && registers.get(Register::R9) & RWF_APPEND != 0,
        })
    }

    #[inline(always)]
    pub(crate) fn descriptor_position(&self) -> u64 {
        field!(self.access.file, file_pos)
    }

    #[inline(always)]
    pub(crate) fn file_size(&self) -> u64 {
        let inode: u64 = field!(self.access.file, file_inode);
        field!(inode, inode_size)
    }

    /// Another writer may have moved the position or the size on by now. The agent sorts that out.
    #[inline(always)]
    pub(crate) fn ending_at(self, end: u64, length: u64) -> Access {
        Access {
            offset: end.saturating_sub(length),
            length,
            ..self.access
        }
    }
}
