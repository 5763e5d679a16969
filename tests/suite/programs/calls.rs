//! Judges call edges by the machine code.
//!
//! A return address must follow a call. In a binary, a call whose target is known must also
//! [lead](super::reach) to the callee. JITs patch their calls, so their targets prove nothing.

use std::collections::HashMap;

use iced_x86::{Instruction, Mnemonic};

use super::edges::{Edges, Verdict};
use super::frame::{Binaries, Frame, Place};
use super::reach::{Reach, decode};
use super::samples::Stacks;

/// `mov rax, 15; syscall`, to which a signal handler returns.
const SIGRETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
const INT3: u8 = 0xcc;
const LONGEST_INSTRUCTION: u64 = 15;

/// Callers whose return addresses a runtime pushes by hand.
const PUSHED_CALLERS: &[&str] = &[
    "runtime.goexit.abi0",
    "runtime.systemstack_switch.abi0",
    // HotSpot's interpreter pushes the address of a return entry, and jumps.
    "Interpreter",
];

/// Callees that can seem to be called from anywhere.
const INJECTED_CALLEES: &[&str] = &[
    "runtime.asyncPreempt",
    "runtime.sigpanic",
    "runtime.morestack",
    // Lazy binding runs between a PLT stub and its target.
    "_dl_runtime_resolve",
    // HotSpot's stubs put the address of an exception's handler in place of their return address.
    "C1 Runtime handle_exception",
    "C1 Runtime forward_exception",
];

pub(super) fn check(stacks: &Stacks, binaries: &Binaries) -> Edges {
    let mut reach = Reach::new(binaries);
    let mut distinct = HashMap::new();
    for stack in stacks {
        for pair in stack.windows(2) {
            let (callee, caller) = (&pair[0], &pair[1]);
            let function = callee.place().map(|it| it.function().unwrap_or(it.clone()));
            let key = (
                function.map(|function| function.id()),
                caller.place().map(Place::id),
                matches!(caller, Frame::Stray(_)),
                callee.place().is_some_and(is_signal_frame),
            );
            distinct.entry(key).or_insert((callee, caller, 0)).2 += 1;
        }
    }
    let mut edges = Edges::default();
    for (callee, caller, count) in distinct.into_values() {
        let describe = || format!("{caller} {} -> {callee}", bytes_before_return(caller));
        edges.add(judge(&mut reach, caller, callee), count, describe);
    }
    edges
}

fn bytes_before_return(caller: &Frame) -> String {
    let code = caller
        .place()
        .and_then(|site| site.binary.code_at(site.address.checked_sub(7)?).get(..8));
    format!("{:02x?}", code.unwrap_or_default())
}

fn is_signal_frame(place: &Place) -> bool {
    let is_at = |address| place.binary.code_at(address).starts_with(SIGRETURN);
    // The frame is a caller, or else a leaf before, between or after the two instructions.
    [1, 0, -7, -9]
        .into_iter()
        .any(|step| is_at(place.address.wrapping_add_signed(step)))
}

/// V8's deoptimizer builds frames that return to the first instruction of a builtin. The byte before
/// that is padding.
fn is_resumed_by_v8(site: &Place) -> bool {
    let starts = |it: &Place| {
        it.name().starts_with("Builtins_") && it.at(it.address - 1).name() != it.name()
    };
    let is_padding = site.binary.code_at(site.address).first() == Some(&INT3);
    starts(site) || (is_padding && starts(&site.at(site.address + 1)))
}

/// V8's prologue enters a function's code anew by pushing its address, and returning.
fn is_entered_by_v8(site: &Place, callee: &Place) -> bool {
    callee.name() == "Builtins_BaselineOutOfLinePrologue"
        && site.at(site.address - 1).name() != site.name()
}

/// HotSpot deoptimizes a frame by making it return to a stub, which pushes its own address and jumps.
fn is_deopt_handler(site: &Place) -> bool {
    use Mnemonic::{Call, Jmp, Lea, Mov, Push, Sub};
    // jitsym gives the stub's first byte, or the one before it if it has not read the code.
    [0, 1].into_iter().any(|step| {
        let stub = site.at(site.address + step);
        let mut code = decode(&stub);
        let mnemonics = [(); 3].map(|()| code.decode().mnemonic());
        matches!(mnemonics, [Mov | Lea, Push, Jmp] | [Call, Sub, Jmp])
    })
}

fn judge(reach: &mut Reach<'_>, caller: &Frame, callee: &Frame) -> Verdict {
    let site = match caller {
        Frame::Stray(_) => return Verdict::Impossible("the caller is not code"),
        Frame::Opaque => return Verdict::Unchecked,
        Frame::Native(site) | Frame::Jit(site) => site,
    };
    let is_injected = |callee: &Place| {
        is_signal_frame(callee)
            || INJECTED_CALLEES
                .iter()
                .any(|it| callee.name().starts_with(it))
    };
    // Newer versions of V8 fill deoptimized code with `int3`, perhaps before jitsym copies it.
    let last_byte = site.binary.code_at(site.address).first();
    let is_unread = matches!(caller, Frame::Jit(_)) && matches!(last_byte, None | Some(&INT3));
    if is_unread
        || is_signal_frame(site)
        || PUSHED_CALLERS.contains(&site.name())
        || is_resumed_by_v8(site)
        || callee.place().is_some_and(|it| is_entered_by_v8(site, it))
        || (matches!(caller, Frame::Jit(_)) && is_deopt_handler(site))
        || callee.place().is_some_and(is_injected)
    {
        return Verdict::Unchecked;
    }
    let mut verdict = Verdict::Impossible("no call is before the return address");
    for call in calls_ending_at(site) {
        let targets = matches!(caller, Frame::Native(_)).then(|| reach.targets(site, &call));
        let is_reached = match (targets.flatten(), callee) {
            (Some(targets), Frame::Native(callee) | Frame::Jit(callee)) => {
                reach.leads_to(targets, callee)
            }
            _ => None,
        };
        match is_reached {
            Some(true) => return Verdict::Confirmed,
            None => verdict = Verdict::Plausible,
            Some(false) if verdict == Verdict::Plausible => {}
            Some(false) => verdict = Verdict::Impossible("the call leads elsewhere"),
        }
    }
    verdict
}

/// x86 code cannot be read backwards with certainty, so this gives each call that could end there.
fn calls_ending_at(last_byte: &Place) -> impl Iterator<Item = Instruction> {
    (1..LONGEST_INSTRUCTION).filter_map(|before| {
        let call = decode(&last_byte.at(last_byte.address.checked_sub(before)?)).decode();
        let is_call = call.mnemonic() == Mnemonic::Call;
        (is_call && call.next_ip() == last_byte.address + 1).then_some(call)
    })
}

#[test]
fn false_callers_are_told_from_true_ones() {
    jitsym_tests::require!(root, "gcc");
    let lab = jitsym_tests::Lab::new();
    let functions = [
        ("direct", "call leaf"),
        ("by_tail", "call tail"),
        ("by_plt", "call exported@PLT"),
        ("indirect", "call *%rax"),
        ("no_call", "mov $1, %eax"),
        ("by_got", "call like_switch"),
        (
            "like_switch",
            "movslq %esi, %rsi; add %rsi, %rdi; jmp *exported@GOTPCREL(%rip)",
        ),
        ("tail", "jmp leaf"),
        ("leaf", "ret"),
        ("exported", "ret"),
    ];
    let source = functions.map(|(name, code)| {
        format!(".type {name}, @function\n{name}: {code}\n.size {name}, . - {name}\n")
    });
    lab.write("calls.s", format!(".globl exported\n{}", source.concat()));
    lab.shell("gcc -shared -nostdlib -Wa,--noexecstack -o calls.so calls.s");
    let mut binaries = Binaries::default();
    let binary = binaries.open(&lab.path("calls.so").to_string_lossy());
    let binary = binary.expect("it is an ELF file");
    let end_of = |name| {
        let address = (0..0x2000).rfind(|&address| binary.name_at(address) == name);
        let (binary, address) = (binary.clone(), address.expect("the function is there"));
        Frame::Native(Place { binary, address })
    };
    let elsewhere = Verdict::Impossible("the call leads elsewhere");
    let no_call = Verdict::Impossible("no call is before the return address");
    for (caller, callee, expected) in [
        ("direct", "leaf", Verdict::Confirmed),
        ("by_tail", "leaf", Verdict::Confirmed),
        ("by_plt", "exported", Verdict::Confirmed),
        ("by_got", "exported", Verdict::Confirmed),
        ("indirect", "leaf", Verdict::Plausible),
        ("direct", "tail", elsewhere),
        ("by_tail", "exported", elsewhere),
        ("by_plt", "leaf", elsewhere),
        ("no_call", "leaf", no_call),
    ] {
        let verdict = judge(&mut Reach::new(&binaries), &end_of(caller), &end_of(callee));
        assert_eq!(verdict, expected, "{caller} -> {callee}");
    }
}
