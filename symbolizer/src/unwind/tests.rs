use gimli::UnwindContext;

use super::cfi::{self, Described};
use super::inspect::{Site, ends_in_call};
use super::rule::{Base, Registers, Rule, Value};
use super::stack::Stack;
use crate::event::{ChainLink, UserState};
use crate::profile::UnwindData;

const CODE: u64 = 0x10_0000;

fn bytes(hex: &str) -> Vec<u8> {
    let byte = |digits| u8::from_str_radix(digits, 16).unwrap();
    hex.split_whitespace().map(byte).collect()
}

/// The rule for a return address at `rsp + slot`, with rbp saved at `rsp + bp` or untouched.
fn at_sp(slot: i32, bp: Option<i32>) -> Option<Rule> {
    let bp = bp.map_or(Value::SAME_BP, |at| Value::Load(Base::Sp, at, 0));
    Some(Rule::returning(Value::Sum(Base::Sp, slot), bp))
}

/// The rules from the code ahead of the `|` and from the code before it.
fn rules(hex: &str, is_interrupted: bool) -> (Option<Rule>, Option<Rule>) {
    let site = Site {
        code: &bytes(&hex.replace('|', " ")),
        offset: bytes(hex.split_once('|').unwrap().0).len(),
        is_interrupted,
    };
    (site.exit().map(|exit| exit.rule), site.entry())
}

#[test]
fn every_instruction_of_a_prologue_and_an_epilogue_has_its_rule() {
    let framed = Some(Rule::FRAME_POINTER);
    // push rbp; mov rbp, rsp; sub rsp, 16; leave; ret
    for (code, rule) in [
        ("|55 48 89 e5 48 83 ec 10 c9 c3", at_sp(0, None)),
        ("55 48 89 e5|48 83 ec 10 c9 c3", framed),
        ("55 48 89 e5 48 83 ec 10|c9 c3", framed),
        ("55 48 89 e5 48 83 ec 10 c9|c3", at_sp(0, None)),
    ] {
        assert_eq!(rules(code, true), (rule, rule), "{code}");
    }
    let pushed = rules("55|48 89 e5 c9 c3", true);
    assert_eq!(pushed, (at_sp(8, Some(0)), at_sp(8, None)));
}

#[test]
fn a_loop_that_never_returns_is_understood_from_its_start() {
    // push rbp; sub rsp, 32; xor ebp, ebp; jmp .
    let rules = rules("55 48 83 ec 20 31 ed|eb fe", true);
    assert_eq!(rules, (None, at_sp(40, Some(32))));
}

#[test]
fn the_function_after_a_call_that_never_returns_is_not_read() {
    assert_eq!(rules("50 ff d0|55 48 89 e5 5d c3", false).0, None);
    assert_eq!(rules("50|ff d0 55 48 89 e5 5d c3", true).0, None);
}

#[test]
fn a_frame_that_a_callee_builds_is_not_taken_for_none() {
    assert_eq!(rules("ff d0 90|eb fe", true), (None, None));
}

#[test]
fn a_signal_trampoline_needs_no_unwind_data() {
    let musl = "|48 c7 c0 0f 00 00 00 0f 05";
    assert_eq!(rules(musl, false).0, Some(Rule::SIGNAL));
}

#[test]
fn calls_of_any_length_are_recognised() {
    for call in ["90 e8 01 02 03 04", "ff d1", "41 ff 95 f0 4e 00 00"] {
        assert!(ends_in_call(&bytes(call)), "{call}");
    }
    assert!(!ends_in_call(&bytes("e8 01 02 03 04 90")));
}

#[test]
fn unwind_data_in_the_form_of_v8_is_read_if_it_fits_the_code() {
    // 16 bytes of code, which pushes rbp with its first byte.
    let mut unwind = UnwindData {
        eh_frame: bytes(
            "18 0 0 0  0 0 0 0  3 7a 4c 52 0 1 78 10  2 ff 1b  c 7 8 90 1  0 0 0 0
             14 0 0 0  20 0 0 0  cc ff ff ff  10 0 0 0  0  41 e 10 86 2  0 0",
        ),
        eh_frame_hdr: Vec::new(),
        eh_frame_offset: 16,
        mapped_size: 0,
    };
    let caller_sp = |unwind: &UnwindData, offset| match cfi::describe_jit(
        unwind,
        CODE,
        CODE + offset,
        &mut UnwindContext::new(),
    )? {
        Described::Caller(rule) => Some(rule.sp),
        Described::Outermost => None,
    };
    assert_eq!(caller_sp(&unwind, 0), Some(Value::Sum(Base::Sp, 8)));
    assert_eq!(caller_sp(&unwind, 9), Some(Value::Sum(Base::Sp, 16)));
    unwind.eh_frame_offset = 24;
    assert_eq!(caller_sp(&unwind, 9), None);
}

#[test]
fn the_chain_supplies_what_lies_beyond_the_copy() {
    let link = |next, return_address| ChainLink {
        next,
        return_address,
    };
    let user = UserState {
        bp: 0x9000,
        chain: vec![link(0xa000, 1), link(0xb000, 2)],
        ..UserState::default()
    };
    let stack = Stack::new(&user);
    let start = Registers {
        ip: 0,
        sp: 0x1000,
        bp: Some(user.bp),
    };
    let callers = std::iter::successors(Some(start), |it| Rule::FRAME_POINTER.apply(*it, &stack));
    let found: Vec<_> = callers.skip(1).map(|it| (it.ip, it.sp)).collect();
    assert_eq!(found, [(1, 0x9010), (2, 0xa010)]);
}

proptest::proptest! {
    #[test]
    fn any_bytes_can_be_inspected(code: Vec<u8>, offset in 0..128usize, is_interrupted: bool) {
        let site = Site { code: &code, offset, is_interrupted };
        for rule in site.exit().map(|exit| exit.rule).into_iter().chain(site.entry()) {
            // No return address lies in the dead part of the stack.
            proptest::prop_assert!(!matches!(rule.ip, Value::Load(Base::Sp, ..0, _)));
        }
    }
}
