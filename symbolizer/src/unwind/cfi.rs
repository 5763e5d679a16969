//! Makes rules from `.eh_frame` data.

use std::borrow::Cow;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, Encoding, EndianSlice, LittleEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindExpression, X86_64,
};

use super::rule::{Arrival, Base, CALLEE_SAVED, Rule, Value};
use crate::binary::{EhFrameSection, frame_entries};
use crate::event;
use crate::profile::UnwindData;

/// Real expressions have about ten operations.
const MAX_OPERATIONS: usize = 32;
const MAX_JIT_BYTES: usize = 1 << 20;
/// V8 declares a pointer to exception data, and then gives it the encoding for none.
const V8_AUGMENTATION: &[u8] = b"zLR\0\x01\x78\x10\x02\xff";
const AUGMENTATION_OFFSET: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Described {
    Caller(Rule),
    Outermost,
}

/// What a jitdump's record for the function at `start` says of the instruction at `address`.
pub(super) fn describe_jit(
    unwind: &UnwindData,
    start: u64,
    address: u64,
    context: &mut UnwindContext<usize>,
) -> Option<Described> {
    let mut eh_frame = Cow::from(&unwind.eh_frame[..unwind.eh_frame.len().min(MAX_JIT_BYTES)]);
    if eh_frame
        .get(AUGMENTATION_OFFSET..)?
        .starts_with(V8_AUGMENTATION)
    {
        // gimli refuses that. As an `R`, the byte is an encoding that the next one replaces.
        eh_frame.to_mut()[AUGMENTATION_OFFSET + 1] = b'R';
    }
    let base = start.wrapping_add_signed(unwind.eh_frame_offset);
    describe(&eh_frame, base, start, address, context)
}

/// What `eh_frame`, which lies at `base`, says of the instruction at `address`. An entry counts only
/// if it begins at `start`: one that is out of place would give wrong rules throughout.
pub(super) fn describe(
    eh_frame: &[u8],
    base: u64,
    start: u64,
    address: u64,
    context: &mut UnwindContext<usize>,
) -> Option<Described> {
    let section = EhFrame::new(eh_frame, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(base);
    let entry = frame_entries(&section, &bases)
        .find(|entry| entry.initial_address() == start && entry.contains(address))?;
    let row = entry
        .unwind_info_for_address(&section, &bases, context, address)
        .ok()?;
    let evaluate = |expression| {
        evaluate(expression, &section, entry.cie().encoding(), address).unwrap_or(Value::Unknown)
    };
    let cfa = Value::Sum(Base::Cfa, 0);
    let saved = |rule, same| match rule {
        RegisterRule::SameValue => same,
        RegisterRule::Offset(offset) => cfa.plus(offset).load(),
        RegisterRule::ValOffset(offset) => cfa.plus(offset),
        RegisterRule::Register(other) => register(other),
        RegisterRule::Expression(expression) => evaluate(expression).load(),
        RegisterRule::ValExpression(expression) => evaluate(expression),
        _ => Value::Unknown,
    };
    let ip = match row.register(X86_64::RA)? {
        RegisterRule::Undefined => return Some(Described::Outermost),
        rule => saved(rule, Value::Unknown),
    };
    let restored = |register: event::Register| {
        let rule = row.register(Register(register.0.into()));
        saved(
            rule.unwrap_or(RegisterRule::SameValue),
            Value::same(register),
        )
    };
    Some(Described::Caller(Rule {
        sp: match *row.cfa() {
            CfaRule::RegisterAndOffset {
                register: base,
                offset,
            } => register(base).plus(offset),
            CfaRule::Expression(expression) => evaluate(expression),
        },
        ip,
        saved: CALLEE_SAVED.map(restored),
        arrival: match entry.is_signal_trampoline() {
            true => Arrival::Signal,
            false => Arrival::Call,
        },
    }))
}

fn register(register: Register) -> Value {
    let mut general = event::Register::all();
    general
        .nth(register.0.into())
        .map_or(Value::Unknown, Value::same)
}

#[derive(Clone, Copy)]
enum Term {
    Number(i64),
    Value(Value),
    /// A register times 8.
    Words(event::Register),
    /// A register, plus another times 8, plus an offset.
    Indexed(event::Register, event::Register, i32),
}

/// Reduces the expressions of PLTs, signal frames and realigned stacks to values that can be cached.
fn evaluate(
    expression: UnwindExpression<usize>,
    section: &EhFrameSection<'_>,
    encoding: Encoding,
    address: u64,
) -> Option<Value> {
    let mut operations = expression.get(section).ok()?.operations(encoding);
    let mut terms = Vec::new();
    for _ in 0..MAX_OPERATIONS {
        let Some(operation) = operations.next().ok()? else {
            return match terms.pop()? {
                Term::Value(value) => Some(value),
                _ => None,
            };
        };
        let term = match operation {
            Operation::UnsignedConstant { value } => Term::Number(value.cast_signed()),
            Operation::SignedConstant { value } => Term::Number(value),
            Operation::RegisterOffset {
                register: base,
                offset,
                ..
            } => match base {
                X86_64::RA => Term::Number(address.cast_signed().wrapping_add(offset)),
                _ => Term::Value(register(base).plus(offset)),
            },
            Operation::Deref { size: 8, .. } => match terms.pop()? {
                Term::Value(value) => Term::Value(value.load()),
                Term::Indexed(base, index, at) => {
                    Term::Value(Value::LoadIndexed(base, index, at, 0))
                }
                _ => return None,
            },
            Operation::PlusConstant { value } => {
                combine(&Operation::Plus, terms.pop()?, value.cast_signed())?
            }
            _ => match terms.pop()? {
                Term::Number(right) => combine(&operation, terms.pop()?, right)?,
                Term::Words(index) => match (&operation, terms.pop()?) {
                    (Operation::Plus, Term::Value(Value::Sum(Base::Register(base), at))) => {
                        Term::Indexed(base, index, at)
                    }
                    _ => return None,
                },
                _ => return None,
            },
        };
        terms.push(term);
    }
    None
}

fn combine(
    operation: &Operation<EndianSlice<'_, LittleEndian>>,
    left: Term,
    right: i64,
) -> Option<Term> {
    Some(match (operation, left) {
        (Operation::Plus, Term::Value(left)) => Term::Value(left.plus(right)),
        (Operation::Plus, Term::Number(left)) => Term::Number(left.wrapping_add(right)),
        (Operation::Mul, Term::Value(Value::Sum(Base::Register(index), 0))) if right == 8 => {
            Term::Words(index)
        }
        (Operation::And, Term::Number(left)) => Term::Number(left & right),
        (Operation::Ge, Term::Number(left)) => Term::Number((left >= right).into()),
        (Operation::Shl, Term::Number(left)) => {
            Term::Number(left.checked_shl(right.try_into().ok()?)?)
        }
        _ => return None,
    })
}
