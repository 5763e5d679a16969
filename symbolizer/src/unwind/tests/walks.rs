//! Whole walks, through a process that is made of a few bytes of unannounced code.

use std::ops::Range;
use std::sync::Arc;

use super::{CODE, bytes};
use crate::binary::FrameEntry;
use crate::event::{CopyEnd, Excerpt, Registers, UserState};
use crate::profile::{CodeKind, Cut, StackEnd, Symbol};
use crate::units::{Address, ProcessId, Timestamp};
use crate::unwind::{
    BinaryPlace, CodeClass, Conventions, FramePointers, Glimpse, Role, Target, Unavailable,
    Unwinder,
};

const SIZE: usize = 0x8000;
const STACK: u64 = 0x7000_0000;

/// Compiled code, which waits at `+ 7`: push rbp; sub rsp, 16; call rax; add rsp, 16; pop rbp; ret
const COMPILED: &str = "55 48 83 ec 10 ff d0 48 83 c4 10 5d c3";
const LEAF: u64 = CODE + 0x100;
const INNER: u64 = CODE + 0x200;
const OUTER: u64 = CODE + 0x300;
/// It has returned long since, and left its address on the stack.
const DECOY: u64 = CODE + 0x400;
/// Announced code that builds its caller's frame.
const PROLOGUE: u64 = CODE + 0x500;
const INTERPRETER: u64 = CODE + 0x4000;
/// Data that the process's map names.
const BYTECODE: u64 = CODE + 0x10000;

struct Process {
    conventions: Conventions,
    memory: Option<Vec<u8>>,
    round: Timestamp,
}

impl Process {
    fn new(frame_pointers: FramePointers, is_hotspot: bool) -> Self {
        let mut process = Self {
            conventions: Conventions {
                frame_pointers,
                is_hotspot,
            },
            memory: Some(vec![0xcc; 3 * SIZE]),
            round: Timestamp(1),
        };
        for function in [INNER, OUTER, DECOY] {
            process.put(function, COMPILED);
        }
        process.put(INTERPRETER, &"41 ff 24 da ".repeat(200));
        process
    }

    fn put(&mut self, address: u64, hex: &str) {
        let (at, code) = ((address - CODE) as usize, bytes(hex));
        self.memory.as_mut().unwrap()[at..at + code.len()].copy_from_slice(&code);
    }

    /// The frames above `ip`, as the functions that hold them, and how the stack ends.
    fn walk_with(
        &mut self,
        unwinder: &mut Unwinder,
        (ip, bp): (u64, u64),
        words: &[u64],
    ) -> (Vec<u64>, StackEnd) {
        let (start, bytes) = (STACK, bytemuck::cast_slice(words).into());
        let user = UserState {
            ip: Address(ip),
            registers: Registers::of_stack(STACK, Some(bp)),
            stack: vec![Excerpt { start, bytes }],
            copy_end: CopyEnd::Limit,
            ..UserState::default()
        };
        let walk = unwinder.walk(&user, self);
        let callers = walk
            .places
            .iter()
            .skip(1)
            .map(|(address, _)| address.0 & !0xff);
        (callers.collect(), walk.end)
    }

    fn walk(&mut self, registers: (u64, u64), words: &[u64]) -> (Vec<u64>, StackEnd) {
        self.walk_with(&mut Unwinder::default(), registers, words)
    }
}

impl Target for Process {
    type Code = CodeClass;

    fn conventions(&self) -> Conventions {
        self.conventions
    }

    fn role(_: &str) -> Option<Role> {
        Some(Role::Prologue)
    }

    fn resolve(&mut self, Address(address): Address) -> CodeClass {
        match (CODE..CODE + SIZE as u64).contains(&address) {
            true if address == PROLOGUE => CodeClass::Jit,
            true => CodeClass::Unannounced,
            false if address & !0xff == BYTECODE => CodeClass::Jit,
            false => CodeClass::Unmapped,
        }
    }

    fn class(code: CodeClass) -> CodeClass {
        code
    }

    fn is_executable(&self, address: Address) -> bool {
        address.0 < BYTECODE
    }

    fn place(&mut self, _: CodeClass, _: Address) -> Result<BinaryPlace, Unavailable> {
        Err(Unavailable::Never)
    }

    fn frame_entry(
        &mut self,
        _: CodeClass,
        _: u64,
    ) -> Result<Option<(FrameEntry, u64)>, Unavailable> {
        Err(Unavailable::Never)
    }

    fn function(
        &mut self,
        _: CodeClass,
        _: u64,
    ) -> Result<(Range<u64>, Option<Role>), Unavailable> {
        Err(Unavailable::Never)
    }

    fn is_start_up(&mut self, _: CodeClass, _: Address) -> bool {
        false
    }

    fn is_main(&mut self, _: CodeClass, _: Address) -> bool {
        false
    }

    fn file_bytes(&mut self, _: CodeClass, _: Range<u64>) -> Result<Vec<u8>, Unavailable> {
        Err(Unavailable::Never)
    }

    fn jit_code(&mut self, _: CodeClass, glimpse: Option<Glimpse<'_>>) -> Option<Arc<Symbol>> {
        let symbol = Symbol::new(CodeKind::Jit, "", glimpse?.address.0, 1);
        symbol.code.set([0xc3].into()).ok()?;
        Some(Arc::new(symbol))
    }

    fn memory(&mut self, Address(address): Address, length: usize) -> Option<Vec<u8>> {
        let at = address.checked_sub(CODE)? as usize;
        Some(self.memory.as_ref()?.get(at..at + length)?.to_vec())
    }

    fn memory_version(&self) -> (ProcessId, u32) {
        (ProcessId(1), 0)
    }

    fn round(&self) -> Timestamp {
        self.round
    }
}

fn after_call(function: u64) -> u64 {
    function + 7
}

fn slot(index: u64) -> u64 {
    STACK + 8 * index
}

const TOO_LARGE: StackEnd = StackEnd::Cut(Cut::StackTooLarge);

/// An interpreted frame with rbp at slot 1 and two locals, which `INNER` has called. If those were
/// overlooked, `INNER`'s return address would seem to lie in slot 6.
fn interpreted() -> [u64; 9] {
    let (inner, decoy, outer) = (after_call(INNER), after_call(DECOY), after_call(OUTER));
    [slot(5), slot(7), inner, 0, 0, 0, decoy, slot(20), outer]
}

#[test]
fn a_compiled_caller_of_hotspots_interpreter_gets_its_own_return_address() {
    for frame_pointers in [FramePointers::Optional, FramePointers::Kept] {
        let walk = Process::new(frame_pointers, true).walk((INTERPRETER, slot(1)), &interpreted());
        assert_eq!(walk, (vec![INNER, OUTER], TOO_LARGE), "{frame_pointers:?}");
    }
}

#[test]
fn after_code_that_cannot_be_followed_no_caller_is_found_from_rsp() {
    let mut unknown_runtime = Process::new(FramePointers::Optional, false);
    let walk = unknown_runtime.walk((LEAF, slot(1)), &interpreted());
    assert_eq!(walk, (vec![INNER], Cut::JitFrame.into()));
}

#[test]
fn the_chain_needs_no_code_where_it_is_known_to_be_kept() {
    for (frame_pointers, expected) in [
        (FramePointers::Kept, (vec![INNER, OUTER], TOO_LARGE)),
        (FramePointers::Optional, (vec![], Cut::UnreadCode.into())),
    ] {
        let mut gone = Process::new(frame_pointers, true);
        gone.memory = None;
        assert_eq!(gone.walk((INTERPRETER, slot(1)), &interpreted()), expected);
    }
}

#[test]
fn a_return_address_must_follow_a_call() {
    let mut process = Process::new(FramePointers::Optional, false);
    process.put(LEAF, "c3");
    assert_eq!(
        process.walk((LEAF, 0), &[after_call(INNER)]),
        (vec![INNER], TOO_LARGE)
    );
    for stray in [INNER + 5, 0x1234] {
        assert_eq!(
            process.walk((LEAF, 0), &[stray]),
            (vec![], Cut::BadReturnAddress.into())
        );
    }
}

#[test]
fn a_frame_that_a_builtin_has_yet_to_build_is_not_in_the_chain() {
    let mut process = Process::new(FramePointers::Kept, false);
    let mut callers = |on_top| {
        let words = [after_call(INNER), on_top, slot(9), after_call(OUTER)];
        process.walk((PROLOGUE, slot(2)), &words).0
    };
    assert_eq!(callers(after_call(DECOY)), [INNER, DECOY, OUTER]);
    assert_eq!(callers(BYTECODE + 1), [INNER, OUTER]);
}

#[test]
fn data_that_a_map_names_is_no_caller() {
    for frame_pointers in [FramePointers::Kept, FramePointers::Optional] {
        let mut process = Process::new(frame_pointers, false);
        process.put(LEAF, "c3");
        // By chance, it reads as a call.
        process.put(BYTECODE, COMPILED);
        let (callers, _) = process.walk((LEAF, 0), &[after_call(BYTECODE)]);
        assert_eq!(callers, [0; 0]);
    }
}

#[test]
fn an_indirect_jump_is_a_tail_call_only_on_a_stack_that_a_call_has_left() {
    let mut process = Process::new(FramePointers::Optional, true);
    let words = [after_call(DECOY), after_call(INNER)];
    // A dispatch stub, after a push: pop rax; jmp [rbx + 64]
    process.put(LEAF, "58 ff 63 40");
    assert_eq!(process.walk((LEAF, 0), &words).0, [INNER]);
    // A switch, inside a frame
    process.put(LEAF, "ff 63 40");
    assert_eq!(
        process.walk((LEAF, 0), &words),
        (vec![], Cut::JitFrame.into())
    );
}

#[test]
fn code_that_is_written_after_its_page_was_read_is_read_again() {
    const LATER: u64 = CODE + 0x500;
    let (mut process, mut unwinder) = (
        Process::new(FramePointers::Optional, false),
        Unwinder::default(),
    );
    process.put(LEAF, "c3");
    let (callers, _) = process.walk_with(&mut unwinder, (LEAF, 0), &[after_call(INNER)]);
    assert_eq!(callers, [INNER]);
    process.put(LATER, COMPILED);
    process.round = Timestamp(2);
    let (callers, _) = process.walk_with(&mut unwinder, (LEAF, 0), &[after_call(LATER)]);
    assert_eq!(callers, [LATER]);
}

#[test]
fn a_signal_trampoline_needs_no_unwind_data_and_follows_no_call() {
    const TRAMPOLINE: u64 = CODE + 0x510;
    let mut process = Process::new(FramePointers::Optional, false);
    process.put(LEAF, "c3");
    process.put(TRAMPOLINE, "48 c7 c0 0f 00 00 00 0f 05");
    let mut words = [0; 32];
    (words[0], words[21], words[22], words[31]) = (TRAMPOLINE, slot(31), INNER, after_call(OUTER));
    assert_eq!(
        process.walk((LEAF, 0), &words).0,
        [TRAMPOLINE & !0xff, INNER, OUTER]
    );
}
