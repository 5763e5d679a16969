//! What a user other than root is told on Debian's defaults.

use std::fs;
use std::os::unix::process::CommandExt as _;

use jitsym_tests::{Lab, Outcome, jitsym_path};

use crate::agent::become_service;
use crate::lab;

const PARANOIA: &str = "/proc/sys/kernel/perf_event_paranoid";
/// `CAP_PERFMON` and `CAP_BPF`.
const LEAST: &[u8] = &[38, 39];

fn run_with(lab: &Lab, capabilities: &'static [u8], arguments: &str) -> Outcome {
    let mut command = lab.command(jitsym_path());
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(move || become_service(capabilities)) };
    lab.spawn(command.args(arguments.split(' '))).finish()
}

#[test]
fn doctor_and_record_agree_and_name_the_sysctl() {
    let lab = lab();
    let nobody = run_with(&lab, &[], "doctor");
    assert!(
        nobody.stdout.contains("perf_event_paranoid at 3"),
        "{nobody}"
    );
    let both = || ["doctor", "record --all --duration 0.5"].map(|it| run_with(&lab, LEAST, it));
    let [doctor, record] = both();
    let remedy = "sysctl kernel.perf_event_paranoid=2";
    assert_eq!(doctor.status.code(), Some(1), "{doctor}");
    assert!(doctor.stdout.contains(remedy), "{doctor}");
    record.assert_error(&[remedy]);

    fs::write(PARANOIA, "2").unwrap();
    let [doctor, record] = both();
    fs::write(PARANOIA, "3").unwrap();
    assert!(record.stderr.contains("jitsym: recording "), "{record}");
    doctor.success();
}
