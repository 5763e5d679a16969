//! Judges the edges between Python functions by the interpreter's own profiler.
//!
//! cProfile sees every call. It runs in the very process that jitsym samples, since finalizers and
//! caches make two runs differ. It also slows the program, so this run is not the one in the table.

use std::collections::{HashMap, HashSet};
use std::fs;

use jitsym_tests::Stack;

use super::edges::{Edges, Verdict, commonest};
use super::measured::print_row;
use super::program::{Program, Switches};

/// The function below which cProfile is on.
const TRACED: &str = "py::run_path:";
/// Python frames that say why they have no name.
const UNNAMED: [&str; 2] = ["[unknown: unreadable-frame]", "[unknown: changed]"];

/// What traced.py writes: a line `CALLER;CALLEE;KIND` for each edge.
struct Trace<'a> {
    calls: HashSet<(&'a str, &'a str)>,
    /// Those that are not generators or coroutines.
    plain_functions: HashSet<&'a str>,
}

impl<'a> Trace<'a> {
    fn parse(text: &'a str) -> Self {
        let (mut calls, mut plain_functions) = (HashSet::new(), HashSet::new());
        for line in text.lines() {
            let [caller, callee, kind] = line.split(';').collect::<Vec<_>>()[..] else {
                panic!("a bad line in the trace: {line}");
            };
            calls.insert((caller, callee));
            plain_functions.extend((kind == "plain").then_some(callee));
        }
        Self {
            calls,
            plain_functions,
        }
    }

    /// Judges the edge from `frames[at - 1]` to `frames[at]`.
    fn judge(&self, frames: &[&str], at: usize) -> Verdict {
        let calls = |caller: usize| self.calls.contains(&(frames[caller], frames[at]));
        if calls(at - 1) {
            Verdict::Confirmed
        } else if frames[at - 1..=at].iter().any(|it| UNNAMED.contains(it)) {
            Verdict::Unchecked
        } else if at + 1 == frames.len() && !self.plain_functions.contains(frames[at]) {
            // The call that makes a generator runs none of its body, and is not reported.
            Verdict::Unchecked
        } else if at >= 2 && calls(at - 2) {
            // A function's locals are released after its return is reported.
            Verdict::Plausible
        } else {
            Verdict::Impossible("cProfile saw no such call")
        }
    }

    fn check(&self, stacks: &[Stack]) -> Edges {
        let mut distinct = HashMap::new();
        for stack in stacks {
            let frames = stack.user_frames().into_iter();
            let frames = frames.skip_while(|frame| !frame.starts_with(TRACED));
            let is_python = |frame: &&str| frame.starts_with("py::") || UNNAMED.contains(frame);
            let frames: Vec<_> = frames.filter(is_python).collect();
            for at in 1..frames.len() {
                let verdict = self.judge(&frames, at);
                *distinct
                    .entry((frames[at - 1], frames[at], verdict))
                    .or_default() += stack.count;
            }
        }
        let mut edges = Edges::default();
        for ((caller, callee, verdict), count) in distinct {
            edges.add(verdict, count, || format!("{caller} -> {callee}"));
        }
        edges
    }
}

pub(super) fn check(program: Option<Program>) {
    let Some(program) = program else { return };
    program.record("", Switches::NONE);
    let trace = fs::read_to_string(program.lab.path("trace.txt")).expect("traced.py wrote it");
    let (trace, stacks) = (Trace::parse(&trace), Stack::export(&program.lab, &[]));
    let edges = trace.check(&stacks);
    let samples: u64 = stacks.iter().map(|stack| stack.count).sum();
    print_row(
        &format!("Django under cProfile | {samples} | | | |"),
        &edges,
    );
    assert!(edges.confirmed >= 200, "cProfile confirmed too few edges");
    assert!(
        edges.impossible.is_empty(),
        "{}\n{:#?}",
        commonest(edges.impossible),
        stacks
            .iter()
            .map(std::slice::from_ref)
            .find(|it| !trace.check(it).impossible.is_empty())
            .map(|it| it[0].user_frames())
    );
}

#[test]
fn a_skipped_python_frame_is_impossible() {
    let trace = Trace::parse("py::run_path:;py::a;plain\npy::a;py::b;plain\n");
    let impossible = |folded| trace.check(&Stack::parse(folded)).impossible.len();
    assert_eq!(
        impossible("python;py::run_path:;eval;py::a;eval;py::b 1"),
        0
    );
    assert_eq!(impossible("python;py::run_path:;eval;py::b 1"), 1);
    let unnamed = "python;py::run_path:;eval;[unknown: changed];eval;py::b 1";
    assert_eq!(impossible(unnamed), 0);
}
