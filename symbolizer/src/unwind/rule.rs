//! How to get from one frame's registers to its caller's.

use super::stack::Stack;

/// The registers that a walk follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Base {
    Sp,
    Bp,
    /// The caller's stack pointer.
    Cfa,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    /// A register plus an offset.
    Sum(Base, i32),
    /// The word at a register plus an offset, plus a second offset.
    Load(Base, i32, i32),
    /// It depends on something that samples do not hold.
    Unknown,
}

impl Value {
    pub(super) const SAME_SP: Self = Self::Sum(Base::Sp, 0);
    pub(super) const SAME_BP: Self = Self::Sum(Base::Bp, 0);

    pub(super) fn plus(self, more: i64) -> Self {
        let add = |offset: i32| offset.checked_add(more.try_into().ok()?);
        let sum = match self {
            Self::Sum(base, offset) => add(offset).map(|sum| Self::Sum(base, sum)),
            Self::Load(base, at, offset) => add(offset).map(|sum| Self::Load(base, at, sum)),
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

    fn evaluate(self, registers: Registers, cfa: Option<u64>, stack: &Stack<'_>) -> Option<u64> {
        let sum = |base, offset: i32| {
            let base = match base {
                Base::Sp => registers.sp,
                Base::Bp => registers.bp?,
                Base::Cfa => cfa?,
            };
            Some(base.wrapping_add_signed(offset.into()))
        };
        match self {
            Self::Sum(base, offset) => sum(base, offset),
            Self::Load(base, at, offset) => {
                let word = stack.word(sum(base, at)?)?;
                Some(word.wrapping_add_signed(offset.into()))
            }
            Self::Unknown => None,
        }
    }
}

/// The caller's registers in terms of the callee's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    pub sp: Value,
    pub ip: Value,
    pub bp: Value,
    /// The "caller" was interrupted by a signal, so its `ip` is no return address.
    pub is_signal: bool,
}

impl Rule {
    pub(super) const FRAME_POINTER: Self =
        Self::returning(Value::Sum(Base::Bp, 8), Value::Load(Base::Bp, 0, 0));

    /// The kernel's `ucontext` lies at the stack pointer.
    pub(super) const SIGNAL: Self = Self {
        sp: Value::Load(Base::Sp, 160, 0),
        ip: Value::Load(Base::Sp, 168, 0),
        bp: Value::Load(Base::Sp, 120, 0),
        is_signal: true,
    };

    /// For a function whose return address is stored at `slot`.
    pub(super) const fn returning(slot: Value, bp: Value) -> Self {
        let (sp, ip) = match slot {
            Value::Sum(base, offset) => (
                Value::Sum(base, offset.saturating_add(8)),
                Value::Load(base, offset, 0),
            ),
            _ => (Value::Unknown, Value::Unknown),
        };
        Self {
            sp,
            ip,
            bp,
            is_signal: false,
        }
    }

    pub(super) fn apply(&self, registers: Registers, stack: &Stack<'_>) -> Option<Registers> {
        let sp = self.sp.evaluate(registers, None, stack)?;
        // Compilers do not say when an epilogue has popped rbp: its slot is then below the stack.
        let is_popped = matches!(self.bp, Value::Load(Base::Cfa, at, _)
            if sp.wrapping_add_signed(at.into()) < registers.sp);
        let saved = self.bp.evaluate(registers, Some(sp), stack);
        Some(Registers {
            ip: self.ip.evaluate(registers, Some(sp), stack)?,
            sp,
            bp: saved.or(registers.bp.filter(|_| is_popped)),
        })
    }
}
