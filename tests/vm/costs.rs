//! What jitsym's programs cost the kernel: which calls of other processes run them, and their loading.

use std::fs::{self, File};
use std::io::{Read as _, Write as _};

use jitsym_tests::{Session, hooks};

use crate::lab;

const CALLS: u32 = 20_000;

/// The kernel's descriptions of the programs that a process holds, each with the count that has this label.
fn counts(pid: u32, label: &str) -> impl Iterator<Item = (String, u64)> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).expect("it is running");
    descriptors.filter_map(move |entry| {
        let info = fs::read_to_string(entry.ok()?.path()).ok()?;
        let mut lines = info.lines();
        let count = lines.find_map(|line| line.strip_prefix(label)?.trim().parse().ok())?;
        Some((info, count))
    })
}

/// How often the programs that a process holds have run, the sampler aside.
fn runs(pid: u32) -> u64 {
    const SAMPLER: &str = "prog_type:\t7\n";
    let others = counts(pid, "run_cnt:").filter(|(info, _)| !info.contains(SAMPLER));
    others.map(|(_, runs)| runs).sum()
}

/// Every start waits for the verifier, and an older one can take ten times as many steps as a new one.
#[test]
fn the_verifier_has_little_to_do() {
    let lab = lab();
    let session = Session::start(&lab, "open map", &["--verbose"]);
    let log = session.recorder.process.stderr();
    assert!(!log.contains("verifier: "), "a program was refused:\n{log}");
    let programs = counts(session.recorder.process.pid(), "verified_insns:");
    let steps: Vec<_> = programs.map(|(_, steps)| steps).collect();
    writeln!(std::io::stderr(), "instructions verified: {steps:?}").unwrap();
    // Linux 5.10 keeps no such count.
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!(steps.is_empty(), release.starts_with("5.10."));
    assert!(steps.iter().sum::<u64>() < 400_000, "{steps:?}");
}

/// `cargo xtask bench` shows the line that this prints.
#[test]
fn with_fentry_a_bystander_pays_only_for_writes() {
    let lab = lab();
    let switch = |value| fs::write("/proc/sys/kernel/bpf_stats_enabled", value).unwrap();
    let session = Session::start(&lab, "open map", &[]);
    let pid = session.recorder.process.pid();
    let device = File::options().read(true).write(true).open("/dev/zero");
    let device = device.unwrap();
    let per_call = |call: &dyn Fn()| {
        let before = runs(pid);
        switch("1");
        (0..CALLS).for_each(|_| call());
        switch("0");
        (runs(pid) - before) as f64 / f64::from(CALLS)
    };
    let getppid = per_call(&|| _ = std::os::unix::process::parent_id());
    let read = per_call(&|| (&device).read_exact(&mut [0]).unwrap());
    let write = per_call(&|| (&device).write_all(&[0]).unwrap());

    let hooks = hooks().expect("the VM picks a hook set");
    let counts = format!("`getppid` {getppid:.2}, `read` {read:.2}, `write` {write:.2}");
    writeln!(std::io::stderr(), "runs with {hooks} hooks: {counts}").unwrap();
    assert!(write >= 1.0, "{counts}");
    assert_eq!(getppid.max(read) < 0.1, hooks == "fentry", "{counts}");
}
