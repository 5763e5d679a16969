//! Names a runtime's functions from its own memory, with no switch.
//!
//! Memory that is read after a sample may already describe another function. So the sampler captures an
//! identity for each frame, and a [`Reader`] accepts a name only if it belongs to that identity.

mod finder;
mod functions;
mod interleave;
mod memory;

use std::sync::Arc;

pub(crate) use self::finder::Finder;
pub(super) use self::finder::{Attach, Image};
pub(super) use self::functions::{Describe, Functions, Identity, Interpreted};
pub(super) use self::interleave::{Interpreter, Run, interleave};
#[cfg(any(test, feature = "internals"))]
pub(super) use self::memory::Excerpts;
pub(crate) use self::memory::Memory;
use crate::event::{Capture, CaptureRequest};
use crate::profile::{Frame, ReadRuntime, StackEnd};
use crate::units::{Pid, Timestamp};

/// What one process's runtime has in common with the others, for the symbolizer.
pub(crate) trait Reader: std::fmt::Debug + Send {
    fn runtime(&self) -> ReadRuntime;

    /// What the sampler is to capture. `None` for a version that is not supported.
    fn request(&self) -> Option<CaptureRequest>;

    /// The reader for a child that the process has forked.
    fn fork(&self) -> Box<dyn Reader>;

    /// Puts the runtime's frames into `stack`, each with its name or the reason why it has none.
    fn name(&mut self, stack: &mut UserStack, sample: Sampled<'_>, memory: &mut dyn Memory);
}

/// What a reader is told of a sample, besides its stack.
#[derive(Clone, Copy)]
pub(crate) struct Sampled<'a> {
    pub time: Timestamp,
    /// In the process's own namespace.
    pub pid: Pid,
    /// `None` if the sampler did not have this reader's request yet.
    pub capture: Option<&'a Capture>,
}

pub(crate) struct UserStack {
    /// Leaf first.
    pub frames: Vec<Arc<Frame>>,
    /// The stack pointer in each frame that the unwinder found.
    pub stack_pointers: Vec<u64>,
    pub end: StackEnd,
}
