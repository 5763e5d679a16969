//! Several recordings as one, and a span of them by the clock.

use std::collections::BTreeMap;
use std::fs;

use jitsym_tests::{Lab, Session, Stack, eventually, require};
use serde_json::Value;

use crate::rotation::recordings;

/// At least five files, of one second each.
fn record(lab: &Lab) -> Vec<String> {
    let mut session = Session::start(lab, "open map; load 0", &["--switch-output", "1s"]);
    session.jit.send("spin 0 input");
    eventually("six files", || (recordings(lab).len() > 5).then_some(()));
    session.jit.finish();
    session.recorder.process.finish().success();
    recordings(lab)
}

fn sums(stacks: impl IntoIterator<Item = Stack>) -> BTreeMap<Vec<String>, u64> {
    let mut sums = BTreeMap::new();
    for stack in stacks {
        *sums.entry(stack.frames).or_default() += stack.count;
    }
    sums
}

#[track_caller]
fn report(lab: &Lab, arguments: &[&str]) -> Value {
    let report = lab.jitsym(&[&["report", "--json"], arguments].concat());
    serde_json::from_str(&report.success().stdout).expect("it is JSON")
}

/// When a file starts, as `date` spells it in a zone.
fn start(lab: &Lab, file: &str, zone: &str, format: &str) -> String {
    let started = &report(lab, &[file])["run"]["started"];
    let text = lab.shell(&format!("TZ={zone} date -d @{started} '+{format}'"));
    text.trim().into()
}

#[test]
fn a_directory_is_the_sum_of_its_files_and_a_span_reads_only_its_own() {
    require!(root);
    let lab = Lab::new();
    let files = record(&lab);
    // The last may have no samples.
    let each = files
        .iter()
        .map(|it| lab.jitsym(&["export", it, "-f", "folded", "-o", "-"]));
    let expected = sums(each.flat_map(|it| Stack::parse(&it.stdout)));
    assert_eq!(sums(Stack::export(&lab, &["."])), expected);
    let whole = report(&lab, &[".", &files[0]]);
    assert_eq!(whole["samples"]["total"], expected.values().sum::<u64>());
    assert_eq!(whole["processes"].as_array().unwrap().len(), 1);
    assert_eq!(whole["warnings"], Value::Array(Vec::new()));
    let versions = lab.jitsym(&["annotate", "gen_0", "."]).success().stdout;
    assert!(versions.contains("Version 1 of 1"), "{versions}");

    fs::copy(lab.path(&files[1]), lab.path("copy.jitsym")).unwrap();
    lab.write("junk.jitsym", "junk");
    let messy = lab.jitsym(&["report", "--json", "."]).success();
    let total = &serde_json::from_str::<Value>(&messy.stdout).unwrap()["samples"]["total"];
    assert_eq!(*total, whole["samples"]["total"]);
    for words in [
        ["copy.jitsym", "overlaps"],
        ["junk.jitsym", "not a jitsym recording"],
    ] {
        let is_it = |it: &&str| words.iter().all(|word| it.contains(word));
        assert!(messy.warnings().iter().any(is_it), "{messy}");
    }
    lab.jitsym(&["report", &files[0], "junk.jitsym"])
        .assert_error(&["junk.jitsym"]);
    lab.shell("rm copy.jitsym junk.jitsym");

    // Nobody finds this damage who does not read the file.
    let second = report(&lab, &[&files[2]])["samples"]["total"]
        .as_u64()
        .unwrap();
    let from = start(&lab, &files[2], "UTC", "%FT%T.%NZ");
    let to = start(&lab, &files[3], "XYZ-5:30", "%T.%N");
    lab.shell(&format!("truncate -s -20 {}", files[0]));
    let mut command = lab.jitsym_command(&["report", "--json", ".", "--from", &from, "--to", &to]);
    let part = lab.spawn(command.env("TZ", "XYZ-5:30")).finish().success();
    let total = &serde_json::from_str::<Value>(&part.stdout).unwrap()["samples"]["total"];
    // A sample that is named very late goes to the next file.
    assert!(
        total.as_u64().unwrap().abs_diff(second) <= second / 2,
        "{total} and {second}"
    );
    assert_eq!(part.warnings(), Vec::<&str>::new());
    let cut = lab.jitsym(&["report", "."]).success();
    assert!(cut.warnings()[0].contains(&files[0]), "{cut}");

    let day = start(&lab, &files[1], "UTC", "%Y-");
    for [flag, time] in [["--to", "-3d"], ["--from", "2999-01-01"]] {
        lab.jitsym(&["report", ".", flag, time])
            .assert_error(&["no samples", "files cover", &day]);
    }
}
