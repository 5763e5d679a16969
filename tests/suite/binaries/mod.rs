//! Where native names come from, and whose they are.

mod debug_info;
mod debuginfod;
mod filesystems;
mod identity;
mod worker;

use jitsym_tests::{Lab, Process, Profile, Recorder};

use crate::unwinding::build;

const SOURCE: &str = include_str!("../../workloads/c/chain.c");
const CHAIN: &[&str] = &["main", "middle", "leaf"];
const INLINED_CHAIN: &[&str] = &["main", "middle", "leaf", "stir"];

/// A lab with mounts and pids of its own, in which `chain` has been built with `flags`.
fn lab_with_chain(flags: &str) -> Lab {
    let lab = Lab::isolated();
    build(&lab, "gcc", SOURCE, format!("-O2 -o chain {flags}").trim());
    lab
}

/// Builds `one` and `two`, whose leaves are `leaf_one` and `leaf_two`. They have the same size and
/// time, and differ in neither their first page nor their last unless they have build ids.
fn lab_with_twins(flags: &str) -> Lab {
    let lab = lab_with_chain("");
    lab.shell(&format!(
        "head -c 400000 /dev/zero >padding
        for name in one two; do
            gcc -O2 -DLEAF=leaf_$name {flags} program.c -o $name
            objcopy --add-section .padding=padding $name
            touch -d @1000000000 $name
        done"
    ));
    lab
}

fn record(lab: &Lab, flags: &[&str], script: &str) -> Profile {
    Recorder::start(lab, &[flags, &["--", "sh", "-ec", script]].concat()).finish()
}

/// Starts a command that says when it has begun, and gives its pid as the lab knows it.
fn start(lab: &Lab, command: &str) -> (Process, String) {
    let script = format!("echo $$; exec {command}");
    let process = lab.spawn(lab.command("sh").args(["-ec", &script]));
    process.await_stdout("begun");
    let pid = process.await_stdout("");
    (process, pid)
}

fn attach(lab: &Lab, pids: &[&str]) -> Profile {
    Recorder::start(lab, &["--duration", "1.5", "--pid", &pids.join(",")]).finish()
}
