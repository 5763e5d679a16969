//! Makes rules for code that has no unwind data, by reading its instructions.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};

use foldhash::HashSet;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind,
    Register,
};

use super::machine::Machine;
use super::rule::{Base, Rule, Value};

/// The most instructions that one search reads.
const FUEL: usize = 1500;
/// `mov rax, 15; syscall`, with either size of move.
const SIGNAL_RETURNS: [&[u8]; 2] = [
    &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
    &[0xb8, 0x0f, 0, 0, 0, 0x0f, 0x05],
];
/// The longest call that compilers emit.
pub(super) const CALL_BYTES: usize = 8;

/// Machine code, and a place in it at which a frame will go on.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub code: &'a [u8],
    pub offset: usize,
    /// The frame was stopped there, and is not waiting for a call to return.
    pub is_interrupted: bool,
}

#[derive(Clone)]
struct Path {
    offset: usize,
    machine: Machine,
    has_called: bool,
    has_branched: bool,
}

/// A rule that the code ahead bears out.
pub(super) struct Exit {
    pub rule: Rule,
    /// No branch or call lies on the way, so nothing was assumed.
    pub is_certain: bool,
}

/// Shows `visit` each instruction that can be reached from `start`, before it takes effect. `visit`
/// breaks with `None` to give up a path. Paths without calls come first: a call may never return.
fn search<T>(
    code: &[u8],
    start: usize,
    mut visit: impl FnMut(&Path, &Instruction) -> ControlFlow<Option<T>>,
) -> Option<T> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let mut info = InstructionInfoFactory::new();
    let mut targets = HashSet::default();
    let mut paths = VecDeque::from([Path {
        offset: start,
        machine: Machine::new(),
        has_called: false,
        has_branched: false,
    }]);
    let mut fuel = 0..FUEL;
    while let Some(mut path) = paths.pop_front() {
        while decoder.set_position(path.offset).is_ok() {
            fuel.next()?;
            decoder.set_ip(path.offset as u64);
            let instruction = decoder.decode();
            match visit(&path, &instruction) {
                Break(Some(found)) => return Some(found),
                Break(None) => break,
                Continue(()) => path.offset = decoder.position(),
            }
            let target = instruction.near_branch_target() as usize;
            let is_near = instruction.op0_kind() == OpKind::NearBranch64;
            match instruction.flow_control() {
                FlowControl::Next if instruction.mnemonic() == Mnemonic::Hlt => break,
                FlowControl::Next => path.machine.execute(&instruction, &mut info),
                FlowControl::ConditionalBranch => {
                    path.has_branched = true;
                    if targets.insert(target) {
                        paths.push_front(Path {
                            offset: target,
                            ..path.clone()
                        });
                    }
                }
                FlowControl::UnconditionalBranch if is_near && targets.insert(target) => {
                    path.offset = target;
                }
                FlowControl::Call if instruction.mnemonic() == Mnemonic::Syscall => {}
                FlowControl::Call | FlowControl::IndirectCall => {
                    path.has_called = true;
                    if targets.insert(path.offset) {
                        paths.push_back(path);
                    }
                    break;
                }
                _ => break,
            }
        }
    }
    None
}

fn sets_frame_pointer(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Mov
        && (instruction.op0_register(), instruction.op1_register())
            == (Register::RBP, Register::RSP)
}

impl Site<'_> {
    /// Runs ahead to a return, or to the end of a prologue.
    pub(super) fn exit(self) -> Option<Exit> {
        let ahead = self.code.get(self.offset..)?;
        if SIGNAL_RETURNS.iter().any(|code| ahead.starts_with(code)) {
            return Some(Exit {
                rule: Rule::SIGNAL,
                is_certain: true,
            });
        }
        search(self.code, self.offset, |path, instruction| {
            let machine = &path.machine;
            let (slot, bp) = if instruction.mnemonic() == Mnemonic::Ret
                || (machine.sp, machine.bp) == (Value::Sum(Base::Bp, 8), Rule::FRAME_POINTER.bp)
            {
                (machine.sp, machine.bp)
            } else if !sets_frame_pointer(instruction) {
                return Continue(());
            } else if self.is_interrupted && !path.has_called {
                (machine.sp.plus(8), machine.read(machine.sp))
            } else {
                // A call that does not return has led into the next function.
                return Break(None);
            };
            let is_there = match slot {
                Value::Sum(base, offset) => base == Base::Bp || offset >= 0,
                _ => false,
            };
            Break(
                (is_there && machine.read(slot) == slot.load()).then(|| Exit {
                    rule: Rule::returning(slot, bp),
                    is_certain: !path.has_called && !path.has_branched,
                }),
            )
        })
    }

    /// Runs to this place from the start of the code, which must be that of a function.
    pub(super) fn entry(self) -> Option<Rule> {
        search(self.code, 0, |path, instruction| {
            let machine = &path.machine;
            let saved_bp = machine.slot_of_bp();
            let is_here = path.offset == self.offset;
            let first_slot = Value::Sum(Base::Sp, -8);
            if (machine.bp, saved_bp) == (first_slot, Some(first_slot))
                && (is_here || !self.is_interrupted)
            {
                return Break(Some(Rule::FRAME_POINTER));
            }
            if !is_here {
                // V8's baseline code calls a stub that builds its frame.
                let is_opaque = instruction.mnemonic() == Mnemonic::Call
                    && machine.sp == Value::SAME_SP
                    && instruction.next_ip() != self.offset as u64;
                return if is_opaque { Break(None) } else { Continue(()) };
            }
            let Value::Sum(Base::Sp, moved @ ..=0) = machine.sp else {
                return Break(None);
            };
            let slot = Value::SAME_SP.plus(-i64::from(moved));
            let bp = match saved_bp {
                _ if machine.bp == Value::SAME_BP => Value::SAME_BP,
                Some(Value::Sum(Base::Sp, at)) => slot.plus(at.into()).load(),
                _ => Value::Unknown,
            };
            Break(Some(Rule::returning(slot, bp)))
        })
    }
}

/// Whether the last instruction of `code` could be a call.
pub(super) fn ends_in_call(code: &[u8]) -> bool {
    (2..=CALL_BYTES.min(code.len())).any(|length| {
        let last = Decoder::new(64, &code[code.len() - length..], DecoderOptions::NONE).decode();
        last.mnemonic() == Mnemonic::Call && last.len() == length
    })
}
