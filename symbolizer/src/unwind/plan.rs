//! What is to be done with a frame.

use std::rc::Rc;

use super::rule::Rule;
use super::target::Role;
use crate::profile::Cut;
use crate::units::Address;

/// What a rule rests on, which decides how its result is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    /// The compiler or the runtime wrote it down.
    UnwindData,
    /// Instructions that run on to a return, or that put the frame in the frame-pointer chain.
    Decoded,
    /// Instructions that give it if the code was entered by a call. Some JITs announce fragments.
    Partial,
    /// Instructions that give it if the indirect jump that they end in is a tail call.
    TailCall,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Nothing called this frame.
    Root,
    Follow(Rc<Rule>, Evidence),
    /// Only the frame-pointer chain is left. Without it, the stack is cut for this cause.
    Chain(Cut),
    /// Its code has not been read, since the chain is likely to serve.
    Unread,
    Stop(Cut),
    /// Go's `morestack`, whose caller is on the goroutine's stack.
    GrowStack,
    /// Go's `systemstack` before 1.21, which links no frame.
    SystemStack,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub step: Step,
    /// Whether a frame can be returned to here: after a call, as a rule. `None` if the code is not at hand.
    pub is_return_site: Option<bool>,
    pub role: Option<Role>,
}

impl Plan {
    pub(super) fn new(step: Step, is_return_site: Option<bool>) -> Self {
        Self {
            step,
            is_return_site,
            role: None,
        }
    }
}

/// Where a frame is.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    /// The instruction at which it will go on.
    pub ip: u64,
    pub is_interrupted: bool,
    /// The code at `ip` when the sample was taken. Only the leaf has any.
    pub sampled_code: &'a [u8],
}

impl Place<'_> {
    pub(super) fn returning_to(ip: u64) -> Self {
        Self {
            ip,
            is_interrupted: false,
            sampled_code: &[],
        }
    }

    /// 1 for a return address, which may lie just past its function.
    pub(super) fn overshoot(self) -> u64 {
        (!self.is_interrupted).into()
    }

    /// An address inside the frame's current instruction.
    pub(super) fn address(self) -> Address {
        Address(self.ip.wrapping_sub(self.overshoot()))
    }
}
