//! Puts an interpreter's frames among the machine's.
//!
//! One call of an interpreter's loop runs a chain of functions. They become that machine frame's
//! callees, and the callers of whatever it has called. So `main`, the loop, `outer`, `inner`, `memcpy`.

use std::sync::Arc;

use super::UserStack;
use crate::profile::{Cut, Frame, Reason};
use crate::unwind::Activation;

/// The frames that one call of the loop runs.
#[derive(Default)]
pub(crate) struct Run {
    /// Leaf first.
    pub frames: Vec<Arc<Frame>>,
    /// An address in that call's machine frame. The last run of a capture that broke off has none.
    pub anchor: Option<u64>,
    /// The stack is to end with its frames.
    pub is_too_deep: bool,
}

/// What is known of the interpreter at one sample.
pub(crate) struct Interpreter<'a> {
    pub is_loop: &'a dyn Fn(&Frame) -> bool,
    /// A runtime that writes a perf map may call its loop through code that is named as the function is.
    pub is_trampoline: fn(&Frame) -> bool,
    /// Whether the first run is known to be the newest.
    pub has_newest_run: bool,
    /// Why a call of the loop has no run. It gets a frame with no name, for this reason.
    pub missing: Reason,
}

/// `runs` come leaf first.
pub(crate) fn interleave(stack: &mut UserStack, runs: Vec<Run>, interpreter: &Interpreter<'_>) {
    let machine = std::mem::take(&mut stack.frames);
    let is_loop = |at: usize| (interpreter.is_loop)(&machine[at]);
    let pointers: Vec<_> = stack.activations.iter().map(Activation::sp).collect();
    let holds = |at: usize, anchor: u64| match pointers.get(at..at + 2) {
        Some(&[low, high]) => (low..high).contains(&anchor),
        _ => is_loop(at) && pointers.get(at).is_some_and(|&low| low <= anchor),
    };
    // The innermost call may be yet to start its first function, or be done with it.
    let mut may_be_idle = interpreter.has_newest_run && !runs.is_empty();
    let mut runs = runs.into_iter().peekable();
    let (mut frames, mut is_run_placed) = (Vec::with_capacity(2 * machine.len()), false);
    for (at, frame) in machine.iter().enumerate() {
        if std::mem::take(&mut is_run_placed) && (interpreter.is_trampoline)(frame) {
            continue;
        }
        // A run that lies below this frame has ended, and the sampler has followed a stale link to it.
        let is_stale = |run: &Run| {
            let has_frame = |anchor| (at..machine.len()).any(|later| holds(later, anchor));
            let passed = run
                .anchor
                .filter(|it| pointers.get(at).is_some_and(|low| it < low));
            passed.is_some_and(|anchor| !has_frame(anchor))
        };
        while runs.next_if(is_stale).is_some() {}
        match runs.next_if(|run| run.anchor.map_or(is_loop(at), |it| holds(at, it))) {
            Some(run) => {
                is_run_placed = run.frames.last().is_some_and(|it| it.symbol.is_ok());
                frames.extend(run.frames);
                if run.is_too_deep {
                    (stack.frames, stack.end) = (frames, Cut::TooDeep.into());
                    return;
                }
            }
            None if is_loop(at) && !may_be_idle => {
                let caller = machine.get(at + 1);
                if caller.is_none_or(|caller| !(interpreter.is_trampoline)(caller)) {
                    frames.push(Frame::interpreted(Err(interpreter.missing), 0));
                }
            }
            None => {}
        }
        may_be_idle &= !is_loop(at);
        frames.push(Arc::clone(frame));
    }
    // The machine's stack is cut, and these are callers still, though not the direct ones.
    for run in runs.filter(|run| !run.frames.is_empty()) {
        frames.push(Frame::interpreted(Err(Reason::MissingFrames), 0));
        frames.extend(run.frames);
    }
    stack.frames = frames;
}
