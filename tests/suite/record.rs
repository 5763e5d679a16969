//! How `record` starts, stops and reports.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use jitsym_tests::{
    Jit, Lab, Profile, Recorder, Session, eventually, require, scenarios, test_jit_path,
};

fn hot(format: &str) {
    let (lab, jit) = (Lab::new(), test_jit_path().display().to_string());
    let arguments = ["--", &jit, "hot", "--format", format, "--seconds", "1"];
    let profile = Recorder::start(&lab, &arguments).finish();
    profile.assert_hot();
    let driver = profile.rows("driver")[0];
    let total = profile.number("/samples/total");
    assert!(
        driver["total"].as_u64() > Some(total * 85 / 100),
        "{driver}"
    );
    assert!(driver["self"].as_u64() < Some(total / 20), "{driver}");
}

fn stop_with(signal: i32) {
    let lab = Lab::new();
    let mut session = Session::start(&lab, "open map; load 0", &[]);
    session.jit.run("spin 0 200");
    session.recorder.process.signal(signal);
    let profile = session.recorder.finish();
    profile.judge().assert_right([0]);
    session.jit.run("say the target lives on");
}

cases! {
    a_command_that_writes_a_map_is_named: hot("map");
    a_command_that_writes_a_dump_is_named: hot("dump");
    sigint_stops_it_cleanly: stop_with(libc::SIGINT);
    sigterm_stops_it_cleanly: stop_with(libc::SIGTERM);
    the_watchers_report_the_marker_and_each_kind_of_write: scenarios::check_watchers();
    a_vectored_write_carries_its_bytes: scenarios::check_vectored_bytes();
}

#[test]
fn it_closes_with_the_counts_that_the_report_gives() {
    require!(root);
    let lab = Lab::new();
    let steps = "open map; load 0; spin 0 100; load 1 at=0x100 to=none; spin 1 100";
    let profile = Session::start(&lab, "", &[]).finish(steps);
    let [total, named, unnamed, lost] = ["total", "named", "unnamed", "lost"]
        .map(|field| profile.number(&format!("/samples/{field}")));
    assert!(named > 20 && unnamed > 20 && named + unnamed == total);
    let summary = format!(
        "jitsym: {total} samples: {named} named, {unnamed} unnamed, {lost} lost; \
         wrote profile.jitsym"
    );
    assert_eq!(profile.outcome.stderr.lines().last(), Some(&*summary));
    assert_eq!(profile.outcome.stdout, "");
    assert!(
        !profile.outcome.stderr.contains(['\r', '\x1b']),
        "progress is for terminals"
    );
    let mode = fs::metadata(lab.path("profile.jitsym")).unwrap().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn a_command_keeps_its_input_output_and_status() {
    require!(root);
    let (lab, jit) = (Lab::new(), test_jit_path().display().to_string());
    let mut record = Recorder::start(&lab, &["--", &jit, "run"]).process;
    record.send("open dump; load 0; spin 0 100; say hello; exit 7");
    let outcome = record.finish();
    assert_eq!(outcome.status.code(), Some(7), "{outcome}");
    assert_eq!(outcome.stdout, "hello\n");
    Profile::read(&lab, outcome).judge().assert_right([0]);
}

#[test]
fn under_sudo_the_command_and_the_recording_are_the_users() {
    require!(root, "id");
    let lab = Lab::new();
    let mut command = lab.jitsym_command(&["record", "--", "id"]);
    command.envs([
        ("SUDO_UID", "65534"),
        ("SUDO_GID", "65534"),
        ("SUDO_USER", "nobody"),
    ]);
    let identity = lab.spawn(&mut command).finish().success().stdout;
    assert!(identity.starts_with("uid=65534"), "{identity}");
    assert!(!identity.contains("root"), "{identity}");
    let recording = fs::metadata(lab.path("profile.jitsym")).unwrap();
    assert_eq!((recording.uid(), recording.gid()), (65534, 65534));
}

#[test]
fn a_recording_cut_by_sigkill_lacks_at_most_two_seconds() {
    require!(root);
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, "open map");
    let mut command = lab.jitsym_command(&["record", "-F", "999", "--pid", &jit.pid]);
    let mut record = Recorder::adopt(&lab, lab.spawn_urgent(&mut command)).process;
    let (start, mut ends) = (Instant::now(), Vec::new());
    while ends.len() < 5 || start.elapsed() < Duration::from_millis(3900) {
        jit.run(&format!("load {0}; spin {0} 100", ends.len()));
        ends.push(Instant::now());
    }
    let cut = Instant::now();
    record.signal(libc::SIGKILL);
    let due = ends.partition_point(|end| cut - *end >= Duration::from_secs(2));
    let profile = Profile::read(&lab, record.finish());
    profile.judge().verdict().assert_seen(0..due.max(1) as u32);
}

/// The ids of the eBPF programs that a process holds.
fn programs_of(pid: u32) -> BTreeSet<u32> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).expect("it is running");
    let infos = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    let id = |line: &str| line.strip_prefix("prog_id:")?.trim().parse().ok();
    infos.filter_map(|info| info.lines().find_map(id)).collect()
}

fn is_loaded(program: u32) -> bool {
    const BPF_PROG_GET_NEXT_ID: i32 = 11;
    let mut ids = [program - 1, 0];
    // SAFETY: the command reads the first id, and writes the second.
    let result = unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_GET_NEXT_ID, &raw mut ids, 8) };
    result == 0 && ids[1] == program
}

#[test]
fn nothing_stays_in_the_kernel_after_sigkill() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "", &[]);
    let programs = programs_of(session.recorder.process.pid());
    assert!(programs.len() >= 3, "{programs:?}");
    assert!(programs.iter().all(|id| is_loaded(*id)));
    session.recorder.process.signal(libc::SIGKILL);
    session.recorder.process.finish();
    eventually("the programs to be unloaded", || {
        programs.iter().all(|id| !is_loaded(*id)).then_some(())
    });
}
