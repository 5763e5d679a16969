//! Which stacks are whole, by one rule for every profiler.

use std::fmt;

use super::frame::{Frame, Place};
use super::samples::Stacks;

/// The functions in which a thread's or a goroutine's stack begins.
const ROOTS: &[&str] = &[
    "main",
    "__libc_start_call_main",
    "start_thread",
    "clone",
    "clone3",
    "runtime.goexit",
    "runtime.rt0_go",
    "runtime.clone",
    "runtime.mstart",
    // These two leave a goroutine for the top of its thread's own stack.
    "runtime.mcall",
    "runtime.morestack",
];

/// The code at an entry point is this short. The dynamic linker's has no symbol with a size.
const ENTRY_BYTES: u64 = 64;

fn is_root(place: &Place) -> bool {
    let name = place.name().trim_end_matches(".abi0");
    let name = name.trim_start_matches("__GI_");
    let entry = place.binary.entry;
    ROOTS.contains(&name)
        || name.starts_with("__libc_start_main")
        || name.starts_with("__clone")
        || (entry != 0 && (entry..entry + ENTRY_BYTES).contains(&place.address))
}

/// Whether its outermost frame in any binary is a root. perf often adds a word or two beyond the
/// root, which are not held against it. jitsym's would be impossible edges.
pub(super) fn is_whole(stack: &[Frame]) -> bool {
    let outermost = stack.iter().rev().find_map(|frame| match frame {
        Frame::Native(place) => Some(place),
        _ => None,
    });
    outermost.is_some_and(is_root)
}

/// How many of a profiler's samples have a whole stack.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub whole: usize,
    pub total: usize,
}

impl Share {
    pub(super) fn of(stacks: &Stacks) -> Self {
        let whole = stacks.iter().filter(|stack| is_whole(stack)).count();
        let total = stacks.len();
        Self { whole, total }
    }

    pub(super) fn ratio(self) -> f64 {
        self.whole as f64 / self.total.max(1) as f64
    }

    /// Two profilers sample at different moments, so equal shares differ by chance. This allows four
    /// standard errors of the difference, which equal profilers exceed once in 30,000 runs.
    pub(super) fn is_as_good_as(self, other: Self) -> bool {
        let pooled = (self.whole + other.whole) as f64 / (self.total + other.total) as f64;
        let weight = 1.0 / self.total as f64 + 1.0 / other.total as f64;
        self.ratio() >= other.ratio() - 4.0 * (pooled * (1.0 - pooled) * weight).sqrt()
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1}%", 100.0 * self.ratio())
    }
}

#[test]
fn a_share_may_trail_by_chance_and_no_further() {
    let of_3000 = |whole| Share { whole, total: 3000 };
    assert!(of_3000(3000).is_as_good_as(of_3000(3000)));
    assert!(of_3000(2990).is_as_good_as(of_3000(3000)));
    assert!(!of_3000(2970).is_as_good_as(of_3000(3000)));
}
