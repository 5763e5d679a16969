//! Targets in namespaces, and jitsym in one.

use jitsym_tests::scenarios::twin_containers;
use jitsym_tests::{Jit, Lab, Profile, Recorder, Session, map_line, require};

use crate::cgroup::Cgroup;

/// `steps`, as pid 1 with a private /tmp. It says its pid as `container`.
fn container(steps: &str) -> String {
    format!(
        "unshare pid; fork {{ unshare mount; tmpfs /tmp; say container $outer; {steps} }}; join"
    )
}

/// jitsym has a /tmp of its own here, so that a decoy can be put in it.
fn twins(file: &str) {
    let lab = Lab::isolated();
    let decoy = map_line(0, "gen_99")
        .replace(' ', r"\s")
        .replace('\n', r"\n");
    let mut session = Session::start(&lab, &format!("put /tmp/perf-1.map {decoy}"), &[]);
    session.jit.run(&twin_containers(file).steps);
    let pids = ["container-0", "container-1"].map(|label| session.jit.said(label));
    let profile = session.finish("");
    profile.judge().assert_right(0..2);
    for pid in pids {
        assert_eq!(profile.process(&pid)["inner_pid"], 1);
    }
}

/// Attaches to a container that has run `before`, by the pid that `lab` knows it by.
fn attach_to_container(lab: &Lab, before: &str) -> Profile {
    let mut jit = Jit::start(lab, "");
    jit.send(&container(&format!(
        "{before}; say ready now; wait; spin 0 200"
    )));
    jit.said("ready");
    let pid = jit.said("container");
    let recorder = Recorder::start(lab, &["--pid", &pid]);
    jit.finish();
    let profile = recorder.finish();
    profile.judge().assert_right([0]);
    assert_eq!(profile.process(&pid)["inner_pid"], 1);
    profile
}

fn attach(before: &str) {
    attach_to_container(&Lab::new(), before);
}

fn follow(steps: &str) {
    let profile = Session::profile(&container(steps));
    profile.judge().assert_right([0]);
}

cases! {
    two_containers_with_the_same_pid_addresses_and_map: twins("map");
    two_containers_with_the_same_pid_addresses_and_dump: twins("dump path=/tmp/jit-1.dump");
    attaching_finds_a_map_that_is_not_open: attach("open map write=reopen; load 0");
    attaching_finds_an_unlinked_map: attach("open map; load 0; unlink map");
    attaching_finds_an_unlinked_dump: attach("open dump; load 0; unlink dump");
    attaching_finds_a_dump_by_its_marker_alone:
        attach("open dump; load 0; unlink dump; close dump");
    attaching_finds_a_dump_in_any_directory:
        attach(r"mkdir /tmp/my\shome/.x7; open dump path=/tmp/my\shome/.x7/jit-7.dump; load 0; close dump");
    attaching_finds_a_private_map_in_a_user_namespace:
        attach("user 12345; unshare user; open map mode=0x180 write=reopen; load 0");
    a_killed_container_takes_its_tmp_along: follow("open map; load 0; spin 0 100; kill");
    a_dump_is_unlinked_before_it_is_written: follow("open dump; unlink dump; load 0; spin 0 100");
    nested_namespaces: follow(&container("open map; load 0; spin 0 100"));
    a_rootless_container: follow(&format!(
        "user 12345; unshare user; {}",
        container("open map mode=0x180; load 0; spin 0 100")
    ));
}

#[test]
fn jitsym_in_a_namespace_profiles_one_below_it() {
    require!(root);
    let lab = Lab::isolated();
    let mut bystander = Jit::named(&lab, "bystander", "open map; load 1");
    bystander.send("spin 1 input");
    let profile = attach_to_container(&lab, "open map; load 0");
    assert_eq!(profile.samples(|stack| stack.comm == "bystander"), 0);
}

#[test]
fn jitsym_refuses_a_proc_of_another_namespace() {
    require!(root);
    let lab = Lab::new();
    let [jitsym, jit] = [jitsym_tests::jitsym_path(), jitsym_tests::test_jit_path()];
    let script = format!(
        r"unshare pid; fork {{ become {} record -F 999 -- {} run open\sdump load\s0 spin\s0\s200 }}; join",
        jitsym.display(),
        jit.display()
    );
    let outcome = lab.spawn(lab.command(&jit).args(["run", &script])).finish();
    let error = outcome.stderr.lines().next().unwrap_or_default();
    assert!(!outcome.status.success(), "{outcome}");
    assert!(error.starts_with("jitsym: error: "), "{outcome}");
    assert!(error.contains("/proc"), "{outcome}");
}

#[test]
fn the_report_shows_the_containers_id_and_inner_pid() {
    require!(root);
    let id = format!("c0ffee{:06x}{}", std::process::id(), "5a".repeat(26));
    let Some(group) = Cgroup::new(&format!("docker-{id}.scope")) else {
        return;
    };
    let lab = Lab::new();
    let mut session = Session::start(&lab, &group.join_step(), &[]);
    session.jit.run(&container("open map; load 0; spin 0 200"));
    let pid = session.jit.said("container");
    let profile = session.finish("");
    assert_eq!(profile.process(&pid)["container"], id[..12]);
    assert_eq!(profile.process(&pid)["inner_pid"], 1);
    let report = lab.jitsym(&["report"]).success().stdout;
    assert!(report.contains(&id[..12]), "{report}");
}
