//! Names the frames of a JVM, and tells the unwinder of their code.
//!
//! Java's frames are on the machine's stack, and all their return addresses lie in the code cache. So the
//! sampler need not unwind: it stamps the blob behind each word of the stack that points there, and the
//! method of whatever looks like an interpreted frame. Some of those words are dead, and their records are
//! never asked for.
//!
//! ```text
//! | return address    |
//! | the caller's rbp  | <- rbp, which is the anchor of an interpreted frame's record
//! | the caller's rsp  |
//! | rsp at a call     |
//! | the method        |
//! ```

use std::sync::Arc;

use super::JVM;
use super::abi::{ENTERING, Position};
use super::code_cache::{Code, CodeCache};
use super::layout::{self, Vm};
use super::names::{INTERPRETER, INTERPRETER_STUB};
use super::tables::{Roots, Tables};
use crate::event::{CaptureRequest, CapturedFrame, Register};
use crate::profile::{CodeKind, Frame, ReadRuntime, Reason, Symbol};
use crate::runtimes::reader::{
    Cursor, FunctionCache, Identity, Image, Memory, Reader, Sampled, UserStack,
};
use crate::units::Address;
use crate::unwind::{Activation, CodeRecord, Landing};

/// How far below rbp an interpreted frame has its method.
const METHOD_BELOW: u64 = 24;
/// These push interpreted frames, and only then have them filled in.
const DEOPTIMIZERS: [&str; 2] = ["DeoptimizationBlob", "UncommonTrapBlob"];
/// One compiled frame becomes no more interpreted ones than this, as a rule.
const MAX_REBUILT: usize = 32;

#[derive(Debug)]
struct HotSpot {
    roots: Option<Roots>,
    /// `None` until it has started.
    version: Option<u32>,
    /// `None` if the version is not supported.
    running: Option<Running>,
}

#[derive(Debug)]
pub(super) struct Running {
    vm: Vm,
    /// With its code, for the unwinder.
    interpreter: Arc<Symbol>,
    interpreter_stub: Arc<Symbol>,
    methods: FunctionCache<Vm>,
    code_cache: CodeCache,
    cursor: Cursor,
}

pub(super) fn attach(image: Image<'_>) -> Option<Box<dyn Reader>> {
    Some(Box::new(HotSpot {
        roots: Some(Roots::of(image)?).filter(|_| image.is_x86_64()),
        version: None,
        running: None,
    }))
}

impl Reader for HotSpot {
    fn runtime(&self) -> ReadRuntime {
        ReadRuntime {
            name: JVM.name.into(),
            version: self
                .version
                .map_or("of unknown version".into(), |it| it.to_string()),
            is_supported: self.excuse() != Some(Reason::UnsupportedRuntime),
        }
    }

    fn prepare(&mut self, memory: &mut dyn Memory) -> bool {
        let Some(roots) = self.roots else { return true };
        let found = Tables::read(roots, memory).and_then(|tables| {
            let version = layout::version(&tables, memory)?;
            Some((version, Vm::read(version, &tables, memory)))
        });
        if let Some((version, vm)) = found {
            (self.version, self.running) = (Some(version), vm.map(|vm| Running::new(vm, memory)));
        }
        found.is_some()
    }

    fn request(&self) -> Option<CaptureRequest> {
        let layout = &self.running.as_ref()?.vm.layout;
        Some(CaptureRequest::new("capture_hotspot", layout))
    }

    fn fork(&self) -> Box<dyn Reader> {
        let running = self.running.as_ref();
        Box::new(Self {
            running: running.map(|it| Running::with(it.vm, Arc::clone(&it.interpreter))),
            ..*self
        })
    }

    fn excuse(&self) -> Option<Reason> {
        match (self.roots, self.version, &self.running) {
            (.., Some(_)) => None,
            (Some(_), None, _) => Some(Reason::NotCaptured),
            _ => Some(Reason::UnsupportedRuntime),
        }
    }

    fn code(
        &mut self,
        ip: u64,
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Option<CodeRecord> {
        self.running.as_mut()?.record(ip, sample, memory)
    }

    fn frame(
        &mut self,
        stack: &[Activation],
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Option<Arc<Frame>> {
        self.running.as_mut()?.frame(stack, sample, memory)
    }

    fn finish(&mut self, _: &mut UserStack, sample: Sampled<'_>, _: &mut dyn Memory) {
        self.running
            .iter_mut()
            .for_each(|it| it.keep_copies(sample));
    }
}

impl Running {
    pub(super) fn new(vm: Vm, memory: &mut dyn Memory) -> Self {
        let start = vm
            .layout
            .cache
            .wrapping_add(vm.layout.interpreter_start.into());
        let size = vm.layout.interpreter_bytes;
        let interpreter = Symbol::new(CodeKind::Jit, INTERPRETER, start, size.into());
        if let Some(code) = memory.read_all(start, size as usize) {
            let _ = interpreter.code.set(code.into());
        }
        Self::with(vm, Arc::new(interpreter))
    }

    fn with(vm: Vm, interpreter: Arc<Symbol>) -> Self {
        let stub = Symbol::new(
            CodeKind::Jit,
            INTERPRETER_STUB,
            interpreter.start,
            interpreter.size,
        );
        Self {
            vm,
            interpreter,
            interpreter_stub: Arc::new(stub),
            methods: FunctionCache::default(),
            code_cache: CodeCache::default(),
            cursor: Cursor::default(),
        }
    }

    fn code(
        &mut self,
        ip: u64,
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Result<Arc<Code>, Reason> {
        let CapturedFrame { object, stamp, .. } = self
            .cursor
            .find(sample, |it| it.anchor == 0 && it.position == ip)?;
        let code = self
            .code_cache
            .get(Identity { object, stamp }, sample, &self.vm, memory)?;
        let is_inside = code.blob.code.contains(&ip);
        is_inside.then_some(code).ok_or(Reason::UnreadableFrame)
    }

    pub(super) fn record(
        &mut self,
        ip: u64,
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Option<CodeRecord> {
        if self.vm.layout.is_interpreter(ip) {
            return Some(CodeRecord {
                symbol: Arc::clone(&self.interpreter),
                frame_bytes: None,
                is_past_prologue: false,
                landing: Landing::Unknown,
            });
        }
        self.vm.layout.is_generated(ip).then_some(())?;
        let code = self.code(ip, sample, memory).ok()?;
        let blob = &code.blob;
        let landing = match &blob.compiled {
            Some(it) if it.deopt_handlers.contains(&ip) => Landing::Safepoint,
            Some(it) if it.scopes.ends_at((ip - blob.code.start) as u32) => Landing::Safepoint,
            _ if blob.is_for_continuations => Landing::Barrier,
            _ => Landing::Unknown,
        };
        Some(CodeRecord {
            symbol: Arc::clone(&code.symbol),
            frame_bytes: Some(blob.frame_bytes).filter(|&bytes| bytes != 0),
            is_past_prologue: blob.frame_complete.is_some_and(|end| ip >= end),
            landing,
        })
    }

    pub(super) fn frame(
        &mut self,
        stack: &[Activation],
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Option<Arc<Frame>> {
        let (own, callees) = stack.split_last()?;
        if sample.is_refused || !self.vm.layout.is_generated(own.ip) {
            return None;
        }
        let frame = match self.vm.layout.is_interpreter(own.ip) {
            true if self.is_being_built(callees, sample, memory) => Err(Reason::UnreadableFrame),
            true => self.interpreted(own, sample, memory),
            false => self.compiled(own, sample, memory),
        };
        let address = Address(own.ip.wrapping_sub((!own.is_interrupted).into()));
        Some(frame.unwrap_or_else(|reason| Arc::new(Frame::new(address, Err(reason)))))
    }

    /// The sampler copies a function only once, and may have met it in a dead word.
    pub(super) fn keep_copies(&mut self, sample: Sampled<'_>) {
        let records = sample.capture.filter(|it| !it.excerpts.is_empty());
        for &CapturedFrame {
            object,
            stamp,
            anchor,
            ..
        } in records.iter().flat_map(|it| &it.frames)
        {
            let identity = Identity { object, stamp };
            if anchor != 0 {
                self.methods.keep_copy(identity, sample, &self.vm);
            } else if !self.code_cache.knows(identity) {
                self.code_cache.outline(identity, sample, &self.vm);
            }
        }
    }

    /// Whether an interpreted frame with these callees may be one that a deoptimization has yet to fill in.
    fn is_being_built(
        &mut self,
        callees: &[Activation],
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> bool {
        let layout = &self.vm.layout;
        let mut nearest = callees.iter().rev().take(MAX_REBUILT);
        let other = nearest.find(|it| !layout.is_interpreter(it.ip));
        let other = other.filter(|it| layout.is_generated(it.ip));
        let code = other.and_then(|it| self.code(it.ip, sample, memory).ok());
        code.is_some_and(|it| DEOPTIMIZERS.contains(&&*it.blob.name))
    }

    fn interpreted(
        &mut self,
        own: &Activation,
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Result<Arc<Frame>, Reason> {
        let bp = own.registers.get(Register::RBP).filter(|_| own.is_linked);
        let built = bp.filter(|bp| own.sp() <= bp.saturating_sub(METHOD_BELOW));
        let is_leaf = own.is_interrupted && sample.capture.is_some();
        let stub = Arc::clone(&self.interpreter_stub);
        let between_methods = || Ok(Arc::new(Frame::new(Address(own.ip), Ok(stub))));
        let record = match self
            .cursor
            .find(sample, |it| it.anchor == built.unwrap_or(ENTERING))
        {
            Ok(record) if built.is_some() || is_leaf => record,
            _ if built.is_none() && is_leaf => return between_methods(),
            Ok(_) => return Err(Reason::UnreadableFrame),
            Err(reason) => return Err(reason),
        };
        let identity = Identity {
            object: record.object,
            stamp: record.stamp,
        };
        let offset =
            Position(record.position).offset(sample.register(&own.registers, Register::R13));
        let frame = self
            .methods
            .frame((identity, offset), sample, &self.vm, memory);
        match frame.symbol {
            Err(_) if built.is_none() => between_methods(),
            _ => Ok(frame),
        }
    }

    fn compiled(
        &mut self,
        own: &Activation,
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Result<Arc<Frame>, Reason> {
        let code = self.code(own.ip, sample, memory)?;
        let deoptimized = code
            .blob
            .compiled
            .iter()
            .find(|it| !own.is_interrupted && it.deopt_handlers.contains(&own.ip));
        let original =
            deoptimized.and_then(|it| sample.stack_word(own.sp().wrapping_add(it.original_pc)));
        let ip = original
            .filter(|ip| code.blob.code.contains(ip))
            .unwrap_or(own.ip);
        let is_waiting = !own.is_interrupted && ip > code.blob.code.start;
        let place = (ip - u64::from(is_waiting), is_waiting);
        Ok(self
            .code_cache
            .frame(&code, place, sample, &self.vm, memory))
    }
}
