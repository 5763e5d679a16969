//! The Dart VM. Code compiled ahead of time is native code.

use super::name::{JitName, Tier};
use super::runtime::{FramePointers, Runtime, is_one_of};

pub(super) static DART: Runtime = Runtime {
    is_program: |name| is_one_of(name, &["dart", "dartvm"]),
    split_ambiguous: split,
    frame_pointers: FramePointers::Kept,
    ..Runtime::new("Dart", "run dart with --generate-perf-events-symbols")
};

fn split(name: &str) -> Option<JitName<'_>> {
    let (function, tier) = match name.strip_prefix('*') {
        Some(function) => (function, Tier::optimized("optimized")),
        None if name.starts_with("[Stub]") => (name, Tier::STUB),
        None => (name, Tier::baseline("unoptimized")),
    };
    Some(JitName::new(function).in_tier(tier))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        Some(&DART),
        &[
            ("*a.dart_::_f", "a.dart_::_f|||optimized"),
            ("a.dart_::_f", "a.dart_::_f|||unoptimized"),
            ("[Stub] Allocate", "[Stub] Allocate|||stub"),
        ],
    );
}
