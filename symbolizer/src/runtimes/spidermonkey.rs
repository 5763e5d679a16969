//! SpiderMonkey: Firefox, GNOME Shell and other programs that embed it.

use super::name::{JitName, Tier, strip_tier};
use super::runtime::{FramePointers, Runtime, is_one_of};
use super::script;

pub(super) static SPIDERMONKEY: Runtime = Runtime {
    is_program: |name| is_one_of(name, &["firefox", "firefox-bin", "firefox-esr"]),
    libraries: &["libxul.so", "libmozjs"],
    split_unmistakable: split,
    frame_pointers: FramePointers::Kept,
    ..Runtime::new(
        "SpiderMonkey",
        "set IONPERF=func and PERF_SPEW_DIR to a directory that it may write to, \
         in a build with perf support",
    )
};

const TIERS: &[(&str, Tier)] = &[
    ("Interpreter: ", Tier::INTERPRETER),
    ("Baseline: ", Tier::baseline("baseline")),
    ("Ion: ", Tier::optimized("ion")),
];

const STUBS: &[&str] = &["BaselineIC: ", "IonIC: ", "Trampoline: ", "VMWrapper: "];

/// `TIER: FUNCTION (FILE:LINE:COLUMN)`, or `TIER: FILE:LINE:COLUMN` for code with no name.
fn split(name: &str) -> Option<JitName<'_>> {
    if STUBS.iter().any(|start| name.starts_with(start)) {
        return Some(JitName::new(name).in_tier(Tier::STUB));
    }
    let (tier, text) = strip_tier(name, TIERS)?;
    let (function, place) = match text.strip_suffix(')') {
        Some(text) => text.split_once(" (")?,
        None => ("", text),
    };
    let (file, position) = script::strip_position(place)?;
    Some(script::function_at(function, file, position).in_tier(tier))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        None,
        &[
            ("Baseline: f (/a.js:3:9)", "f|/a.js|3|baseline"),
            ("Ion: f (/a (1).js:3:9)", "f|/a (1).js|3|ion"),
            ("Ion: /a.js:3:9", "(anonymous, column 9)|/a.js|3|ion"),
            ("IonIC: GetProp", "IonIC: GetProp|||stub"),
            ("Ion: charge", "Ion: charge|||"),
        ],
    );
}
