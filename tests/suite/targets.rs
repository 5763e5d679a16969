//! Each kind of target covers what it should, and nothing else.

use jitsym_tests::{Jit, Judge, Lab, Profile, Recorder, Session, Stack, require};

use crate::cgroup::Cgroup;

/// A JIT that is busy, and outside the target.
fn bystander(lab: &Lab) -> Jit {
    let mut jit = Jit::named(lab, "bystander", "open map; load 99");
    jit.send("spin 99 input");
    jit
}

#[track_caller]
fn assert_only(profile: &Profile, comm: &str) {
    let others: Vec<_> = profile
        .stacks
        .iter()
        .filter(|stack| stack.comm != comm)
        .collect();
    assert!(others.is_empty(), "{others:#?}");
}

fn earlier_code(file: &str) {
    let before = format!("open {file}; load 0; load 1 at=0x100");
    let profile = Session::profile_after(&before, "spin 0 100; spin 1 100");
    profile.judge().assert_right(0..2);
}

cases! {
    a_pid_has_its_earlier_code_named_from_a_map: earlier_code("map");
    a_pid_has_its_earlier_code_named_from_a_map_that_is_not_open: earlier_code("map write=reopen");
    a_pid_has_its_earlier_code_named_from_a_dump: earlier_code("dump");
}

#[test]
fn a_pid_covers_its_threads_and_later_children_alone() {
    require!(root);
    let lab = Lab::new();
    let _bystander = bystander(&lab);
    let before = "open dump; for g 0 3 { load $g at=0x$g00 }";
    let mut jit = Jit::start(&lab, before);
    jit.send("thread { say waiting now; wait; spin 0 100 }; join");
    jit.said("waiting");
    let mut session = Session::attach(&lab, jit, &[]);
    session.jit.send("go");
    let later = "thread { spin 1 100 }; join; fork { fork { spin 2 100 }; join }; join";
    let profile = session.finish(later);
    profile.judge().assert_right(0..3);
    assert_only(&profile, "test-jit");
}

#[test]
fn several_pids_are_recorded_together_and_exported_apart() {
    require!(root);
    let lab = Lab::new();
    let mut jits = [0, 1].map(|g| Jit::start(&lab, &format!("open map; load {g}")));
    let recorder = Recorder::start(&lab, &["-p", &format!("{},{}", jits[0].pid, jits[1].pid)]);
    for (generation, jit) in jits.iter_mut().enumerate() {
        jit.run(&format!("spin {generation} 100"));
        jit.finish();
    }
    recorder.finish().judge().assert_right(0..2);
    let second = Judge::new(Stack::export(&lab, &["--pid", &jits[1].pid])).verdict();
    assert!(second.right(0) == 0 && second.right(1) > 0, "{second}");
}

#[test]
fn a_cgroup_covers_those_in_it_and_those_that_join() {
    require!(root);
    let Some(group) = Cgroup::new(&format!("jitsym-test-{}", std::process::id())) else {
        return;
    };
    let lab = Lab::new();
    let _bystander = bystander(&lab);
    let mut member = Jit::start(&lab, &format!("{}; open map; load 0", group.join_step()));
    let mut newcomer = Jit::start(&lab, "open dump; load 1");
    let recorder = Recorder::start(&lab, &["--cgroup", &group.path()]);
    member.run("spin 0 100");
    newcomer.run(&format!("{}; spin 1 100", group.join_step()));
    let profile = recorder.interrupt();
    profile.judge().assert_right(0..2);
    assert_only(&profile, "test-jit");
}

/// Reading the old lines takes longer than a sample waits, and a write is what sets that off.
#[test]
fn a_process_that_is_met_with_a_long_file_keeps_its_callers() {
    require!(root);
    let lab = Lab::isolated();
    let mut jit = Jit::start(&lab, "open map write=stdio; flood 200000 addresses=1000");
    let recorder = Recorder::start(&lab, &["--all"]);
    jit.run("load 0; flush map; spin 0 2000");
    recorder.interrupt().judge().assert_right([0]);
}

/// The parent is first met at that fork, and the child has gone before /proc can be asked about it.
fn record_brief_child(steps: &str) -> Profile {
    let lab = Lab::isolated();
    let mut jit = Jit::start(&lab, "open map; load 0");
    let recorder = Recorder::start(&lab, &["--all"]);
    recorder.process.pause();
    jit.run(&format!("fork {{ {steps} }}; join"));
    recorder.process.signal(libc::SIGCONT);
    recorder.interrupt()
}

#[test]
fn the_brief_child_of_an_idle_process_is_named() {
    require!(root);
    record_brief_child("spin 0 100").judge().assert_right([0]);
}

#[test]
fn the_brief_child_of_an_idle_process_has_its_jit_memory() {
    require!(root);
    let profile = record_brief_child("load 1 at=0x1000 to=none; spin 1 100");
    let verdict = profile.judge().verdict();
    verdict.assert_unnamed(1, &["not-announced"]);
    verdict.assert_unnamed_only_as("not-announced");
}

#[test]
fn all_covers_what_a_pid_namespace_can_see() {
    require!(root);
    let (outside, lab) = (Lab::new(), Lab::isolated());
    let _bystander = bystander(&outside);
    let mut early = Jit::start(&lab, "open map; load 0");
    let recorder = Recorder::start(&lab, &["--all"]);
    let mut late = Jit::start(&lab, "open dump; load 1");
    early.run("spin 0 100");
    late.run("spin 1 100");
    let profile = recorder.interrupt();
    profile.judge().assert_right(0..2);
    assert_eq!(profile.samples(|stack| stack.comm == "bystander"), 0);
    for jit in [early, late] {
        assert_eq!(profile.process(&jit.pid)["comm"], "test-jit");
    }
}
