//! Plans the step out of code that has no unwind data, by reading its instructions.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use iced_x86::{self as iced, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use super::hotspot;
use super::machine::Machine;
use super::plan::Evidence;
use super::rule::{Arrival, BP, Base, CALLEE_SAVED, Rule, SP, Value};
use super::search::{Path, search};
use super::target::{Conventions, FramePointers};
use super::text::Text;
use crate::event::Register;

/// `mov rax, 15; syscall`, with either size of move.
const SIGNAL_RETURNS: [&[u8]; 2] = [
    &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
    &[0xb8, 0x0f, 0, 0, 0, 0x0f, 0x05],
];
/// The longest call that compilers emit.
const CALL_BYTES: u64 = 8;
/// Where a function's bounds are unknown, a longer jump than this is taken to leave it.
const REACH: u64 = 256 << 10;

/// A place in machine code at which a frame will go on.
#[derive(Clone)]
pub(super) struct Site {
    pub ip: u64,
    /// The frame was stopped there, and is not waiting for a call to return.
    pub is_interrupted: bool,
    pub function: Option<Range<u64>>,
    pub conventions: Conventions,
}

/// What the code ahead shows.
#[derive(Debug, Default)]
pub(super) struct Exits {
    pub by_return: Option<Rule>,
    /// No branch or call lies on the way to that return, so nothing was assumed.
    pub is_certain: bool,
    /// From a `mov rbp, rsp` that may end a prologue, or may take a local's address.
    pub by_prologue: Option<Rule>,
    /// From an indirect jump that may be a tail call, or may be a `switch`.
    pub by_jump: Option<Rule>,
}

/// What the code from the function's start shows.
#[derive(Debug, Default)]
pub(super) struct FromStart {
    /// From a path that reaches the site.
    pub rule: Option<Rule>,
    /// From a `switch` inside the frame, which may be the way to a site that no path reaches.
    pub at_switch: Option<Rule>,
    pub links_frame: bool,
}

fn sets_frame_pointer(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Mov
        && (instruction.op0_register(), instruction.op1_register())
            == (iced::Register::RBP, iced::Register::RSP)
}

/// Whether a linked frame has been popped, so that the return address is next on the stack.
fn is_torn_down(machine: &Machine, next: &Instruction) -> bool {
    // Some of HotSpot's stubs have a word between their frame and their return address.
    let drops_more = (next.mnemonic(), next.op0_register()) == (Mnemonic::Add, iced::Register::RSP);
    matches!(machine.sp(), Value::Sum(BP, 8..))
        && machine.bp() == Rule::FRAME_POINTER.saved[0]
        && !drops_more
}

/// The rule for a return to the address at `slot`, if that is one that the stack or a register held.
pub(super) fn returning(machine: &Machine, slot: Value) -> Option<Rule> {
    let ip = match (slot, machine.read(slot)) {
        // The function has saved its caller's rsp on its own stack, to realign that.
        (Value::Load(..), _) => Value::Load(Base::Cfa, -8, 0),
        (_, Value::Load(SP, ..0, _) | Value::Load(Base::Opaque, ..)) => return None,
        (_, ip @ Value::Load(_, _, 0)) => ip,
        (_, ip @ Value::Sum(held @ Base::Register(_), 0)) if held != SP && held != BP => ip,
        _ => return None,
    };
    let mut saved = CALLEE_SAVED.map(|register| machine.get(register));
    // V8's baseline code calls a stub that builds its frame, and so returns lower than it was called.
    let sp = match (slot, machine.bp()) {
        (Value::Sum(SP, at), frame @ Value::Sum(SP, above)) if above > at => {
            saved[0] = machine.read(frame);
            frame.plus(8)
        }
        (Value::Sum(SP, ..-8), _) => Value::Unknown,
        _ => slot.plus(8),
    };
    Some(Rule {
        sp,
        ip,
        saved,
        arrival: Arrival::Call,
    })
}

impl Site {
    /// The best rule that the instructions give.
    pub(super) fn inspect(&self, text: &mut dyn Text) -> Option<(Rule, Evidence)> {
        // A callee may pop its arguments or move the stack, so a caller's rbp is surer than its rsp.
        // But HotSpot gives one name to many stubs, so the start of such code says little.
        let early =
            (!self.is_interrupted && !self.conventions.is_hotspot).then(|| self.entry(text));
        if let Some(entry) = early.as_ref().filter(|entry| entry.links_frame) {
            return Some((entry.rule.unwrap_or(Rule::FRAME_POINTER), Evidence::Decoded));
        }
        let exits = self.exits(text);
        if let Some(rule) = exits.by_return {
            return Some((rule, Evidence::Decoded));
        }
        let entry = early.unwrap_or_else(|| self.entry(text));
        match (
            entry.rule.or(exits.by_prologue).or(entry.at_switch),
            exits.by_jump,
        ) {
            (Some(rule), _) if rule.is_linked() => Some((rule, Evidence::Decoded)),
            (Some(rule), _) => Some((rule, Evidence::Partial)),
            (None, Some(rule)) => Some((rule, Evidence::TailCall)),
            (None, None) => entry
                .links_frame
                .then_some((Rule::FRAME_POINTER, Evidence::Decoded)),
        }
    }

    pub(super) fn bounds(&self) -> Range<u64> {
        let around = || self.ip.saturating_sub(REACH)..self.ip.saturating_add(REACH);
        self.function.clone().unwrap_or_else(around)
    }

    /// Runs ahead to the ways out of the function.
    pub(super) fn exits(&self, text: &mut dyn Text) -> Exits {
        let mut exits = Exits::default();
        let runs_in_host = self.conventions.frame_pointers == FramePointers::Absent;
        let first = Path::new(self.ip, !self.is_interrupted);
        let may_leave = |path: &Path| runs_in_host || path.may_return_from(path.machine.sp());
        exits.by_return = search(
            text,
            &self.bounds(),
            first,
            may_leave,
            |path, instruction| {
                let machine = &path.machine;
                let rule = |slot| returning(machine, slot).filter(|_| path.may_return_from(slot));
                exits.is_certain = !path.has_called && !path.has_branched;
                if instruction.mnemonic() == Mnemonic::Ret || is_torn_down(machine, instruction) {
                    return Break(rule(machine.sp()));
                }
                if sets_frame_pointer(instruction) {
                    let slot = machine.sp().plus(8);
                    let found = rule(slot).map(|mut rule| {
                        rule.saved[0] = machine.read(machine.sp());
                        rule
                    });
                    if slot == Value::SAME_SP && machine.read(machine.sp()) == Value::SAME_BP {
                        return Break(found);
                    }
                    exits.by_prologue = exits.by_prologue.or(found);
                }
                if instruction.flow_control() == FlowControl::IndirectBranch && !runs_in_host {
                    let found = rule(machine.sp()).map(|rule| match self.conventions.is_hotspot {
                        true => hotspot::after_jump(rule, instruction, machine),
                        false => rule,
                    });
                    exits.by_jump = exits.by_jump.or(found);
                }
                Continue(())
            },
        );
        exits
    }

    /// Runs to this place from the start of its function.
    pub(super) fn entry(&self, text: &mut dyn Text) -> FromStart {
        let runs_in_host = self.conventions.frame_pointers == FramePointers::Absent;
        let Some(function) = self.function.as_ref().filter(|_| !runs_in_host) else {
            return FromStart::default();
        };
        let (mut links_frame, mut at_switch) = (false, None);
        let first = Path::new(function.start, false);
        let rule = search(
            text,
            function,
            first,
            |_| false,
            |path, instruction| {
                let machine = &path.machine;
                let first_slot = Value::Sum(SP, -8);
                let is_linked = machine.bp() == first_slot
                    && machine.slot_of(Register::RBP) == Some(first_slot);
                links_frame |= is_linked;
                // A call may be the last instruction of its function.
                let is_here = match self.is_interrupted {
                    true => path.ip == self.ip,
                    false => instruction.next_ip() == self.ip,
                };
                if is_linked && is_here {
                    return Break(Some(Rule::FRAME_POINTER));
                }
                // Past the prologue every call is linked. Go calls `morestack` on a way round it.
                if is_linked && !self.is_interrupted {
                    return Break(None);
                }
                // A call that never returns may be followed by a linked part of the function.
                if is_here && links_frame && path.has_called && !self.is_interrupted {
                    return Break(None);
                }
                if is_here {
                    return Break(since_entry(machine));
                }
                if instruction.flow_control() == FlowControl::IndirectBranch
                    && machine.sp() != Value::SAME_SP
                    && !is_linked
                {
                    at_switch = at_switch.or_else(|| since_entry(machine));
                }
                // V8's baseline code calls a stub that builds its frame.
                match instruction.mnemonic() == Mnemonic::Call && machine.sp() == Value::SAME_SP {
                    true => Break(None),
                    false => Continue(()),
                }
            },
        );
        FromStart {
            rule,
            at_switch,
            links_frame,
        }
    }
}

/// The rule for a function that has done to the registers what `machine` shows since it was called.
fn since_entry(machine: &Machine) -> Option<Rule> {
    let Value::Sum(SP, moved @ ..=0) = machine.sp() else {
        return None;
    };
    let slot = Value::SAME_SP.plus(-i64::from(moved));
    let saved = CALLEE_SAVED.map(|register| match machine.slot_of(register) {
        _ if machine.get(register) == Value::same(register) => Value::same(register),
        Some(Value::Sum(SP, at)) => slot.plus(at.into()).load(),
        _ => Value::Unknown,
    });
    Some(Rule {
        saved,
        ..Rule::returning(slot, Value::Unknown)
    })
}

/// Whether the code at `address` makes the system call that ends a signal's handler.
pub(super) fn returns_from_signal(text: &mut dyn Text, address: u64) -> bool {
    let mut buffer = [0; SIGNAL_RETURNS[0].len()];
    let ahead = text.read(address, &mut buffer);
    SIGNAL_RETURNS.iter().any(|code| ahead.starts_with(code))
}

/// Whether an instruction that ends at `address` could be a call, or `None` if no code is at hand.
pub(super) fn follows_call(text: &mut dyn Text, address: u64) -> Option<bool> {
    let mut buffer = [0; CALL_BYTES as usize];
    // The code may start less than the longest call before the address.
    let known = (2..=CALL_BYTES.min(address)).rev().find(|&length| {
        let wanted = &mut buffer[..length as usize];
        text.read(address - length, wanted).len() == length as usize
    })?;
    let code = &buffer[..known as usize];
    Some((2..=code.len()).any(|length| {
        let last = Decoder::new(64, &code[code.len() - length..], DecoderOptions::NONE).decode();
        last.mnemonic() == Mnemonic::Call && last.len() == length
    }))
}
