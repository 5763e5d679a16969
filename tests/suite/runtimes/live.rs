//! What `top` shows of real runtimes while they run, and the hints for one whose output is off.

use std::time::Instant;

use jitsym_tests::tools::Tool;
use jitsym_tests::{require, tool};

use super::measured::print_figures;
use super::{Bench, node_bench, python_bench, qemu_bench};

/// The workload never ends, and so never flushes the records of its hot code.
fn top_names_hot_code(bench: Option<Bench>) {
    let Some(bench) = bench else { return };
    let (_workload, pid) = bench.start();
    let mut top = bench
        .lab
        .jitsym_command(&["top", "--batch", "-d", "0.1", "--pid", &pid]);
    let top = bench.lab.spawn_urgent(&mut top);
    top.await_stderr("profiling");
    let sampling = Instant::now();
    top.await_stdout("hot_a");
    print_figures(&format!("named after {:.2?}", sampling.elapsed()));
    top.await_stdout("hot_b");
}

/// jitsym has no reader for this build, so its names can come only from its jitdump.
fn python() -> Option<Bench> {
    Some(python_bench(
        &Tool::PythonFreeThreaded.find_or_skip()?,
        "perf_jit",
    ))
}

cases! {
    top_names_unflushed_python_functions: top_names_hot_code(python());
    top_names_the_guest_from_an_unflushed_dump: top_names_hot_code(qemu_bench("-jitdump"));
    top_names_the_guest_from_an_unflushed_map: top_names_hot_code(qemu_bench("-perfmap"));
}

#[test]
fn node_that_is_not_read_gets_the_hint_from_record_report_and_top() {
    require!(root);
    let bench = node_bench(&tool!(Tool::Node20), "");
    let record = bench.under_jitsym("record -F 999 --no-read-memory");
    let report = bench.lab.jitsym(&["report"]).success();
    let top = bench.under_jitsym("top -F 999 --no-read-memory --batch");
    for outcome in [record, report, top] {
        let said = format!("{}{}", outcome.stdout, outcome.stderr);
        assert!(
            said.contains("run node with --perf-basic-prof"),
            "{outcome}"
        );
    }
}
