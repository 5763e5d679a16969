//! Names a runtime's functions from its own memory, with no switch.
//!
//! Memory that is read after a sample may already describe another function. So the sampler captures an
//! identity for each frame, and a [`Reader`] accepts a name only if it belongs to that identity.

mod budget;
mod cursor;
mod finder;
mod functions;
mod interleave;
mod memory;

use std::ops::Range;
use std::sync::Arc;

pub(super) use self::budget::Budget;
pub(super) use self::cursor::Cursor;
pub(crate) use self::finder::Finder;
pub(super) use self::finder::{Attach, Image};
pub(super) use self::functions::{Describe, FunctionCache, Identity, Interpreted, Keys, move_to};
pub(super) use self::interleave::{Interpreter, Run, interleave};
pub(super) use self::memory::Excerpts;
pub(crate) use self::memory::{Memory, Visit};
use crate::event::{Capture, CaptureRequest, Excerpt, Register, Registers, UserState};
use crate::profile::{
    CodeKind, CodeOrigin, Frame, JitDetail, LineRow, ReadRuntime, Reason, StackEnd, Symbol,
};
use crate::units::{Pid, Timestamp};
use crate::unwind::{Activation, CodeRecord, Stack};

/// What one process's runtime has in common with the others, for the symbolizer.
pub(crate) trait Reader: std::fmt::Debug + Send {
    fn runtime(&self) -> ReadRuntime;

    /// Reads what the runtime works out as it starts. False means that it has not got that far.
    fn prepare(&mut self, _: &mut dyn Memory) -> bool {
        true
    }

    /// What the sampler is to capture. `None` until it is prepared, and for a version that is not supported.
    fn request(&self) -> Option<CaptureRequest>;

    /// The reader for a child that the process has forked.
    fn fork(&self) -> Box<dyn Reader>;

    /// Why generated code has no name, if that is down to the reader.
    fn excuse(&self) -> Option<Reason> {
        None
    }

    /// Comes for a sample that has to wait, perhaps for seconds. The runtime may free what it refers to
    /// meanwhile. The callback says whether an address lies in generated code.
    fn preview(&mut self, _: Sampled<'_>, _: &mut dyn FnMut(u64) -> bool, _: &mut dyn Memory) {}

    /// The runtime's record of the generated code at which a frame will go on.
    fn code(&mut self, _ip: u64, _: Sampled<'_>, _: &mut dyn Memory) -> Option<CodeRecord> {
        None
    }

    /// The name of the last of these machine frames, if it is in the runtime's generated code. Its callees
    /// come before it.
    fn frame(
        &mut self,
        _: &[Activation],
        _: Sampled<'_>,
        _: &mut dyn Memory,
    ) -> Option<Arc<Frame>> {
        None
    }

    /// Comes last for each sample. It puts into `stack` the frames that are kept outside the machine's.
    fn finish(&mut self, stack: &mut UserStack, sample: Sampled<'_>, memory: &mut dyn Memory);
}

/// What a reader is told of a sample, besides its frames.
#[derive(Clone, Copy)]
pub(crate) struct Sampled<'a> {
    pub time: Timestamp,
    /// In the process's own namespace.
    pub pid: Pid,
    pub tid: Pid,
    /// `None` if the sampler did not have this reader's request yet.
    pub capture: Option<&'a Capture>,
    /// The kernel will not capture for this process, so its files are all that there is.
    pub is_refused: bool,
    /// The process has a perf map or a jitdump, which may yet name what the reader cannot.
    pub has_files: bool,
    pub user: &'a UserState,
}

impl<'a> Sampled<'a> {
    /// A sample of a made-up process.
    #[cfg(any(test, feature = "internals"))]
    pub(super) fn of(capture: &'a Capture, user: &'a UserState) -> Self {
        Self {
            time: Timestamp(1),
            pid: Pid(1),
            tid: Pid(1),
            capture: Some(capture),
            is_refused: false,
            has_files: false,
            user,
        }
    }

    pub(super) fn stack_word(self, address: u64) -> Option<u64> {
        Stack::new(self.user).word(address)
    }

    /// A register other than rsp and rbp, which may well differ between two samples of one stack.
    pub(super) fn register(self, registers: &Registers, register: Register) -> Option<u64> {
        let value = registers.get(register);
        value.inspect(|_| self.user.reads.note_other_register())
    }

    pub(super) fn excerpts(self) -> &'a [Excerpt] {
        self.capture.map_or(&[], |capture| &capture.excerpts)
    }

    /// The symbol for code that this sample is the first to meet. `index` is the reader's own count.
    pub(super) fn symbol(
        self,
        name: &str,
        code: Range<u64>,
        origin: CodeOrigin,
        index: u64,
        lines: Vec<LineRow>,
    ) -> Arc<Symbol> {
        let detail = JitDetail {
            origin,
            writer_pid: self.pid,
            index,
            loaded: self.time,
            lines,
            unwind: None,
        };
        Arc::new(Symbol {
            jit: Some(detail),
            ..Symbol::new(CodeKind::Jit, name, code.start, code.end - code.start)
        })
    }
}

pub(crate) struct UserStack {
    /// Leaf first.
    pub frames: Vec<Arc<Frame>>,
    /// One for each frame that the unwinder found.
    pub activations: Vec<Activation>,
    pub end: StackEnd,
}
