//! The kernel's buffers overflow, and jitsym catches up.

use jitsym_tests::scenarios::check_overflow;
use jitsym_tests::{Lab, Session, require};

#[test]
fn map_lines_whose_time_was_lost_are_uncertain() {
    require!(root);
    let verdict = check_overflow("map").judge().verdict();
    verdict.assert_unnamed(1, &["uncertain"]);
}

#[test]
fn dump_records_keep_their_own_times() {
    require!(root);
    check_overflow("dump").judge().assert_right(0..4);
}

#[test]
fn lost_samples_are_counted() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "open map; load 0", &["--buffer-size", "64"]);
    session.recorder.process.pause();
    session.jit.run("spin 0 1000");
    session.recorder.process.signal(libc::SIGCONT);
    let profile = session.finish("spin 0 200");
    profile.judge().assert_right([0]);
    let [kept, lost] = ["/samples/total", "/lost/samples"].map(|at| profile.number(at));
    // 1.2 seconds at 999 Hz.
    assert!(
        lost > 0 && (900..1600).contains(&(kept + lost)),
        "{kept} + {lost}"
    );
    assert!(profile.outcome.stderr.contains(&format!("{lost} lost")));
}

#[test]
fn a_process_whose_whole_start_was_lost_is_found() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "open map; load 0", &["--buffer-size", "64"]);
    session.recorder.process.pause();
    // Writes fill the ring of file events, and mappings fill that of the side band on some processor.
    session
        .jit
        .run("flood 5000 addresses=4; for n 0 4000 { memory anon }");
    session
        .jit
        .send("fork { exec { open dump; load 1; say ready now; spin 1 input } }; join");
    session.jit.said("ready");
    session.recorder.process.signal(libc::SIGCONT);
    session.recorder.await_named(1);
    let profile = session.finish("");
    profile.judge().verdict().assert_seen([1]);
    assert!(profile.number("/lost/events") > 0);
    assert!(profile.number("/lost/side_band") > 0);
}

/// The next program appends to a map, while `overflow` has filled one of the kernel's buffers.
fn check_stale_map_after(overflow: &str, lost: &str) {
    let lab = Lab::new();
    let flags = ["-F", "99", "--buffer-size", "256", "--stack-size", "640"];
    let mut session = Session::start(&lab, "", &flags);
    session.recorder.process.pause();
    session.jit.send(&format!(
        "open map; load 0; sleep 100; {overflow}
        exec {{ open map append; load 1 at=0x100; load 2 to=none; say next ready
        spin 2 input; load 3 at=0x200; spin 3 200 }}"
    ));
    session.jit.said("next");
    session.recorder.process.signal(libc::SIGCONT);
    session.recorder.await_frame("caller_02");
    let profile = session.finish("");
    let verdict = profile.judge().verdict();
    verdict.assert_seen([3]);
    verdict.assert_unnamed(2, &["empty-jit-file", "not-announced", "uncertain"]);
    assert!(profile.number(lost) > 0);
}

#[test]
fn an_earlier_programs_lines_name_nothing_after_lost_mappings() {
    require!(root);
    check_stale_map_after("for n 0 8000 { memory anon }", "/lost/side_band");
}

#[test]
fn an_earlier_programs_lines_name_nothing_after_lost_writes() {
    require!(root);
    check_stale_map_after("open dump; flood 12000 addresses=16", "/lost/events");
}

#[test]
fn a_library_whose_mapping_was_lost_never_gets_the_old_name() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "", &["-F", "99", "--buffer-size", "256"]);
    session
        .jit
        .send("memory wx; open map; load 0; spin 0 input");
    session.recorder.await_named(0);
    session.recorder.process.pause();
    session
        .jit
        .run("for n 0 8000 { load 0 to=none }; library 1; spin 1 100");
    session.recorder.process.signal(libc::SIGCONT);
    let profile = session.finish("spin 1 1500");
    let verdict = profile.judge().naming(1, "library_spin").verdict();
    verdict.assert_seen(0..2);
    assert!(profile.number("/lost/side_band") > 0);
}
