//! Names the Python frames that the sampler has captured.
//!
//! Each thread has a state, which points to its newest frame. A frame points to its caller, to its
//! current instruction, and to a code object, which has the name, the file and a table of lines. Frames
//! are reused within microseconds, so the sampler walks them. It stamps each code object, and copies
//! one that it has not seen before.
//!
//! The evaluator is the C function that runs frames. One call of it runs a chain of them, and leaves a
//! record of itself on the machine's stack: a C frame up to 3.12, and then an entry frame. That record's
//! address is the chain's anchor.

use std::ops::Range;
use std::sync::Arc;

use super::abi::{Layout, ONE_OF_SEVERAL, UNLINKED};
use super::code::CodeType;
use super::layout::{self, Version};
use super::{CPYTHON, EVALUATOR, is_function};
use crate::event::{Capture, CaptureEnd, CaptureRequest, CapturedFrame};
use crate::profile::{CodeKind, Frame, ReadRuntime, Reason, StackEnd};
use crate::runtimes::reader::{
    FunctionCache, Identity, Image, Interpreter, Memory, Reader, Run, Sampled, UserStack,
    interleave,
};

/// From 3.13 a class's `__init__` returns into this, which Python's own tracebacks leave out too.
const INIT_SHIM: &str = "py::__init__:__init__";
const GREENLET: &str = "greenlet::UserGreenlet::inner_bootstrap";

// SAFETY: it is `repr(C)`, and holds only integers with no padding.
unsafe impl bytemuck::NoUninit for Layout {}

#[derive(Debug)]
pub(super) struct CPython {
    pub version: Version,
    pub evaluator: Range<u64>,
    /// `None` if the version is not supported.
    pub code_type: Option<CodeType>,
    pub functions: FunctionCache<CodeType>,
}

pub(super) fn attach(image: Image<'_>) -> Option<Box<dyn Reader>> {
    let evaluator = image.export(EVALUATOR)?;
    let version = Version::of(image);
    let code_type = layout::of(image, version).zip(image.variable("PyCode_Type"));
    Some(Box::new(CPython {
        version,
        evaluator,
        code_type: code_type.map(|(layout, address)| CodeType { layout, address }),
        functions: FunctionCache::default(),
    }))
}

impl Reader for CPython {
    fn runtime(&self) -> ReadRuntime {
        ReadRuntime {
            name: CPYTHON.name.into(),
            version: self.version.to_string(),
            is_supported: self.code_type.is_some(),
        }
    }

    fn request(&self) -> Option<CaptureRequest> {
        let layout = &self.code_type.as_ref()?.layout;
        Some(CaptureRequest::new("capture_cpython", layout))
    }

    fn fork(&self) -> Box<dyn Reader> {
        Box::new(Self {
            evaluator: self.evaluator.clone(),
            functions: FunctionCache::default(),
            ..*self
        })
    }

    fn finish(&mut self, stack: &mut UserStack, sample: Sampled<'_>, memory: &mut dyn Memory) {
        end_at_greenlet(stack);
        let (runs, missing) = match (self.code_type, sample.capture) {
            (None, _) => (Vec::new(), Reason::UnsupportedRuntime),
            (_, None) => (Vec::new(), Reason::NotCaptured),
            (Some(code_type), Some(capture)) => {
                let functions = &mut self.functions;
                let name = |it: &_| frame(it, &code_type, functions, sample, memory);
                (
                    runs(capture, &code_type.layout, name),
                    Reason::UnreadableFrame,
                )
            }
        };
        let is_loop = |frame: &Frame| {
            // A compiler may move the evaluator's cold code elsewhere, with a symbol that is not exported.
            self.evaluator.contains(&frame.address.0) || is_named(frame, EVALUATOR)
        };
        let first = sample.capture.and_then(|capture| capture.frames.first());
        let interpreter = Interpreter {
            is_loop: &is_loop,
            is_trampoline,
            has_newest_run: first.is_some_and(|it| (it.object, it.position) != (0, ONE_OF_SEVERAL)),
            missing,
        };
        interleave(stack, runs, &interpreter);
    }
}

fn is_named(frame: &Frame, start: &str) -> bool {
    let mut symbol = frame.symbol.iter();
    symbol.any(|symbol| symbol.name.starts_with(start))
}

/// One whose name has yet to be read counts too.
fn is_trampoline(frame: &Frame) -> bool {
    match &frame.symbol {
        Ok(symbol) => is_function(&symbol.name),
        Err(Reason::NoJitFile | Reason::NoMapping) => false,
        Err(_) => frame.kind() == CodeKind::Jit,
    }
}

/// Greenlets take turns on one stack, so what lies beyond the start of one is another's.
fn end_at_greenlet(stack: &mut UserStack) {
    if let Some(start) = stack.frames.iter().position(|it| is_named(it, GREENLET)) {
        stack.frames.truncate(start + 1);
        stack.end = StackEnd::Root;
    }
}

fn runs(
    capture: &Capture,
    layout: &Layout,
    mut name: impl FnMut(&CapturedFrame) -> Arc<Frame>,
) -> Vec<Run> {
    let mut records = capture.frames.clone();
    if layout.minor == 10 && capture.end == CaptureEnd::Root {
        pair_from_root(&mut records);
    }
    let mut runs = Vec::new();
    for records in records.split_inclusive(|record| record.anchor != 0) {
        let Some(last) = records.last() else { continue };
        let is_void = last.object == 0 && last.position == UNLINKED;
        let functions = records.iter().filter(|it| it.object != 0 && !is_void);
        let is_shown = |frame: &Arc<Frame>| frame.label() != INIT_SHIM;
        runs.push(Run {
            frames: functions.map(&mut name).filter(is_shown).collect(),
            anchor: Some(last.anchor).filter(|&anchor| anchor != 0),
            is_too_deep: false,
        });
    }
    match (runs.last_mut(), capture.end) {
        (Some(run), CaptureEnd::TooDeep) => run.is_too_deep = true,
        (Some(run @ Run { anchor: None, .. }), _) => {
            let rest = Frame::interpreted(Err(Reason::UnreadableFrame), 0);
            run.frames.push(rest);
        }
        _ => {}
    }
    runs
}

/// In 3.10, frames and C frames are two lists, which the sampler pairs from the leaf. For a few
/// instructions of each call, one list is longer by its newest entry.
fn pair_from_root(records: &mut Vec<CapturedFrame>) {
    let anchors = records.iter().map(|record| record.anchor);
    let mut anchors: Vec<_> = anchors.filter(|&anchor| anchor != 0).collect();
    records.retain(|record| record.object != 0);
    for record in records.iter_mut().rev() {
        record.anchor = anchors.pop().unwrap_or(0);
    }
}

fn frame(
    captured: &CapturedFrame,
    code_type: &CodeType,
    functions: &mut FunctionCache<CodeType>,
    sample: Sampled<'_>,
    memory: &mut dyn Memory,
) -> Arc<Frame> {
    let CapturedFrame {
        object,
        stamp,
        position,
        ..
    } = *captured;
    let identity = Identity { object, stamp };
    let offset = match code_type.layout.code_bytecode {
        0 => 2 * i64::from((position as u32).cast_signed()),
        bytecode => position
            .wrapping_sub(object)
            .wrapping_sub(bytecode.into())
            .cast_signed(),
    };
    // Up to 3.12, a frame that has yet to start stands one code unit before its first.
    let offset = if offset == -2 {
        0
    } else {
        offset.cast_unsigned()
    };
    match stamp {
        0 => Frame::interpreted(Err(Reason::UnreadableFrame), 0),
        _ => functions.frame((identity, offset), sample, code_type, memory),
    }
}
