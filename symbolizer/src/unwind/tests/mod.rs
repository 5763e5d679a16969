mod walks;

use gimli::UnwindContext;

use super::cfi::{self, Described};
use super::inspect::{Site, follows_call};
use super::rule::{Rule, SP, Value};
use super::stack::Stack;
use super::target::Conventions;
use super::text::Span;
use crate::event::{ChainLink, Excerpt, Register, Registers, UserState};
use crate::profile::UnwindData;

const CODE: u64 = 0x10_0000;

fn bytes(hex: &str) -> Vec<u8> {
    let byte = |digits| u8::from_str_radix(digits, 16).unwrap();
    hex.split_whitespace().map(byte).collect()
}

/// The caller's rsp, rip and rbp.
type Outline = Option<(Value, Value, Value)>;

fn outline(rule: Option<Rule>) -> Outline {
    rule.map(|rule| (rule.sp, rule.ip, rule.saved[0]))
}

/// For a return address at `rsp + slot`, with rbp saved at `rsp + bp` or untouched.
fn at_sp(slot: i32, bp: Option<i32>) -> Outline {
    let bp = bp.map_or(Value::SAME_BP, |at| Value::Load(SP, at, 0));
    outline(Some(Rule::returning(Value::Sum(SP, slot), bp)))
}

/// The place of the `|` in `hex`, and all its code, which is taken for one function.
fn site(hex: &str, is_interrupted: bool) -> (Site, Span<Vec<u8>>) {
    let (start, bytes) = (CODE, bytes(&hex.replace('|', " ")));
    let site = Site {
        ip: CODE + hex.split_once('|').unwrap().0.split_whitespace().count() as u64,
        is_interrupted,
        function: Some(CODE..CODE + bytes.len() as u64),
        conventions: Conventions::default(),
    };
    (site, Span { start, bytes })
}

/// The rules from the code ahead of the `|` and from the code before it.
fn rules(hex: &str, is_interrupted: bool) -> (Outline, Outline) {
    let (site, mut text) = site(hex, is_interrupted);
    let ahead = site.exits(&mut text).by_return;
    (outline(ahead), outline(site.entry(&mut text).rule))
}

#[test]
fn every_instruction_of_a_prologue_and_an_epilogue_has_its_rule() {
    let framed = outline(Some(Rule::FRAME_POINTER));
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
fn what_follows_a_call_that_never_returns_is_not_taken_for_its_caller() {
    for (code, is_interrupted) in [
        // The next function, with and without a frame pointer
        ("50 ff d0|55 48 89 e5 5d c3", false),
        ("50|ff d0 55 48 89 e5 5d c3", true),
        ("50 ff d0|53 ff d0 5b c3", false),
        // The end of Go's morestack: call newstack; call abort; ret
        ("ff d0|ff d1 c3", false),
    ] {
        assert_eq!(rules(code, is_interrupted).0, None, "{code}");
    }
}

#[test]
fn rbp_as_a_pointer_to_a_local_is_no_frame_pointer() {
    // push rbp; sub rsp, 32; mov rbp, rsp; add rsp, 32; pop rbp; ret
    let rules = rules("55 48 83 ec 20|48 89 e5 48 83 c4 20 5d c3", true);
    assert_eq!(rules, (at_sp(40, Some(32)), at_sp(40, None)));
}

#[test]
fn a_stack_pointer_that_is_kept_in_another_register_is_followed() {
    // and rsp, -32; mov rsp, r9; ret
    let (sp, ip, _) = rules("|48 83 e4 e0 4c 89 cc c3", true).0.unwrap();
    let r9 = Value::same(Register(9));
    assert_eq!((sp, ip), (r9.plus(8), r9.load()));
}

#[test]
fn a_frame_that_a_callee_builds_is_not_taken_for_none() {
    assert_eq!(rules("ff d0 90|eb fe", true), (None, None));
}

#[test]
fn a_call_is_linked_only_if_the_prologue_has_run() {
    let rule = |code| {
        let (site, mut text) = site(code, false);
        outline(site.inspect(&mut text).map(|(rule, _)| rule))
    };
    let framed = outline(Some(Rule::FRAME_POINTER));
    // As in Go: jbe grow; push rbp; mov rbp, rsp; call rax; pop rbp; ret; grow: call rcx; jmp start
    assert_eq!(rule("76 08 55 48 89 e5 ff d0|5d c3 ff d1 eb f2"), framed);
    assert_eq!(
        rule("76 08 55 48 89 e5 ff d0 5d c3 ff d1|eb f2"),
        at_sp(0, None)
    );
    // jbe fail; push rbp; mov rbp, rsp; jmp body; fail: push rax; call rcx; body: call rax; pop rbp; ret
    assert_eq!(rule("76 06 55 48 89 e5 eb 03 50 ff d1 ff d0|5d c3"), framed);
}

#[test]
fn calls_of_any_length_are_recognised() {
    let ends_in_call = |hex| {
        let (site, mut text) = site(&format!("{hex}|"), false);
        follows_call(&mut text, site.ip)
    };
    for call in ["90 e8 01 02 03 04", "ff d1", "41 ff 95 f0 4e 00 00"] {
        assert_eq!(ends_in_call(call), Some(true), "{call}");
    }
    assert_eq!(ends_in_call("e8 01 02 03 04 90"), Some(false));
    assert_eq!(ends_in_call(""), None);
}

#[test]
fn an_expression_may_index_the_stack_by_a_register() {
    // As in OpenSSL's bn_mul_mont: the CFA is the word at rsp + 8 + r9 * 8, plus 8.
    let eh_frame = bytes(
        "14 0 0 0  0 0 0 0  1 7a 52 0 1 78 10 1  1b c 7 8 90 1 0 0
         1c 0 0 0  1c 0 0 0  e0 ff ff ff  10 0 0 0  0  f a 77 8 79 0 38 1e 22 6 23 8  0 0 0",
    );
    let described = cfi::describe(&eh_frame, CODE, CODE, CODE + 1, &mut UnwindContext::new());
    let Some(Described::Caller(rule)) = described else {
        panic!("{described:?}");
    };
    let words: [u64; 6] = [0, 0, 0, 0x1028, 0, 77];
    let (start, bytes) = (0x1000, bytemuck::bytes_of(&words).into());
    let user = UserState {
        stack: vec![Excerpt { start, bytes }],
        ..UserState::default()
    };
    let mut registers = Registers::of_stack(0x1000, None);
    registers.set(Register(9), Some(2));
    let caller = rule.apply(&registers, &Stack::new(&user)).unwrap();
    assert_eq!(
        (caller.ip, caller.registers.get(Register::RSP)),
        (77, Some(0x1030))
    );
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
    assert_eq!(caller_sp(&unwind, 0), Some(Value::Sum(SP, 8)));
    assert_eq!(caller_sp(&unwind, 9), Some(Value::Sum(SP, 16)));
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
        chain_start: 0x9000,
        chain: vec![link(0xa000, 1), link(0xb000, 2)],
        ..UserState::default()
    };
    let stack = Stack::new(&user);
    let step = |registers: &Registers| Rule::FRAME_POINTER.apply(registers, &stack).ok();
    let first = step(&Registers::of_stack(0x1000, Some(0x9000)));
    let callers = std::iter::successors(first, |it| step(&it.registers));
    let found: Vec<_> = callers
        .map(|it| (it.ip, it.registers.get(Register::RSP).unwrap()))
        .collect();
    assert_eq!(found, [(1, 0x9010), (2, 0xa010)]);
}

proptest::proptest! {
    #[test]
    fn any_bytes_can_be_inspected(bytes: Vec<u8>, ip in 0..128u64, is_interrupted: bool) {
        let function = Some(0..bytes.len() as u64);
        let site = Site { ip, is_interrupted, function, conventions: Conventions::default() };
        if let Some((rule, _)) = site.inspect(&mut Span { start: 0, bytes }) {
            // No return address lies in the dead part of the stack.
            proptest::prop_assert!(!matches!(rule.ip, Value::Load(SP, ..0, _)));
        }
    }
}
