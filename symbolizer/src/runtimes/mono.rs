//! Mono.

use super::command_line::CommandLine;
use super::name::{JitName, Tier};
use super::runtime::{Runtime, is_one_of};

pub(super) static MONO: Runtime = Runtime {
    command_line: Some(CommandLine {
        naming: "",
        valued: "--config",
        plain: "",
        inline: "",
        extensions: "exe",
    }),
    is_program: |name| is_one_of(name, &["mono", "mono-sgen", "mono-boehm"]),
    libraries: &[
        "libmonosgen-",
        "libmonoboehm-",
        "libmonobdwgc-",
        "libmono-2",
    ],
    split_ambiguous: split,
    respells: |map_name, dump_name| bare_method(map_name) == Some(dump_name),
    ..Runtime::new("Mono", "run mono with --jitmap")
};

/// The map has `TYPE:METHOD (PARAMETERS)`. The dump has the method alone, which many types share.
fn split(name: &str) -> Option<JitName<'_>> {
    let tier = name.starts_with("(wrapper ").then_some(Tier::STUB);
    let is_bare = bare_method(name).is_none();
    Some(JitName::new(name).in_tier(tier).shared_if(is_bare))
}

fn bare_method(full_name: &str) -> Option<&str> {
    let (qualified, _) = full_name.strip_suffix(')')?.rsplit_once(" (")?;
    Some(qualified.rsplit_once(':')?.1)
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        Some(&MONO),
        &[
            ("A:Run (int,int)", "A:Run (int,int)|||"),
            ("Run", "Run||||shared"),
            (
                "(wrapper alloc) A:New ()",
                "(wrapper alloc) A:New ()|||stub",
            ),
        ],
    );
}
