//! Sampling rates that would slow every process of a shared machine.

use std::fs;

use jitsym_tests::{Jit, Recorder, Session};

use crate::lab;

/// Samples come faster than one pass over the buffers ends, as they do on a host with many CPUs.
/// At a much higher rate, an emulated CPU does nothing but take the interrupts.
#[test]
fn an_unbroken_stream_of_samples_holds_up_neither_names_nor_the_time_limit() {
    let lab = lab();
    let mut jit = Jit::start(&lab, "open map; load 0");
    jit.send("spin 0 input");
    let flags = ["--pid", &jit.pid, "-F", "4000", "--duration", "0.5"];
    let profile = Recorder::start(&lab, &flags).finish();
    profile.judge().verdict().assert_seen([0]);
}

#[test]
fn a_rate_that_would_slow_the_host_is_lowered() {
    let lab = lab();
    let jit = Jit::start(&lab, "");
    let outcome = lab.jitsym(&[
        "record",
        "--pid",
        &jit.pid,
        "-F",
        "100000",
        "--duration",
        "0.01",
    ]);
    for words in ["at 10000 Hz", "-F is lowered to 10000"] {
        assert!(outcome.stderr.contains(words), "{outcome}");
    }
}

/// The kernel lowers its limit by itself when any profiler's interrupts take too long.
#[test]
fn samples_that_the_kernel_holds_back_count_as_lost() {
    const LIMIT: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
    let lab = lab();
    let mut session = Session::start(&lab, "open map; load 0", &["-F", "2000"]);
    let before = fs::read(LIMIT).unwrap();
    fs::write(LIMIT, "250").unwrap();
    session.jit.run("spin 0 1000");
    fs::write(LIMIT, before).unwrap();
    let profile = session.finish("");
    let (taken, lost) = (
        profile.number("/samples/total"),
        profile.number("/lost/samples"),
    );
    let outcome = &profile.outcome;
    // Of 2,000 periods, the kernel lets at most a quarter through. A starved emulator skips some unseen.
    assert!(lost > 2 * taken && taken + lost < 3000, "{outcome}");
    assert!(
        outcome.stderr.contains("kernel.perf_event_max_sample_rate"),
        "{outcome}"
    );
}
