//! Builds of Node that the reader names in part, or not at all.

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Recorder, require};

use super::judge::{self, Node};

#[test]
fn a_stripped_build_has_its_functions_named() {
    require!(root, "strip");
    let Some(node) = Tool::Node22.find_or_skip() else {
        return;
    };
    let lab = Lab::new();
    let home = node.parent().expect("it is in a folder").display();
    lab.shell(&format!(
        "mkdir bin lib; cp {home}/node bin; ln -s {home}/../lib/*.so* lib; cd lib; \
         for it in libnode.so*; do rm $it; strip -o $it {home}/../lib/$it; done"
    ));
    let profile = judge::check_calls(Node {
        lab: &lab,
        node: &lab.path("bin/node"),
        options: "",
    });
    assert!(profile.samples_through(&["JS:~main ", "drive ", "descend "]) > 0);
    assert_eq!(profile.samples_through(&["Builtins_"]), 0);
}

#[test]
fn an_untested_version_gets_a_reason_and_its_switch() {
    require!(root, "cc");
    let lab = Lab::new();
    lab.write("false_v8.c", include_str!("../../workloads/c/false_v8.c"));
    lab.shell("cc -O1 -Wall -Werror -rdynamic -o false_v8 false_v8.c");
    let profile = Recorder::start(&lab, &["--", "./false_v8"]).finish();
    assert!(profile.samples_through(&["main", "unsupported-runtime"]) > 0);
    for words in [
        "jitsym does not read Node.js with V8 99.1",
        "--perf-basic-prof",
    ] {
        assert!(
            profile.outcome.stderr.contains(words),
            "{}",
            profile.outcome
        );
    }
}

#[test]
fn a_perf_map_keeps_its_names_and_gains_lines() {
    require!(root);
    let Some(node) = Tool::Node20.find_or_skip() else {
        return;
    };
    let lab = Lab::isolated();
    let profile = judge::check_calls(Node {
        lab: &lab,
        node: &node,
        options: "--perf-basic-prof",
    });
    assert!(profile.samples_through(&["JS:~main ", "drive "]) > 0);
    let bound = profile
        .stacks
        .iter()
        .filter_map(|it| it.frames.last_chunk());
    let bound: Vec<_> = bound
        .filter(|[_, leaf]| leaf.contains("CallBoundFunction"))
        .collect();
    assert!(
        !bound.is_empty()
            && bound
                .iter()
                .all(|[caller, _]| caller.contains("JSEntryTrampoline")),
        "{bound:?}"
    );
    let recording = crate::marks::open(&lab);
    let mut frames = recording.samples().flat_map(|it| it.frames());
    assert!(frames.any(|it| it.name().is_ok_and(|name| name.starts_with("RegExp:"))));
    let mut frames = recording.samples().flat_map(|it| it.frames());
    assert!(frames.any(|it| it.inlined().any(|(_, line)| line.is_some())));
}
