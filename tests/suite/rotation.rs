//! `record` left on, in a series of files.

use jitsym_tests::{Judge, Lab, Session, Stack, eventually, require};
use serde_json::Value;

pub(crate) fn recordings(lab: &Lab) -> Vec<String> {
    let entries = std::fs::read_dir(lab.path(".")).expect("the lab exists");
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.starts_with("profile-2")).collect();
    names.sort();
    names
}

#[test]
fn each_file_opens_alone_and_gets_the_names_that_come_late() {
    require!(root);
    let lab = Lab::new();
    let flags = ["--switch-output", "1s", "--no-read-memory"];
    let mut session = Session::start(&lab, "open dump write=stdio; load 0", &flags);
    session.jit.send("spin 0 input");
    eventually("four files", || (recordings(&lab).len() > 3).then_some(()));
    // Only the exit flushes the record.
    session.jit.finish();
    let outcome = session.recorder.process.finish().success();

    let (mut total, mut stacks) = (0, Vec::new());
    for file in recordings(&lab) {
        let report = lab.jitsym(&["report", "--json", &file]);
        let report: Value = serde_json::from_str(&report.stdout).unwrap_or_default();
        // The run may have ended just after the last file began.
        let Some(samples @ 1..) = report["samples"]["total"].as_u64() else {
            continue;
        };
        assert_eq!(report["warnings"], Value::Array(Vec::new()));
        assert_eq!(report["processes"][0]["comm"], "test-jit");
        total += samples;
        stacks.extend(Stack::export(&lab, &[&file]));
    }
    Judge::new(stacks).assert_right([0]);
    let summary = format!("jitsym: {total} samples");
    assert!(outcome.stderr.contains(&summary), "{total}: {outcome}");
}

#[test]
fn rotation_that_cannot_work_is_refused() {
    let lab = Lab::new();
    let refusal = |flags: &[&str]| lab.jitsym(&[&["record"], flags, &["--", "true"]].concat());
    refusal(&["--switch-output", "1m", "-o", "-"]).assert_error(&["standard output", "-o"]);
    refusal(&["--switch-output", "1G", "--max-total-size", "1G"]).assert_error(&["two files"]);
}
