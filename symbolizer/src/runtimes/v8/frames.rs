//! Names the JavaScript frames of a process.
//!
//! Every JavaScript frame is in the frame-pointer chain, and holds its function. The collector moves
//! functions, so the sampler stamps them. It finds the frames by their shape, since native code may break
//! the chain. Some that it finds are dead, and their records are never asked for.
//!
//! ```text
//! | return address         |
//! | the caller's rbp       | <- rbp, which is the anchor of the frame's record
//! | the context            |
//! | the function           |
//! | the number of arguments|
//! | the bytecode           | only in the interpreter
//! | the offset in that     |
//! ```

use std::sync::Arc;

use super::NODE;
use super::abi::{ADDRESS_BITS, is_pointer};
use super::code::Kind;
use super::code_space::{CodeSpace, Miss};
use super::functions::{JsFunctions, is_copied};
use super::layout::Engine;
use super::site::{Site, identity, records};
use crate::event::{CaptureEnd, CapturedFrame, Register};
use crate::profile::{CodeOrigin, Frame, Reason};
use crate::runtimes::reader::{Cursor, Memory, Sampled, UserStack};
use crate::units::Address;
use crate::unwind::{Activation, CodeClass, CodeRecord, Landing};

/// What is kept of one process. Most of that has been freed by then, and the rest is read again.
const MAX_BYTES: usize = 96 << 20;
/// How far below rbp a frame has each.
const CONTEXT_BELOW: u64 = 8;
const FUNCTION_BELOW: u64 = 16;
const BYTECODE_BELOW: u64 = 32;
const OFFSET_BELOW: u64 = 40;
/// The interpreter's offset in the bytecode, which it saves in the frame only before it calls.
const OFFSET_REGISTER: Register = Register(9);
const BYTECODE_REGISTER: Register = Register::R12;

pub(super) struct Running {
    pub engine: Engine,
    functions: JsFunctions,
    code_space: CodeSpace,
    cursor: Cursor,
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.engine.layout.fmt(f)
    }
}

impl Running {
    pub(super) fn new(engine: Engine) -> Self {
        Self {
            engine,
            functions: JsFunctions::default(),
            code_space: CodeSpace::default(),
            cursor: Cursor::default(),
        }
    }

    /// Reads the functions and the code that a sample refers to.
    pub(super) fn preview(
        &mut self,
        sample: Sampled<'_>,
        is_generated: &mut dyn FnMut(u64) -> bool,
        memory: &mut dyn Memory,
    ) {
        let calls = records(sample)
            .iter()
            .map(|record| Site::calling(record.position & ADDRESS_BITS, Some(record)));
        for site in calls
            .chain([Site::leaf(sample)])
            .filter(|it| is_generated(it.ip))
        {
            let _ = self
                .code_space
                .get(&site, sample, (&self.engine, &mut self.functions), memory);
        }
        self.keep_copies(sample, memory);
    }

    /// The sampler copies a function only once, and may have met it in a dead frame.
    fn keep_copies(&mut self, sample: Sampled<'_>, memory: &mut dyn Memory) {
        // Code holds on to its functions, and those to their lines, so they all go together.
        if self.functions.bytes + self.code_space.bytes > MAX_BYTES {
            self.functions.clear();
            self.code_space.clear();
        }
        let functions = records(sample).iter().map(identity);
        for new in functions.filter(|&it| is_copied(it, sample)) {
            let _ = self.functions.get(new, sample, &self.engine, memory);
        }
    }

    /// The leaf's code, if it has been read. The unwinder must know whether that has built its frame.
    pub(super) fn leaf_code(&self, sample: Sampled<'_>) -> Option<CodeRecord> {
        Some(CodeRecord {
            symbol: Arc::clone(
                &self
                    .code_space
                    .known(&Site::leaf(sample), sample.tid)?
                    .symbol,
            ),
            frame_bytes: None,
            is_past_prologue: false,
            landing: Landing::Unknown,
        })
    }

    /// rbp, if it is that of `own` and so much of the frame has been pushed.
    fn built(own: &Activation, bytes: u64) -> Option<u64> {
        let bp = own.registers.get(Register::RBP);
        bp.filter(|bp| own.is_linked && own.sp() <= bp.saturating_sub(bytes))
    }

    fn record(&mut self, own: &Activation, sample: Sampled<'_>) -> Option<CapturedFrame> {
        let bp = Self::built(own, FUNCTION_BELOW)?;
        self.cursor.find(sample, |it| it.anchor == bp).ok()
    }

    /// The last of `stack` is in generated code. `None` if it may be no JavaScript.
    pub(super) fn frame(
        &mut self,
        stack: &[Activation],
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Option<Arc<Frame>> {
        let own = stack.last().filter(|_| !sample.is_refused)?;
        let address = own.ip.wrapping_sub((!own.is_interrupted).into());
        let unnamed = |reason| Some(Arc::new(Frame::new(Address(address), Err(reason))));
        if sample.capture.is_none() {
            return unnamed(Reason::NotCaptured);
        }
        let record = self.record(own, sample);
        let site = match stack {
            [_] if record.is_none() => Site::leaf(sample),
            [_] => Site {
                owners: record.iter().map(identity).collect(),
                ..Site::leaf(sample)
            },
            // Its prologue has called a builtin.
            [_, _] if record.is_none() => Site {
                owners: Site::leaf(sample).owners,
                ..Site::calling(own.ip, None)
            },
            _ => Site {
                is_interrupted: own.is_interrupted,
                ..Site::calling(own.ip, record.as_ref())
            },
        };
        // Without its record, any function's frame would pass for a regular expression's.
        if site.owners.is_empty() && !own.is_interrupted && sample.capture?.end != CaptureEnd::Root
        {
            return unnamed(Reason::UnreadableFrame);
        }
        let code = self
            .code_space
            .get(&site, sample, (&self.engine, &mut self.functions), memory);
        let frame = match (code, record) {
            (Ok(code), _) if code.kind != Kind::Other => Ok(self.code_space.frame(&code, &site)),
            (Ok(_), Some(record)) => self.interpreted(stack, &record, sample, memory),
            // A leaf that has another function's code may have been found in its caller's frame.
            (Err(Miss::Foreign), _) if own.is_interrupted => Err(Reason::Changed),
            (Err(_), Some(record)) => self.untiered(&record, sample, memory),
            (_, None) => return None,
        };
        frame.map_or_else(unnamed, Some)
    }

    fn untiered(
        &mut self,
        record: &CapturedFrame,
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Result<Arc<Frame>, Reason> {
        let function = self
            .functions
            .get(identity(record), sample, &self.engine, memory)?;
        Ok(self.functions.untiered(&function, identity(record), sample))
    }

    /// The word that an interpreted frame has so far below rbp.
    fn slot(own: &Activation, below: u64, sample: Sampled<'_>) -> Option<u64> {
        sample.stack_word(Self::built(own, below)?.wrapping_sub(below))
    }

    fn interpreted(
        &mut self,
        stack: &[Activation],
        record: &CapturedFrame,
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Result<Arc<Frame>, Reason> {
        let function = self
            .functions
            .get(identity(record), sample, &self.engine, memory)?;
        let slot = |below| Self::slot(stack.last()?, below, sample);
        let register = |register| sample.register(&sample.user.registers, register);
        // A handler runs each bytecode, and is called by the frame's own code.
        let is_in_handler = matches!(stack, [leaf, _] if leaf.class == CodeClass::Native
            && register(BYTECODE_REGISTER) == slot(BYTECODE_BELOW)
            && self.record(leaf, sample).is_none());
        let (live, saved) = (
            is_in_handler.then(|| register(OFFSET_REGISTER)).flatten(),
            slot(OFFSET_BELOW),
        );
        // They count from the pointer to the bytecode's object. A handler may have stepped over a prefix.
        let before_start = self.engine.bytecode_header - 1;
        let offsets = [
            live,
            live.map(|it| it.wrapping_sub(1)),
            saved.map(|smi| smi >> 32),
        ];
        let offsets = offsets
            .into_iter()
            .flatten()
            .map(|it| it.wrapping_sub(before_start));
        Ok(self
            .functions
            .interpreted(&function, identity(record), offsets, sample))
    }

    /// Names the frames that V8's own code runs, and adds to those that a file has named.
    pub(super) fn finish(
        &mut self,
        stack: &mut UserStack,
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) {
        self.keep_copies(sample, memory);
        let machine = std::mem::take(&mut stack.frames);
        stack.frames.reserve(machine.len());
        for (at, frame) in machine.into_iter().enumerate() {
            let Some(callees @ [.., own]) = stack.activations.get(..=at) else {
                stack.frames.push(frame);
                continue;
            };
            let role = self.role(&frame, own, sample);
            let better = match role {
                Role::Announced => self
                    .frame(callees, sample, memory)
                    .and_then(|it| add_source(&frame, &it)),
                Role::Interpreter => self.in_interpreter(callees, sample, memory),
                Role::Builtin | Role::Other => None,
            };
            stack.frames.push(better.unwrap_or(frame));
            // Those that build or leave a function's frame stand in its place.
            if role == Role::Builtin
                && let Some(record) = self.record(own, sample)
            {
                stack.frames.extend(self.untiered(&record, sample, memory));
            }
        }
    }

    /// The function that the last of `stack` interprets. `None` if it has yet to build its frame, or is done.
    fn in_interpreter(
        &mut self,
        stack: &[Activation],
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Option<Arc<Frame>> {
        let own = stack.last()?;
        let frame = match (sample.capture, self.record(own, sample)) {
            (_, Some(record)) => self.interpreted(stack, &record, sample, memory),
            _ if sample.has_files || own.is_interrupted || !own.is_linked => return None,
            // It has a frame of another kind while it asks for the function to be optimized.
            _ if Self::slot(own, CONTEXT_BELOW, sample).is_some_and(|it| !is_pointer(it)) => {
                return None;
            }
            (None, _) => Err(Reason::NotCaptured),
            _ => Err(Reason::UnreadableFrame),
        };
        Some(frame.unwrap_or_else(|reason| Frame::interpreted(Err(reason), 0)))
    }

    fn role(&mut self, frame: &Frame, own: &Activation, sample: Sampled<'_>) -> Role {
        let symbol = match &frame.symbol {
            Ok(symbol) => symbol,
            // A stripped build has no names for its builtins.
            Err(Reason::NoSymbol) => {
                let has_bytecode = Self::slot(own, BYTECODE_BELOW, sample).is_some_and(is_pointer);
                let has_offset = || {
                    Self::slot(own, OFFSET_BELOW, sample)
                        .is_some_and(|it| it as u32 == 0 && it != 0)
                };
                let is_interpreter =
                    has_bytecode && has_offset() && self.record(own, sample).is_some();
                return if is_interpreter {
                    Role::Interpreter
                } else {
                    Role::Other
                };
            }
            Err(_) => return Role::Other,
        };
        let is_from_file = matches!(
            symbol.jit.as_ref().map(|it| it.origin),
            Some(CodeOrigin::File(_))
        );
        match &*symbol.name {
            name if NODE.interpreter_loops.contains(&name) => Role::Interpreter,
            name if super::builtin(name).is_some() => Role::Builtin,
            name if is_from_file && super::is_compiled(name) => Role::Announced,
            _ => Role::Other,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Interpreter,
    Builtin,
    /// A perf map or a jitdump has named its code.
    Announced,
    Other,
}

/// The frame that a file has named, with the line and the inlined calls that were `read`.
fn add_source(announced: &Frame, read: &Frame) -> Option<Arc<Frame>> {
    let (theirs, ours) = (announced.symbol.as_ref().ok()?, read.symbol.as_ref().ok()?);
    let is_same = theirs.start == ours.start || ours.is_bytecode() && theirs.name == ours.name;
    let is_news = read.line.is_some() && (read.line != announced.line || !read.inlined.is_empty());
    (is_news && is_same).then(|| {
        Arc::new(Frame {
            line: read.line.clone(),
            inlined: read.inlined.clone(),
            ..announced.clone()
        })
    })
}
