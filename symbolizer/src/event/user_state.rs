//! A sample's registers and stack.

use std::cell::RefCell;

use crate::units::Address;

/// A general register, by its number in DWARF.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Register(pub u8);

impl Register {
    pub(crate) const RBX: Self = Self(3);
    pub(crate) const RBP: Self = Self(6);
    pub(crate) const RSP: Self = Self(7);
    pub(crate) const R12: Self = Self(12);
    pub(crate) const R13: Self = Self(13);
    pub(crate) const R14: Self = Self(14);
    pub(crate) const R15: Self = Self(15);

    /// rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, and r8 to r15.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..16).map(Self)
    }
}

/// The values of those general registers that are known.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Registers {
    values: [u64; 16],
    known: u16,
}

impl Registers {
    pub(crate) fn of_stack(sp: u64, bp: Option<u64>) -> Self {
        let mut registers = Self::default();
        registers.set(Register::RSP, Some(sp));
        registers.set(Register::RBP, bp);
        registers
    }

    /// From a value for each of [`Register::all`].
    pub(crate) fn of_all(values: [Option<u64>; 16]) -> Self {
        let mut registers = Self::default();
        for (register, value) in Register::all().zip(values) {
            registers.set(register, value);
        }
        registers
    }

    pub(crate) fn get(&self, Register(number): Register) -> Option<u64> {
        (self.known >> number & 1 == 1).then(|| self.values[usize::from(number)])
    }

    pub(crate) fn set(&mut self, Register(number): Register, value: Option<u64>) {
        self.values[usize::from(number)] = value.unwrap_or(0);
        self.known = self.known & !(1 << number) | u16::from(value.is_some()) << number;
    }
}

/// Bytes of a process's memory, and the address of the first.
#[derive(Clone, Debug)]
pub(crate) struct Excerpt {
    pub start: u64,
    pub bytes: Box<[u8]>,
}

/// Where the copy of a stack stops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum CopyEnd {
    /// At the top, or at a page that is not there.
    #[default]
    Top,
    Limit,
    BufferFull,
}

/// What is needed to walk a user stack.
#[derive(Debug, Default)]
pub(crate) struct UserState {
    pub ip: Address,
    /// Whoever lets a frame depend on any but rsp and rbp must tell `reads`.
    pub registers: Registers,
    /// The code from `ip` on. It may be empty.
    pub code: Vec<u8>,
    /// The two words at `chain_start`, then the two at the address that they give, and so on.
    pub chain: Vec<ChainLink>,
    pub chain_start: u64,
    pub stack: Vec<Excerpt>,
    /// Where the thread's stack begins, if that is known. It grows down from there.
    pub stack_top: Option<u64>,
    pub copy_end: CopyEnd,
    /// Where a goroutine will go on, while its thread is on Go's system stack.
    pub goroutine: Option<(Address, Registers)>,
    /// Return addresses, innermost first, from a sampler that has walked the stack itself. They are
    /// used as they are.
    pub walked: Option<Vec<Address>>,
    pub reads: Reads,
}

/// An address, and what a sample has there.
pub(crate) type StackWord = (u64, Option<u64>);

/// While it is on, it notes what a sample's frames depend on, besides rip, rsp, rbp and the capture.
#[derive(Debug, Default)]
pub(crate) struct Reads(RefCell<Option<Vec<StackWord>>>);

impl Reads {
    pub(crate) fn start(&self) {
        self.0.replace(Some(Vec::new()));
    }

    pub(crate) fn note_word(&self, address: u64, value: Option<u64>) {
        if let Some(words) = self.0.borrow_mut().as_mut() {
            words.push((address, value));
        }
    }

    pub(crate) fn note_other_register(&self) {
        self.0.take();
    }

    /// Each word of the stack that was read. `None` if those are not all that has mattered.
    pub(crate) fn finish(&self) -> Option<Vec<StackWord>> {
        self.0.take()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ChainLink {
    pub next: u64,
    pub return_address: u64,
}
