//! `--ask-jvm`, on real JVMs. `--no-read-memory` leaves the snapshots as the only source of names.

use std::path::{Path, PathBuf};

use jitsym_tests::{Process, Profile, Recorder, require};

use crate::runtimes::{Bench, commonest, java_17, java_bench, totals, unnamed_jit};

fn record(bench: &Bench, arguments: &str) -> Profile {
    let arguments: Vec<_> = arguments.split(' ').chain(["--no-read-memory"]).collect();
    Recorder::start(&bench.lab, &arguments).finish()
}

/// Waits until a recording of `target` names `hot_b`, and ends it.
fn record_until_named(bench: &Bench, target: &str) -> Profile {
    let recorder = Recorder::start(
        &bench.lab,
        &["--ask-jvm", "--no-read-memory", "--pid", target],
    );
    jitsym_tests::eventually("hot_b to be named", || {
        let report = bench.lab.jitsym(&["report"]).stdout;
        report.contains("hot_b").then_some(())
    });
    recorder.interrupt()
}

#[track_caller]
fn assert_named(profile: &Profile) {
    let [a, b] = totals(&profile.report, ["hot_a", "hot_b"]);
    let (unnamed, stacks) = (unnamed_jit(&profile.stacks), commonest(&profile.stacks));
    assert!(
        a > 0.0 && a + b >= 99.0 * unnamed,
        "{unnamed} have no name:\n{stacks}"
    );
    let about_the_jvm = |warning: &&str| warning.contains("cannot ask");
    let warnings = profile.outcome.warnings();
    assert!(!warnings.iter().any(about_the_jvm), "{}", profile.outcome);
}

/// The names in a process's own /tmp.
fn files_in_tmp(process: u32) -> Vec<String> {
    let entries = std::fs::read_dir(format!("/proc/{process}/root/tmp"));
    entries
        .expect("the process lives")
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect()
}

/// A signal that a JVM does not take for a request kills it, or has it print its threads.
#[track_caller]
fn assert_unharmed(jvm: &Process, pid: u32) {
    assert_eq!(jvm.stdout().lines().count(), 1, "{}", jvm.stdout());
    let files = files_in_tmp(pid);
    assert!(
        !files.iter().any(|name| name.contains("attach")),
        "{files:?}"
    );
}

/// The first samples come before the JVM can take a signal, and its code changes as it runs.
fn launched(java: Option<PathBuf>) {
    let Some(java) = java else { return };
    let bench = java_bench(&java).command(java, "-XX:+PreserveFramePointer Hot");
    let outcome = bench.under_jitsym("record --ask-jvm --no-read-memory -F 999");
    assert_eq!(outcome.stdout.lines().count(), 1, "{outcome}");
    assert_named(&Profile::read(&bench.lab, outcome));
}

fn start(java: &Path, flags: &str) -> (Bench, Process, String) {
    let bench = java_bench(java).command(java, &format!("-XX:+PreserveFramePointer {flags} Hot"));
    let (jvm, pid) = bench.start();
    (bench, jvm, pid)
}

fn running(java: Option<PathBuf>) {
    let Some(java) = java else { return };
    // Its code is final from the start, so one snapshot names it all.
    let flags = "-Xcomp -XX:-TieredCompilation -XX:CompileCommand=quiet \
        -XX:CompileCommand=compileonly,Hot::hot_*";
    let (bench, jvm, pid) = start(&java, flags);
    let unasked = record(&bench, &format!("--pid {pid} --duration 1"));
    assert!(
        unasked.outcome.stderr.contains("--ask-jvm"),
        "{}",
        unasked.outcome
    );
    let files = files_in_tmp(jvm.pid());
    assert!(
        !files.iter().any(|name| name.contains("java_pid")),
        "{files:?}"
    );

    // This run is over before its first sample is looked at.
    assert_named(&record(
        &bench,
        &format!("--ask-jvm --pid {pid} --duration 0.09"),
    ));
    assert_unharmed(&jvm, jvm.pid());
}

cases! {
    java_17_is_asked_from_its_start: launched(java_17());
    java_17_is_named_in_a_short_recording_and_only_on_request: running(java_17());
}

#[cfg(feature = "full")]
cases! {
    the_newest_java_is_asked_from_its_start: launched(jitsym_tests::tools::Tool::Java.find_or_skip());
    the_newest_java_is_named_in_a_short_recording_and_only_on_request: running(jitsym_tests::tools::Tool::Java.find_or_skip());
}

#[test]
fn a_jvm_in_a_container_is_asked_as_its_own_user() {
    require!(root, "unshare", "setpriv");
    let Some(java) = java_17() else { return };
    let bench = java_bench(&java);
    let script = format!(
        "mount -t tmpfs -o mode=700,uid=4321 none /tmp && cp Hot.class /tmp && cd /tmp && \
         exec setpriv --reuid=4321 --regid=4321 --clear-groups {} Hot 1000",
        java.display()
    );
    let mut unshare = bench.lab.command("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc", "sh", "-c", &script]);
    let container = bench.lab.spawn(&mut unshare);
    assert_eq!(container.await_stdout("START"), "START 1");

    let ps = bench.lab.jitsym(&["ps", "--json"]).success().stdout;
    let ps: serde_json::Value = serde_json::from_str(&ps).unwrap();
    assert_eq!(ps["processes"][0]["inner_pid"], 1, "{ps}");
    let profile = record_until_named(&bench, &ps["processes"][0]["pid"].to_string());
    assert!(totals(&profile.report, ["hot_a", "hot_b"])[0] > 0.0);
    assert_unharmed(&container, container.pid());
    assert!(files_in_tmp(container.pid()).contains(&"perf-1.map".to_owned()));
}

#[test]
fn a_jvm_that_sigquit_would_kill_is_never_signalled() {
    require!(root);
    let Some(java) = java_17() else { return };
    let (bench, jvm, pid) = start(&java, "-Xrs");
    // It listens from its start, so it needs no signal.
    record_until_named(&bench, &pid);

    let socket = format!("/proc/{}/root/tmp/.java_pid{pid}", jvm.pid());
    std::fs::remove_file(socket).unwrap();
    let map = format!("/proc/{}/root/tmp/perf-{pid}.map", jvm.pid());
    std::fs::remove_file(map).unwrap();
    let profile = record(&bench, &format!("--ask-jvm --pid {pid} --duration 1"));
    assert!(profile.warning_about("cannot ask").contains("-Xrs"));
    assert_unharmed(&jvm, jvm.pid());
}

fn forbids_attaching(other_options: &str) {
    let Some(java) = java_17() else { return };
    // In a file, the option does not show among the process's arguments.
    let bench = java_bench(&java).command(&java, "@options Hot");
    let options = format!("-XX:+DisableAttachMechanism {other_options}");
    bench.lab.write("options", options);
    let (jvm, pid) = bench.start();
    let flags = ["--ask-jvm", "--pid", &pid, "--duration", "0.5"];
    let profile = Recorder::start(&bench.lab, &flags).finish();
    assert!(
        profile
            .warning_about("cannot ask")
            .contains("DisableAttachMechanism")
    );
    assert_unharmed(&jvm, jvm.pid());
}

cases! {
    a_jvm_that_forbids_attaching_is_left_alone: forbids_attaching("");
    so_is_one_that_shares_no_counters: forbids_attaching("-XX:+PerfDisableSharedMem");
    and_one_that_has_none: forbids_attaching("-XX:-UsePerfData");
}

#[test]
fn a_jvm_that_cannot_create_its_map_is_not_believed() {
    require!(root, "setpriv");
    let Some(java) = java_17() else { return };
    let as_user = "--reuid=4321 --regid=4321 --clear-groups";
    let arguments = format!("{as_user} {} -XX:+StartAttachListener Hot", java.display());
    let bench = java_bench(&java).command("setpriv", &arguments);
    let (_jvm, pid) = bench.start();
    bench.lab.shell(&format!(
        "until [ -S /tmp/.java_pid{pid} ]; do sleep 0.1; done; chmod 755 /tmp"
    ));
    let profile = record(&bench, &format!("--ask-jvm --pid {pid} --duration 0.5"));
    let expected = format!("could not create /tmp/perf-{pid}.map");
    assert!(profile.warning_about("cannot ask").contains(&expected));
}

#[test]
fn what_is_planted_in_a_jvm_s_tmp_is_neither_followed_nor_overwritten() {
    require!(root);
    let Some(java) = java_17() else { return };
    let (bench, jvm, pid) = start(&java, "");
    let in_tmp = |name: &str| PathBuf::from(format!("/proc/{}/root/tmp/{name}", jvm.pid()));
    let warning = || {
        let profile = record(&bench, &format!("--ask-jvm --pid {pid} --duration 0.5"));
        profile.warning_about("cannot ask").to_owned()
    };

    let socket = in_tmp(&format!(".java_pid{pid}"));
    let _impostor = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    assert!(warning().contains("another process listens"));
    std::fs::remove_file(socket).unwrap();

    bench.lab.write("precious", "kept");
    let map = in_tmp(&format!("perf-{pid}.map"));
    std::os::unix::fs::symlink(bench.lab.path("precious"), map).unwrap();
    assert!(warning().contains("symbolic link"));
    assert_eq!(std::fs::read(bench.lab.path("precious")).unwrap(), b"kept");
    assert_unharmed(&jvm, jvm.pid());
}
