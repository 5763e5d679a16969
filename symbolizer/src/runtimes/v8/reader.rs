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
use super::abi::{ENTERING, is_pointer};
use super::code::Kind;
use super::code_space::{CodeSpace, Seen, Site};
use super::functions::Functions;
use super::layout::{self, Engine};
use crate::event::{CaptureRequest, CapturedFrame, Register};
use crate::profile::{CodeOrigin, Frame, ReadRuntime, Reason};
use crate::runtimes::reader::{
    Cursor, Excerpts, Identity, Image, Memory, Reader, Sampled, UserStack,
};
use crate::units::Address;
use crate::unwind::{Activation, CodeClass};

/// How far below rbp a frame has each.
const FUNCTION_BELOW: u64 = 16;
const BYTECODE_BELOW: u64 = 32;
const OFFSET_BELOW: u64 = 40;
/// The interpreter's offset in the bytecode, which it saves in the frame only before it calls.
const OFFSET_REGISTER: Register = Register(9);

#[derive(Debug)]
struct V8 {
    version: [u32; 2],
    /// `None` if the version is not supported.
    running: Option<Running>,
}

pub(super) struct Running {
    engine: Engine,
    functions: Functions,
    code_space: CodeSpace,
    cursor: Cursor,
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.engine.layout.fmt(f)
    }
}

pub(super) fn attach(image: Image<'_>) -> Option<Box<dyn Reader>> {
    let version = layout::version(image)?;
    let running = Engine::of(image, version).map(Running::new);
    Some(Box::new(V8 { version, running }))
}

impl Reader for V8 {
    fn runtime(&self) -> ReadRuntime {
        let [major, minor] = self.version;
        ReadRuntime {
            name: NODE.name.into(),
            version: format!("with V8 {major}.{minor}"),
            is_supported: self.running.is_some(),
        }
    }

    fn request(&self) -> Option<CaptureRequest> {
        Some(CaptureRequest::new(
            "capture_v8",
            &self.running.as_ref()?.engine.layout,
        ))
    }

    fn fork(&self) -> Box<dyn Reader> {
        let running = self.running.as_ref().map(|it| Running::new(it.engine));
        Box::new(Self { running, ..*self })
    }

    fn excuse(&self) -> Option<Reason> {
        self.running.is_none().then_some(Reason::UnsupportedRuntime)
    }

    fn frame(
        &mut self,
        stack: &[Activation],
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Option<Arc<Frame>> {
        stack
            .last()
            .filter(|it| it.class == CodeClass::Unannounced)?;
        let frame = self.running.as_mut()?.frame(stack, sample, memory);
        frame.filter(|it| it.symbol.is_ok() || !sample.has_files)
    }

    fn finish(&mut self, stack: &mut UserStack, sample: Sampled<'_>, memory: &mut dyn Memory) {
        if let Some(running) = self.running.as_mut().filter(|_| !sample.is_refused) {
            running.finish(stack, sample, memory);
        }
    }
}

fn identity(record: &CapturedFrame) -> Identity {
    Identity {
        object: record.object,
        stamp: record.stamp,
    }
}

impl Running {
    pub(super) fn new(engine: Engine) -> Self {
        Self {
            engine,
            functions: Functions::default(),
            code_space: CodeSpace::default(),
            cursor: Cursor::default(),
        }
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
        let Some(capture) = sample.capture else {
            return unnamed(Reason::NotCaptured);
        };
        let record = self.record(own, sample);
        // In a prologue the function is in a register, and after an epilogue it lies just below the stack.
        let is_between = |it: &&CapturedFrame| {
            own.is_interrupted && it.anchor <= own.sp()
                || it.anchor == ENTERING && stack.len() == 2 && !own.is_linked
        };
        let others = capture
            .frames
            .iter()
            .take_while(|it| it.anchor <= own.sp())
            .take(8)
            .filter(is_between);
        let owners: smallvec::SmallVec<[_; 4]> =
            record.iter().chain(others).map(identity).collect();
        let mark = record
            .map(|it| it.position)
            .filter(|&it| it >> 16 != 0 && it as u16 == own.ip as u16);
        let seen = match own.is_interrupted {
            true if own.ip == sample.user.ip.0 => Seen::Ahead(&sample.user.code),
            true => Seen::Nothing,
            false => mark.map_or(Seen::Nothing, Seen::Call),
        };
        let site = Site {
            ip: own.ip,
            is_interrupted: own.is_interrupted,
            seen,
            owners: &owners,
        };
        let code = self
            .code_space
            .get(site, sample, (&self.engine, &mut self.functions), memory);
        let frame = match (code, record) {
            (Ok(code), _) if code.kind != Kind::Other => Ok(self.code_space.frame(&code, site)),
            (Ok(_), Some(record)) => self.interpreted(stack, &record, sample, memory),
            // A leaf that has another function's code may have been found in its caller's frame.
            (Err(true), _) if own.is_interrupted => Err(Reason::Changed),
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
        Ok(self.functions.untiered(&function, record.stamp, sample))
    }

    /// The word that an interpreted frame has so far below rbp.
    fn slot(own: &Activation, below: u64, sample: Sampled<'_>) -> Option<u64> {
        Excerpts(&sample.user.stack).word(Self::built(own, below)?.wrapping_sub(below))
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
        let saved = stack
            .last()
            .and_then(|own| Self::slot(own, OFFSET_BELOW, sample));
        let live = sample
            .user
            .registers
            .get(OFFSET_REGISTER)
            .filter(|_| stack.len() <= 2);
        // Both count from the pointer to the bytecode's object.
        let offsets = [live, saved.map(|smi| smi >> 32)]
            .map(|it| (it? + 1).checked_sub(self.engine.bytecode_header));
        Ok(self
            .functions
            .interpreted(&function, record.stamp, offsets, sample))
    }

    /// Names the frames that V8's own code runs, and adds to those that a file has named.
    pub(super) fn finish(
        &mut self,
        stack: &mut UserStack,
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) {
        let machine = std::mem::take(&mut stack.frames);
        stack.frames.reserve(machine.len());
        for (at, frame) in machine.into_iter().enumerate() {
            let Some(callees @ [.., own]) = stack.activations.get(..=at) else {
                stack.frames.push(frame);
                continue;
            };
            let (own_frame, caller) = match self.role(&frame, own, sample) {
                Role::Other => (None, None),
                Role::Announced => (
                    self.frame(callees, sample, memory)
                        .and_then(|it| add_source(&frame, &it)),
                    None,
                ),
                Role::Interpreter => {
                    let named = match (sample.capture, self.record(own, sample)) {
                        (None, _) => (!sample.has_files).then_some(Err(Reason::NotCaptured)),
                        (_, Some(record)) => {
                            Some(self.interpreted(callees, &record, sample, memory))
                        }
                        // It has yet to build the frame, or is done with it.
                        _ if own.is_interrupted || !own.is_linked => None,
                        _ => Some(Err(Reason::UnreadableFrame)),
                    };
                    (
                        named.map(|it| {
                            it.unwrap_or_else(|reason| Frame::interpreted(Err(reason), 0))
                        }),
                        None,
                    )
                }
                // Those that build or leave a function's frame stand in its place.
                Role::Builtin => {
                    let record = self.record(own, sample);
                    (
                        None,
                        record.and_then(|it| self.untiered(&it, sample, memory).ok()),
                    )
                }
            };
            stack.frames.push(own_frame.unwrap_or(frame));
            stack.frames.extend(caller);
        }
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
            name if name.starts_with("Builtins_") || name.starts_with("Builtin:") => Role::Builtin,
            name if is_from_file && super::is_compiled(name) => Role::Announced,
            _ => Role::Other,
        }
    }
}

enum Role {
    Interpreter,
    Builtin,
    /// A perf map or a jitdump has named its code.
    Announced,
    Other,
}

/// The frame that a file has named, with the line and the inlined calls that were `read`.
fn add_source(announced: &Frame, read: &Frame) -> Option<Arc<Frame>> {
    let [theirs, ours] = [announced, read].map(|it| it.symbol.as_ref().map(|symbol| symbol.start));
    let is_news = read.line.is_some() && (read.line != announced.line || !read.inlined.is_empty());
    (is_news && theirs == ours).then(|| {
        Arc::new(Frame {
            line: read.line.clone(),
            inlined: read.inlined.clone(),
            ..announced.clone()
        })
    })
}
