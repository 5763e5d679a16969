//! The host as a whole.

use jitsym_tests::{Jit, NODE_HOT, Recorder, eventually, hooks, jitsym_path, require};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::lab;

/// Keeps this thread, and all that it starts, on the first CPU.
///
/// An emulated CPU gives its turn away at each `pause` instruction. While the other CPU is busy, the
/// brief spin on a contended lock therefore takes 0.1 s or more, and jitsym's waits run out.
fn leave_the_second_cpu_idle() {
    let mut first = CpuSet::new();
    first.set(0);
    sched_setaffinity(None, &first).expect("the first CPU is online");
}

#[test]
fn top_and_record_name_three_jits_at_once() {
    let lab = lab();
    require!(root, "node");
    leave_the_second_cpu_idle();
    lab.write("hot.js", NODE_HOT);
    let node = lab.spawn(
        lab.command("node")
            .args(["--perf-basic-prof", "hot.js", "600"]),
    );
    let mut early = Jit::named(&lab, "early", "open dump; load 0");
    node.await_stdout("START");
    // The processors are needed for starting jitsym.
    node.pause();

    let start = |arguments| lab.spawn_urgent(&mut lab.jitsym_command(arguments));
    let mut top = start(&["top", "--batch", "-d", "1"]);
    let recorder = Recorder::adopt(&lab, start(&["record", "-a", "-F", "99"]));
    let line = top.await_stderr("jitsym: profiling ");
    assert!(line.contains(&hooks().unwrap_or("hooks".into())), "{line}");

    let mut late = Jit::named(&lab, "late", "open map; load 1");
    node.signal(libc::SIGCONT);
    for (generation, jit) in [&mut early, &mut late].into_iter().enumerate() {
        jit.send(&format!(
            "spin {generation} 400; say spun enough; spin {generation} input"
        ));
    }
    eventually("top to name all three", || {
        let shown = top.stdout();
        let names = ["hot_a", "hot_b", "gen_00", "gen_01"];
        names.iter().all(|name| shown.contains(name)).then_some(())
    });
    for jit in [&mut early, &mut late] {
        jit.said("spun");
        jit.finish();
    }
    node.pause();
    top.signal(libc::SIGINT);
    let profile = recorder.interrupt();
    top.finish().success();

    profile.judge_of("early").assert_right([0]);
    profile.judge_of("late").assert_right([1]);
    for name in ["hot_a", "hot_b"] {
        let rows = profile.rows(name);
        assert_eq!(rows.len(), 1, "{:#}", profile.report["functions"]);
        assert_eq!(rows[0]["pid"], node.pid());
    }
}

#[test]
fn a_kernel_without_btf_is_refused_in_one_line() {
    let lab = lab();
    lab.write("profile.jitsym", "an earlier recording");
    let script = format!(
        "unshare mount; tmpfs /sys/kernel/btf; become {} record -a --duration 1",
        jitsym_path().display()
    );
    let mut command = lab.command(jitsym_tests::test_jit_path());
    let outcome = lab.spawn(command.args(["run", &script])).finish();
    outcome.assert_error(&["/sys/kernel/btf/vmlinux", "CONFIG_DEBUG_INFO_BTF"]);
    let output = std::fs::read(lab.path("profile.jitsym")).unwrap();
    assert_eq!(output, b"an earlier recording");
}
