//! Visits the instructions that can run after a given one.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;

use foldhash::HashSet;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind,
    Register,
};

use super::machine::Machine;
use super::rule::{SP, Value};
use super::text::Text;

/// The most instructions that one search reads.
const FUEL: usize = 3000;
const LONGEST_INSTRUCTION: usize = 15;

/// One way through the code.
#[derive(Clone)]
pub(super) struct Path {
    pub ip: u64,
    pub machine: Machine,
    /// The highest that rsp has been at a call, counted from where it started.
    pub highest_call: Option<i32>,
    pub has_called: bool,
    pub has_branched: bool,
}

impl Path {
    /// `after_call` says that `ip` is a return address.
    pub(super) fn new(ip: u64, after_call: bool) -> Self {
        let mut path = Self {
            ip,
            machine: Machine::new(),
            highest_call: None,
            has_called: false,
            has_branched: false,
        };
        if after_call {
            path.note_call();
        }
        Self {
            has_called: false,
            ..path
        }
    }

    /// Whether a return address at `slot` can be this function's. A call that never returns is followed
    /// by code that has nothing to do with it, often the next function. That code seems to return with
    /// rsp where it was at the call, but a function that calls has its return address higher up.
    pub(super) fn may_return_from(&self, slot: Value) -> bool {
        match slot {
            Value::Sum(SP, offset) => self.highest_call.is_none_or(|call| offset > call),
            _ => true,
        }
    }

    fn note_call(&mut self) {
        self.has_called = true;
        if let Value::Sum(SP, offset) = self.machine.sp() {
            self.highest_call = self.highest_call.max(Some(offset));
        }
        self.machine.forget_scratch_registers();
    }
}

/// Shows `visit` each instruction that can be reached on `first`, before it takes effect. `visit`
/// breaks with `None` to give up a path. Paths without calls come first, and those that jump out of
/// `function` come last, if `may_leave` allows them.
pub(super) fn search<T>(
    text: &mut dyn Text,
    function: &Range<u64>,
    first: Path,
    may_leave: impl Fn(&Path) -> bool,
    mut visit: impl FnMut(&Path, &Instruction) -> ControlFlow<Option<T>>,
) -> Option<T> {
    let mut info = InstructionInfoFactory::new();
    let mut targets = HashSet::default();
    let (mut paths, mut leaving) = (VecDeque::from([first]), VecDeque::new());
    let mut fuel = 0..FUEL;
    while let Some(mut path) = paths.pop_front().or_else(|| leaving.pop_front()) {
        let was_inside = function.contains(&path.ip);
        while !was_inside || path.ip < function.end {
            fuel.next()?;
            let mut buffer = [0; LONGEST_INSTRUCTION];
            let bytes = text.read(path.ip, &mut buffer);
            let instruction = Decoder::with_ip(64, bytes, path.ip, DecoderOptions::NONE).decode();
            match visit(&path, &instruction) {
                Break(Some(found)) => return Some(found),
                Break(None) => break,
                Continue(()) => path.ip = instruction.next_ip(),
            }
            let mut jump = |path: &Path| {
                let ip = instruction.near_branch_target();
                let is_local = !was_inside || function.contains(&ip);
                if (is_local || may_leave(path)) && targets.insert(ip) {
                    let queue = if is_local { &mut paths } else { &mut leaving };
                    queue.push_front(Path { ip, ..path.clone() });
                }
            };
            match instruction.flow_control() {
                FlowControl::Next if instruction.mnemonic() == Mnemonic::Hlt => break,
                FlowControl::Next => path.machine.execute(&instruction, &mut info),
                FlowControl::ConditionalBranch => {
                    path.has_branched = true;
                    jump(&path);
                }
                FlowControl::UnconditionalBranch
                    if instruction.op0_kind() == OpKind::NearBranch64 =>
                {
                    jump(&path);
                    break;
                }
                FlowControl::Call if instruction.mnemonic() == Mnemonic::Syscall => {}
                FlowControl::IndirectBranch if instruction.memory_index() == Register::None => {
                    break;
                }
                // A jump through a table is a `switch`, and most likely one of its cases comes next.
                FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch => {
                    path.note_call();
                    if (!was_inside || path.ip < function.end) && targets.insert(path.ip) {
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
