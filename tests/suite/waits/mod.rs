//! `--off-cpu`.

mod judge;
mod servers;

use std::time::Duration;

use jitsym_tests::{Jit, Lab, Recorder, Stack, require};

use self::judge::{assert_throughout, check_totals, waited_in};
use crate::cgroup::Cgroup;

#[test]
fn long_waits_and_short_ones_add_up_to_what_the_program_has_measured() {
    require!(root);
    let lab = Lab::new();
    let (outcome, sampling) = check_totals(&lab, |pid| vec!["--pid".into(), pid.into()]);
    assert!(
        outcome.stderr.contains("mostly waited; --event off-cpu"),
        "{outcome}"
    );
    let [waits, wall] = ["off-cpu", "wall"].map(|it| Stack::export(&lab, &["--event", it]));
    assert_throughout(&lab, waited_in(&waits, "::stuck:"), 1, sampling);
    assert_throughout(&lab, waited_in(&wall, ""), 2, sampling);
}

#[test]
fn a_cgroup_has_the_threads_that_were_blocked_before_the_run() {
    require!(root);
    let name = format!("jitsym-waits-{}", std::process::id());
    let Some(group) = Cgroup::new(&name) else {
        return;
    };
    let lab = Lab::new();
    let inside = Jit::start(&lab, &group.join_step());
    let _outside = Jit::start(&lab, "open map");
    let flags = [
        "record",
        "--off-cpu",
        "--duration",
        "2",
        "--cgroup",
        &group.path(),
    ];
    lab.jitsym(&flags).success();
    let stacks = Stack::export(&lab, &["--event", "off-cpu", "--group-by", "process"]);
    assert!(
        stacks.iter().all(|it| it.comm.ends_with(&inside.pid)),
        "{stacks:?}"
    );
    assert_throughout(&lab, waited_in(&stacks, ""), 1, Duration::from_secs(2));
}

#[test]
fn a_thread_that_could_run_is_preempted_and_not_sleeping() {
    require!(root, "taskset");
    let lab = Lab::new();
    let spin = "head -c 4000000000 /dev/zero | sha256sum";
    lab.write("spin", format!("{spin} & {spin}; wait"));
    let cpu = rustix::thread::sched_getcpu().to_string();
    let flags = [
        "--off-cpu",
        "--duration",
        "1.5",
        "--",
        "taskset",
        "-c",
        &cpu,
        "sh",
        "spin",
    ];
    Recorder::start(&lab, &flags).finish();
    let of = |event, comm| {
        let stacks = Stack::export(&lab, &["--event", event]).into_iter();
        stacks
            .filter(|it| it.comm == comm)
            .map(|it| it.count)
            .sum::<u64>()
    };
    assert!(of("preempted", "sha256sum") > 100_000);
    assert!(of("sleeping", "sh") > 10 * of("preempted", "sh"));
}

#[test]
fn a_profile_without_waits_names_the_flag() {
    require!(root);
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, "open map; load 0");
    let recorder = Recorder::start(&lab, &["--pid", &jit.pid, "--duration", "2"]);
    jit.run("spin 0 50");
    let recorded = recorder.finish().outcome;
    for outcome in [recorded, lab.jitsym(&["report"])] {
        let hint = "so it mostly waited; to see where, record it with --off-cpu";
        assert!(outcome.stderr.contains(hint), "{outcome}");
    }
    lab.jitsym(&["report", "--event", "wall"])
        .assert_error(&["needs waits", "--off-cpu"]);
    lab.jitsym(&["top", "--event", "off-cpu", "--", "true"])
        .assert_error(&["--off-cpu"]);
    lab.jitsym(&["report", "--event", "cycles"])
        .assert_error(&["cycles", "choose from cpu"]);
}

#[test]
fn a_wait_whose_functions_are_not_known_is_not_idle_and_perf_knows_it_for_a_wait() {
    require!(root, "node", "perf");
    let lab = Lab::new();
    let wait = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500)";
    lab.write("wait.js", wait);
    let flags = "record --off-cpu --no-read-memory -- node --perf-basic-prof wait.js";
    lab.jitsym(&Vec::from_iter(flags.split(' '))).success();
    let busy = Stack::export(&lab, &["--event", "off-cpu", "--no-idle"]);
    assert!(waited_in(&busy, "futex") > 1_400_000, "{busy:?}");

    let export = ["export", "--event", "wall", "--format", "perf", "-o", "out"];
    lab.jitsym(&export).success();
    assert_eq!(lab.shell("perf evlist -i out/perf.data").trim(), "wall");
    lab.jitsym(&["report", "--event", "wall", "--ignore", "_"])
        .assert_error(&["--ignore leaves out every sample"]);
}
