//! Marks each of the test JIT's samples right, wrong or unnamed.
//!
//! Generation 7 of its code is only ever called through the native function `caller_07`, so the
//! stack says what the JIT frame beneath it must be.

use std::collections::BTreeMap;
use std::fmt;

use crate::profile::Stack;

/// Fewer samples than this say too little about a generation.
const ENOUGH: u64 = 5;

/// Holds stacks, and the names that differ from the JIT's default.
pub struct Judge {
    stacks: Vec<Stack>,
    names: BTreeMap<u32, String>,
}

/// The marks.
#[derive(Default)]
pub struct Verdict {
    right: BTreeMap<u32, u64>,
    /// By generation, where the caller is known, and reason.
    unnamed: BTreeMap<(Option<u32>, String), u64>,
    /// Samples whose stack was cut at the leaf. Nothing shows their name to be right or wrong, so
    /// they count as not named.
    callerless: u64,
    wrong: Vec<Stack>,
}

fn generation_of(frame: &str) -> Option<u32> {
    frame.strip_prefix("caller_")?.parse().ok()
}

fn reason_of(frame: &str) -> Option<&str> {
    frame.strip_prefix("[unknown: ")?.strip_suffix(']')
}

impl Judge {
    /// A judge that expects `gen_07` beneath `caller_07`.
    pub fn new(stacks: Vec<Stack>) -> Self {
        let names = BTreeMap::new();
        Self { stacks, names }
    }

    /// Expects `name` for `generation`.
    pub fn naming(mut self, generation: u32, name: &str) -> Self {
        self.names.insert(generation, name.to_owned());
        self
    }

    /// Marks the samples, and asserts that none is wrong.
    #[track_caller]
    pub fn verdict(&self) -> Verdict {
        let verdict = self.mark();
        assert!(verdict.wrong.is_empty(), "wrong names\n{verdict}");
        verdict
    }

    /// Asserts that no sample is wrong, that 99% are named, and that each of `generations` is seen.
    #[track_caller]
    pub fn assert_right(&self, generations: impl IntoIterator<Item = u32>) {
        let verdict = self.verdict();
        verdict.assert_named(0.99);
        verdict.assert_seen(generations);
    }

    pub(crate) fn mark(&self) -> Verdict {
        let mut verdict = Verdict::default();
        for stack in &self.stacks {
            let mut frames = stack.user_frames();
            let in_kernel = frames.len() < stack.frames.len();
            frames.retain(|frame| *frame != "enter_jit");
            let mut callers = frames.iter().enumerate();
            let caller = callers.find_map(|(at, frame)| Some((at, generation_of(frame)?)));
            let mut unnamed = |generation, reason: &str| {
                let key = (generation, reason.to_owned());
                *verdict.unnamed.entry(key).or_default() += stack.count;
            };
            let Some((at, generation)) = caller else {
                // An unnamed leaf that lost its caller still counts. A reason for native code goes
                // on to name a file, and inside exec the user registers mean nothing.
                match frames.last().and_then(|leaf| reason_of(leaf)) {
                    _ if matches!(frames[..], [leaf] if self.is_jit_name(leaf)) => {
                        verdict.callerless += stack.count
                    }
                    _ if frames.iter().any(|frame| self.is_jit_name(frame)) => {
                        verdict.wrong.push(stack.clone());
                    }
                    Some(reason) if !reason.contains(' ') && !in_kernel => unnamed(None, reason),
                    _ => {}
                }
                continue;
            };
            let default = format!("gen_{generation:02}");
            match frames[at + 1..] {
                [] => {}
                [leaf] if leaf == self.names.get(&generation).unwrap_or(&default) => {
                    *verdict.right.entry(generation).or_default() += stack.count;
                }
                [leaf] if let Some(reason) = reason_of(leaf) => unnamed(Some(generation), reason),
                _ => verdict.wrong.push(stack.clone()),
            }
        }
        verdict
    }

    fn is_jit_name(&self, frame: &str) -> bool {
        frame.starts_with("gen_")
            || frame.starts_with("filler_")
            || self.names.values().any(|name| name == frame)
    }
}

impl Verdict {
    /// How many samples of `generation` have its name.
    pub fn right(&self, generation: u32) -> u64 {
        self.right.get(&generation).copied().unwrap_or(0)
    }

    /// How many samples of `generation` have no name for `reason`.
    pub fn unnamed(&self, generation: u32, reason: &str) -> u64 {
        let key = (Some(generation), reason.to_owned());
        self.unnamed.get(&key).copied().unwrap_or(0)
    }

    pub(crate) fn has_seen(&self, generation: u32) -> bool {
        self.right(generation) >= ENOUGH
    }

    /// Asserts that each of `generations` has its name in several samples.
    #[track_caller]
    pub fn assert_seen(&self, generations: impl IntoIterator<Item = u32>) {
        for generation in generations {
            let seen = self.has_seen(generation);
            assert!(seen, "generation {generation} is missing\n{self}");
        }
    }

    /// Asserts that at least `share` of the JIT samples are named.
    #[track_caller]
    pub fn assert_named(&self, share: f64) {
        let right = self.right.values().sum::<u64>() as f64;
        let all = right + (self.unnamed.values().sum::<u64>() + self.callerless) as f64;
        let enough = right > 0.0 && right >= share * all;
        assert!(enough, "under {share} of the samples are named\n{self}");
    }

    /// Asserts that `generation` was sampled and never named, and gives only these `reasons`.
    #[track_caller]
    pub fn assert_unnamed(&self, generation: u32, reasons: &[&str]) {
        let of_generation = self
            .unnamed
            .iter()
            .filter(|(key, _)| key.0 == Some(generation));
        let all = self.right(generation) + of_generation.map(|(_, count)| count).sum::<u64>();
        let explained: u64 = reasons
            .iter()
            .map(|why| self.unnamed(generation, why))
            .sum();
        assert!(
            explained >= ENOUGH && explained == all,
            "generation {generation} should be unnamed as {reasons:?}\n{self}"
        );
    }

    /// Asserts that samples lack a name for no other reason than `reason`.
    #[track_caller]
    pub fn assert_unnamed_only_as(&self, reason: &str) {
        let only = self.unnamed.keys().all(|(_, given)| given == reason);
        assert!(only, "samples are unnamed, and not as {reason}\n{self}");
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "right: {:?}\nunnamed: {:?}", self.right, self.unnamed)?;
        writeln!(f, "with no caller: {}", self.callerless)?;
        self.wrong.iter().take(20).try_for_each(|stack| {
            let innermost = stack.frames[stack.frames.len().saturating_sub(5)..].join(";");
            writeln!(f, "wrong: {} in {innermost:.300}", stack.count)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(folded: &str) -> Verdict {
        Judge::new(Stack::parse(folded)).mark()
    }

    #[test]
    fn the_caller_decides_what_is_right() {
        let verdict = mark(
            "j;main;caller_01;enter_jit;gen_01 7\n\
             j;main;caller_01;gen_01;irq_[k] 1\n\
             j;main;caller_01;enter_jit 2\n\
             j;main;caller_02;enter_jit;[unknown: uncertain] 3\n",
        );
        assert_eq!(verdict.right(1), 8);
        assert_eq!(verdict.unnamed(2, "uncertain"), 3);
        assert!(verdict.wrong.is_empty());
    }

    #[test]
    fn another_name_an_extra_frame_or_a_missing_caller_is_wrong() {
        for line in [
            "j;caller_01;enter_jit;gen_02 1",
            "j;caller_01;enter_jit;gen_0 1",
            "j;caller_01;enter_jit;gen_01;gen_01 1",
            "j;main;gen_01 1",
        ] {
            assert_eq!(mark(line).wrong.len(), 1, "{line}");
        }
    }

    #[test]
    #[should_panic = "under 0.99"]
    fn a_name_that_cannot_be_judged_does_not_count_as_named() {
        mark("j;caller_01;gen_01 98\nj;gen_01 2").assert_named(0.99);
    }

    #[test]
    #[should_panic = "under 0.99"]
    fn unnamed_leaves_count_even_with_no_caller() {
        mark("j;caller_01;gen_01 98\nj;[unknown: no-mapping] 2").assert_named(0.99);
    }
}
