//! JavaScriptCore: Bun and WebKit.

use super::command_line::CommandLine;
use super::name::{JitName, Tier, strip_tier};
use super::runtime::{FramePointers, Runtime, is_one_of};
use super::script;

pub(super) static BUN: Runtime = Runtime {
    command_line: Some(CommandLine {
        naming: "",
        valued: "-r --preload -c --config --cwd",
        plain: "",
        inline: "-e --eval -p --print",
        extensions: "js mjs ts tsx",
    }),
    is_program: |name| is_one_of(name, &["bun", "bun-profile", "bun.exe"]),
    frame_pointers: FramePointers::Kept,
    ..Runtime::new("Bun", "set BUN_JSC_useJITDump=1")
};

/// It holds the name syntax for both, which is tried whatever the runtime.
pub(super) static JAVASCRIPTCORE: Runtime = Runtime {
    is_program: |name| name == "jsc",
    libraries: &["libjavascriptcoregtk", "libJavaScriptCore", "libWPEWebKit"],
    split_unmistakable: split,
    frame_pointers: FramePointers::Kept,
    ..Runtime::new("JavaScriptCore", "set JSC_useJITDump=1")
};

const TIERS: &[(&str, Tier)] = &[
    ("Baseline: ", Tier::baseline("baseline")),
    ("DFG: ", Tier::optimized("dfg")),
    ("FTL: ", Tier::optimized("ftl")),
    ("WasmBBQ: ", Tier::baseline("bbq")),
    ("WasmOMG: ", Tier::optimized("omg")),
];

/// `JSC-KIND: FUNCTION`, with or without a position. Kinds that are not tiers are glue.
fn split(name: &str) -> Option<JitName<'_>> {
    let rest = name.strip_prefix("JSC-")?;
    let Some((tier, text)) = strip_tier(rest, TIERS) else {
        return rest
            .contains(": ")
            .then(|| JitName::new(name).in_tier(Tier::STUB));
    };
    let parts = script::split_spaced(text).unwrap_or_else(|| JitName::new(text));
    Some(parts.in_tier(tier))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        None,
        &[
            ("JSC-Baseline: f#AbCdEf", "f#AbCdEf|||baseline"),
            ("JSC-FTL: f#AbCdEf", "f#AbCdEf|||ftl"),
            ("JSC-DFG: f /a.js:3:9", "f|/a.js|3|dfg"),
            ("JSC-InlineCache: get", "JSC-InlineCache: get|||stub"),
        ],
    );
}
