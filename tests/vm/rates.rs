//! Sampling rates that would slow every process of a shared machine.

use jitsym_tests::{Jit, Recorder};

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
