//! QEMU's translator, TCG.

mod guest;
mod watcher;

pub(crate) use self::guest::Guest;
pub(crate) use self::watcher::GuestWatcher;
use super::name::{JitName, Tier};
use super::runtime::{FramePointers, Runtime};
use super::variables::Variables;

pub(super) static QEMU: Runtime = Runtime {
    is_program: |name| is_system_mode(name) || is_user_mode_qemu(name),
    // rbp points to the guest CPU's state.
    frame_pointers: FramePointers::Absent,
    whole_stacks: Some(
        "QEMU keeps the guest's calls off the host's stack, so guest callers cannot be found",
    ),
    // Only user mode reads it.
    variables: Some(Variables {
        names: &["QEMU_PERFMAP"],
        value: "1",
        choices: &["QEMU_JITDUMP", "-perfmap", "-jitdump"],
    }),
    split_unmistakable: split_guest_name,
    split_ambiguous: split,
    respells: |map_name, dump_name| {
        symbol(map_name) == Some(symbol(dump_name).unwrap_or(dump_name))
    },
    ..Runtime::new("QEMU", "run QEMU with -perfmap or -jitdump (8.0 or later)")
};

/// The programs named `qemu-*` that emulate nothing.
const TOOLS: &[&str] = &[
    "bridge", "edid", "ga", "img", "io", "keymap", "nbd", "pr", "storage", "vmsr",
];

/// QEMU cuts `SYMBOL+0xOFFSET` at this many bytes.
const LONGEST_NAME: usize = 63;

fn is_system_mode(program: &str) -> bool {
    program.starts_with("qemu-system-") || program == "qemu-kvm"
}

/// Whether `program` emulates one other, whose ELF file can name guest addresses.
pub(crate) fn is_user_mode_qemu(program: &str) -> bool {
    let word = program
        .strip_prefix("qemu-")
        .and_then(|rest| rest.split('-').next());
    word.is_some_and(|word| !TOOLS.contains(&word)) && !is_system_mode(program)
}

/// The address in `guest-0xADDRESS`, or in the older `TB virt:0xADDRESS`.
pub(crate) fn guest_address(name: &str) -> Option<u64> {
    let digits = match name.strip_prefix("TB virt:0x") {
        Some(rest) => rest.split([' ', ',']).next()?,
        None => name.strip_prefix("guest-0x")?,
    };
    hexadecimal(digits)
}

/// The name for code that QEMU announced as `written`, and that lies in the guest's `function`.
pub(crate) fn guest_name(function: &str, written: &str) -> String {
    format!("{function} [{written}]")
}

fn split_guest_name(name: &str) -> Option<JitName<'_>> {
    let (function, written) = name.strip_suffix(']')?.rsplit_once(" [")?;
    guest_address(written).map(|_| JitName::new(function))
}

fn hexadecimal(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16)
        .ok()
        .filter(|_| !digits.starts_with('+'))
}

/// The symbol in `SYMBOL+0xOFFSET`.
fn symbol(name: &str) -> Option<&str> {
    let (symbol, offset) = name.rsplit_once('+')?;
    let is_cut = name.len() == LONGEST_NAME && "0x".starts_with(offset);
    (is_cut || offset.strip_prefix("0x").and_then(hexadecimal).is_some()).then_some(symbol)
}

fn split(name: &str) -> Option<JitName<'_>> {
    if name == "tcg-prologue-buffer" {
        return Some(JitName::new(name).in_tier(Tier::STUB));
    }
    symbol(name).map(JitName::new)
}

#[cfg(test)]
#[test]
fn guest_addresses_are_read() {
    for (name, address) in [
        ("guest-0x400128", Some(0x40_0128)),
        ("TB virt:0xffffffff81000000", Some(0xffff_ffff_8100_0000)),
        ("guest-0x", None),
        ("guest-0x+1", None),
        ("guest-0x10000000000000000", None),
        ("main+0x10", None),
    ] {
        assert_eq!(guest_address(name), address, "{name}");
    }
}

#[cfg(test)]
#[test]
fn an_offset_that_was_cut_is_dropped() {
    let function = "f".repeat(61);
    assert_eq!(symbol(&format!("{function}+0")), Some(&*function));
    assert_eq!(symbol("f+0"), None);
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        Some(&QEMU),
        &[
            ("main", "main|||"),
            ("main+0x1c", "main|||"),
            ("hot_a [guest-0x400128]", "hot_a|||"),
            ("f(int [2]) [TB virt:0x10]", "f(int [2])|||"),
            ("operator+", "operator+|||"),
            ("guest-0x400128", "guest-0x400128|||"),
            ("tcg-prologue-buffer", "tcg-prologue-buffer|||stub"),
        ],
    );
}
