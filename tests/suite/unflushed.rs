//! Records that are still in the writer's stdio buffer.

use std::fs;

use jitsym_tests::scenarios::reuse;
use jitsym_tests::{Lab, Profile, Recorder, Session, require};

/// Runs each generation at one address until it has been named, and then kills the JIT.
fn named_then_killed(opening: &str, generations: u32) -> Profile {
    let lab = Lab::new();
    let mut session = Session::start(&lab, "", &[]);
    session.jit.run(opening);
    for generation in 0..generations {
        session
            .jit
            .send(&format!("load {generation}; spin {generation} input"));
        session.recorder.await_named(generation);
    }
    session.finish("kill")
}

/// A buffered line has no time of its own, so samples from around a change may be uncertain.
fn assert_right_or_uncertain(profile: &Profile) {
    let verdict = profile.judge().verdict();
    verdict.assert_seen(0..2);
    verdict.assert_unnamed_only_as("uncertain");
}

/// A program with no symbols and no shared C library.
fn static_program(compiler: &str, format: &str) {
    require!(root, compiler);
    let lab = Lab::new();
    lab.write("jit.c", include_str!("../workloads/c/stdio_jit.c"));
    let flags = [
        "-O1",
        "-fno-omit-frame-pointer",
        "-static",
        "-s",
        "-o",
        "jit",
        "jit.c",
    ];
    lab.spawn(lab.command(compiler).args(flags))
        .finish()
        .success();
    let mut jit = lab.spawn(lab.command(lab.path("jit")).arg(format));
    let recorder = Recorder::start(&lab, &["--pid", &jit.pid().to_string()]);
    for generation in 0..2 {
        jit.send("");
        recorder.await_named(generation);
    }
    jit.finish();
    let profile = recorder.finish();
    match format {
        "dump" => profile.judge().assert_right(0..2),
        _ => assert_right_or_uncertain(&profile),
    }
}

cases! {
    a_dump_that_was_never_flushed_survives_sigkill:
        named_then_killed("open dump write=stdio", 2).judge().assert_right(0..2);
    a_dump_that_ends_in_half_a_record_survives_sigkill:
        named_then_killed("open dump write=stdio; flood 47", 2).judge().assert_right(0..2);
    a_map_that_was_never_flushed_survives_sigkill:
        named_then_killed("open map write=stdio", 1).judge().assert_right([0]);
    no_sample_keeps_the_old_name_of_a_buffered_map_line:
        assert_right_or_uncertain(&named_then_killed("open map write=stdio; flood 200", 2));
    a_buffered_dump_reuses_an_address: reuse("dump write=stdio").check();
    static_glibc_with_a_dump: static_program("gcc", "dump");
    static_glibc_with_a_map: static_program("gcc", "map");
    static_musl_with_a_dump: static_program("musl-gcc", "dump");
    static_musl_with_a_map: static_program("musl-gcc", "map");
}

#[test]
fn each_sample_dates_the_lines_in_a_buffered_map() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "open map write=stdio; load 0", &[]);
    session.jit.send("spin 0 input");
    session.recorder.await_named(0);
    let profile = session.finish("for g 1 40 { load $g; spin $g 25; flood 30 }; spin 39 300");
    profile.judge().assert_right(0..40);
}

#[test]
fn quick_reuse_in_a_buffered_map_is_never_misnamed() {
    require!(root);
    let turns = "for g 0 40 { load $g; spin $g 25; flood 30 }; spin 39 300";
    let profile = Session::profile(&format!("open map write=stdio; {turns}"));
    let verdict = profile.judge().verdict();
    verdict.assert_unnamed_only_as("uncertain");
    assert!(verdict.right(39) > 0, "{verdict}");
}

#[test]
fn records_that_were_seen_pending_count_once_when_written() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "open dump write=stdio; load 0", &[]);
    session.jit.send("spin 0 input");
    session.recorder.await_named(0);
    let pid = session.jit.pid.clone();
    let dump = lab.path(&format!("jit-{pid}.dump"));
    assert_eq!(fs::metadata(&dump).unwrap().len(), 0, "jitsym flushed it");
    let profile = session.finish("flush dump; spin 0 100; load 1; spin 1 100");
    profile.judge().assert_right(0..2);
    let file = &profile.process(&pid)["jit_files"][0];
    assert_eq!((&file["loads"], &file["damaged"]), (&2.into(), &0.into()));
}

#[test]
fn without_reading_memory_unflushed_code_has_no_name() {
    require!(root);
    let lab = Lab::new();
    let session = Session::start(&lab, "open dump write=stdio; load 0", &["--no-read-memory"]);
    let verdict = session.finish("spin 0 1000; kill").judge().verdict();
    verdict.assert_unnamed(0, &["empty-jit-file"]);
}

#[test]
fn without_reading_memory_the_flush_at_exit_corrects_the_recording() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "", &["--no-read-memory"]);
    session
        .jit
        .send("open dump write=stdio; load 0; flush dump; spin 0 input");
    session.recorder.await_named(0);
    let profile = session.finish("load 1; spin 1 2500");
    profile.judge().assert_right(0..2);
}
