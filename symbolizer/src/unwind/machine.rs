//! Follows what instructions do to the registers and the stack, in terms of the values that the
//! registers had at the start.

use iced_x86::{self as iced, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};
use smallvec::SmallVec;

use super::rule::{Base, CALLEE_SAVED, Value};
use crate::event::Register;

const MAX_WRITTEN: usize = 64;
/// DWARF's number for each register, in the order in which instructions encode them.
const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

#[derive(Clone, Debug)]
pub(super) struct Machine {
    registers: [Value; 16],
    /// The stack slots that have been written since the start, and what they hold.
    written: SmallVec<[(Value, Value); 8]>,
}

fn general(register: iced::Register) -> Option<Register> {
    let whole = register.full_register();
    whole
        .is_gpr64()
        .then(|| Register(DWARF_NUMBERS[whole.number()]))
}

impl Machine {
    pub(super) fn new() -> Self {
        Self {
            registers: std::array::from_fn(|number| Value::same(Register(number as u8))),
            written: SmallVec::new(),
        }
    }

    pub(super) fn get(&self, register: Register) -> Value {
        self.registers[usize::from(register.0)]
    }

    pub(super) fn sp(&self) -> Value {
        self.get(Register::RSP)
    }

    pub(super) fn bp(&self) -> Value {
        self.get(Register::RBP)
    }

    pub(super) fn read(&self, slot: Value) -> Value {
        let written = self.written.iter().find(|(at, _)| *at == slot);
        written.map_or(slot.load(), |(_, value)| *value)
    }

    /// The slot in which the first value of `register` has been saved.
    pub(super) fn slot_of(&self, register: Register) -> Option<Value> {
        let mut written = self.written.iter();
        Some(
            written
                .find(|(_, value)| *value == Value::same(register))?
                .0,
        )
    }

    fn write(&mut self, slot: Value, value: Value) {
        self.written.retain(|(at, _)| *at != slot);
        if self.written.len() < MAX_WRITTEN && matches!(slot, Value::Sum(..)) {
            self.written.push((slot, value));
        }
    }

    /// The value of an instruction's register operand.
    pub(super) fn operand(&self, register: iced::Register) -> Value {
        let whole = general(register).filter(|_| register.is_gpr64());
        whole.map_or(Value::Unknown, |register| self.get(register))
    }

    fn set(&mut self, operand: iced::Register, value: Value) {
        let Some(register) = general(operand) else {
            return;
        };
        self.registers[usize::from(register.0)] = match value {
            value if operand.is_gpr64() && value != Value::Unknown => value,
            _ if register == Register::RSP => self.new_opaque_stack(),
            _ => Value::Unknown,
        };
    }

    /// What is pushed on a stack whose address is unknown can still be popped again.
    fn new_opaque_stack(&mut self) -> Value {
        let is_old = |value: Value| value.base() == Some(Base::Opaque);
        self.written
            .retain(|(at, value)| !is_old(*at) && !is_old(*value));
        let old = self.registers.iter_mut().filter(|value| is_old(**value));
        old.for_each(|value| *value = Value::Unknown);
        Value::Sum(Base::Opaque, 0)
    }

    fn address(&self, instruction: &Instruction) -> Value {
        match instruction.memory_index() {
            iced::Register::None => self
                .operand(instruction.memory_base())
                .plus(instruction.memory_displacement64().cast_signed()),
            _ => Value::Unknown,
        }
    }

    fn pop(&mut self, register: iced::Register) {
        let value = self.read(self.sp());
        self.set(iced::Register::RSP, self.sp().plus(8));
        self.set(register, value);
    }

    /// A call has returned.
    pub(super) fn forget_scratch_registers(&mut self) {
        for register in Register::all() {
            if register != Register::RSP && !CALLEE_SAVED.contains(&register) {
                self.registers[usize::from(register.0)] = Value::Unknown;
            }
        }
    }

    /// Carries out an instruction that does not branch.
    pub(super) fn execute(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        let to_register = instruction.op0_kind() == OpKind::Register;
        let from_memory = instruction.op1_kind() == OpKind::Memory;
        let immediate = instruction.try_immediate(1).ok().map(u64::cast_signed);
        match (instruction.mnemonic(), immediate) {
            (Mnemonic::Push | Mnemonic::Pushfq, _) => {
                let value = self.operand(target);
                self.set(iced::Register::RSP, self.sp().plus(-8));
                self.write(self.sp(), value);
            }
            (Mnemonic::Pop | Mnemonic::Popfq, _) => self.pop(target),
            (Mnemonic::Leave, _) => {
                self.set(iced::Register::RSP, self.bp());
                self.pop(iced::Register::RBP);
            }
            (Mnemonic::Add, Some(amount)) if to_register => {
                self.set(target, self.operand(target).plus(amount));
            }
            (Mnemonic::Sub, Some(amount)) if to_register => {
                self.set(target, self.operand(target).plus(amount.wrapping_neg()));
            }
            (Mnemonic::Lea, _) => self.set(target, self.address(instruction)),
            (Mnemonic::Mov, _) if to_register && from_memory => {
                self.set(target, self.read(self.address(instruction)));
            }
            (Mnemonic::Mov, _) if to_register => self.set(target, self.operand(source)),
            (Mnemonic::Mov, _) if source.is_gpr64() => {
                let slot = self.address(instruction);
                if [self.sp().base(), self.bp().base()].contains(&slot.base()) {
                    self.write(slot, self.operand(source));
                }
            }
            _ => {
                for used in info.info(instruction).used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                        self.set(used.register(), Value::Unknown);
                    }
                }
            }
        }
    }
}
