//! The words for things in a profile. All of them are safe to print.

use crate::model::{CodeKind, JitFormat, Process};
use crate::profile::{Function, file_name, unknown};
use crate::text::printable;

pub(super) fn kind(kind: CodeKind) -> &'static str {
    match kind {
        CodeKind::Jit => "jit",
        CodeKind::Native => "native",
        CodeKind::Kernel => "kernel",
    }
}

pub(super) fn format(format: JitFormat) -> &'static str {
    match format {
        JitFormat::Jitdump => "jitdump",
        JitFormat::PerfMap => "perf-map",
    }
}

/// `node 4242`, or in a container `node 4242 (1 in 0123456789ab)`.
pub(super) fn process(process: &Process) -> String {
    let place = match (process.inner_pid, &process.container) {
        (Some(pid), Some(container)) => format!(" ({pid} in {container})"),
        (Some(pid), None) => format!(" ({pid} inside)"),
        (None, Some(container)) => format!(" (in {container})"),
        (None, None) => String::new(),
    };
    printable(&format!("{} {}{place}", process.comm, process.pid)).into_owned()
}

pub(super) fn name(function: &Function) -> String {
    match &function.name {
        Ok(name) => printable(name).into_owned(),
        Err(reason) => printable(&unknown(*reason, function.module)).into_owned(),
    }
}

/// The name, with what tells it from others like it.
pub(super) fn full_name(function: &Function) -> String {
    match function.address {
        Some(address) => format!("{} @{address:#x}", name(function)),
        None if function.inlined => format!("{} (inlined)", name(function)),
        None => name(function),
    }
}

/// Its tier if just one was sampled, or else its kind.
pub(super) fn tier(function: &Function) -> &'static str {
    match function.tiers[..] {
        [only] => only.name(),
        _ => kind(function.kind),
    }
}

/// `file:line`, or failing that the binary.
pub(super) fn source(function: &Function) -> String {
    match (function.file, function.line, function.module) {
        (Some(file), Some(line), _) => format!("{}:{line}", printable(file)),
        (Some(file), None, _) => printable(file).into_owned(),
        (None, _, Some(module)) if function.name.is_ok() => {
            printable(file_name(module)).into_owned()
        }
        _ => String::new(),
    }
}

pub(super) fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

/// `1 sample`, `2 samples`.
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
