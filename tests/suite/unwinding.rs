//! Stacks through code that keeps no frame pointers.

use jitsym_tests::{Lab, Profile, Recorder, Stack, eventually, require};

/// Builds `program.c` with `compiler`, whose `arguments` are separated by spaces.
pub(crate) fn build(
    lab: &Lab,
    compiler: impl AsRef<std::ffi::OsStr>,
    source: &str,
    arguments: &str,
) {
    lab.write("work.h", include_str!("../workloads/c/work.h"));
    lab.write("program.c", source);
    let mut command = lab.command(compiler);
    command.arg("program.c").args(arguments.split(' '));
    lab.spawn(&mut command).finish().success();
}

/// Runs `go build` with no telemetry, and with none of the user's settings.
pub(crate) fn build_go(lab: &Lab, go: &std::path::Path, arguments: &str) {
    lab.shell(&format!(
        "unset GOROOT GOFLAGS XDG_CONFIG_HOME; export GOENV=off GOTOOLCHAIN=local GOPROXY=off CGO_ENABLED=0 HOME=$PWD XDG_CACHE_HOME=$PWD
        mkdir -p .config/go/telemetry; echo off >.config/go/telemetry/mode
        {} build {arguments}",
        go.display()
    ));
}

/// The program's own functions that each kind of sample has, outermost first.
const CHAINS: &[&[&str]] = &[
    &["main", "in_qsort", "compare"],
    &["main", "in_signal", "handler", "spin"],
    &["main", "in_kernel"],
    &["main", "in_vdso"],
    &["main", "in_realigned", "spin"],
    &["in_thread", "spin"],
    &[
        "main",
        "in_jit",
        "jit_framed",
        "jit_bare",
        "jit_short",
        "jit_leaf",
    ],
    &["main", "in_unannounced", UNNAMED, UNNAMED, UNNAMED, UNNAMED],
    // This frame is larger than the copy, whose two ends hold the rest.
    &["main", "in_huge_frame", "spin"],
];
const UNNAMED: &str = "[unknown: not-announced]";

fn own_frames(stack: &Stack) -> Vec<&str> {
    let mut frames = stack.user_frames();
    frames.retain(|frame| CHAINS.iter().any(|it| it.contains(frame)));
    frames
}

fn record(flags: &str) -> Profile {
    let lab = Lab::new();
    let source = include_str!("../workloads/c/frames.c");
    build(
        &lab,
        "gcc",
        source,
        &format!("-O2 -pthread -o frames {flags}"),
    );
    let mut recorder = Recorder::start(&lab, &["--stack-size", "16384", "--", "./frames"]);
    eventually("the last function to be sampled", || {
        let folded = lab.jitsym(&["export", "--format", "folded", "-o", "-"]);
        folded.stdout.contains("in_huge_frame").then_some(())
    });
    recorder.process.send("");
    recorder.finish()
}

/// Asserts that every chain is seen whole, and that at most 1% of the samples stray from them.
fn assert_chains(profile: &Profile) {
    let chains = || CHAINS.iter().copied();
    for chain in chains() {
        let whole = profile.samples(|stack| own_frames(stack) == chain);
        assert!(whole >= 10, "{chain:?} in {:#?}", profile.stacks);
    }
    let strays = |stack: &Stack| !chains().any(|chain| chain.starts_with(&own_frames(stack)));
    let strayed: Vec<_> = profile.stacks.iter().filter(|it| strays(it)).collect();
    let total = profile.number("/samples/total");
    assert!(profile.samples(strays) * 100 <= total, "{strayed:#?}");
    // A stack may be cut, but what it has is in order and has no gaps.
    for stack in strayed {
        let frames = own_frames(stack);
        let is_part = |chain: &[&str]| chain.windows(frames.len()).any(|part| part == frames);
        assert!(chains().any(is_part), "{stack:?}");
    }
    let cuts = &profile.report["cuts"];
    assert!(profile.number("/samples/cut") * 100 <= total, "{cuts:#}");
}

fn assert_whole_without_frame_pointers(flags: &str) -> Profile {
    let profile = record(flags);
    assert_chains(&profile);
    let has = |stack: &Stack, name| stack.frames.iter().any(|frame| frame == name);
    let sorting = |stack: &Stack| has(stack, "in_qsort") || has(stack, "compare");
    let to_main = profile.samples(|stack| sorting(stack) && has(stack, "main"));
    assert!(to_main * 100 >= profile.samples(sorting) * 99);

    let in_kernel = |stack: &Stack| has(stack, "in_kernel") && has(stack, "vfs_read_[k]");
    assert!(profile.samples(in_kernel) >= 10);
    profile
}

#[test]
fn a_program_without_frame_pointers_has_whole_stacks() {
    require!(root, "gcc");
    assert_whole_without_frame_pointers("-fomit-frame-pointer");
}

#[test]
fn so_has_a_static_one_with_no_table_of_its_unwind_data() {
    require!(root, "gcc");
    let profile =
        assert_whole_without_frame_pointers("-fomit-frame-pointer -static -Wl,--no-eh-frame-hdr");
    // The C library calls its own string functions through stubs that have no unwind data.
    let is_nameless = |stack: &Stack| stack.user_frames() == ["[unknown: no-symbol frames]"];
    assert_eq!(profile.samples(is_nameless), 0);
}

#[test]
fn so_has_one_with_frame_pointers() {
    require!(root, "gcc");
    assert_chains(&record("-fno-omit-frame-pointer"));
}

#[test]
fn code_with_no_unwind_data_at_all_is_read() {
    require!(root, "gcc");
    let profile = record("-fno-omit-frame-pointer -fno-asynchronous-unwind-tables");
    assert_chains(&profile);
}
