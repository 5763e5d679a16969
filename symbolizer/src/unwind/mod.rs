//! Finds the callers in a sample's user stack, from registers and bytes. It names nothing.

mod cfi;
mod hotspot;
mod inspect;
mod machine;
mod plan;
mod planner;
mod rule;
mod search;
mod stack;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod walker;

use self::plan::{Place, Step};
use self::planner::Planner;
pub(crate) use self::stack::Stack;
pub(crate) use self::target::{
    BinaryPlace, CodeClass, CodeRecord, Conventions, FramePointers, Glimpse, Landing, Role, Target,
    Unavailable,
};
use self::walker::Walker;
use crate::event::{Register, Registers, UserState};
use crate::profile::{Cut, StackEnd};
use crate::units::Address;

/// The C library's frames, and a stray address after them, may follow `main`.
const FRAMES_FROM_MAIN: usize = 3;

/// The machine's state in one frame.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activation {
    /// The instruction at which it will go on.
    pub ip: u64,
    /// It was stopped there, and is not waiting for a call to return.
    pub is_interrupted: bool,
    /// rbp is known to point to this frame, and not to a caller's.
    pub is_linked: bool,
    pub class: CodeClass,
    pub registers: Registers,
}

impl Activation {
    pub(crate) fn sp(&self) -> u64 {
        self.registers.get(Register::RSP).unwrap_or(0)
    }
}

pub(crate) struct Walk<Code> {
    /// Leaf first, each with what was there. A caller's address is inside its call instruction.
    pub places: Vec<(Address, Code)>,
    /// One for each of those places. A chain that perf has walked has none.
    pub activations: Vec<Activation>,
    pub end: StackEnd,
}

#[derive(Default)]
pub(crate) struct Unwinder {
    planner: Planner,
}

impl Unwinder {
    /// Makes room for what is worked out about so many processes.
    pub(crate) fn reserve_for(&mut self, processes: usize) {
        self.planner.reserve_for(processes);
    }

    /// Forgets what no walk has needed since the last call.
    pub(crate) fn age(&mut self) {
        self.planner.age();
    }

    pub(crate) fn walk<T: Target>(&mut self, user: &UserState, target: &mut T) -> Walk<T::Code> {
        let (mut places, mut activations) = (Vec::with_capacity(32), Vec::with_capacity(32));
        let end = match &user.walked {
            None => {
                Walker::new(&mut self.planner, target, user).walk(&mut places, &mut activations)
            }
            Some(returns) => {
                let calls = returns.iter().map(|it| Place::returning_to(it.0).address());
                let addresses = [user.ip].into_iter().chain(calls);
                places.extend(addresses.map(|address| (address, target.resolve(address))));
                self.judge_chain(&places, target)
            }
        };
        let mut outermost = places.iter().rev().take(FRAMES_FROM_MAIN);
        // What calls `main` keeps no frame pointers, and is none of the program's.
        let end =
            match end != StackEnd::Root && outermost.any(|&(at, code)| target.is_main(code, at)) {
                true => StackEnd::Root,
                false => end,
            };
        Walk {
            places,
            activations,
            end,
        }
    }

    /// How a stack ends that perf has walked by frame pointers.
    fn judge_chain<T: Target>(
        &mut self,
        places: &[(Address, T::Code)],
        target: &mut T,
    ) -> StackEnd {
        let [_leaf, .., (address, code)] = *places else {
            return Cut::PerfChain.into();
        };
        let at = Place::returning_to(address.0.wrapping_add(1));
        if self.planner.plan(target, code, at, false).step == Step::Root {
            return StackEnd::Root;
        }
        // The C library starts threads, and also calls back, as `qsort` does. The chain ends in both.
        match target.is_start_up(code, address) {
            true => StackEnd::Unjudged,
            false => Cut::PerfChain.into(),
        }
    }
}

/// Works out a rule for both ends of an entry's function, for a fuzzer.
#[cfg(feature = "internals")]
pub(crate) fn exercise(entry: &crate::binary::FrameEntry) {
    let (function, mut context) = (&entry.function, gimli::UnwindContext::new());
    for address in [function.start, function.end.wrapping_sub(1)] {
        cfi::describe(
            &entry.eh_frame,
            entry.base,
            function.start,
            address,
            &mut context,
        );
    }
}
