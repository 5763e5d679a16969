//! What jitsym and perf made of one run of a program, and what is asked of jitsym's result.

use std::collections::{BTreeSet, HashMap};
use std::io::Write as _;

use jitsym_tests::Lab;
use serde_json::Value;

use super::calls;
use super::edges::{Edges, commonest};
use super::frame::{Binaries, Frame};
use super::program::{Program, Switches};
use super::samples::{self, Stacks};
use super::wholeness::{Share, is_whole};

const WHOLE: f64 = 0.97;

/// The rates share no factor with each other or with jitsym's, so that no profiler keeps sampling another's work. The stack copy is
/// the largest that perf allows, and its buffer holds 256 of them.
fn under_perf() -> String {
    let perf =
        "perf record --quiet --no-buildid --no-buildid-cache --no-bpf-event -k mono -e cpu-clock";
    format!(
        "{perf} -o dwarf.data -F 97 --call-graph dwarf,65528 -m 16M \
         -- {perf} -o fp.data -F 499 --call-graph fp -m 4M --"
    )
}

pub(super) struct Measured {
    /// By jitsym's own count of cut stacks.
    claimed: Share,
    stacks: Stacks,
    perf_fp: Share,
    perf_dwarf: Share,
    edges: Edges,
}

impl Measured {
    pub(super) fn of(program: &Program, switches: Switches) -> Self {
        let lab = &program.lab;
        program.record(&under_perf(), switches);
        lab.jitsym(&["export", "--format", "perf", "-o", "export"])
            .success();
        let mut binaries = Binaries::default();
        let (stacks, pids) = samples::of_jitsym(lab, &mut binaries);
        let mut share = |data| Share::of(&samples::of_perf(lab, data, &pids, &mut binaries));
        Self {
            perf_fp: share("fp.data"),
            perf_dwarf: share("dwarf.data"),
            claimed: claimed(lab, &pids),
            edges: calls::check(&stacks, &binaries),
            stacks,
        }
    }

    /// Prints the program's row of the table, and then holds it to every requirement.
    pub(super) fn check(self, name: &str) {
        let (claimed, edges) = (self.claimed, self.edges);
        let (rooted, fp, dwarf) = (Share::of(&self.stacks), self.perf_fp, self.perf_dwarf);
        let samples = rooted.total;
        print_row(
            &format!("{name} | {samples} | {claimed} | {rooted} | {fp} | {dwarf}"),
            &edges,
        );
        let requirements = [
            (
                samples >= 300 && fp.total >= 100 && dwarf.total >= 20,
                "there are too few samples",
            ),
            (edges.confirmed >= 20, "the oracle confirmed too few edges"),
            (
                claimed.ratio() >= WHOLE,
                "jitsym says that over 3% of stacks are cut",
            ),
            (rooted.ratio() >= WHOLE, "over 3% of stacks reach no root"),
            (
                rooted.is_as_good_as(fp) && rooted.is_as_good_as(dwarf),
                "perf has more whole stacks",
            ),
            (edges.impossible.is_empty(), "some edges are impossible"),
        ];
        let unmet = requirements.iter().filter(|(is_met, _)| !is_met);
        let unmet: Vec<_> = unmet.map(|(_, fault)| *fault).collect();
        assert!(
            unmet.is_empty(),
            "{}\nimpossible edges:\n{}cut stacks end in:\n{}",
            unmet.join(", and "),
            commonest(edges.impossible),
            commonest(cuts(&self.stacks)),
        );
    }
}

/// Prints past libtest's capture of output.
pub(super) fn print_row(first_cells: &str, edges: &Edges) {
    let (checked, confirmed, impossible) = (edges.checked, edges.confirmed, edges.impossible.len());
    let row = format!("ROW | {first_cells} | {checked} | {confirmed} | {impossible} |\n");
    let written = std::io::stderr().write_all(row.as_bytes());
    written.expect("standard error is open");
}

fn claimed(lab: &Lab, pids: &BTreeSet<i32>) -> Share {
    let mut report = lab.jitsym_command(&["report", "--json"]);
    report.args(pids.iter().map(|pid| format!("--pid={pid}")));
    let report = lab.spawn(&mut report).finish().success().stdout;
    let report: Value = serde_json::from_str(&report).expect("the report is JSON");
    let count = |key: &str| report["samples"][key].as_u64().expect("a count") as usize;
    let (whole, total) = (count("total") - count("cut"), count("total"));
    Share { whole, total }
}

/// The outermost frames of the stacks that reach no root, each with a count.
fn cuts(stacks: &Stacks) -> Vec<(u64, String)> {
    let mut counts = HashMap::new();
    for stack in stacks.iter().filter(|stack| !is_whole(stack)) {
        let outermost: Vec<_> = stack.iter().rev().take(2).map(Frame::label).collect();
        *counts.entry(outermost.join(" -> ")).or_default() += 1;
    }
    let counts = counts.into_iter();
    counts.map(|(frames, count)| (count, frames)).collect()
}
