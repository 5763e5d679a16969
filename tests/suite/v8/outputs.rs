//! JavaScript's functions in each view and export.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;

use jitsym_tests::tools::Tool;
use jitsym_tests::{Profile, require};
use serde_json::json;

use super::judge::{self, Function};
use super::with_node;
use crate::marks;
use crate::runtimes::{Bench, assert_exported};

#[test]
fn functions_files_and_tiers_reach_every_view_and_export() {
    require!(root, "perf", "gzip");
    let Some(node) = Tool::Node.find_or_skip() else {
        return;
    };
    let bench = Bench::with(&["node/hot.js"]).command(node, "--no-turbo-inlining hot.js");
    let (lab, outcome) = (&bench.lab, bench.under_jitsym("record -F 999"));
    let profile = Profile::read(lab, outcome);
    let [row] = profile.rows("hot_a")[..] else {
        panic!("hot_a is not one row of {:#}", profile.report["functions"]);
    };
    assert!(
        row["file"].to_string().ends_with("/hot.js\"")
            && row["tiers"].to_string().contains("turbofan"),
        "{row}"
    );
    let reader = json!({"runtime": "Node.js", "version": "with V8 14.6", "supported": true});
    assert_eq!(profile.report["processes"][0]["reader"], reader);

    let listing = lab.jitsym(&["annotate", "hot_a"]).success().stdout;
    assert!(
        listing.contains("0x41c64e6d") && listing.contains("1103515245"),
        "{listing}"
    );

    assert_exported(lab, &profile, "hot_a ");
}

#[test]
fn an_interpreted_function_is_annotated_by_its_lines() {
    require!(root);
    with_node(Tool::Node, "--no-opt --no-maglev --no-sparkplug", |node| {
        judge::check_calls(node);
        let listing = node.lab.jitsym(&["annotate", "leaf"]).success().stdout;
        let share = |line: &str| {
            line.split_whitespace()
                .next()?
                .trim_end_matches('%')
                .parse::<f64>()
                .ok()
        };
        let body = listing.lines().find(|line| line.contains("Math.imul"));
        assert!(
            body.and_then(share).is_some_and(|it| it > 50.0),
            "{listing}"
        );
    });
}

/// The bounds, the tier's mark and the name of the code on a line of V8's log.
fn logged(line: &str) -> Option<(Range<u64>, &str, &str)> {
    let ["code-creation", "JS", _, _, start, size, name, _, mark] =
        line.split(',').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let start = u64::from_str_radix(start.strip_prefix("0x")?, 16).ok()?;
    Some((
        start..start + size.parse::<u64>().ok()?,
        mark.trim_matches(['o', '\'']),
        name,
    ))
}

/// jitsym does not read that log. Code may come and go at an address, so any of its names will do.
fn agrees_with_log(tool: Tool) {
    let options = "--log-code --logfile=v8.log --no-logfile-per-isolate --no-compact-code-space";
    with_node(tool, options, |node| {
        judge::check_calls(node);
        let log = fs::read(node.lab.path("v8.log")).expect("V8 wrote it");
        let log = String::from_utf8_lossy(&log);
        let codes: Vec<_> = log.lines().filter_map(logged).collect();
        let (recording, mut marks, mut in_prologues) = (marks::open(node.lab), BTreeSet::new(), 0);
        for leaf in recording
            .samples()
            .filter_map(|it| it.frames().find(|frame| !frame.is_kernel()))
        {
            let there: Vec<_> = codes
                .iter()
                .filter(|(range, ..)| range.contains(&leaf.address()))
                .collect();
            let ours = leaf.name().ok().and_then(|name| Function::of((name, None)));
            let Some(ours) = ours.filter(|_| !there.is_empty()) else {
                continue;
            };
            let tier = leaf.name().map_or("", |it| &it["JS:".len()..][..1]);
            let found = there.iter().find(|(_, mark, name)| {
                name.contains(&format!("{} {}", ours.name, ours.place))
                    && (!"^+*".contains(tier) || mark.starts_with(tier))
            });
            let Some((range, ..)) = found else {
                panic!("{ours:?} is none of {there:?}")
            };
            in_prologues += usize::from(leaf.address() - range.start < 24);
            marks.insert(tier);
        }
        println!("FIGURES {in_prologues} leaves are in prologues, and the tiers are {marks:?}");
        assert!(
            in_prologues > 0 && marks.contains("*"),
            "{in_prologues} {marks:?}"
        );
    });
}

cases! {
    a_leaf_has_the_name_and_the_tier_of_v8s_log_on_20: agrees_with_log(Tool::Node20);
    a_leaf_has_the_name_and_the_tier_of_v8s_log_on_26: agrees_with_log(Tool::Node);
}
