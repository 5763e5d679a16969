//! What every view calls a frame that has no name.

use crate::profile::{Module, Reason};

/// The module's path without its directories.
pub(crate) fn file_name(module: &Module) -> &str {
    module
        .path
        .rsplit_once('/')
        .map_or(&module.path, |(_, name)| name)
}

/// `[unknown: no-jit-file]`, or in a file `[unknown: no-symbol libc.so.6]`, or in a function that
/// starts at a known address `[unknown: no-symbol libc.so.6+0x271d0]`. Not yet printable.
pub(crate) fn unknown(reason: Reason, module: Option<&Module>, function: Option<u64>) -> String {
    let file = module.map(|module| format!(" {}", file_name(module)));
    let start = function.map(|address| format!("+{address:#x}"));
    format!(
        "[unknown: {}{}{}]",
        reason.key(),
        file.unwrap_or_default(),
        start.unwrap_or_default()
    )
}
