//! One test for each kind of stack on which unwinders give up, or invent a caller.

use std::path::PathBuf;

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Profile, Recorder, Stack, require, tool};

use crate::runtimes::{Bench, commonest, java_17};
use crate::unwinding::{build, build_go};

/// The kernel's frames do not count: `spin` is also a part of `_raw_spin_unlock`.
fn has(stack: &Stack, part: &str) -> bool {
    stack.user_frames().iter().any(|frame| frame.contains(part))
}

/// Whether `stack` has a frame with each of `parts` in its name, in that order.
fn passes(stack: &Stack, parts: &[&str]) -> bool {
    let mut frames = stack.user_frames().into_iter();
    (parts.iter()).all(|part| frames.any(|frame| frame.contains(part)))
}

/// Asserts that 97% of the samples that have the last of `chain` have all of it, and are counted as whole.
#[track_caller]
fn assert_whole(profile: &Profile, chain: &[&str]) {
    let all = profile.samples(|stack| has(stack, chain[chain.len() - 1]));
    let whole = profile.samples(|stack| passes(stack, chain));
    let cut = profile.number("/samples/cut");
    assert!(
        all >= 50 && whole * 100 >= all * 97 && cut * 100 <= profile.number("/samples/total") * 3,
        "{whole} of {all} pass {chain:?}:\n{}\n{:#}",
        commonest(&profile.stacks),
        profile.report["cuts"]
    );
}

fn c_lab(compiler: &str) -> Lab {
    let lab = Lab::new();
    let source = include_str!("../workloads/c/callers.c");
    build(&lab, compiler, source, "-O2 -Wl,-z,lazy -o callers");
    lab
}

fn record_c(compiler: &str, arguments: &str) -> Profile {
    let arguments: Vec<_> = arguments.split(' ').collect();
    Recorder::start(&c_lab(compiler), &arguments).finish()
}

fn c(compiler: &str, command: &str, chain: &[&str]) {
    require!(root, compiler);
    assert_whole(&record_c(compiler, &format!("-- env {command}")), chain);
}

cases! {
    a_cfa_in_any_register: c("gcc", "./callers register", &["main", "in_register", "realigned"]);
    lazy_binding: c("gcc", "LD_BIND_NOT=1 ./callers binding", &["main", "in_binding", "_dl_runtime_resolve"]);
    musl_which_has_no_unwind_data: c("musl-gcc", "./callers library", &["main", "in_library", "printf"]);
    a_callback_from_musl: c("musl-gcc", "./callers library", &["main", "in_library", "qsort"]);
    a_signal_stack: c("gcc", "./callers handler", &["main", "in_handler", "handler", "spin"]);
    a_signal_stack_on_musl: c("musl-gcc", "./callers handler", &["main", "in_handler", "handler", "spin"]);
    a_stack_of_100_kb: c("gcc", "./callers depth", &["main", "in_depth", "descend", "spin"]);
}

#[test]
fn a_coroutine_is_its_own_root() {
    require!(root, "gcc");
    let profile = record_c("gcc", "-- ./callers coroutine");
    assert_whole(&profile, &["coroutine", "spin"]);
    assert_eq!(profile.samples(|stack| passes(stack, &["main", "spin"])), 0);
}

#[test]
fn a_stack_over_the_limit_is_cut_with_that_cause_and_one_hint() {
    require!(root, "gcc");
    let twice = "./callers depth; ./callers depth";
    let arguments = ["--stack-size", "16384", "--", "sh", "-c", twice];
    let profile = Recorder::start(&c_lab("gcc"), &arguments).finish();
    let deep = profile.samples(|stack| has(stack, "spin"));
    assert_eq!(
        profile.samples(|stack| passes(stack, &["in_depth", "spin"])),
        0
    );
    assert_eq!(profile.report["cuts"][0]["cause"], "stack-too-large");
    assert_eq!(profile.report["cuts"][0]["ends_in"][0]["name"], "descend");
    assert!(deep >= 50 && profile.number("/cuts/0/samples") >= deep);
    let said = &profile.outcome.stderr;
    assert_eq!(said.matches("a larger --stack-size").count(), 1, "{said}");
    assert!(!said.contains("frame-pointer"), "{said}");
}

#[test]
fn frame_pointers_carry_a_walk_beyond_the_copy_of_the_stack() {
    require!(root, "gcc");
    let (lab, source) = (Lab::new(), include_str!("../workloads/c/callers.c"));
    build(
        &lab,
        "gcc",
        source,
        "-O2 -fno-omit-frame-pointer -o callers",
    );
    let arguments = ["--stack-size", "16384", "--", "./callers", "depth"];
    let profile = Recorder::start(&lab, &arguments).finish();
    assert_whole(&profile, &["main", "in_depth", "descend", "spin"]);
}

#[test]
fn the_first_samples_of_a_running_process_have_their_callers() {
    require!(root, "gcc");
    let lab = c_lab("gcc");
    let program = lab.spawn_urgent(lab.command("./callers").arg("forever"));
    program.await_stdout("START");
    let arguments = ["--pid", &program.pid().to_string(), "--duration", "0.5"];
    let profile = Recorder::start(&lab, &arguments).finish();
    let total = profile.number("/samples/total");
    let whole = profile.samples(|stack| passes(stack, &["main", "in_forever"]));
    assert!(total > 0 && whole == total, "{:#}", profile.report["cuts"]);
}

#[test]
fn jitsym_has_whole_stacks_itself() {
    require!(root, "gcc");
    let lab = c_lab("gcc");
    let mut command = lab.jitsym_command(&["record", "-F", "4999", "--"]);
    command.arg(jitsym_tests::jitsym_path());
    command.args("record -F 4999 -o inner.data -- ./callers depth".split(' '));
    let profile = Recorder::adopt(&lab, lab.spawn(&mut command)).finish();
    let processes = profile.report["processes"].as_array().expect("a list");
    let own = processes
        .iter()
        .filter(|process| process["comm"] != "callers");
    let [samples, cut] =
        ["samples", "cut"].map(|key| own.clone().flat_map(|it| it[key].as_u64()).sum::<u64>());
    assert!(
        samples >= 50 && cut * 100 <= samples * 3,
        "{:#}",
        profile.report["cuts"]
    );
}

/// A stack on the system stack goes on in the goroutine that is waiting for it, or is cut.
fn go(go: Tool) {
    let (go, lab) = (tool!(go), Lab::new());
    lab.write("growing.go", include_str!("../workloads/go/growing.go"));
    build_go(&lab, &go, "growing.go");
    let profile = Recorder::start(&lab, &["--", "./growing"]).finish();
    let stacks = commonest(&profile.stacks);
    for callee in ["runtime.copystack", "runtime.(*mheap).alloc.func1"] {
        let whole = profile.samples(|stack| passes(stack, &["main.worker", "main.climb", callee]));
        assert!(whole > 0, "no goroutine is above {callee}:\n{stacks}");
    }
    let growing = profile.samples(|stack| has(stack, "runtime.copystack"));
    let whole = profile.samples(|stack| passes(stack, &["runtime.goexit", "runtime.copystack"]));
    assert!(
        growing >= 50 && whole * 100 >= growing * 97,
        "{whole} of {growing} are whole:\n{stacks}"
    );
    let invented = |stack: &Stack| passes(stack, &["runtime.newproc", "runtime.morestack"]);
    assert_eq!(
        profile.samples(|it| invented(it) && !has(it, "main.main")),
        0,
        "{stacks}"
    );
}

fn record(bench: &Bench, flags: &str) -> Profile {
    Profile::read(
        &bench.lab,
        bench.under_jitsym(&format!("record -F 999{flags}")),
    )
}

/// The names come only when the JVM exits, long after the stacks were walked.
fn jvm(java: Option<PathBuf>, frame_pointers: &str) {
    let Some(java) = java else { return };
    let options = "-J-XX:TieredStopAtLevel=1 -Xlint:all -Werror Tiers.java";
    let bench = Bench::with(&["java/Tiers.java"]).build(java.with_file_name("javac"), options);
    let rules = [
        "quiet",
        "compileonly,Tiers::*",
        "dontinline,Tiers::*",
        "exclude,Tiers::interpreted",
    ];
    let rules = rules
        .map(|rule| format!("-XX:CompileCommand={rule}"))
        .join(" ");
    let flags = format!(
        "-XX:{frame_pointers}PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit \
         -Xcomp -XX:TieredStopAtLevel=1 {rules} Tiers"
    );
    let profile = record(&bench.command(java, &flags), "");
    let chain = [
        "JavaMain",
        "Tiers.main",
        "Tiers.outer",
        "Tiers.middle",
        "Tiers.inner",
    ];
    assert_whole(&profile, &chain);
    let invented = profile.samples(|stack| has(stack, "Tiers.litter") && has(stack, "Tiers.inner"));
    assert_eq!(invented, 0, "{}", commonest(&profile.stacks));
}

fn python(python: Tool) {
    let bench = Bench::with(&["python/deep.py"]).command(tool!(python), "-X perf deep.py");
    assert_whole(&record(&bench, ""), &["py::owner", "py::descend"]);
}

fn node(node: Tool) {
    let flags = "--perf-basic-prof --interpreted-frames-native-stack loop.js";
    let bench = Bench::with(&["node/loop.js"]).command(tool!(node), flags);
    assert_whole(&record(&bench, ""), &["node::Start", "uv_run", "polled "]);
}

cases! {
    a_goroutine_that_grows_its_stack: go(Tool::Go);
    compiled_java_that_calls_the_interpreter: jvm(java_17(), "+");
    the_same_without_frame_pointers: jvm(java_17(), "-");
    python_100_calls_deep: python(Tool::Python315);
    javascript_from_the_event_loop: node(Tool::Node20);
}

#[cfg(feature = "full")]
cases! {
    a_goroutine_of_go_1_17: go(Tool::Go117);
    a_goroutine_of_go_1_21: go(Tool::Go121);
    java_25_that_calls_the_interpreter: jvm(Tool::Java.find_or_skip(), "+");
    java_25_without_frame_pointers: jvm(Tool::Java.find_or_skip(), "-");
    python_3_13_100_calls_deep: python(Tool::Python313);
    the_event_loop_of_node_22: node(Tool::Node22);
    the_event_loop_of_node_24: node(Tool::Node24);
    the_event_loop_of_node_26: node(Tool::Node);
}
