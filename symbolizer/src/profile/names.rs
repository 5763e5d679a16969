//! What every view calls a binary, and a frame that has no name.

use std::borrow::Cow;

use crate::profile::{Frame, Module, Reason};

/// The module's path without its directories.
pub(crate) fn file_name(module: &Module) -> &str {
    module
        .path
        .rsplit_once('/')
        .map_or(&module.path, |(_, name)| name)
}

pub(crate) fn is_c_library(file_name: &[u8]) -> bool {
    let starts = ["libc.so", "libc-", "libpthread", "ld-musl"];
    starts.iter().any(|it| file_name.starts_with(it.as_bytes()))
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

impl Frame {
    /// Its symbol's name, or what stands for one. Not yet printable.
    pub(crate) fn label(&self) -> Cow<'_, str> {
        let module = self.placement.as_ref().map(|placement| &*placement.module);
        let function = self.placement.as_ref().and_then(|it| it.unnamed_function);
        match &self.symbol {
            Ok(symbol) => Cow::Borrowed(&symbol.name),
            Err(reason) => Cow::Owned(unknown(*reason, module, function)),
        }
    }
}
