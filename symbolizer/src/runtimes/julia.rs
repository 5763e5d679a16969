//! Julia.

use super::command_line::CommandLine;
use super::name::{JitName, Tier, trailing_number};
use super::runtime::{FramePointers, Runtime, is_one_of};
use super::variables::Variables;

pub(super) static JULIA: Runtime = Runtime {
    command_line: Some(CommandLine {
        naming: "-m --module",
        valued: "-t --threads -p --procs -J --sysimage -L --load -C --cpu-target",
        plain: "",
        inline: "-e --eval -E --print",
        extensions: "jl",
    }),
    is_program: |name| is_one_of(name, &["julia"]),
    libraries: &["libjulia"],
    variables: Some(Variables {
        names: &["ENABLE_JITPROFILING"],
        value: "1",
        choices: &[],
    }),
    split_ambiguous: split,
    frame_pointers: FramePointers::Kept,
    ..Runtime::new("Julia", "set ENABLE_JITPROFILING=1")
};

/// `CONVENTION_FUNCTION_SERIAL`. Nothing in it tells a function's methods from recompilations of
/// one method, so they all count as the function. Wrappers keep their prefix.
fn split(name: &str) -> Option<JitName<'_>> {
    let (unnumbered, _) = trailing_number(name, '_')?;
    match unnumbered.split_once('_')? {
        ("julia" | "japi1" | "japi3", function) => Some(JitName::new(function)),
        ("jfptr" | "jlcapi", _) => Some(JitName::new(unnumbered).in_tier(Tier::STUB)),
        _ => None,
    }
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        Some(&JULIA),
        &[
            ("julia_hot_a_66", "hot_a|||"),
            ("japi1_hot_a_70", "hot_a|||"),
            ("julia_step_2_66", "step_2|||"),
            ("julia_#sprint#452_22", "#sprint#452|||"),
            ("jfptr_hot_a_67", "jfptr_hot_a|||stub"),
            ("other_f_1", "other_f_1|||"),
        ],
    );
}
