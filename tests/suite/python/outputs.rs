//! Python's functions in each view and export.

use std::fs;

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Profile, Recorder, eventually, require, tool};
use serde_json::{Value, json};

use super::HOT;

/// The lines of hot.py at which `hot_a` is defined, and on which it spends its time.
const DEFINITION: u64 = 8;
const BODY: u64 = 10;

fn record(lab: &Lab, flags: &[&str], options: &[&str]) -> Option<Profile> {
    let python = Tool::Python313.find_or_skip()?;
    lab.write("hot.py", HOT);
    let command = [&["--", python.to_str()?], options, &["hot.py", "1"]].concat();
    Some(Recorder::start(lab, &[flags, &command].concat()).finish())
}

fn assert_hot_rows(profile: &Profile) {
    let [a, b] = ["hot_a", "hot_b"].map(|name| match profile.rows(name)[..] {
        [row] => row["total"].as_f64().expect("a count"),
        _ => panic!("{name} is not one row of {:#}", profile.report["functions"]),
    });
    assert!(
        (2.0..4.5).contains(&(a / b)),
        "hot_a has {a}, and hot_b {b}"
    );
    let row = profile.rows("hot_a")[0];
    assert!(
        row["file"]
            .as_str()
            .is_some_and(|it| it.ends_with("/hot.py"))
    );
    assert_eq!(
        (&row["line"], &row["kind"]),
        (&json!(DEFINITION), &json!("jit"))
    );
}

/// The share that the closing lines of `record` give, which the report must give too.
fn headline(lab: &Lab, profile: &Profile) -> f64 {
    let report = lab.jitsym(&["report"]).success().stdout;
    let line = report.lines().nth(1).expect("a header");
    assert!(
        profile.outcome.stderr.contains(line),
        "{line}\n{}",
        profile.outcome
    );
    let (share, _) = line
        .split_once("% of samples are complete")
        .expect("the headline");
    share.parse().expect("a number")
}

#[test]
fn functions_files_and_lines_reach_every_view_and_export() {
    require!(root, "perf", "gzip");
    let lab = Lab::new();
    let Some(profile) = record(&lab, &[], &[]) else {
        return;
    };
    assert_hot_rows(&profile);
    assert!(headline(&lab, &profile) > 90.0, "{}", profile.outcome);
    assert!(
        !profile.outcome.stderr.contains("hint"),
        "{}",
        profile.outcome
    );
    let reader = json!({"runtime": "CPython", "version": "3.13.16", "supported": true});
    assert_eq!(profile.report["processes"][0]["reader"], reader);

    let listing = lab.jitsym(&["annotate", "hot_a"]).success().stdout;
    let body = listing
        .lines()
        .find(|it| it.ends_with("         x = (x * 75 + 74) % 65537"));
    let cells: Vec<_> = body.expect(&listing).split_whitespace().collect();
    let share: f64 = cells[0].trim_end_matches('%').parse().expect("a share");
    assert!(share > 50.0 && cells[3] == BODY.to_string(), "{listing}");
    assert!(listing.contains("  def hot_a(n, x):"), "{listing}");

    for name in ["out.svg", "out.json", "out.pb.gz"] {
        lab.jitsym(&["export", "-o", name]).success();
        lab.shell(&format!("gzip -cdf {name} | grep -aq hot_a"));
    }
    lab.jitsym(&["export", "--format", "perf", "-o", "out"])
        .success();
    let script = lab.shell("HOME=. perf script -i out/perf.data -F ip,sym");
    let in_perf = script.matches("py::hot_a:").count() as u64;
    assert_eq!(in_perf, profile.samples_through(&["py::hot_a:"]));
}

fn one_frame_with_a_file_too(option: &str) {
    let lab = Lab::new();
    let Some(profile) = record(&lab, &[], &["-X", option]) else {
        return;
    };
    assert_hot_rows(&profile);
    assert_eq!(
        profile.report["processes"][0]["jit_files"]
            .as_array()
            .map(Vec::len),
        Some(1)
    );
    assert_eq!(profile.samples_through(&["py::driver:", "py::driver:"]), 0);
    assert!(headline(&lab, &profile) > 90.0, "{}", profile.outcome);
}

cases! {
    a_function_is_one_frame_with_a_perf_map_too: one_frame_with_a_file_too("perf");
    a_function_is_one_frame_with_a_jitdump_too: one_frame_with_a_file_too("perf_jit");
}

#[test]
fn the_interpreter_alone_is_named_but_not_complete() {
    require!(root);
    let lab = Lab::new();
    let Some(profile) = record(&lab, &["--no-read-memory"], &[]) else {
        return;
    };
    assert_eq!(profile.samples_through(&["py::"]), 0);
    let [total, named] = ["total", "named"].map(|it| profile.number(&format!("/samples/{it}")));
    assert!(
        10 * named > 9 * total && headline(&lab, &profile) < 10.0,
        "{}",
        profile.outcome
    );
    assert!(
        profile.outcome.stderr.contains("without --no-read-memory"),
        "{}",
        profile.outcome
    );
}

#[test]
fn ps_and_top_name_a_python_that_is_running_in_a_container() {
    require!(root, "unshare");
    let (python, old) = (tool!(Tool::Python312), tool!(Tool::Python39));
    let lab = Lab::isolated();
    lab.write("hot.py", HOT);
    // The container has the interpreter at a path that the host lacks.
    fs::create_dir(lab.path("usr")).expect("the lab is writable");
    let script = r#"mount --bind "${0%/bin/*}" usr; exec usr/bin/python hot.py 600"#;
    let mut command = lab.command("unshare");
    command.args("--pid --mount --kill-child sh -ec".split(' '));
    let contained = lab.spawn(command.arg(script).arg(python));
    let idle = lab.spawn(lab.command(old).args(["-uc", "print('START'); input()"]));
    assert_eq!(contained.await_stdout("START"), "START 1");
    idle.await_stdout("START");

    let listing = lab.jitsym(&["ps", "--json"]).success().stdout;
    let listing: Value = serde_json::from_str(&listing).expect("it is JSON");
    let processes = listing["processes"].as_array().into_iter().flatten();
    let facts = processes.map(|it| {
        json!([
            it["reader"]["version"],
            it["names_from"],
            it["switches"][0]["runtime"]
        ])
    });
    let mut facts: Vec<_> = facts.collect();
    facts.sort_by_key(Value::to_string);
    assert_eq!(
        facts,
        [
            json!(["3.12.15", ["memory"], null]),
            json!(["3.9", [], "CPython"])
        ]
    );
    let table = lab.jitsym(&["ps"]).success().stdout;
    assert!(
        table.contains("does not read the memory of CPython 3.9"),
        "{table}"
    );

    let mut top = lab.spawn(&mut lab.jitsym_command(&["top", "--batch", "-d", "0.5"]));
    eventually("top to name hot_a", || {
        top.stdout().contains("hot_a").then_some(())
    });
    top.signal(libc::SIGINT);
    top.finish().success();
}
