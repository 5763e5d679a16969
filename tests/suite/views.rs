//! The flags that put a profile in the user's terms, and `--children`.

use std::collections::BTreeSet;

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, NODE_HOT, Recorder, Stack, require};
use serde_json::Value;

const WORKERS: &str = "for n in 1 2; do /usr/bin/python3 hot.py 600 & done; wait";

fn first_function(table: &str) -> Option<&str> {
    let mut rows = table.lines().skip_while(|it| !it.contains("FUNCTION"));
    rows.nth(1)?
        .split_whitespace()
        .find(|it| it.starts_with("hot_") || it.starts_with('_'))
}

#[test]
fn the_workers_of_an_idle_parent_are_taken_in_and_added_up() {
    require!(root);
    let lab = Lab::new();
    lab.write("hot.py", include_str!("../workloads/python/hot.py"));
    let parent = lab.spawn(lab.command("sh").args(["-c", WORKERS]));
    jitsym_tests::eventually("both workers", || {
        (parent.stdout().lines().count() == 2).then_some(())
    });
    let pid = parent.pid().to_string();
    let alone = lab.jitsym(&["record", "--duration", "1.5", "--pid", &pid]);
    assert!(
        alone
            .warnings()
            .iter()
            .any(|it| it.contains("add --children")),
        "{alone}"
    );

    let profile = Recorder::start(&lab, &["--duration", "2", "--children", "--pid", &pid]).finish();
    assert_eq!(
        (
            profile.rows("hot_a").len(),
            profile.outcome.warnings().len()
        ),
        (2, 0)
    );
    let roots = |key| {
        let stacks = Stack::export(&lab, &["--group-by", key, "--only", "jit", "--merge-tiers"]);
        assert_eq!(
            stacks.iter().map(|it| it.count).sum::<u64>(),
            profile.number("/samples/total")
        );
        let hot = stacks
            .into_iter()
            .filter(|it| it.frames.last().is_some_and(|it| it.starts_with("hot_a ")));
        Vec::from_iter(hot.map(|it| it.comm))
    };
    assert_eq!([roots("process").len(), roots("thread").len()], [2, 2]);
    assert_eq!(
        [roots("program"), roots("container")],
        [["python3"], ["host"]]
    );
    assert!(matches!(&roots("none")[..], [only] if only.starts_with("<module>")));

    let report = lab.jitsym(&["report", "--json", "--only", "jit", "--group-by", "program"]);
    let report: Value = serde_json::from_str(&report.success().stdout).unwrap();
    let totals = profile
        .rows("hot_a")
        .into_iter()
        .filter_map(|it| it["total"].as_u64());
    assert_eq!(report["functions"][0]["self"], totals.sum::<u64>());

    for flags in [
        &["--group-by", "none"][..],
        &["--group-by", "none", "--only", "jit"],
    ] {
        let top = [
            "top",
            "-b",
            "-n",
            "1",
            "-d",
            "2",
            "--children",
            "--pid",
            &pid,
        ];
        let tables =
            [&top[..], &["report"]].map(|it| lab.jitsym(&[it, flags].concat()).success().stdout);
        let firsts = tables.each_ref().map(|it| first_function(it));
        assert_eq!(firsts, [Some("hot_a"); 2], "{}", tables.concat());
    }
}

#[test]
fn a_node_function_is_one_tower_with_its_file_in_a_process_called_node() {
    require!(root);
    let Some(node) = Tool::Node.find_or_skip() else {
        return;
    };
    let lab = Lab::new();
    lab.write("hot.js", NODE_HOT);
    // Without on-stack replacement, the whole first call runs in a low tier.
    let command = ["--", &node.to_string_lossy(), "--no-use-osr", "hot.js", "1"];
    let profile = Recorder::start(&lab, &command).finish();
    assert_eq!(profile.report["processes"][0]["comm"], "node");
    let towers = |flags: &[&str]| {
        let stacks = Stack::export(&lab, flags)
            .into_iter()
            .flat_map(|it| it.frames);
        BTreeSet::from_iter(stacks.filter(|it| it.contains("hot_a ") && it.contains("hot.js:")))
    };
    assert!(towers(&[]).len() > 1);
    let merged = towers(&["--merge-tiers"]);
    assert_eq!(merged.len(), 1, "{merged:?}");

    lab.jitsym(&["export", "--merge-tiers", "--only", "jit", "-o", "p.json"])
        .success();
    let firefox: Value =
        serde_json::from_slice(&std::fs::read(lab.path("p.json")).unwrap()).unwrap();
    let thread = &firefox["threads"][0];
    let (functions, frames) = (&thread["funcTable"], &thread["frameTable"]);
    let text = |at: &Value| {
        thread["stringArray"][at.as_u64().unwrap() as usize]
            .as_str()
            .unwrap()
    };
    let mut names = functions["name"].as_array().unwrap().iter();
    let hot = names.position(|it| merged.contains(text(it))).unwrap();
    assert!(text(&functions["fileName"][hot]).ends_with("/hot.js"));
    let start = functions["lineNumber"][hot].as_u64().unwrap();
    let rows = frames["func"]
        .as_array()
        .unwrap()
        .iter()
        .zip(frames["line"].as_array().unwrap());
    let lines: Vec<_> = rows
        .filter(|(it, _)| **it == hot)
        .filter_map(|it| it.1.as_u64())
        .collect();
    assert!(
        !lines.is_empty() && lines.iter().all(|it| (start..start + 4).contains(it)),
        "{lines:?}"
    );
}
