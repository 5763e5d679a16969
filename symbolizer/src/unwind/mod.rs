//! Finds the callers in a sample's user stack.

mod cfi;
mod inspect;
mod machine;
mod plan;
mod rule;
mod stack;
#[cfg(test)]
mod tests;

use self::inspect::{CALL_BYTES, ends_in_call};
use self::plan::{Place, Plan, Planner};
use self::rule::{Registers, Rule};
use self::stack::Stack;
use crate::event::UserState;
use crate::index::Resolution;
use crate::runtimes::FramePointers;
use crate::symbolize::context::ResolveContext;
use crate::symbolize::jit::Glimpse;
use crate::symbolize::start_up;
use crate::units::{Address, Timestamp};

const MAX_FRAMES: usize = 1024;
/// How often a walk may go on at a lower address, on a signal's or a coroutine's stack.
const MAX_STACK_SWITCHES: u32 = 8;
/// Anything this close below the stack pointer is on the same stack, and dead.
const DEAD_ZONE: u64 = 4096;
/// How much of a frame is searched for a return address that the frame pointer would skip.
const SEARCHED_WORDS: usize = 64;

pub(crate) struct Walk<'a> {
    /// Leaf first, each with what was there. A caller's address is inside its call instruction.
    pub places: Vec<(Address, Resolution<'a>)>,
    /// It stopped before the outermost frame.
    pub cut: bool,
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

    pub(crate) fn walk<'a>(
        &mut self,
        user: &UserState,
        time: Timestamp,
        context: &mut ResolveContext<'a>,
    ) -> Walk<'a> {
        if let Some(returns) = &user.walked {
            let calls = returns
                .iter()
                .map(|address| Address(address.0.wrapping_sub(1)));
            let place = |address| (address, context.resolve(address, time));
            return Walk {
                places: [user.ip].into_iter().chain(calls).map(place).collect(),
                cut: false,
            };
        }
        context.memory.note_time(time);
        let mut walker = Walker {
            planner: &mut self.planner,
            context,
            time,
            stack: Stack::new(user),
            switches: 0,
        };
        let mut places = Vec::with_capacity(32);
        let is_whole = walker.walk(user, &mut places);
        if is_whole {
            start_up::learn(&places, context);
        }
        Walk {
            cut: !is_whole && !start_up::is_reached(&places, context),
            places,
        }
    }
}

struct Frame<'a> {
    registers: Registers,
    is_interrupted: bool,
    code: Resolution<'a>,
}

struct Walker<'a, 'index> {
    planner: &'a mut Planner,
    context: &'a mut ResolveContext<'index>,
    time: Timestamp,
    stack: Stack<'a>,
    switches: u32,
}

impl<'index> Walker<'_, 'index> {
    /// Returns whether it came to a frame that has no caller.
    fn walk(&mut self, user: &UserState, places: &mut Vec<(Address, Resolution<'index>)>) -> bool {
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

    fn resolve(&self, address: u64) -> Resolution<'index> {
        self.context.resolve(Address(address), self.time)
    }

    fn plan(&mut self, frame: &Frame<'_>, place: Place<'_>) -> Plan {
        let frame_pointers = self.context.frame_pointers;
        match frame.code {
            Resolution::Native(entry) => match self.context.binary(&entry.mapping) {
                Some(binary) => {
                    let file_offset = entry.mapping.file_offset(place.address());
                    self.planner.native(binary, file_offset, place)
                }
                None => place.glance(),
            },
            Resolution::Jit(entry) | Resolution::PerhapsInherited(entry, _) => {
                let glimpse = place.is_interrupted.then_some(Glimpse {
                    address: Address(place.ip),
                    bytes: place.sampled_code,
                });
                let symbol = self.context.glimpsed_symbol(entry, glimpse);
                let starts_function = frame_pointers != FramePointers::Absent;
                match self.planner.jit(&symbol, starts_function, place) {
                    Plan::Unknown if symbol.code.get().is_none() => self.plan_unnamed(frame, place),
                    plan => plan,
                }
            }
            Resolution::Unmapped => place.glance(),
            _ => self.plan_unnamed(frame, place),
        }
    }

    /// Reading a process is slow, so it is done only where the chain may mislead.
    fn plan_unnamed(&mut self, frame: &Frame<'_>, place: Place<'_>) -> Plan {
        if place.is_interrupted
            && let known @ Plan::Known(_) = place.glance()
        {
            return known;
        }
        if self.context.frame_pointers == FramePointers::Kept && !self.may_skip_caller(frame) {
            return Plan::Unknown;
        }
        self.planner
            .unnamed(self.context.process, self.context.memory, place)
    }

    /// The caller that `rule` gives, if that lies up the stack and in code.
    fn follow(&self, frame: &Frame<'_>, rule: Rule) -> Option<Frame<'index>> {
        let registers = rule.apply(frame.registers, &self.stack)?;
        if let Some(drop) = frame.registers.sp.checked_sub(registers.sp)
            && (self.switches >= MAX_STACK_SWITCHES || (drop < DEAD_ZONE && !rule.is_signal))
        {
            return None;
        }
        let code = self.resolve(registers.ip.checked_sub((!rule.is_signal).into())?);
        (!matches!(code, Resolution::Unmapped)).then_some(Frame {
            registers,
            is_interrupted: rule.is_signal,
            code,
        })
    }

    /// The caller of a frame whose code tells nothing, if rbp can be believed.
    fn follow_chain(&mut self, frame: &Frame<'_>) -> Option<Frame<'index>> {
        let is_jit = !matches!(frame.code, Resolution::Native(_));
        if is_jit && self.context.frame_pointers == FramePointers::Absent {
            return None;
        }
        let caller = self.follow(frame, Rule::FRAME_POINTER)?;
        (!self.may_skip_caller(frame)).then_some(caller)
    }

    /// Whether a return address lies below the one that rbp leads to. If so, rbp may be a caller's.
    fn may_skip_caller(&mut self, frame: &Frame<'_>) -> bool {
        let words = match self.context.frame_pointers {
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
        match self.resolve(address.wrapping_sub(1)) {
            Resolution::Unmapped => Some(false),
            Resolution::Native(entry) => {
                let end = entry.mapping.file_offset(Address(address));
                let before = end.saturating_sub(CALL_BYTES as u64)..end;
                Some(ends_in_call(
                    &self.context.binary(&entry.mapping)?.code(before),
                ))
            }
            Resolution::Jit(entry) | Resolution::PerhapsInherited(entry, _) => {
                let symbol = self.context.jit_symbol(entry);
                let end = address.wrapping_sub(symbol.start) as usize;
                symbol.code.get()?.get(..end).map(ends_in_call)
            }
            _ => None,
        }
    }

    /// Start-up code with no unwind data marks itself with a null frame pointer or return address.
    fn is_first(&self, frame: &Frame<'_>, plan: Plan) -> bool {
        let is_null = |rule: Rule| {
            let caller = rule.apply(frame.registers, &self.stack);
            caller.is_some_and(|caller| caller.ip == 0)
        };
        matches!(frame.code, Resolution::Native(_))
            && match plan {
                Plan::Known(rule) if rule != Rule::FRAME_POINTER => is_null(rule),
                _ => frame.registers.bp == Some(0),
            }
    }
}
