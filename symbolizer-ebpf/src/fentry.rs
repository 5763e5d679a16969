//! The fentry and fexit hooks. Only writes and mmaps pay for them.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{fentry, fexit};
use aya_ebpf::programs::{FEntryContext, FExitContext};

use crate::abi::Register;
use crate::files::{Access, Format, PROT_EXEC, format_of, report};
use crate::kernel::{Registers, read};

/// An argument as a plain number. Read from the context, it would be a typed pointer, on which the
/// verifier allows little arithmetic.
#[inline(always)]
fn argument(context: &impl EbpfContext, index: u64) -> u64 {
    read(context.as_ptr() as u64 + 8 * index)
}

/// `security_mmap_file(file, prot, flags)`
#[fentry(function = "security_mmap_file")]
fn on_mmap_file(context: FEntryContext) -> u32 {
    if context.arg::<u64>(1) & PROT_EXEC == 0 {
        return 0;
    }
    let file = argument(&context, 0);
    if file != 0 && format_of(file) == Format::Jitdump {
        report(&Access::marker(
            file,
            Registers::of_user().get(Register::R8),
        ));
    }
    0
}

/// `vfs_write(file, buffer, count, position)`, under write and pwrite.
#[fexit(function = "vfs_write")]
fn on_write(context: FExitContext) -> u32 {
    written(&context, false);
    0
}

/// `vfs_writev(file, vector, count, position, flags)`, under writev, pwritev and pwritev2.
#[fexit(function = "vfs_writev")]
fn on_writev(context: FExitContext) -> u32 {
    written(&context, true);
    0
}

#[inline(always)]
fn written(context: &FExitContext, vectored: bool) {
    let file = argument(context, 0);
    if format_of(file) == Format::Other {
        return;
    }
    // The result follows the arguments.
    let length @ 1.. = context.arg::<i64>(if vectored { 5 } else { 4 }) else {
        return;
    };
    // The position is the caller's own copy, now just past these bytes, even when appending.
    let end: u64 = read(argument(context, 3));
    report(&Access {
        file,
        descriptor: Registers::of_user().get(Register::Di),
        offset: end - length as u64,
        length: length as u64,
        source: argument(context, 1),
        vectored,
    });
}
