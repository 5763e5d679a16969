//! Finds the callers in a sample's user stack, from registers and bytes. It names nothing.

mod cfi;
mod inspect;
mod machine;
mod plan;
mod rule;
mod stack;
mod target;
#[cfg(test)]
mod tests;

use self::inspect::{CALL_BYTES, ends_in_call};
use self::plan::{Place, Plan, Planner};
use self::rule::{Registers, Rule};
use self::stack::Stack;
pub(crate) use self::target::{
    BinaryPlace, CodeClass, FramePointers, Glimpse, Target, Unavailable,
};
use crate::event::UserState;
use crate::units::Address;

const MAX_FRAMES: usize = 1024;
/// How often a walk may go on at a lower address, on a signal's or a coroutine's stack.
const MAX_STACK_SWITCHES: u32 = 8;
/// Anything this close below the stack pointer is on the same stack, and dead.
const DEAD_ZONE: u64 = 4096;
/// How much of a frame is searched for a return address that the frame pointer would skip.
const SEARCHED_WORDS: usize = 64;

pub(crate) struct Walk<Code> {
    /// Leaf first, each with what was there. A caller's address is inside its call instruction.
    pub places: Vec<(Address, Code)>,
    /// It came to a frame that has no caller.
    pub is_whole: bool,
}

#[derive(Default)]
pub(crate) struct Unwinder {
    planner: Planner,
}

impl Unwinder {
    /// Makes room for what is worked out about so many processes.
    pub(crate) fn expect(&mut self, processes: usize) {
        self.planner.expect(processes);
    }

    pub(crate) fn walk<T: Target>(&mut self, user: &UserState, target: &mut T) -> Walk<T::Code> {
        if let Some(returns) = &user.walked {
            let calls = returns
                .iter()
                .map(|address| Address(address.0.wrapping_sub(1)));
            let place = |address| (address, target.resolve(address));
            let places = [user.ip].into_iter().chain(calls).map(place).collect();
            return Walk {
                places,
                is_whole: true,
            };
        }
        let mut walker = Walker {
            planner: &mut self.planner,
            target,
            stack: Stack::new(user),
            switches: 0,
        };
        let mut places = Vec::with_capacity(32);
        let is_whole = walker.walk(user, &mut places);
        Walk { places, is_whole }
    }
}

struct Frame<Code> {
    registers: Registers,
    is_interrupted: bool,
    code: Code,
}

struct Walker<'a, T> {
    planner: &'a mut Planner,
    target: &'a mut T,
    stack: Stack<'a>,
    switches: u32,
}

impl<T: Target> Walker<'_, T> {
    /// Returns whether it came to a frame that has no caller.
    fn walk(&mut self, user: &UserState, places: &mut Vec<(Address, T::Code)>) -> bool {
        let mut frame = Frame {
            registers: Registers {
                ip: user.ip.0,
                sp: user.sp,
                bp: Some(user.bp),
            },
            is_interrupted: true,
            code: self.resolve(user.ip.0),
        };
        let mut sampled_code = &user.code[..];
        while places.len() < MAX_FRAMES {
            let place = Place {
                ip: frame.registers.ip,
                is_interrupted: frame.is_interrupted,
                sampled_code: std::mem::take(&mut sampled_code),
            };
            let plan = self.plan(&frame, place);
            let address = match plan {
                // A handler returns to the first byte of the trampoline, which never called it.
                Plan::Known(rule) if rule.is_signal => Address(place.ip),
                _ => place.address(),
            };
            places.push(match address == place.address() {
                true => (address, frame.code),
                false => (address, self.resolve(address.0)),
            });
            let caller = match plan {
                Plan::Outermost => return true,
                Plan::Unread => return false,
                Plan::Known(rule) => self.follow(&frame, rule),
                Plan::Likely(rule) => self
                    .follow(&frame, rule)
                    .filter(|caller| {
                        // Code that has built a frame was called. A JVM's interpreter calls by jumping.
                        let has_frame = caller.registers.sp.wrapping_sub(frame.registers.sp) > 8;
                        has_frame || self.follows_call(caller.registers.ip) == Some(true)
                    })
                    .or_else(|| self.follow_chain(&frame)),
                Plan::Unknown => self.follow_chain(&frame),
            };
            let Some(caller) = caller else {
                return self.is_first(&frame, plan);
            };
            self.switches += u32::from(caller.registers.sp <= frame.registers.sp);
            frame = caller;
        }
        false
    }

    fn resolve(&mut self, address: u64) -> T::Code {
        self.target.resolve(Address(address))
    }

    fn plan(&mut self, frame: &Frame<T::Code>, place: Place<'_>) -> Plan {
        match T::class(frame.code) {
            CodeClass::Native => match self.planner.native(self.target, frame.code, place) {
                Ok(plan) => plan,
                Err(Unavailable::NotYet) => Plan::Unread,
                Err(Unavailable::Never) => place.glance(),
            },
            CodeClass::Jit => {
                let glimpse = place.is_interrupted.then_some(Glimpse {
                    address: Address(place.ip),
                    bytes: place.sampled_code,
                });
                let Some(symbol) = self.target.jit_code(frame.code, glimpse) else {
                    return self.plan_unnamed(frame, place);
                };
                let starts_function = self.target.frame_pointers() != FramePointers::Absent;
                match self.planner.jit(&symbol, starts_function, place) {
                    Plan::Unknown if symbol.code.get().is_none() => self.plan_unnamed(frame, place),
                    plan => plan,
                }
            }
            CodeClass::Unmapped => place.glance(),
            CodeClass::Unannounced => self.plan_unnamed(frame, place),
        }
    }

    /// Reading a process is slow, so it is done only where the chain may mislead.
    fn plan_unnamed(&mut self, frame: &Frame<T::Code>, place: Place<'_>) -> Plan {
        if place.is_interrupted
            && let known @ Plan::Known(_) = place.glance()
        {
            return known;
        }
        if self.target.frame_pointers() == FramePointers::Kept && !self.may_skip_caller(frame) {
            return Plan::Unknown;
        }
        self.planner.unnamed(self.target, place)
    }

    /// The caller that `rule` gives, if that lies up the stack and in code.
    fn follow(&mut self, frame: &Frame<T::Code>, rule: Rule) -> Option<Frame<T::Code>> {
        let registers = rule.apply(frame.registers, &self.stack)?;
        if let Some(drop) = frame.registers.sp.checked_sub(registers.sp)
            && (self.switches >= MAX_STACK_SWITCHES || (drop < DEAD_ZONE && !rule.is_signal))
        {
            return None;
        }
        let code = self.resolve(registers.ip.checked_sub((!rule.is_signal).into())?);
        (T::class(code) != CodeClass::Unmapped).then_some(Frame {
            registers,
            is_interrupted: rule.is_signal,
            code,
        })
    }

    /// The caller of a frame whose code tells nothing, if rbp can be believed.
    fn follow_chain(&mut self, frame: &Frame<T::Code>) -> Option<Frame<T::Code>> {
        let is_jit = T::class(frame.code) != CodeClass::Native;
        if is_jit && self.target.frame_pointers() == FramePointers::Absent {
            return None;
        }
        let caller = self.follow(frame, Rule::FRAME_POINTER)?;
        (!self.may_skip_caller(frame)).then_some(caller)
    }

    /// Whether a return address lies below the one that rbp leads to. If so, rbp may be a caller's.
    fn may_skip_caller(&mut self, frame: &Frame<T::Code>) -> bool {
        let words = match self.target.frame_pointers() {
            FramePointers::Kept => frame.is_interrupted.into(),
            _ => SEARCHED_WORDS,
        };
        let Registers { sp, bp, .. } = frame.registers;
        let end = bp.filter(|&bp| bp >= sp).unwrap_or(sp.saturating_add(8));
        (sp..end).step_by(8).take(words).any(|slot| {
            let word = self.stack.word(slot);
            word.is_some_and(|word| self.follows_call(word) != Some(false))
        })
    }

    /// Whether `address` lies after a call, or `None` if it lies in code that is not at hand.
    fn follows_call(&mut self, address: u64) -> Option<bool> {
        let call = Address(address.wrapping_sub(1));
        let code = self.target.resolve(call);
        match T::class(code) {
            CodeClass::Unmapped => Some(false),
            CodeClass::Native => {
                let end = self
                    .target
                    .place(code, call)
                    .ok()?
                    .file_offset
                    .wrapping_add(1);
                let before = end.saturating_sub(CALL_BYTES as u64)..end;
                Some(ends_in_call(&self.target.file_bytes(code, before).ok()?))
            }
            CodeClass::Jit => {
                let symbol = self.target.jit_code(code, None)?;
                let end = address.wrapping_sub(symbol.start) as usize;
                symbol.code.get()?.get(..end).map(ends_in_call)
            }
            CodeClass::Unannounced => None,
        }
    }

    /// Start-up code with no unwind data marks itself with a null frame pointer or return address.
    fn is_first(&self, frame: &Frame<T::Code>, plan: Plan) -> bool {
        let is_null = |rule: Rule| {
            let caller = rule.apply(frame.registers, &self.stack);
            caller.is_some_and(|caller| caller.ip == 0)
        };
        T::class(frame.code) == CodeClass::Native
            && match plan {
                Plan::Known(rule) if rule != Rule::FRAME_POINTER => is_null(rule),
                _ => frame.registers.bp == Some(0),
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
