//! What the unwinder needs to know of the process whose stack it walks.

use std::ops::Range;
use std::sync::Arc;

use crate::binary::FrameEntry;
use crate::profile::Symbol;
use crate::units::{Address, ProcessId, Timestamp};

/// What rbp holds in a runtime's JIT code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FramePointers {
    /// Every function that calls another links its frame into the chain.
    Kept,
    /// It depends on a flag or on the build.
    #[default]
    Optional,
    /// The code runs in the interpreter's frame, and rbp is an ordinary register.
    Absent,
}

/// How a process's JIT code treats the stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Conventions {
    pub frame_pointers: FramePointers,
    pub is_hotspot: bool,
}

/// What a runtime's function does to the stack that its instructions do not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A stack begins with it.
    Root,
    /// HotSpot's interpreter.
    Interpreter,
    /// A signal handler makes the interrupted code seem to have called it.
    Injected,
    /// It moves from a goroutine's stack to the system stack for good, to grow the first.
    GrowsStack,
    /// It does so for one call.
    SystemStack,
    /// It picks the next goroutine.
    Scheduler,
    /// It builds its caller's frame, so that caller may have none yet.
    Prologue,
    /// Any other of V8's builtins. It may move its return address, and then jump to another.
    Builtin,
}

/// What kind of code an address lies in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CodeClass {
    Native,
    /// A runtime has announced it.
    Jit,
    /// Executable memory of which nothing is known.
    #[default]
    Unannounced,
    Unmapped,
}

/// Why a part of a binary is not at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unavailable {
    /// It is being read.
    NotYet,
    Never,
}

/// A place in a binary.
#[derive(Clone, Copy)]
pub(crate) struct BinaryPlace {
    /// The same for every process that has this binary, so that they share unwind rules.
    pub binary: u64,
    pub file_offset: u64,
    /// Its code is not for x86-64.
    pub is_foreign: bool,
}

/// What a runtime's own records say of the generated code around one place.
pub(crate) struct CodeRecord {
    pub symbol: Arc<Symbol>,
    /// The size of its frame with the return address, if that is fixed.
    pub frame_bytes: Option<u32>,
    /// The place is known to lie beyond the prologue.
    pub is_past_prologue: bool,
    pub landing: Landing,
}

/// What a runtime knows of returns to a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Landing {
    Unknown,
    /// It walks frames that wait there itself, by their fixed size. No call need lie before the place.
    Safepoint,
    /// If no call lies before the place, it stands in for callers that have been moved off the stack.
    Barrier,
}

/// A process at the moment of one sample.
pub(crate) trait Target {
    /// What holds an address. The unwinder only hands it back.
    type Code: Copy;

    fn conventions(&self) -> Conventions;
    fn role(name: &str) -> Option<Role>;
    fn resolve(&mut self, address: Address) -> Self::Code;
    fn class(code: Self::Code) -> CodeClass;
    /// What a runtime announces need not be.
    fn is_executable(&self, address: Address) -> bool;

    /// The binary that is mapped where a runtime has announced code.
    fn binary_under(&self, _: Address) -> Option<Self::Code> {
        None
    }

    fn place(&mut self, native: Self::Code, address: Address) -> Result<BinaryPlace, Unavailable>;
    /// The unwind data of the last function that starts no later than `file_offset`, and the address
    /// that it knows that place by.
    fn frame_entry(
        &mut self,
        native: Self::Code,
        file_offset: u64,
    ) -> Result<Option<(FrameEntry, u64)>, Unavailable>;
    /// The file offsets of the function that holds `file_offset`.
    fn function(
        &mut self,
        native: Self::Code,
        file_offset: u64,
    ) -> Result<(Range<u64>, Option<Role>), Unavailable>;
    /// Whether `address` lies in the C library, or in a binary's first instructions.
    fn is_start_up(&mut self, code: Self::Code, address: Address) -> bool;
    fn is_main(&mut self, code: Self::Code, address: Address) -> bool;
    fn file_bytes(&mut self, native: Self::Code, range: Range<u64>)
    -> Result<Vec<u8>, Unavailable>;

    /// The bounds, bytes and unwind data of announced code.
    fn jit_code(&mut self, jit: Self::Code, glimpse: Option<Glimpse<'_>>) -> Option<Arc<Symbol>>;

    /// What the runtime's reader has on the generated code at which a frame will go on.
    fn code_record(&mut self, _ip: u64) -> Option<CodeRecord> {
        None
    }

    /// What the process has in memory now, which may be other than at the time of the sample.
    fn memory(&mut self, address: Address, length: usize) -> Option<Vec<u8>>;
    /// It changes when what [`Self::memory`] has given is too old to use.
    fn memory_version(&self) -> (ProcessId, u32);
    /// It is the same for samples that are named together, and had all been taken when that began.
    fn round(&self) -> Timestamp;
}

/// Runtimes patch running code with single stores, to redirect a call or an entry.
const PATCH_BYTES: usize = 8;

/// The code that a sample found at its instruction pointer.
#[derive(Clone, Copy)]
pub(crate) struct Glimpse<'a> {
    pub address: Address,
    pub bytes: &'a [u8],
}

impl Glimpse<'_> {
    /// Whether `code`, which lies at `start`, is what the sample saw, but for one patch.
    pub(crate) fn fits(self, start: Address, code: &[u8]) -> bool {
        let offset = self.address.offset_from(start) as usize;
        let there = code.get(offset..).unwrap_or_default();
        let mut changes = (0..there.len().min(self.bytes.len()))
            .filter(|&place| there[place] != self.bytes[place]);
        let span = changes.next().zip(changes.next_back());
        span.is_none_or(|(first, last)| last - first < PATCH_BYTES)
    }
}

#[cfg(test)]
#[test]
fn a_glimpse_allows_one_patch_and_ignores_the_next_function() {
    let fits = |changed: &[usize]| {
        let mut bytes = [0x90; 32];
        changed.iter().for_each(|&place| bytes[place] = 0xcc);
        let (address, bytes) = (Address(0x110), &bytes[..]);
        Glimpse { address, bytes }.fits(Address(0x100), &[0x90; 0x28])
    };
    assert!(fits(&[]) && fits(&[5]) && fits(&[5, 12]) && fits(&[0, 24, 31]));
    assert!(!fits(&[5, 13]) && !fits(&[0, 23]));
}
