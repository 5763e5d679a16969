//! The hook on the `fsnotify` tracepoint. A write runs it only if inotify watches the file or its
//! directory, and a creation only if something on that filesystem is watched.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use crate::abi::{Header, Register, kind};
use crate::files::{Access, Format, MAX_PIECES, format_of_dentry, piece, report};
use crate::kernel::{Registers, setting};
use crate::rings::send;
use crate::syscall::{WriteCall, is_native};
use crate::target::{profiled_pid, stamp};

const FS_MODIFY: u64 = 0x2;
const FS_CREATE: u64 = 0x100;

/// `fsnotify(mask, data, ...)`. The data is a write's `path`, or a new file's dentry.
#[raw_tracepoint(tracepoint = "fsnotify")]
fn on_fsnotify(context: RawTracePointContext) -> u32 {
    let (mask, data): (u64, u64) = (context.arg(0), context.arg(1));
    if mask & FS_MODIFY != 0 {
        if let Some(access) = written(data) {
            report(&access);
        }
    } else if mask & FS_CREATE != 0
        && format_of_dentry(data) != Format::Other
        && let pid @ 1.. = profiled_pid()
    {
        send(true, |event: &mut Header| {
            stamp(event, kind::FILE_CREATED, pid);
        });
    }
    0
}

/// The bytes are in the file, but the call has not yet returned, nor moved the descriptor's position.
#[inline(always)]
fn written(path: u64) -> Option<Access> {
    let registers = Registers::of_user();
    let call = WriteCall::of(registers, registers.get(Register::Syscall))?;
    // overlayfs reports the write to the file beneath it too.
    if path != call.access.file + u64::from(setting!(offsets.file_path)) || !is_native(registers) {
        return None;
    }
    let (asked, size) = (bytes_asked(&call, registers)?, call.file_size());
    let start = match call.position {
        _ if call.appends => size.saturating_sub(asked),
        Some(position) => position,
        None => call.descriptor_position(),
    };
    // A full disk cuts a write short. An append's start is then too early, which the agent notices.
    let end = size.min(start + asked);
    (end > start).then(|| call.ending_at(end, end - start))
}

/// `None` for a write of many pieces, which the agent then finds by looking at the file.
#[inline(always)]
fn bytes_asked(call: &WriteCall, registers: Registers) -> Option<u64> {
    let count = registers.get(Register::Dx);
    if !call.access.vectored {
        return Some(count);
    }
    let length_of = |index| piece(call.access.source, index)[1];
    let pieces = (0..MAX_PIECES).filter(|&index| index < count);
    (count <= MAX_PIECES).then(|| pieces.map(length_of).sum())
}
