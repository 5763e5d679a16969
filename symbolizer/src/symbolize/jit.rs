//! Makes symbols for announced code, with its bytes, lines and unwind data.

use std::sync::Arc;

use super::memory::{Memory, is_blank};
use crate::formats::jitdump::{Body, Record};
use crate::formats::{lines, unwind};
use crate::index::{Code, DumpSpans};
use crate::profile::{CodeKind, CodeOrigin, JitDetail, LineRow, SourceLine, Symbol};
use crate::runtimes;
use crate::unwind::Glimpse;

/// Larger ranges are blocks of stubs or whole heaps, whose bytes are of no use.
const MAX_CODE_COPY: u32 = 1 << 20;
/// The symbol for announced code. `is_current` tells whether nothing is known to have replaced it.
/// The process runs ahead of what is known, so `glimpse` checks the bytes that its memory gives.
/// `in_guest` is the function and line that the code stands for in an emulated program.
pub(super) fn symbol(
    code: Code,
    memory: &mut Memory,
    glimpse: Option<Glimpse<'_>>,
    is_current: impl FnOnce() -> bool,
    in_guest: Option<(Arc<Symbol>, Option<SourceLine>)>,
) -> Symbol {
    let mut detail = JitDetail {
        origin: CodeOrigin::File(code.format),
        writer_pid: code.writer_pid,
        index: code.index,
        loaded: code.born.latest,
        lines: Vec::new(),
        unwind: None,
    };
    let from_dump = code
        .spans
        .as_ref()
        .and_then(|spans| read_records(&code, spans, &mut detail));
    let from_memory = || {
        (code.size <= MAX_CODE_COPY && is_current())
            .then(|| memory.read(code.start, code.size as usize))?
            .filter(|bytes| !runtimes::is_freed(&code.name, bytes))
            .filter(|bytes| glimpse.is_none_or(|glimpse| glimpse.fits(code.start, bytes)))
    };
    let bytes = from_dump
        .filter(|bytes| !is_blank(bytes) && !runtimes::is_salted(&code.name, bytes))
        .or_else(from_memory);
    let mut name = code.name;
    if let Some((function, source)) = in_guest {
        name = runtimes::guest_name(&function.name, &name).into();
        if source.is_some() && detail.lines.iter().all(|row| row.source.is_none()) {
            detail.lines = vec![LineRow { offset: 0, source }];
        }
    }
    let symbol = Symbol {
        jit: Some(detail),
        ..Symbol::new(CodeKind::Jit, name, code.start.0, code.size.into())
    };
    if let Some(bytes) = bytes {
        let _ = symbol.code.set(bytes.into());
    }
    symbol
}

/// Fills in lines and unwind data, and returns the code, if the dump still has this function.
fn read_records(code: &Code, spans: &DumpSpans, detail: &mut JitDetail) -> Option<Vec<u8>> {
    let header = spans.store.header.get().copied().unwrap_or_default();
    let [load, debug, unwind] = [&spans.load, &spans.debug, &spans.unwind]
        .map(|span| spans.store.read(span).unwrap_or_default());
    let body = |bytes| Record::decode(bytes, header.big_endian).map(|record| record.body);
    let Body::Load(load) = body(&load)? else {
        return None;
    };
    if load.code_index != code.index || String::from_utf8_lossy(load.name) != *code.name {
        return None;
    }
    if let Some(Body::DebugInfo(debug)) = body(&debug) {
        detail.lines = lines::table(&debug, &load, &header);
    }
    if let Some(Body::UnwindInfo(info)) = body(&unwind) {
        detail.unwind = unwind::split(&info, &load);
    }
    Some(load.code.to_vec())
}
