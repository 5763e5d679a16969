//! Files from `perf record` as input.

use std::collections::BTreeMap;
use std::fs;

use jitsym_tests::{Judge, Lab, Outcome, Stack, require, scenarios, test_jit_path};

use crate::perf_export::{
    PerfSample, export, jitted_files, perf_stacks, tally, tool, write_warming_script,
};

/// Records `command` alone in `perf.data`.
#[track_caller]
fn perf_record(lab: &Lab, flags: &str, command: &[&str]) -> Outcome {
    let line = format!("record -q --no-bpf-event -e cpu-clock -F 999 -o perf.data {flags} --");
    tool(
        lab,
        "perf",
        &[&line.split_whitespace().collect::<Vec<_>>(), command].concat(),
    )
}

/// Records the test JIT, and returns its pid.
#[track_caller]
fn record_jit(lab: &Lab, flags: &str, steps: &str) -> String {
    let steps = format!("say pid $pid; {steps}");
    let outcome = perf_record(
        lab,
        flags,
        &[&test_jit_path().to_string_lossy(), "run", &steps],
    );
    let said = outcome
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("pid "));
    said.expect("it says its pid").to_owned()
}

/// The stacks that jitsym finds in a file, and its warnings.
#[track_caller]
fn read(lab: &Lab, data: &str) -> (Vec<Stack>, String) {
    let outcome = lab
        .jitsym(&["export", data, "--format", "folded", "-o", "-"])
        .success();
    (Stack::parse(&outcome.stdout), outcome.warnings().join("\n"))
}

fn is_own(name: &str) -> bool {
    name.starts_with("gen_") || name.starts_with("caller_")
}

#[test]
fn jitsym_and_perf_inject_name_nodes_samples_alike() {
    require!(root, "node", "perf");
    let lab = Lab::new();
    write_warming_script(&lab);
    perf_record(
        &lab,
        "-k mono -g",
        &["node", "--perf-prof", "hot.js", "0", "0"],
    );
    export(&lab, &["perf.data", "-o", "out"]).success();
    tool(
        &lab,
        "perf",
        &["inject", "--jit", "-i", "perf.data", "-o", "injected.data"],
    );
    let [ours, theirs] =
        ["out/perf.data", "injected.data"].map(|data| PerfSample::all(&lab, &[], data));
    let leaves = |samples: &[PerfSample]| -> BTreeMap<_, _> {
        let leaf = |sample: &PerfSample| {
            let (name, file) = sample
                .frames
                .last()
                .filter(|(_, file)| file.contains("/jitted-"))?;
            Some((name.clone(), file.rsplit('/').next()?.to_owned()))
        };
        samples
            .iter()
            .map(|sample| (sample.time.clone(), leaf(sample)))
            .collect()
    };
    assert_eq!(leaves(&ours), leaves(&theirs));
    assert!(
        leaves(&ours)
            .values()
            .flatten()
            .any(|(name, _)| name.contains("hot_a"))
    );

    let is_script = |name: &str| name.starts_with("JS:");
    let user = |stacks: Vec<Stack>| {
        let scripts = |stack: Stack| Stack {
            frames: stack
                .frames
                .into_iter()
                .filter(|frame| is_script(frame))
                .collect(),
            ..stack
        };
        tally(
            &stacks.into_iter().map(scripts).collect::<Vec<_>>(),
            is_script,
        )
    };
    let (direct, warnings) = read(&lab, "perf.data");
    assert_eq!(
        (user(direct), warnings),
        (user(perf_stacks(&theirs)), String::new())
    );
    assert!(jitted_files(&lab, "out").len() * 4 < jitted_files(&lab, ".").len());
    let annotated = lab
        .jitsym(&["annotate", "hot_a", "-i", "perf.data"])
        .success();
    assert!(annotated.stdout.contains("imul"), "{annotated}");
}

/// Checks jitsym's names, and then perf's in the export, before and after that is moved.
fn names_every_sample(flags: &str, steps: &str, generations: u32) {
    require!(root, "perf");
    let lab = Lab::new();
    record_jit(&lab, flags, steps);
    let (stacks, _) = read(&lab, "perf.data");
    Judge::new(stacks.clone()).assert_right(0..generations);
    export(&lab, &["perf.data", "-o", "out"]).success();
    let check = |options: &[&str], data| {
        let shown = perf_stacks(&PerfSample::all(&lab, options, data));
        let total = |stacks: &[Stack]| stacks.iter().map(|stack| stack.count).sum::<u64>();
        assert_eq!(total(&shown), total(&stacks));
        Judge::new(shown).assert_right(0..generations);
    };
    check(&[], "out/perf.data");
    fs::rename(lab.path("out"), lab.path("moved")).expect("it is there");
    check(&["--buildid-dir", "moved/.debug"], "moved/perf.data");
}

cases! {
    code_that_takes_turns_is_named_in_a_compressed_file: names_every_sample("-k mono -g -z", &scenarios::turns("dump").steps, 8);
    workers_that_share_a_dump_keep_their_own_code: names_every_sample(
        "-k mono -g -e dummy --buildid-mmap",
        "open dump; load 0; for g 1 3 { fork { spin 0 30; load $g; spin $g 60 } }; spin 0 60; join",
        3,
    );
    copied_stacks_are_unwound: names_every_sample(
        "-k mono --call-graph dwarf,2048",
        "open dump unwind; for g 0 2 { load $g; spin $g 60; move $g at=0x1000; spin $g 60 }",
        2,
    );
}

#[test]
fn without_a_common_clock_only_sure_names_are_given() {
    require!(root, "perf");
    let reuse = "load 0; spin 0 60; load 1; spin 1 60; load 2 at=0x1000; spin 2 60";
    for (flags, file) in [("-g", "dump"), ("-g -k mono", "map")] {
        let lab = Lab::new();
        let pid = record_jit(&lab, flags, &format!("open {file}; {reuse}"));
        let (stacks, warnings) = read(&lab, "perf.data");
        export(&lab, &["perf.data", "-o", "out"]).success();
        let shown = perf_stacks(&PerfSample::all(&lab, &[], "out/perf.data"));
        let _ = fs::remove_file(format!("/tmp/perf-{pid}.map"));
        assert_eq!(warnings.contains("-k mono"), file == "dump", "{warnings}");
        for (stacks, reason) in [(stacks, "uncertain"), (shown, "perf")] {
            let verdict = Judge::new(stacks).verdict();
            verdict.assert_seen([2]);
            (0..2).for_each(|generation| verdict.assert_unnamed(generation, &[reason]));
        }
    }
}

#[test]
fn a_dump_is_used_only_for_the_process_that_wrote_it() {
    require!(root, "perf");
    let lab = Lab::new();
    // The second program overwrites the dump of the first.
    let pid = record_jit(&lab, "-k mono -g", &scenarios::exec("dump").steps);
    let dump = format!("jit-{pid}.dump");
    let (stacks, warnings) = read(&lab, "perf.data");
    let verdict = Judge::new(stacks.clone()).verdict();
    verdict.assert_unnamed(0, &["refused-jit-file"]);
    verdict.assert_seen([1]);
    assert!(warnings.contains(&dump), "{warnings}");

    fs::create_dir(lab.path("elsewhere")).expect("the lab is writable");
    tool(&lab, "mv", &["perf.data", "elsewhere"]);
    tool(&lab, "mv", &[&dump, "kept"]);
    let (unnamed, warnings) = read(&lab, "elsewhere/perf.data");
    Judge::new(unnamed)
        .verdict()
        .assert_unnamed(1, &["refused-jit-file"]);
    assert!(warnings.contains(&format!("{dump} is gone")), "{warnings}");
    tool(&lab, "mv", &["kept", &format!("elsewhere/{dump}")]);
    assert_eq!(
        tally(&read(&lab, "elsewhere/perf.data").0, is_own),
        tally(&stacks, is_own)
    );
}

#[test]
fn a_piped_or_cut_file_gives_what_is_whole() {
    require!(root, "perf");
    let lab = Lab::new();
    let (jit, jitsym) = (test_jit_path(), jitsym_tests::jitsym_path());
    let [jit, jitsym] = [&jit, &jitsym].map(|path| path.to_string_lossy());
    let script = r#"perf record -q --no-bpf-event -e cpu-clock -F 999 -k mono -g -o - -- "$0" run "$2" | "$1" export - -f perf -o out"#;
    tool(
        &lab,
        "sh",
        &["-c", script, &jit, &jitsym, &scenarios::reuse("dump").steps],
    );
    Judge::new(perf_stacks(&PerfSample::all(&lab, &[], "out/perf.data"))).assert_right(0..3);

    let whole = fs::read(lab.path("out/perf.data")).expect("it is there");
    let word =
        |at: usize| u64::from_le_bytes(whole[at..at + 8].try_into().expect("a word")) as usize;
    lab.write("cut.data", &whole[..word(40) + word(48) * 3 / 4 + 1]);
    let (stacks, warnings) = read(&lab, "cut.data");
    Judge::new(stacks).assert_right([0]);
    assert!(warnings.contains("cut short"), "{warnings}");
    lab.write("cut.data", &whole[..60]);
    lab.jitsym(&["report", "cut.data"])
        .assert_error(&["cut.data", "header"]);
}

#[test]
fn perfs_call_chains_are_judged() {
    require!(root, "gcc", "perf");
    // Without frame pointers, perf's chain ends at once. Its copies of the stack are unwound anew.
    for (frame_pointer, mode, is_cut) in [
        ("omit", "fp", true),
        ("no-omit", "fp", false),
        ("omit", "dwarf", false),
    ] {
        let (lab, source) = (Lab::new(), include_str!("../workloads/c/chain.c"));
        let flags = format!("-O0 -f{frame_pointer}-frame-pointer -o chain");
        crate::unwinding::build(&lab, "gcc", source, &flags);
        perf_record(&lab, &format!("--call-graph {mode}"), &["./chain"]);
        let report = lab.jitsym(&["report", "--json", "perf.data"]).success();
        let report: serde_json::Value = serde_json::from_str(&report.stdout).expect("it is JSON");
        let count = |key: &str| report["samples"][key].as_u64().expect("a count");
        let is_mostly_cut = count("cut") * 2 > count("total");
        assert_eq!(
            is_mostly_cut, is_cut,
            "{flags} {mode}: {:#}",
            report["cuts"]
        );
        if is_cut {
            assert_eq!(report["cuts"][0]["cause"], "perf-chain");
        }
    }
}
