//! HotSpot's interpreter, whose frames break two rules that other code keeps.
//!
//! It calls by pushing an address and jumping, so its return addresses follow no call. And it moves its
//! own return address down, to make room for its locals:
//!
//! ```text
//! | the caller's frame   | <- the caller's rsp
//! | arguments and locals |
//! | return address       |
//! | the caller's rbp     | <- rbp
//! | the caller's rsp     |
//! ```
//!
//! A compiled caller finds its own return address from rsp. If that were taken to be rbp + 16, as for
//! other frames, the walk would read a slot too low, where an earlier call may have left an address.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};

use super::inspect::{Site, returning};
use super::machine::Machine;
use super::rule::{BP, Rule, Value};
use super::search::{Path, search};
use super::text::Text;
use crate::event::Register;

const INTERPRETED_FRAME: Rule = Rule::linked(Value::Load(BP, -8, 0));

/// `jmp [r10 + rbx*8]`, which ends the code of most bytecodes. Compiled code has it only by chance.
const DISPATCH: &[u8] = &[0x41, 0xff, 0x24, 0xda];
const FEWEST_DISPATCHES: usize = 100;
/// Every stretch of this length in the interpreter has a dispatch.
const STRETCH: u64 = 8 << 10;
const MAX_STRETCHES: usize = 256;

/// The bounds of the interpreter, if `address` lies in it. It is found by its code, so it needs no map.
pub(super) fn find_interpreter(text: &mut dyn Text, address: u64) -> Option<Range<u64>> {
    let mut buffer = vec![0; STRETCH as usize];
    let mut dispatches = |start: u64| {
        let found = memchr::memmem::find_iter(text.read(start, &mut buffer), DISPATCH);
        let found: Vec<_> = found.map(|at| start + at as u64).collect();
        (!found.is_empty()).then_some(found)
    };
    let here = address - address % STRETCH;
    let upwards = (0..MAX_STRETCHES as u64).map_while(|step| here.checked_add(step * STRETCH));
    let mut all: Vec<_> = upwards.map_while(&mut dispatches).flatten().collect();
    all.first()?;
    let downwards = (1..MAX_STRETCHES as u64).map_while(|step| here.checked_sub(step * STRETCH));
    all.extend(downwards.map_while(dispatches).flatten());
    let bounds = *all.iter().min()?..all.iter().max()? + DISPATCH.len() as u64;
    (all.len() >= FEWEST_DISPATCHES).then_some(bounds)
}

/// The rule for a place in the interpreter. Its frame is half built while it enters or leaves a method,
/// so the code is followed to where the frame is whole or gone.
pub(super) fn interpreter_rule(site: &Site, text: &mut dyn Text) -> Rule {
    if !site.is_interrupted {
        return INTERPRETED_FRAME;
    }
    let first = Path::new(site.ip, false);
    let found = search(
        text,
        &site.bounds(),
        first,
        |_| false,
        |path, instruction| {
            let machine = &path.machine;
            let frame = |offset| machine.read(machine.bp().plus(offset));
            let is_jump = instruction.flow_control() == FlowControl::IndirectBranch;
            if is_jump && instruction.op0_kind() == OpKind::Memory {
                return Break(Some(Rule {
                    ip: frame(8),
                    sp: frame(-8),
                    ..Rule::returning(Value::Unknown, frame(0))
                }));
            }
            if path.has_called {
                return Continue(());
            }
            match instruction.mnemonic() {
                Mnemonic::Ret => Break(returning(machine, machine.sp())),
                _ if is_jump => Break(
                    Some(Rule {
                        ip: machine.operand(instruction.op0_register()),
                        sp: machine.sp(),
                        ..Rule::returning(Value::Unknown, machine.bp())
                    })
                    .filter(|rule| rule.ip != Value::Unknown),
                ),
                _ => Continue(()),
            }
        },
    );
    found.unwrap_or(INTERPRETED_FRAME)
}

/// The rule for a stub that ends in `jump`. The adapters between compiled code and the interpreter move
/// the return address away from the caller's rsp. That to the interpreter hands it on in r13.
pub(super) fn after_jump(rule: Rule, jump: &Instruction, machine: &Machine) -> Rule {
    let sp = match jump.op0_register() {
        iced_x86::Register::RCX => machine.get(Register::R13),
        iced_x86::Register::R11 => Value::Unknown,
        _ => rule.sp,
    };
    Rule { sp, ..rule }
}
