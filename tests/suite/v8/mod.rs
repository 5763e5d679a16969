//! Node that was started with no flags.

mod judge;
mod outputs;
mod unusual;

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, NODE_HOT, Profile, Recorder};

use self::judge::{Function, Node};
use crate::runtimes::commonest;

fn with_node(tool: Tool, options: &str, check: impl FnOnce(Node<'_>)) {
    if let Some(node) = tool.find_or_skip() {
        let lab = &Lab::new();
        check(Node {
            lab,
            node: &node,
            options,
        });
    }
}

#[track_caller]
fn assert_has(profile: &Profile, words: &[&str]) {
    let stacks = commonest(&profile.stacks);
    assert!(
        profile.samples_through(words) > 0,
        "no sample has {words:?}:\n{stacks}"
    );
}

fn calls(tool: Tool, options: &str) {
    with_node(tool, options, |node| {
        let profile = judge::check_calls(node);
        for words in [
            &["node::Start", "main ", "drive ", "descend ", "descend "][..],
            &["Worker::Run", "drive ", "dispatch ", "area "],
            &[
                "drive ",
                "throughBuiltin ",
                "ArrayPrototypeSort",
                "compare ",
            ],
            &["drive ", "throughEngine ", "JsonStringify", "toJSON "],
            &["drive ", "throughGenerator ", "produce "],
            &["drive ", "throughClosure ", "captured "],
        ] {
            assert_has(&profile, words);
        }
        // On a slow machine, the run may end before Node's unwind data has been read.
        let recording = crate::marks::open(node.lab);
        let causes = recording.samples().filter_map(|it| it.cut_cause());
        let cut = causes.filter(|&cause| cause != "not-read-yet").count();
        let total = recording.samples().count();
        println!("FIGURES {cut} of {total} are cut");
        assert!(100 * cut <= total, "{:#}", profile.report["cuts"]);
    });
}

/// Nothing is compiled or freed any more, so at least 99% of the samples must have all their names.
fn steady(tool: Tool) {
    const SETTLING: std::time::Duration = std::time::Duration::from_millis(500);
    with_node(tool, "", |Node { lab, node, .. }| {
        lab.write("hot.js", NODE_HOT);
        let target = lab.spawn(lab.command(node).args(["hot.js", "600"]));
        let pid = target.await_stdout("START ").replace("START ", "");
        Recorder::start(lab, &["-F", "999", "--duration", "2", "--pid", &pid]).finish();
        let recording = crate::marks::open(lab);
        let start = recording
            .samples()
            .map(|it| it.time())
            .min()
            .unwrap_or_default();
        let (mut named, mut unnamed) = (0, 0);
        for sample in recording
            .samples()
            .filter(|it| it.time() > start + SETTLING)
        {
            let names = Vec::from_iter(Function::all_of(sample).iter().map(|it| it.name));
            match names[..] {
                _ if sample.frames().any(|it| it.is_jit() && it.name().is_err()) => unnamed += 1,
                ["hot_a" | "hot_b", "driver", ..] => named += 1,
                ["hot_a" | "hot_b", _, ..] => panic!("{names:?} lacks driver"),
                _ => {}
            }
        }
        println!("FIGURES {named} right, {unnamed} unnamed");
        assert!(named >= 50 && 100 * unnamed <= named, "{named} {unnamed}");
    });
}

fn churn(tool: Tool, options: &str) {
    let percent_unnamed = if tool == Tool::Node22 { 30 } else { 15 };
    with_node(tool, options, |it| judge::check_churn(it, percent_unnamed));
}

#[test]
fn every_call_is_right_in_the_installed_node() {
    jitsym_tests::require!(root);
    if let Some(node) = judge::installed() {
        judge::check_calls(Node {
            lab: &Lab::new(),
            node,
            options: "",
        });
    }
}

cases! {
    every_call_is_right_on_20: calls(Tool::Node20, "");
    every_call_is_right_on_26: calls(Tool::Node, "");
    steady_code_is_named_on_20: steady(Tool::Node20);
    steady_code_is_named_on_26: steady(Tool::Node);
    collected_functions_keep_their_names_on_20: churn(Tool::Node20, "");
    collected_functions_keep_their_names_on_26: churn(Tool::Node, "");
}

#[cfg(feature = "full")]
cases! {
    every_call_is_right_on_22: calls(Tool::Node22, "");
    every_call_is_right_on_24: calls(Tool::Node24, "");
    every_call_is_right_in_the_interpreter_of_20: calls(Tool::Node20, "--no-opt --no-sparkplug");
    every_call_is_right_in_the_interpreter_of_22: calls(Tool::Node22, "--no-opt --no-maglev --no-sparkplug");
    every_call_is_right_in_the_interpreter_of_24: calls(Tool::Node24, "--no-opt --no-maglev --no-sparkplug");
    every_call_is_right_in_sparkplug_on_20: calls(Tool::Node20, "--no-opt");
    every_call_is_right_in_sparkplug_on_26: calls(Tool::Node, "--no-opt --no-maglev");
    every_call_is_right_in_maglev_on_24: calls(Tool::Node24, "--no-turbofan --no-maglev-inlining");
    // This release does not record what Maglev has inlined, so some chains of calls are in no sample.
    no_call_is_wrong_where_maglev_inlines_on_24: with_node(Tool::Node24, "--no-turbofan", |it| _ = judge::check_calls(it));
    every_call_is_right_in_maglev_on_26: calls(Tool::Node, "--no-turbofan");
    every_call_is_right_with_copies_of_the_interpreter: calls(Tool::Node22, "--interpreted-frames-native-stack");
    collected_functions_keep_their_names_on_22: churn(Tool::Node22, "");
    collected_functions_keep_their_names_on_24: churn(Tool::Node24, "");
    moved_code_keeps_its_names: churn(Tool::Node24, "--stress-compaction");
}
