//! `jitsym diff`, on two releases of a program.

use std::ffi::OsStr;

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, require};
use serde_json::Value;

const PYTHON: &str = include_str!("../workloads/python/release.py");
const NODE: &str = include_str!("../workloads/node/release.js");

/// Records `command` into the directory `name`, where its script is too.
fn record(lab: &Lab, name: &str, (program, script): (&OsStr, &str), arguments: [&str; 2]) {
    std::fs::create_dir(lab.path(name)).expect("it is new");
    let [option, factor] = arguments;
    let (source, output) = (format!("{name}/app"), format!("{name}/a.jitsym"));
    lab.write(&source, script);
    let target = lab.spawn(lab.command(program).args([option, &source, factor]));
    let pid = target.await_stdout("START ").replace("START ", "");
    let flags = [
        "record",
        "-F",
        "999",
        "--duration",
        "2",
        "-o",
        &output,
        "--pid",
        &pid,
    ];
    lab.jitsym(&flags).success();
}

fn changes(lab: &Lab, before: &str, after: &str) -> Vec<Value> {
    let diff = lab.jitsym(&["diff", "--json", before, after]).success();
    let mut diff: Value = serde_json::from_str(&diff.stdout).expect("it is JSON");
    serde_json::from_value(diff["functions"].take()).expect("it is a list")
}

#[track_caller]
fn assert_price_rose(lab: &Lab) {
    let first = &changes(lab, "old", "new")[0];
    println!("FIGURES {first}");
    assert_eq!(
        [&first["name"], &first["significant"]],
        [&Value::from("price"), &true.into()]
    );
    let [before, after] =
        ["before", "after"].map(|it| first[it]["total"].as_f64().expect("a share"));
    assert!(before > 0.1 && before < after && after < 0.6, "{first}");
}

#[test]
fn a_python_function_that_takes_twice_as_long_comes_first_and_a_rerun_shows_nothing() {
    require!(root);
    let (lab, python) = (Lab::new(), OsStr::new("/usr/bin/python3"));
    record(&lab, "old", (python, PYTHON), ["-B", "1"]);
    record(&lab, "again", (python, PYTHON), ["-B", "1"]);
    record(&lab, "new", (python, &format!("\n\n{PYTHON}")), ["-B", "2"]);
    assert_price_rose(&lab);
    let mut rerun = changes(&lab, "old", "again");
    rerun.retain(|it| it["significant"] == true);
    assert_eq!(rerun, Vec::<Value>::new());

    let table = lab
        .jitsym(&["diff", "old/a.jitsym", "new", "-o", "change.svg"])
        .success()
        .stdout;
    let first = table
        .lines()
        .skip_while(|it| !it.contains("CHANGE"))
        .nth(1)
        .unwrap();
    assert!(
        first.trim_start().starts_with('+') && first.contains("price"),
        "{table}"
    );
    let graph = std::fs::read_to_string(lab.path("change.svg")).unwrap();
    let price = graph
        .lines()
        .find(|it| it.ends_with("<title>price"))
        .unwrap();
    assert!(
        price.contains("\"rose\"") || price.contains("\"soared\""),
        "{price}"
    );
    lab.jitsym(&["diff", "old", "new", "-o", "new/a.jitsym"])
        .assert_error(&["the recording itself"]);
    lab.jitsym(&["diff", "old", "new/app"])
        .assert_error(&["new/app", "not a jitsym recording"]);
}

#[test]
fn so_does_a_javascript_function_in_another_tier() {
    require!(root);
    let Some(node) = Tool::Node.find_or_skip() else {
        return;
    };
    let lab = Lab::new();
    record(&lab, "old", (node.as_ref(), NODE), ["--no-maglev", "1"]);
    record(
        &lab,
        "new",
        (node.as_ref(), &format!("\n{NODE}")),
        ["--no-turbofan", "2"],
    );
    assert_price_rose(&lab);
}
