//! Holds `--off-cpu` to what a program has measured of its own waits.

use std::path::Path;
use std::time::{Duration, Instant};

use jitsym_tests::{Lab, Outcome, Stack};

const WAITS: &str = include_str!("../../workloads/python/waits.py");

/// The microseconds in the stacks that have the function `name`.
pub(crate) fn waited_in(stacks: &[Stack], name: &str) -> u64 {
    let has_it = |stack: &&Stack| stack.frames.iter().any(|it| it.contains(name));
    stacks.iter().filter(has_it).map(|stack| stack.count).sum()
}

#[track_caller]
fn assert_near(what: &str, counted: u64, expected: u64) {
    println!("FIGURES {what}: {counted} µs of {expected}");
    assert!(
        counted.abs_diff(expected) <= expected / 20,
        "{what}: {counted} µs, and not {expected}"
    );
}

/// For so many `threads` that were there throughout. A busy machine stretches a run's start and its end, so
/// they must have at least the time for which it is known to have been `sampling`.
#[track_caller]
pub(crate) fn assert_throughout(lab: &Lab, counted: u64, threads: u64, sampling: Duration) {
    let (least, most) = (sampling.as_micros() as u64, length(lab));
    let each = counted / threads;
    assert_near("a whole run", each, each.clamp(least.min(most), most));
}

/// The length of the lab's recording in microseconds.
pub(crate) fn length(lab: &Lab) -> u64 {
    let report = lab
        .jitsym(&["report", "--json", "--event", "wall", "--limit", "1"])
        .success();
    let report: serde_json::Value = serde_json::from_str(&report.stdout).expect("it is JSON");
    (report["run"]["duration"].as_f64().expect("it is a number") * 1e6) as u64
}

/// Attaches with the flags that `target` gives for a pid. Returns how `record` ended, and for how long it sampled.
pub(crate) fn check_totals(
    lab: &Lab,
    target: impl FnOnce(&str) -> Vec<String>,
) -> (Outcome, Duration) {
    lab.write("waits.py", WAITS);
    let mut python = lab.spawn(
        lab.command(Path::new("/usr/bin/python3"))
            .args(["waits.py", "20"]),
    );
    let target = target(&python.await_stdout("START ").replace("START ", ""));
    let words = ["record", "--off-cpu"].into_iter();
    let words: Vec<_> = words.chain(target.iter().map(String::as_str)).collect();
    let mut record = lab.spawn(&mut lab.jitsym_command(&words));
    record.await_stderr("jitsym: recording ");
    let start = Instant::now();
    // Functions are named from when the process has been recognised, which this shows.
    jitsym_tests::eventually("the blocked thread to be named", || {
        let export = lab.jitsym(&["export", "-e", "off-cpu", "-f", "folded", "-o", "-"]);
        export.stdout.contains("::stuck:").then_some(())
    });
    python.send("");
    let truth = python.await_stdout("WAITED ");
    let sampling = start.elapsed();
    record.signal(libc::SIGINT);
    let outcome = record.finish().success();

    let stacks = Stack::export(lab, &["--event", "off-cpu"]);
    let truths: Vec<_> = truth
        .split(' ')
        .filter_map(|it| it.split_once('='))
        .collect();
    assert_eq!(truths.len(), 3, "{truth}");
    for (name, truth) in truths {
        let truth = truth.trim().parse().expect("it is a number");
        assert_near(name, waited_in(&stacks, &format!("::{name}:")), truth);
    }
    (outcome, sampling)
}
