//! How to get from one frame's registers to its caller's.

use super::stack::Stack;
use crate::event::{Register, Registers};

/// The registers that a function leaves as it found them.
pub(super) const CALLEE_SAVED: [Register; 6] = [
    Register::RBP,
    Register::RBX,
    Register::R12,
    Register::R13,
    Register::R14,
    Register::R15,
];

/// Where the kernel's `ucontext` has each register, in DWARF's order, and rip.
const IN_CONTEXT: [u64; 16] = [
    144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96,
];
const IP_IN_CONTEXT: i32 = 168;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Base {
    Register(Register),
    /// The caller's stack pointer, which DWARF calls the canonical frame address.
    Cfa,
    /// What rsp became in an instruction that cannot be followed, such as `and rsp, -16`.
    Opaque,
}

pub(super) const SP: Base = Base::Register(Register::RSP);
pub(super) const BP: Base = Base::Register(Register::RBP);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value {
    /// A register plus an offset.
    Sum(Base, i32),
    /// The word at a register plus an offset, plus a second offset.
    Load(Base, i32, i32),
    /// The same, so many words further on as a second register says. OpenSSL's RSA has such frames.
    LoadIndexed(Register, Register, i32, i32),
    Unknown,
}

/// What a rule needs and a sample lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Missing {
    Register,
    /// A word of the stack.
    Word,
}

impl Value {
    pub(super) const SAME_SP: Self = Self::same(Register::RSP);
    pub(super) const SAME_BP: Self = Self::same(Register::RBP);

    pub(super) const fn same(register: Register) -> Self {
        Self::Sum(Base::Register(register), 0)
    }

    pub(super) fn plus(self, more: i64) -> Self {
        let add = |offset: i32| offset.checked_add(more.try_into().ok()?);
        let sum = match self {
            Self::Sum(base, offset) => add(offset).map(|sum| Self::Sum(base, sum)),
            Self::Load(base, at, offset) => add(offset).map(|sum| Self::Load(base, at, sum)),
            Self::LoadIndexed(base, index, at, offset) => {
                add(offset).map(|sum| Self::LoadIndexed(base, index, at, sum))
            }
            Self::Unknown => None,
        };
        sum.unwrap_or(Self::Unknown)
    }

    pub(super) fn load(self) -> Self {
        match self {
            Self::Sum(base, offset) => Self::Load(base, offset, 0),
            _ => Self::Unknown,
        }
    }

    pub(super) fn base(self) -> Option<Base> {
        match self {
            Self::Sum(base, _) | Self::Load(base, ..) => Some(base),
            Self::LoadIndexed(base, ..) => Some(Base::Register(base)),
            Self::Unknown => None,
        }
    }

    /// One other than rsp and rbp.
    fn needs_other_register(self) -> bool {
        matches!(self, Self::LoadIndexed(..))
            || self
                .base()
                .is_some_and(|base| ![SP, BP, Base::Cfa, Base::Opaque].contains(&base))
    }

    fn evaluate(
        self,
        registers: &Registers,
        cfa: Result<u64, Missing>,
        word: impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, Missing> {
        let register = |register| registers.get(register).ok_or(Missing::Register);
        let sum = |base, offset: i32| {
            let base = match base {
                Base::Register(base) => register(base),
                Base::Cfa => cfa,
                Base::Opaque => Err(Missing::Register),
            };
            Ok(base?.wrapping_add_signed(offset.into()))
        };
        let load = |address, offset: i32| {
            let word = word(address).ok_or(Missing::Word)?;
            Ok(word.wrapping_add_signed(offset.into()))
        };
        match self {
            Self::Sum(base, offset) => sum(base, offset),
            Self::Load(base, at, offset) => load(sum(base, at)?, offset),
            Self::LoadIndexed(base, index, at, offset) => {
                let further = register(index)?.wrapping_mul(8);
                load(sum(Base::Register(base), at)?.wrapping_add(further), offset)
            }
            Self::Unknown => Err(Missing::Register),
        }
    }
}

/// How a frame came to lie on the one above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Arrival {
    Call,
    /// The kernel saved all the registers of the interrupted code, at the stack pointer.
    Signal,
    /// A runtime made it look as if the interrupted instruction had called.
    Injected,
}

/// The caller's registers in terms of the callee's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rule {
    pub sp: Value,
    pub ip: Value,
    /// In the order of [`CALLEE_SAVED`].
    pub saved: [Value; 6],
    pub arrival: Arrival,
}

/// What a rule gives.
pub(super) struct Caller {
    pub ip: u64,
    /// rsp is among them only if the rule gives it.
    pub registers: Registers,
}

impl Rule {
    /// rbp points to the caller's rbp, and the return address follows.
    pub(super) const FRAME_POINTER: Self = Self::linked(Value::Sum(BP, 16));

    pub(super) const SIGNAL: Self = Self {
        sp: Value::Load(SP, IN_CONTEXT[Register::RSP.0 as usize] as i32, 0),
        ip: Value::Load(SP, IP_IN_CONTEXT, 0),
        saved: [Value::Unknown; 6],
        arrival: Arrival::Signal,
    };

    /// For a frame in the frame-pointer chain whose caller had this stack pointer.
    pub(super) const fn linked(sp: Value) -> Self {
        Self {
            sp,
            ..Self::returning(Value::Sum(BP, 8), Value::Load(BP, 0, 0))
        }
    }

    /// For a frame of so many bytes, whose last two words are the caller's rbp and the return address.
    /// One of a single word leaves rbp alone.
    pub(super) fn fixed(frame_bytes: u32) -> Self {
        let slot = Value::SAME_SP.plus(i64::from(frame_bytes) - 8);
        match frame_bytes {
            8 => Self::returning(slot, Value::SAME_BP),
            _ => Self::returning(slot, slot.plus(-8).load()),
        }
    }

    /// For a function whose return address is stored at `slot`, and of whose registers only rbp is known.
    pub(super) const fn returning(slot: Value, bp: Value) -> Self {
        let (sp, ip) = match slot {
            Value::Sum(base, offset) => (
                Value::Sum(base, offset.saturating_add(8)),
                Value::Load(base, offset, 0),
            ),
            _ => (Value::Unknown, Value::Unknown),
        };
        let mut saved = [Value::Unknown; 6];
        saved[0] = bp;
        Self {
            sp,
            ip,
            saved,
            arrival: Arrival::Call,
        }
    }

    /// Whether it takes the return address from the frame-pointer chain.
    pub(super) fn is_linked(&self) -> bool {
        self.ip == Self::FRAME_POINTER.ip
    }

    /// Whether the return address is found from rsp.
    pub(super) fn needs_sp(&self) -> bool {
        match self.ip.base() {
            Some(Base::Cfa) => self.sp.base() == Some(SP),
            base => base == Some(SP),
        }
    }

    pub(super) fn apply(&self, callee: &Registers, stack: &Stack<'_>) -> Result<Caller, Missing> {
        if [self.sp, self.ip, self.saved[0]]
            .iter()
            .any(|it| it.needs_other_register())
        {
            stack.user.reads.note_other_register();
        }
        let word = |address| stack.word(address);
        let cfa = self.sp.evaluate(callee, Err(Missing::Register), word);
        let ip = self.ip.evaluate(callee, cfa, word)?;
        let own_sp = callee.get(Register::RSP).unwrap_or(0);
        // Assembly may keep its frame's address in any register that it knows its callees to leave alone.
        let mut registers = *callee;
        registers.set(Register::RSP, cfa.ok());
        if self.arrival == Arrival::Signal && self.sp == Self::SIGNAL.sp {
            for (register, offset) in Register::all().zip(IN_CONTEXT) {
                registers.set(register, stack.word(own_sp.wrapping_add(offset)));
            }
            return Ok(Caller { ip, registers });
        }
        for (register, value) in CALLEE_SAVED.into_iter().zip(self.saved) {
            // Compilers do not say when an epilogue has popped a register: its slot is then below the stack.
            let is_popped = || matches!((value, cfa), (Value::Load(Base::Cfa, at, _), Ok(cfa)) if cfa.wrapping_add_signed(at.into()) < own_sp);
            let saved = match register {
                Register::RBP => value.evaluate(callee, cfa, word),
                _ => value.evaluate(callee, cfa, |address| stack.spare_word(address)),
            };
            let saved = saved.ok();
            let saved = saved.or_else(|| callee.get(register).filter(|_| is_popped()));
            registers.set(register, saved);
        }
        Ok(Caller { ip, registers })
    }
}
