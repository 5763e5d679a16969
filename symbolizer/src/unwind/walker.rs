//! Walks one stack. Each step needs evidence, and the first that has none ends the walk.

use super::Activation;
use super::plan::{Evidence, Place, Plan, Step};
use super::planner::Planner;
use super::rule::{Arrival, Caller, Missing, Rule, Value};
use super::stack::Stack;
use super::target::{CodeClass, Conventions, FramePointers, Role, Target};
use crate::event::{CopyEnd, Register, Registers, UserState};
use crate::profile::{Cut, StackEnd};
use crate::units::Address;

const MAX_FRAMES: usize = 1024;
/// How often a walk may go on at a lower address, on another stack.
const MAX_STACK_SWITCHES: u32 = 8;
/// Anything this close below the stack pointer is on the same stack, and dead.
const DEAD_ZONE: u64 = 1024;
/// How much of a stack is searched for return addresses.
const SEARCHED_BYTES: u64 = 16 << 10;
/// A stack pointer further than this below its thread's top is taken to be on a coroutine's stack.
const DEEPEST_STACK: u64 = 1 << 20;

struct Frame<Code> {
    ip: u64,
    /// rsp is always among them.
    registers: Registers,
    /// Otherwise rsp is only the lowest that it can be.
    has_exact_sp: bool,
    is_interrupted: bool,
    code: Code,
    plan: Plan,
}

impl<Code> Frame<Code> {
    fn sp(&self) -> u64 {
        self.registers.get(Register::RSP).unwrap_or(0)
    }
}

type Next<Code> = Result<Frame<Code>, StackEnd>;

pub(super) struct Walker<'a, T> {
    planner: &'a mut Planner,
    target: &'a mut T,
    user: &'a UserState,
    stack: Stack<'a>,
    conventions: Conventions,
    switches: u32,
    has_met_scheduler: bool,
}

impl<'a, T: Target> Walker<'a, T> {
    pub(super) fn new(planner: &'a mut Planner, target: &'a mut T, user: &'a UserState) -> Self {
        Self {
            planner,
            conventions: target.conventions(),
            target,
            user,
            stack: Stack::new(user),
            switches: 0,
            has_met_scheduler: false,
        }
    }

    pub(super) fn walk(
        mut self,
        places: &mut Vec<(Address, T::Code)>,
        activations: &mut Vec<Activation>,
    ) -> StackEnd {
        let leaf = Place {
            ip: self.user.ip.0,
            is_interrupted: true,
            sampled_code: &self.user.code,
        };
        let code = self.target.resolve(leaf.address());
        let mut frame = self.frame(leaf, code, self.user.registers);
        while places.len() < MAX_FRAMES {
            let is_trampoline = matches!(&frame.plan.step, Step::Follow(rule, _) if rule.arrival == Arrival::Signal);
            let is_planted = is_trampoline || frame.plan.is_return_site == Some(false);
            places.push(match (frame.is_interrupted, is_planted) {
                (true, _) => (Address(frame.ip), frame.code),
                // No call lies before such an address, which may be the first of its function.
                (_, true) => (Address(frame.ip), self.target.resolve(Address(frame.ip))),
                _ => (Address(frame.ip.wrapping_sub(1)), frame.code),
            });
            self.has_met_scheduler |= frame.plan.role == Some(Role::Scheduler);
            let caller = self.caller(&frame).map(|caller| match frame.plan.role {
                Some(Role::Prologue) if frame.is_interrupted => self.perhaps_unbuilt(caller),
                _ => caller,
            });
            activations.push(Activation {
                ip: frame.ip,
                is_interrupted: frame.is_interrupted,
                is_linked: self.is_linked(&frame, caller.as_ref().ok()),
                class: T::class(frame.code),
                registers: frame.registers,
            });
            let caller = match caller {
                Ok(caller) => caller,
                Err(StackEnd::Cut(cut)) if cut != Cut::NotReadYet && self.is_last(&frame) => {
                    return StackEnd::Root;
                }
                Err(end) => return end,
            };
            self.switches += u32::from(caller.sp() <= frame.sp());
            frame = caller;
        }
        Cut::TooDeep.into()
    }

    fn keeps_frame_pointers(&self) -> bool {
        self.conventions.frame_pointers == FramePointers::Kept
    }

    /// Whether rbp is known to point to this frame.
    fn is_linked(&self, frame: &Frame<T::Code>, caller: Option<&Frame<T::Code>>) -> bool {
        let bp = |frame: &Frame<T::Code>| frame.registers.get(Register::RBP);
        match (&frame.plan.step, caller) {
            (Step::Follow(rule, _), _) if rule.is_linked() => true,
            _ if self.conventions.is_hotspot || !self.keeps_frame_pointers() => false,
            (_, Some(caller)) => bp(frame).is_some_and(|own| {
                bp(caller) != Some(own)
                    && bp(caller).is_some_and(|it| self.stack.word(own) == Some(it))
            }),
            (Step::Unread, None) => !frame.is_interrupted,
            _ => false,
        }
    }

    fn frame(&mut self, at: Place<'_>, code: T::Code, registers: Registers) -> Frame<T::Code> {
        // Where every caller is in the chain, only an interrupted frame may be missing from it.
        let may_read = !self.keeps_frame_pointers()
            || at.is_interrupted
                && (self.conventions.is_hotspot || self.may_skip_caller(&registers, 8));
        Frame {
            ip: at.ip,
            registers,
            has_exact_sp: true,
            is_interrupted: at.is_interrupted,
            code,
            plan: self.planner.plan(self.target, code, at, may_read),
        }
    }

    fn place_of(&self, frame: &Frame<T::Code>) -> Place<'a> {
        let is_leaf = frame.is_interrupted && frame.ip == self.user.ip.0;
        Place {
            ip: frame.ip,
            is_interrupted: frame.is_interrupted,
            sampled_code: if is_leaf { &self.user.code } else { &[] },
        }
    }

    fn caller(&mut self, frame: &Frame<T::Code>) -> Next<T::Code> {
        match &frame.plan.step {
            Step::Root => Err(StackEnd::Root),
            Step::Stop(cut) => Err((*cut).into()),
            Step::Chain(cut) => self.follow_chain(frame, (*cut).into()),
            Step::Unread => self.follow_chain(frame, Cut::JitFrame.into()).or_else(|_| {
                let plan = self
                    .planner
                    .plan(self.target, frame.code, self.place_of(frame), true);
                self.caller(&Frame { plan, ..*frame })
            }),
            // Native code has called its callee in the usual way, so its rsp is where the return address ends.
            Step::Follow(rule, _)
                if rule.needs_sp()
                    && !frame.has_exact_sp
                    && T::class(frame.code) != CodeClass::Native =>
            {
                self.follow_chain(frame, Cut::JitFrame.into())
            }
            Step::Follow(rule, evidence) => self.follow(frame, rule, *evidence).or_else(|end| {
                // HotSpot's stubs have no frame, so rbp is their caller's.
                let is_stub = *evidence == Evidence::TailCall && self.conventions.is_hotspot;
                match (evidence, end) {
                    (Evidence::UnwindData, _) | (_, StackEnd::Root) => Err(end),
                    _ if is_stub || rule.is_linked() => Err(end),
                    _ => self.follow_chain(frame, end),
                }
            }),
            Step::GrowStack | Step::SystemStack => self.leave_system_stack(frame),
        }
    }

    /// A frame that has been built has its values on top, and one that has not has its return address.
    fn perhaps_unbuilt(&mut self, mut frame: Frame<T::Code>) -> Frame<T::Code> {
        let top = self.stack.word(frame.sp());
        if top.is_some_and(|it| self.target.is_executable(Address(it))) {
            let rule = Rule::returning(Value::SAME_SP, Value::SAME_BP);
            frame.plan.step = Step::Follow(rule.into(), Evidence::Decoded);
        }
        frame
    }

    /// Why a word of the stack is not in the sample.
    fn missing_word(&self) -> Cut {
        match self.user.copy_end {
            CopyEnd::Top => Cut::OtherStack,
            CopyEnd::Limit => Cut::StackTooLarge,
            CopyEnd::BufferFull => Cut::BufferFull,
        }
    }

    fn undecodable(frame: &Frame<T::Code>) -> Cut {
        match T::class(frame.code) {
            CodeClass::Native => Cut::NoUnwindData,
            _ => Cut::JitFrame,
        }
    }

    /// The caller that `rule` gives, if that lies up the stack, in code, and after a call.
    fn follow(&mut self, frame: &Frame<T::Code>, rule: &Rule, evidence: Evidence) -> Next<T::Code> {
        let is_sure = matches!(evidence, Evidence::UnwindData | Evidence::Decoded);
        let refusal = StackEnd::Cut(match is_sure {
            true => Cut::BadReturnAddress,
            false => Self::undecodable(frame),
        });
        let Caller { ip, mut registers } = match rule.apply(&frame.registers, &self.stack) {
            Ok(caller) => caller,
            Err(Missing::Word) if is_sure => return Err(self.missing_word().into()),
            Err(_) => return Err(Self::undecodable(frame).into()),
        };
        if ip == 0 && evidence == Evidence::UnwindData {
            return Err(StackEnd::Root);
        }
        let exact_sp = registers.get(Register::RSP);
        let sp = exact_sp.unwrap_or(frame.sp());
        registers.set(Register::RSP, Some(sp));
        // Code that has popped its return address may stand where its caller does.
        let may_stay = frame.is_interrupted && (exact_sp.is_none() || sp == frame.sp());
        if let Some(drop) = frame.sp().checked_sub(sp).filter(|_| !may_stay)
            && (self.switches >= MAX_STACK_SWITCHES
                || drop < DEAD_ZONE && rule.arrival == Arrival::Call)
        {
            return Err(refusal);
        }
        // A call leaves the stack aligned, and a jump within a function finds it otherwise.
        let keeps_alignment = self.conventions.is_hotspot || !self.keeps_frame_pointers();
        if evidence == Evidence::TailCall
            && keeps_alignment
            && exact_sp.is_some_and(|sp| sp % 16 != 0)
        {
            return Err(refusal);
        }
        let at = Place {
            is_interrupted: rule.arrival != Arrival::Call,
            ..Place::returning_to(ip)
        };
        // All of an interpreter's frames wait at one place.
        let mut caller = match ip == frame.ip && !at.is_interrupted && !frame.is_interrupted {
            true => Frame {
                registers,
                plan: frame.plan.clone(),
                ..*frame
            },
            false => match self.target.resolve(at.address()) {
                code if T::class(code) == CodeClass::Unmapped => return Err(refusal),
                code => self.frame(at, code, registers),
            },
        };
        caller.has_exact_sp = exact_sp.is_some();
        let is_return_site = match caller.plan.is_return_site {
            None if !is_sure => self.is_return_site(ip, true),
            known => known,
        };
        let is_generated = T::class(caller.code) != CodeClass::Native
            || matches!(caller.plan.step, Step::Chain(_));
        match is_return_site {
            // A perf map may name data, such as bytecode, and that may read as a call.
            Some(true) if T::class(caller.code) != CodeClass::Jit => Ok(caller),
            _ if !self.target.is_executable(at.address()) => Err(refusal),
            Some(true) => Ok(caller),
            None if is_sure || self.keeps_frame_pointers() => Ok(caller),
            // To deoptimise a frame, a runtime points its return address at code that will rebuild it.
            Some(false) if is_sure && is_generated && self.keeps_frame_pointers() => Ok(caller),
            Some(false) if evidence == Evidence::UnwindData && self.starts_coroutine(&caller) => {
                Err(StackEnd::Root)
            }
            _ => Err(refusal),
        }
    }

    /// A coroutine's first function returns to an address that was put on its stack for it.
    fn starts_coroutine(&mut self, planted: &Frame<T::Code>) -> bool {
        let depth = self
            .user
            .stack_top
            .and_then(|top| top.checked_sub(planted.sp()));
        T::class(planted.code) == CodeClass::Native
            && (depth.is_none_or(|depth| depth > DEEPEST_STACK)
                || self.target.is_start_up(planted.code, Address(planted.ip)))
    }

    /// The caller of a frame whose code tells nothing, if rbp is known to be its frame pointer.
    fn follow_chain(&mut self, frame: &Frame<T::Code>, otherwise: StackEnd) -> Next<T::Code> {
        let (searched, evidence) = match self.conventions.frame_pointers {
            FramePointers::Kept => (8 * u64::from(frame.is_interrupted), Evidence::Decoded),
            FramePointers::Absent if T::class(frame.code) != CodeClass::Native => {
                return Err(otherwise);
            }
            _ => (u64::MAX, Evidence::Partial),
        };
        if self.may_skip_caller(&frame.registers, searched) {
            return Err(otherwise);
        }
        let mut caller = match self.follow(frame, &Rule::FRAME_POINTER, evidence) {
            Err(end) if end != self.missing_word().into() || self.user.copy_end == CopyEnd::Top => {
                return Err(otherwise);
            }
            result => result?,
        };
        // Nothing says that this code has left its return address where the call put it.
        caller.has_exact_sp = false;
        Ok(caller)
    }

    /// Whether a return address may lie in the first `bytes` below the one that rbp leads to. If so,
    /// rbp may be a caller's, and the chain would skip that caller.
    fn may_skip_caller(&mut self, registers: &Registers, bytes: u64) -> bool {
        let sp = registers.get(Register::RSP).unwrap_or(0);
        let depth = registers
            .get(Register::RBP)
            .and_then(|bp| bp.checked_sub(sp));
        let bytes = bytes.min(depth.unwrap_or(u64::MAX));
        bytes > SEARCHED_BYTES || self.may_hold_return_address(sp, bytes, |_, _| false)
    }

    /// Whether a word in `bytes` of the stack from `start` may be a return address that `is_exempt` lets stand.
    fn may_hold_return_address(
        &mut self,
        start: u64,
        bytes: u64,
        mut is_exempt: impl FnMut(&mut T, u64) -> bool,
    ) -> bool {
        (0..bytes).step_by(8).any(|offset| {
            self.stack
                .word(start.wrapping_add(offset))
                .is_none_or(|word| {
                    self.is_return_site(word, false) != Some(false) && !is_exempt(self.target, word)
                })
        })
    }

    fn is_return_site(&mut self, address: u64, may_read: bool) -> Option<bool> {
        let at = Place::returning_to(address);
        let code = self.target.resolve(at.address());
        match T::class(code) {
            CodeClass::Unmapped => Some(false),
            _ => {
                self.planner
                    .plan(self.target, code, at, may_read)
                    .is_return_site
            }
        }
    }

    /// Whether none of the program's frames can be missing: between this one and the top of its stack
    /// lies no return address, but for those of the code that starts a program or a thread.
    fn is_last(&mut self, frame: &Frame<T::Code>) -> bool {
        let rest = self
            .user
            .stack_top
            .and_then(|top| top.checked_sub(frame.sp()));
        let is_start_up = |target: &mut T, address: u64| {
            let code = target.resolve(Address(address));
            target.is_start_up(code, Address(address))
        };
        let is_plain = matches!(frame.plan.step, Step::Follow(..) | Step::Chain(_));
        rest.is_some_and(|rest| {
            is_plain
                && T::class(frame.code) == CodeClass::Native
                && rest <= SEARCHED_BYTES
                && !self.may_hold_return_address(frame.sp(), rest & !7, is_start_up)
        })
    }

    /// The goroutine's frame that has moved its thread to the system stack.
    fn leave_system_stack(&mut self, frame: &Frame<T::Code>) -> Next<T::Code> {
        let at_sp = Rule::returning(Value::SAME_SP, Value::SAME_BP);
        let (ip, registers) = match self.user.goroutine {
            // The goroutine was preempted here, and the thread has turned to others.
            _ if self.has_met_scheduler => return Err(Cut::OtherStack.into()),
            Some(goroutine) => goroutine,
            None if frame.is_interrupted => return self.follow(frame, &at_sp, Evidence::Partial),
            None => return Err(Cut::OtherStack.into()),
        };
        if frame.plan.step == Step::SystemStack {
            let there = Frame {
                registers,
                plan: frame.plan.clone(),
                ..*frame
            };
            return self.follow(&there, &at_sp, Evidence::Partial);
        }
        if self.is_return_site(ip.0, false) != Some(true) {
            return Err(Cut::OtherStack.into());
        }
        let at = Place::returning_to(ip.0);
        let code = self.target.resolve(at.address());
        Ok(self.frame(at, code, registers))
    }
}
