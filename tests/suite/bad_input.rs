//! Each failure gives one line with its cause, a non-zero status, and loses nothing.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use jitsym_tests::{Jit, Lab, Outcome, Recorder, Session, jitsym_path, require};

const NOBODY: u32 = 65534;
const EARLIER: &str = "an earlier recording";
const READERS: [&[&str]; 3] = [
    &["report"],
    &["report", "--json"],
    &["export", "--format", "folded", "-o", "-"],
];

/// Runs jitsym with no privileges, through a descriptor since its directory may be closed to others.
fn as_nobody(lab: &Lab, arguments: &[&str]) -> Outcome {
    let program = File::open(jitsym_path()).expect("jitsym is readable");
    let mut command = lab.command(format!("/proc/self/fd/{}", program.as_raw_fd()));
    lab.spawn(command.args(arguments).uid(NOBODY).gid(NOBODY))
        .finish()
}

/// Asserts that `start` fails with `words`, and leaves the directory as it was.
#[track_caller]
fn assert_failed_start(start: impl FnOnce(&Lab) -> Outcome, words: &[&str]) {
    let (lab, output) = (Lab::new(), "profile.jitsym");
    lab.write(output, EARLIER);
    std::os::unix::fs::chown(lab.path(output), Some(NOBODY), None).expect("this is root");
    start(&lab).assert_error(words);
    assert_eq!(fs::read(lab.path(output)).ok(), Some(EARLIER.into()));
    assert_eq!(fs::read_dir(lab.path("")).into_iter().flatten().count(), 1);
}

#[track_caller]
fn refused(arguments: &[&str], words: &[&str]) {
    assert_failed_start(|lab| lab.jitsym(arguments), words);
}

#[track_caller]
fn unprivileged(arguments: &[&str]) {
    assert_failed_start(|lab| as_nobody(lab, arguments), &["sudo"]);
}

/// Makes `uname` give the command a 2.6 release.
fn on_linux_2_6(command: &mut Command) -> &mut Command {
    let pretend = || {
        // SAFETY: the call has no preconditions.
        unsafe { libc::personality(libc::UNAME26 as u64) };
        Ok(())
    };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(pretend) }
}

/// A lab with a good recording in it.
fn recorded() -> Lab {
    let lab = Lab::new();
    Session::start(&lab, "", &[]).finish("open map; load 0; spin 0 100");
    lab
}

fn assert_unreadable(lab: &Lab, words: &[&str]) {
    for reader in READERS {
        lab.jitsym(reader).assert_error(words);
    }
}

cases! {
    record_without_privileges: unprivileged(&["record", "--", "true"]);
    top_without_privileges: unprivileged(&["top", "--batch", "-n", "1", "--", "true"]);
    record_of_no_such_pid: refused(&["record", "--pid", "4194305"], &["4194305"]);
    top_of_no_such_pid: refused(&["top", "--batch", "--pid", "4194305"], &["4194305"]);
    no_such_cgroup: refused(&["record", "--cgroup", "/no/such/group"], &["/no/such/group"]);
    a_directory_that_is_no_cgroup: refused(&["record", "--cgroup", "/usr"], &["/usr", "cgroup"]);
    an_output_in_no_directory: refused(&["record", "-o", "no/out", "--", "echo"], &["no/out"]);
    an_output_that_is_a_directory: refused(&["record", "-o", "/usr", "--", "echo"], &["/usr"]);
}

#[test]
fn a_command_that_does_not_exist() {
    require!(root);
    let lab = Lab::new();
    lab.write("profile.jitsym", EARLIER);
    let outcome = lab.jitsym(&["record", "--", "no-such-program"]);
    // A shell's 127 is as good as 1.
    assert!(matches!(outcome.status.code(), Some(1..)), "{outcome}");
    assert!(outcome.stderr.starts_with("jitsym: error: "), "{outcome}");
    assert!(outcome.stderr.contains("no-such-program"), "{outcome}");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    assert_eq!(
        fs::read(lab.path("profile.jitsym")).unwrap(),
        EARLIER.as_bytes()
    );
}

#[test]
fn a_kernel_is_judged_by_its_code_and_not_by_its_version() {
    require!(root, "unshare");
    let record = |lab: &Lab, edit: &str| {
        let mut command = lab.jitsym_with_kallsyms(edit, &["record", "--", "true"]);
        lab.spawn(on_linux_2_6(&mut command)).finish()
    };
    let outcome = record(&Lab::new(), "");
    assert!(outcome.stderr.contains("jitsym: recording "), "{outcome}");
    // The call that shows the fix then seems to go elsewhere.
    let unmended = "s/ nmi_uaccess_okay$/ other/; s/ schedule$/ nmi_uaccess_okay/";
    let words = ["can freeze Linux 2.6", "hardened_usercopy=off"];
    assert_failed_start(|lab| record(lab, unmended), &words);
}

#[test]
fn a_file_that_is_missing_or_no_recording() {
    let lab = Lab::new();
    assert_unreadable(&lab, &["profile.jitsym"]);
    for contents in [
        "",
        "j",
        "This is text, and a good deal longer than any header would be.\n",
    ] {
        lab.write("profile.jitsym", contents);
        assert_unreadable(&lab, &["profile.jitsym", "record"]);
    }
}

#[test]
fn a_recording_from_a_newer_version() {
    require!(root);
    let lab = recorded();
    let mut recording = fs::read(lab.path("profile.jitsym")).unwrap();
    // The version follows eight bytes of magic.
    recording[8] = 99;
    lab.write("profile.jitsym", recording);
    assert_unreadable(&lab, &["profile.jitsym", "version 99", "upgrade"]);
}

#[test]
fn an_export_that_cannot_be_written() {
    require!(root);
    let lab = recorded();
    for path in ["no/such/directory", "/usr"] {
        let outcome = lab.jitsym(&["export", "--format", "folded", "-o", path]);
        outcome.assert_error(&[path]);
    }
    for reader in READERS {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let outcome = lab.spawn(lab.jitsym_command(reader).stdout(full)).finish();
        outcome.assert_error(&["no space"]);
    }
}

#[test]
fn an_empty_profile_of_a_pid_fails_with_its_reason() {
    require!(root);
    let lab = Lab::new();
    let idle = Jit::start(&lab, "");
    let arguments = ["--pid", &idle.pid, "-F", "1", "--duration", "0.3"];
    let outcome = Recorder::start(&lab, &arguments).process.finish();
    assert!(matches!(outcome.status.code(), Some(1..)), "{outcome}");
    let reason = outcome
        .stderr
        .lines()
        .find(|line| line.starts_with("jitsym: error: "));
    assert!(
        reason.is_some_and(|line| line.contains("no samples")),
        "{outcome}"
    );
}

#[test]
fn an_empty_profile_of_a_command_warns_and_keeps_its_status() {
    require!(root);
    let lab = Lab::new();
    // Once a second, a sample can still catch so short a command, but not every time.
    let runs = (0..5).map(|_| lab.jitsym(&["record", "-F", "1", "--", "true"]).success());
    let mut runs = runs.filter(|outcome| outcome.stderr.contains("jitsym: 0 samples"));
    let outcome = runs.next().expect("a run with no samples");
    let warned = outcome
        .warnings()
        .iter()
        .any(|line| line.contains("no samples"));
    assert!(warned, "{outcome}");
    let report = lab.jitsym(&["report"]);
    assert!(
        (report.stdout + &report.stderr)
            .to_lowercase()
            .contains("no samples")
    );
}

#[test]
fn a_closed_pipe_ends_quietly() {
    require!(root);
    let lab = recorded();
    let mut jit = Jit::start(&lab, "open map; load 0");
    jit.send("spin 0 input");
    let top: &[&str] = &["top", "--batch", "--pid", &jit.pid];
    for arguments in READERS.into_iter().chain([top]) {
        let (_, writer) = std::io::pipe().unwrap();
        let outcome = lab
            .spawn(lab.jitsym_command(arguments).stdout(writer))
            .finish();
        let quiet = outcome.status.success() || outcome.status.signal() == Some(libc::SIGPIPE);
        assert!(
            quiet && !outcome.stderr.contains("pipe"),
            "{arguments:?}: {outcome}"
        );
        assert!(
            !outcome.stderr.contains("error"),
            "{arguments:?}: {outcome}"
        );
    }
}

#[test]
fn reading_a_recording_needs_no_privileges() {
    require!(root);
    let lab = recorded();
    as_nobody(&lab, &["report"]).assert_error(&["profile.jitsym", "permission"]);
    std::os::unix::fs::chown(lab.path("profile.jitsym"), Some(NOBODY), None).unwrap();
    for reader in READERS {
        let outcome = as_nobody(&lab, reader).success();
        assert!(outcome.stdout.contains("gen_00"), "{outcome}");
    }
}

#[test]
fn a_recording_into_a_closed_pipe_is_a_failure() {
    require!(root);
    let lab = Lab::new();
    let (_, writer) = std::io::pipe().unwrap();
    let mut record = lab.jitsym_command(&["record", "-o", "-", "--", "sleep", "600"]);
    let outcome = lab.spawn(record.stdout(writer)).finish();
    assert!(!outcome.status.success(), "{}", outcome.stderr);
    assert!(
        outcome.stderr.contains("the run was stopped"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn output_never_goes_where_another_user_points_it() {
    require!(root, "mkfifo");
    let lab = recorded();
    lab.write("precious", "mine");
    std::os::unix::fs::symlink("precious", lab.path("link")).unwrap();
    lab.spawn(lab.command("mkfifo").arg("fifo"))
        .finish()
        .success();
    for planted in ["link", "fifo"] {
        std::os::unix::fs::lchown(lab.path(planted), Some(4242), None).unwrap();
        let export = ["export", "-o", planted, "--format", "svg"];
        for arguments in [export, ["record", "-o", planted, "--", "true"]] {
            let outcome = lab.jitsym(&arguments);
            let is_refused = !outcome.status.success() && outcome.stderr.contains("uid 4242");
            assert!(is_refused, "{}", outcome.stderr);
        }
    }
    assert_eq!(std::fs::read(lab.path("precious")).unwrap(), b"mine");
}
