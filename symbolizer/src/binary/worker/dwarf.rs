//! Source lines and inlined calls, from DWARF.

use std::path::Path;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize as _};
use object::Endian as _;

use super::mapped::MappedFile;
use super::protocol::{Failure, Limit, MAX_HEAP_BYTES, Source, Wanted};
use super::reader::Ask;
use super::split_dwarf::{self, SplitDwarf};
use crate::binary::demangle::demangle;
use crate::binary::symbol_table::MAX_NAME_BYTES;
use crate::profile::{InlinedCall, SourceLine};

pub(super) const MAX_INLINED: usize = 256;
const MAX_PATH_BYTES: usize = 4096;

pub(super) enum DebugInfo {
    /// All of it is in one file, which blazesym reads.
    Whole(ElfResolver),
    Split(Box<SplitDwarf>),
}

impl DebugInfo {
    /// `None` if neither the binary nor a debug file has any.
    pub(super) fn open(binary: &MappedFile, ask: Ask<'_>) -> Result<Option<Self>, Failure> {
        let debug_file = (!binary.layout.has_dwarf())
            .then(|| ask(Wanted::DebugFile))
            .flatten();
        let file = debug_file.as_ref().unwrap_or(binary);
        if !file.layout.has_dwarf() {
            return Ok(None);
        }
        if file.unpacked_bytes(|_| true) > MAX_HEAP_BYTES {
            return Err(Failure::Limit(Limit::Memory));
        }
        // blazesym 0.2.7 follows no reference into a supplement, opens no `.dwo` file, and reads only
        // this machine's byte order.
        if file.layout.endian.is_big_endian() || split_dwarf::is_split(file)? {
            return Ok(Some(Self::Split(Box::new(SplitDwarf::open(file, ask)?))));
        }
        let resolver = ElfResolver::open_with_debug_dirs(file.path(), [""; 0]);
        Ok(Some(Self::Whole(resolver.map_err(Failure::of)?)))
    }

    pub(super) fn source(&self, address: u64, ask: Ask<'_>) -> Option<Source> {
        let resolver = match self {
            Self::Whole(resolver) => resolver,
            Self::Split(dwarf) => return dwarf.source(address, ask),
        };
        let found = resolver
            .find_sym(address, &FindSymOpts::CodeInfoAndInlined)
            .ok()?
            .ok()?;
        let line = |place: &CodeInfo<'_>| source_line(&place.to_path(), place.line?);
        let calls = found.inlined.iter().take(MAX_INLINED);
        Some(Source {
            line: line(found.code_info.as_deref()?),
            inlined: calls
                .map(|call| {
                    inlined_call(call.name.as_bytes(), call.code_info.as_ref().and_then(line))
                })
                .collect(),
        })
    }
}

/// Line 0 marks code that has no source.
pub(super) fn source_line(file: &Path, line: u32) -> Option<SourceLine> {
    let file = file.to_string_lossy();
    (line > 0).then(|| SourceLine {
        file: file[..file.floor_char_boundary(MAX_PATH_BYTES)].into(),
        line,
    })
}

pub(super) fn inlined_call(name: &[u8], line: Option<SourceLine>) -> InlinedCall {
    let name = if name.is_empty() {
        b"[inlined]"
    } else {
        &name[..name.len().min(MAX_NAME_BYTES)]
    };
    InlinedCall {
        name: demangle(&String::from_utf8_lossy(name)).into(),
        line,
    }
}

impl Source {
    /// From the functions at an address and the line in each, innermost first. The last is not inlined.
    pub(super) fn of_calls(mut calls: Vec<InlinedCall>) -> Option<Self> {
        let line = calls.pop()?.line;
        let inlined = calls.into_iter().rev().take(MAX_INLINED).collect();
        Some(Self { line, inlined })
    }
}
