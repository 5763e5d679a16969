//! The scenarios that depend on the hook set.

use std::panic::catch_unwind;

use jitsym_tests::scenarios::{self, Scenario};
use jitsym_tests::{Jit, Recorder, Session};

use crate::lab;

#[test]
fn the_watchers_report_the_marker_and_each_kind_of_write() {
    let _lab = lab();
    scenarios::check_watchers();
}

#[test]
fn a_vectored_write_carries_its_bytes() {
    let _lab = lab();
    scenarios::check_vectored_bytes();
}

#[test]
fn jitsym_catches_up_after_an_overflow() {
    let _lab = lab();
    scenarios::check_overflow("map");
}

/// Records the whole host while each scenario runs under its name, and judges them one by one.
fn check_together(scenarios: &[(&str, Scenario)]) {
    let lab = lab();
    let recorder = Recorder::start(&lab, &["--all"]);
    let run = |(name, scenario): &(&str, Scenario)| {
        let mut jit = Jit::named(&lab, name, "");
        jit.send(&scenario.steps);
        jit.finish();
        jit
    };
    let _keep_their_maps: Vec<_> = scenarios.iter().map(run).collect();
    let profile = recorder.interrupt();
    let mut failed = Vec::new();
    for (name, scenario) in scenarios {
        let judge = profile.judge_of(name);
        let check = || match name.starts_with("brief") {
            true => judge.verdict().assert_named(0.95),
            false => judge.assert_right(0..scenario.generations),
        };
        if catch_unwind(check).is_err() {
            eprintln!("(that was {name})");
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "{failed:?}: {}", profile.outcome);
}

#[test]
fn every_sample_has_the_name_of_its_moment() {
    check_together(&[
        ("turns", scenarios::turns("map")),
        ("writev", scenarios::reuse("map write=writev")),
        ("pwrite", scenarios::reuse("map write=pwrite")),
        ("append", scenarios::reuse("map append")),
        ("reopen", scenarios::reuse("map write=reopen")),
        ("split", scenarios::reuse("map write=split")),
        ("buffered", scenarios::reuse("dump write=stdio")),
        ("no-marker", scenarios::reuse("dump no-marker")),
        ("tsc", scenarios::reuse("dump clock=tsc")),
        ("wall-clock", scenarios::reuse("dump clock=wall")),
        ("truncate", scenarios::map_change("truncate map")),
        ("unlink", scenarios::map_change("unlink map")),
        // Before Linux 5.18, tmpfs keeps no time of birth, and only a pause tells a rename from a write.
        ("snapshots", scenarios::snapshots(20)),
        ("twin-maps", scenarios::twin_containers("map")),
        (
            "twin-dumps",
            scenarios::twin_containers("dump path=/tmp/jit-1.dump"),
        ),
        ("exec", scenarios::exec("map append")),
        ("fork", scenarios::fork("map")),
        ("workers", scenarios::workers_share_a_file("map")),
        ("brief-maps", scenarios::brief_lives("map", 10)),
        ("brief-dumps", scenarios::brief_lives("dump", 10)),
    ]);
}

/// Has five processes take one pid in turn. It says whether they all got it, as any thread that
/// starts at the wrong moment takes it from them.
fn pass_on(jit: &mut Jit, pid: u32) -> bool {
    let lives = [
        "open map; load 0; spin 0 200; kill",
        // This one writes nothing, beside the file that the first left.
        "load 1; spin 1 200",
        "open map append; load 2 at=0x100; spin 2 200; load 3 to=none; spin 3 200",
        "unshare mount; tmpfs /tmp; open map; load 4; spin 4 200; kill",
        "open map; load 5; spin 5 200",
    ];
    let rewind = format!("put /proc/sys/kernel/ns_last_pid {}", pid - 1);
    lives.iter().enumerate().all(|(number, life)| {
        let label = format!("life-{pid}-{number}");
        let greeting = format!("say START $pid; say {label} $pid");
        jit.run(&format!("{rewind}; fork {{ {greeting}; {life} }}; join"));
        jit.said(&label) == pid.to_string()
    })
}

/// With `is_late`, jitsym looks at the map only when the last owner has gone.
fn check_owners_of_a_pid(first_pid: u32, is_late: bool) {
    let lab = lab();
    let mut session = Session::start(&lab, "", &[]);
    if is_late {
        session.recorder.process.pause();
    }
    let mut pids = (first_pid..).step_by(100).take(10);
    assert!(pids.any(|pid| pass_on(&mut session.jit, pid)));
    session.recorder.process.signal(libc::SIGCONT);
    let verdict = session.finish("").judge().verdict();
    verdict.assert_seen([0, 2, 4, 5]);
    verdict.assert_unnamed(1, &scenarios::NOT_ITS_OWN);
    verdict.assert_unnamed(3, &["not-announced"]);
}

#[test]
fn each_owner_of_a_pid_keeps_its_own_names() {
    check_owners_of_a_pid(20_000, false);
}

#[test]
fn each_owner_of_a_pid_keeps_its_own_names_when_jitsym_is_late() {
    check_owners_of_a_pid(22_000, true);
}
