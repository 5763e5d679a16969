//! Where a thread can be after a call, without having made another.
//!
//! If `f` ends in `jmp g`, then a call to `f` can be the caller of `g`. The same goes for the cold
//! part of a function, a PLT stub, and assembly that runs on into the next function.

use std::collections::{HashMap, HashSet};

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic};

use super::frame::{Binaries, Place, PlaceId};

pub(super) fn decode(place: &Place) -> Decoder<'_> {
    Decoder::with_ip(64, place.binary.code_at(place.address), place.address, 0)
}

pub(super) struct Reach<'a> {
    binaries: &'a Binaries,
    exits: HashMap<PlaceId, Option<Vec<Place>>>,
}

impl<'a> Reach<'a> {
    pub(super) fn new(binaries: &'a Binaries) -> Self {
        let exits = HashMap::new();
        Self { binaries, exits }
    }

    /// Where a call or a jump in the binary of `origin` leads, if the files tell.
    pub(super) fn targets(&self, origin: &Place, branch: &Instruction) -> Option<Vec<Place>> {
        if branch.near_branch_target() != 0 {
            return Some(vec![origin.at(branch.near_branch_target())]);
        }
        let slot = branch.is_ip_rel_memory_operand();
        let slot = slot.then(|| branch.ip_rel_memory_address())?;
        self.binaries.definitions(origin.binary.imports.get(&slot)?)
    }

    /// Whether jumps alone lead from one of `targets` to the function of `callee`. Gives nothing if
    /// a jump on the way could lead anywhere.
    pub(super) fn leads_to(&mut self, mut targets: Vec<Place>, callee: &Place) -> Option<bool> {
        let (mut seen, mut is_closed) = (HashSet::new(), true);
        let function = callee.function()?;
        while let Some(target) = targets.pop() {
            if target
                .function()
                .is_some_and(|it| is_part_of(&function, &it))
            {
                return Some(true);
            }
            if seen.insert(target.id()) {
                let exits = self.exits_from(&target);
                is_closed &= exits.is_some();
                targets.extend(exits.into_iter().flatten());
            }
        }
        is_closed.then_some(false)
    }

    fn exits_from(&mut self, target: &Place) -> Option<Vec<Place>> {
        // One range covers all the stubs of a PLT, so a stub is followed by itself.
        let mut instructions = decode(target).into_iter();
        let first = instructions.find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
        if first.flow_control() == FlowControl::IndirectBranch {
            return self.targets(target, &first);
        }
        let function = target.function()?;
        if !self.exits.contains_key(&function.id()) {
            let exits = self.scan(&function);
            self.exits.insert(function.id(), exits);
        }
        self.exits[&function.id()].clone()
    }

    fn scan(&self, function: &Place) -> Option<Vec<Place>> {
        let range = function.binary.function_at(function.address)?;
        let (mut exits, mut runs_on) = (Vec::new(), true);
        let mut recent = [Instruction::default(); 2];
        for instruction in decode(function)
            .into_iter()
            .take_while(|it| it.ip() < range.end)
        {
            let flow = instruction.flow_control();
            match flow {
                _ if instruction.is_invalid() => return None,
                // The cases of a switch are in the function, or in a cold part that its name gives.
                FlowControl::IndirectBranch
                    if is_switch(&recent, &instruction) && function.binary.has_symbol_table => {}
                FlowControl::IndirectBranch
                | FlowControl::UnconditionalBranch
                | FlowControl::ConditionalBranch => {
                    exits.extend(self.targets(function, &instruction)?);
                }
                _ => {}
            }
            if instruction.mnemonic() != Mnemonic::Nop {
                runs_on = matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
            }
            recent = [recent[1], instruction];
        }
        if runs_on {
            exits.push(function.at(function.binary.next_function(range.end)?));
        }
        exits.retain(|exit| exit.id().0 != function.id().0 || !range.contains(&exit.address));
        Some(exits)
    }
}

/// Whether this is `movsxd r, [table + 4 * index]; add r, table; jmp r`.
fn is_switch([load, add]: &[Instruction; 2], jump: &Instruction) -> bool {
    (load.mnemonic(), add.mnemonic()) == (Mnemonic::Movsxd, Mnemonic::Add)
        && load.memory_index_scale() == 4
        && add.op0_register() == jump.op0_register()
}

/// An exception or a switch can lead to a cold part that no jump names.
fn is_part_of(part: &Place, function: &Place) -> bool {
    let owner = part.name().split_once(".cold");
    part.id() == function.id() || owner.is_some_and(|(owner, _)| owner == function.name())
}
