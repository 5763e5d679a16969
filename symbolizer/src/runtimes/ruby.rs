//! Ruby's YJIT and ZJIT.

use super::command_line::CommandLine;
use super::name::{JitName, Tier, strip_tier, trailing_number};
use super::runtime::{Runtime, is_one_of};

pub(super) static RUBY: Runtime = Runtime {
    command_line: Some(CommandLine {
        naming: "",
        valued: "-I -r -C -E",
        plain: "-w --yjit*",
        inline: "-e",
        extensions: "rb",
    }),
    interpreter_loops: &["vm_exec_core"],
    is_program: |name| is_one_of(name, &["ruby"]),
    libraries: &["libruby"],
    switches: &["--yjit-perf"],
    whole_stacks: Some("run ruby with --yjit-perf, which keeps frame pointers"),
    split_unmistakable: split,
    ..Runtime::new(
        "Ruby",
        "run ruby with --yjit --yjit-perf, or with --zjit --zjit-perf",
    )
};

const TIERS: &[(&str, Tier)] = &[
    ("[JIT] ", Tier::optimized("yjit")),
    ("zjit::", Tier::optimized("zjit")),
    ("ZJIT: ", Tier::optimized("zjit")),
];

/// `METHOD@FILE:LINE`, after the prefix of its compiler.
fn split(name: &str) -> Option<JitName<'_>> {
    let (tier, text) = strip_tier(name, TIERS)?;
    if text.starts_with("ZJIT ") && !text.contains('@') {
        return Some(JitName::new(text).in_tier(Tier::STUB));
    }
    let (head, line) = trailing_number(text, ':')?;
    let (at, _) = head.match_indices('@').find(|(at, _)| {
        // The unary operators `+@` and `-@` end in the separator.
        head.get(at + 1..)
            .is_some_and(|file| !file.starts_with('@'))
    })?;
    let parts = JitName::new(head.get(..at)?).at(head.get(at + 1..)?, Some(line));
    Some(parts.in_tier(tier))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        None,
        &[
            ("[JIT] f@/a.rb:2", "f|/a.rb|2|yjit"),
            ("zjit::f@/a.rb:2", "f|/a.rb|2|zjit"),
            ("ZJIT: block in f@/a.rb:3", "block in f|/a.rb|3|zjit"),
            ("[JIT] -@@/ruby@3/a.rb:2", "-@|/ruby@3/a.rb|2|yjit"),
            (
                "zjit::ZJIT entry trampoline",
                "ZJIT entry trampoline|||stub",
            ),
            ("[JIT] gen_send", "[JIT] gen_send|||"),
        ],
    );
}
