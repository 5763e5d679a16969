//! `jitsym doctor`.

use jitsym_tests::{Lab, Outcome, jitsym_path, require};

use crate::ps::unprivileged;

/// The grade that a check was given, and the rest of its line.
#[track_caller]
fn check<'a>(outcome: &'a Outcome, subject: &str) -> (&'a str, &'a str) {
    let mut lines = outcome
        .stdout
        .lines()
        .filter_map(|line| line.split_once(' '));
    let found = lines.find(|(_, rest)| rest.trim_start().starts_with(subject));
    found.unwrap_or_else(|| panic!("no check of {subject}: {outcome}"))
}

#[test]
fn its_verdict_on_each_hook_set_is_what_record_finds() {
    require!(root);
    let lab = Lab::new();
    let doctor = lab.jitsym(&["doctor"]).success();
    for subject in [
        "kernel",
        "BTF",
        "privileges",
        "/proc",
        "readers",
        "waits",
        "file access",
    ] {
        assert_eq!(check(&doctor, subject).0, "ok", "{doctor}");
    }
    for hooks in ["fentry", "tracepoint", "fsnotify"] {
        let mut record = lab.command(jitsym_path());
        record.args(["record", "--hooks", hooks, "--", "true"]);
        let started = lab
            .spawn(&mut record)
            .finish()
            .stderr
            .contains("recording ");
        assert_eq!(check(&doctor, hooks).0 == "ok", started, "{doctor}");
    }
    assert!(doctor.stdout.contains("Profiling works"), "{doctor}");
}

#[test]
fn without_privileges_it_fails_and_says_sudo() {
    require!(root, "setpriv");
    let lab = Lab::new();
    let doctor = unprivileged(&lab, &jitsym_path(), &["doctor"]).finish();
    assert_eq!(doctor.status.code(), Some(1), "{doctor}");
    let (grade, advice) = check(&doctor, "privileges");
    assert!(grade == "FAILED" && advice.contains("sudo"), "{doctor}");
    assert_eq!(check(&doctor, "tracepoint").0, "untried");
    assert_eq!(check(&doctor, "memory access").0, "limited");
}

#[test]
fn a_container_that_hides_parts_of_the_kernel_is_told_of_each() {
    require!(root, "unshare");
    let lab = Lab::new();
    let hide = r#"mount -t tmpfs none /sys/kernel/btf && mount --bind /dev/null /proc/kallsyms &&
        exec "$0" doctor"#;
    let mut command = lab.command("unshare");
    command.args(["--mount", "--pid", "--fork", "sh", "-c", hide]);
    let doctor = lab.spawn(command.arg(jitsym_path())).finish();
    assert_eq!(doctor.status.code(), Some(1), "{doctor}");
    for (subject, grade, advice) in [
        ("BTF", "FAILED", "CONFIG_DEBUG_INFO_BTF"),
        ("/proc", "FAILED", "--mount-proc"),
        ("kallsyms", "limited", "kptr_restrict"),
    ] {
        let found = check(&doctor, subject);
        assert!(found.0 == grade && found.1.contains(advice), "{doctor}");
    }
}
