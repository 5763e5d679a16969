//! Follows what instructions do to rsp and rbp, in terms of the values that those had at the start.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use smallvec::SmallVec;

use super::rule::Value;

const MAX_PUSHED: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Machine {
    pub sp: Value,
    pub bp: Value,
    /// The stack slots that have been written since the start, and what they hold.
    written: SmallVec<[(Value, Value); 4]>,
}

impl Machine {
    pub(super) fn new() -> Self {
        Self {
            sp: Value::SAME_SP,
            bp: Value::SAME_BP,
            written: SmallVec::new(),
        }
    }

    pub(super) fn read(&self, slot: Value) -> Value {
        let written = self.written.iter().find(|(at, _)| *at == slot);
        written.map_or(slot.load(), |(_, value)| *value)
    }

    /// The slot in which the first value of rbp has been saved.
    pub(super) fn slot_of_bp(&self) -> Option<Value> {
        let mut written = self.written.iter();
        Some(written.find(|(_, value)| *value == Value::SAME_BP)?.0)
    }

    fn write(&mut self, slot: Value, value: Value) {
        self.written.retain(|(at, _)| *at != slot);
        if self.written.len() == MAX_PUSHED {
            self.sp = Value::Unknown;
        } else if slot != Value::Unknown {
            self.written.push((slot, value));
        }
    }

    fn register(&self, register: Register) -> Value {
        match register {
            Register::RSP => self.sp,
            Register::RBP => self.bp,
            _ => Value::Unknown,
        }
    }

    fn set(&mut self, register: Register, value: Value) {
        let value = if register.is_gpr64() {
            value
        } else {
            Value::Unknown
        };
        match register.full_register() {
            Register::RSP => self.sp = value,
            Register::RBP => self.bp = value,
            _ => {}
        }
    }

    fn address(&self, instruction: &Instruction) -> Value {
        match instruction.memory_index() {
            Register::None => self
                .register(instruction.memory_base())
                .plus(instruction.memory_displacement64().cast_signed()),
            _ => Value::Unknown,
        }
    }

    fn pop(&mut self, register: Register) {
        let value = self.read(self.sp);
        self.sp = self.sp.plus(8);
        self.set(register, value);
    }

    /// Carries out an instruction that does not branch.
    pub(super) fn execute(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        let to_register = instruction.op0_kind() == OpKind::Register;
        let from_memory = instruction.op1_kind() == OpKind::Memory;
        let immediate = instruction.try_immediate(1).ok().map(u64::cast_signed);
        match (instruction.mnemonic(), immediate) {
            (Mnemonic::Push | Mnemonic::Pushfq, _) => {
                let value = self.register(target);
                self.sp = self.sp.plus(-8);
                self.write(self.sp, value);
            }
            (Mnemonic::Pop | Mnemonic::Popfq, _) => self.pop(target),
            (Mnemonic::Leave, _) => {
                self.sp = self.bp;
                self.pop(Register::RBP);
            }
            (Mnemonic::Add, Some(amount)) if to_register => {
                self.set(target, self.register(target).plus(amount));
            }
            (Mnemonic::Sub, Some(amount)) if to_register => {
                self.set(target, self.register(target).plus(amount.wrapping_neg()));
            }
            (Mnemonic::Lea, _) => self.set(target, self.address(instruction)),
            (Mnemonic::Mov, _) if to_register && from_memory => {
                self.set(target, self.read(self.address(instruction)));
            }
            (Mnemonic::Mov, _) if to_register => self.set(target, self.register(source)),
            (Mnemonic::Mov, _) if source == Register::RBP => {
                self.write(self.address(instruction), self.bp);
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
