//! What every view calls a frame that has no name.

use crate::profile::{Module, Reason};

/// The module's path without its directories.
pub(crate) fn file_name(module: &Module) -> &str {
    module
        .path
        .rsplit_once('/')
        .map_or(&module.path, |(_, name)| name)
}

/// `[unknown: no-jit-file]`, or in a file `[unknown: no-symbol libc.so.6]`. Not yet printable.
pub(crate) fn unknown(reason: Reason, module: Option<&Module>) -> String {
    match module {
        Some(module) => format!("[unknown: {} {}]", reason.key(), file_name(module)),
        None => format!("[unknown: {}]", reason.key()),
    }
}
