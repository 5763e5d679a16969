//! `--hooks fsnotify`, which reports writes only to files that jitsym has found. The VM runs these too.

use jitsym_tests::scenarios::{self, Scenario};
use jitsym_tests::{Jit, Lab, Profile, Recorder, in_vm, jitsym_path, require};

/// Records `during`, or else checks that a kernel with no such tracepoint is refused.
pub(crate) fn record(
    lab: &Lab,
    jit: &mut Jit,
    during: impl FnOnce(&mut Jit, &Recorder<'_>),
) -> Option<Profile> {
    let mut command = lab.command(jitsym_path());
    let rate = if in_vm() { "199" } else { "999" };
    command.args([
        "record", "--hooks", "fsnotify", "-F", rate, "--pid", &jit.pid,
    ]);
    let mut process = lab.spawn(&mut command);
    let types = std::fs::read("/sys/kernel/btf/vmlinux").expect("the kernel has BTF");
    let mut names = types.split(|&byte| byte == 0);
    if !names.any(|name| name == b"btf_trace_fsnotify") {
        process.finish().assert_error(&["no fsnotify tracepoint"]);
        return None;
    }
    let recorder = Recorder::adopt_with(lab, process, Some("fsnotify".into()));
    during(jit, &recorder);
    jit.finish();
    Some(recorder.finish())
}

fn profile(steps: &str) -> Option<Profile> {
    let lab = Lab::new();
    record(&lab, &mut Jit::start(&lab, ""), |jit, _| jit.send(steps))
}

fn assert_right(scenarios: impl IntoIterator<Item = Scenario>) -> Option<()> {
    for Scenario { steps, generations } in scenarios {
        eprintln!("{steps}");
        profile(&steps)?.judge().assert_right(0..generations);
    }
    Some(())
}

#[test]
fn a_map_in_a_watched_tmp_has_an_event_for_every_write() {
    require!(root);
    let ways = [
        "write=writev",
        "write=pwrite",
        "write=pwritev",
        "append",
        "write=reopen",
    ];
    let reuses = ways.map(|way| scenarios::reuse(&format!("map {way}")));
    assert_right(reuses.into_iter().chain([
        scenarios::turns("map"),
        scenarios::map_change("truncate map"),
        scenarios::map_change("unlink map"),
        scenarios::exec("map append"),
        scenarios::workers_share_a_file("map"),
    ]));
}

#[test]
fn a_dump_is_found_by_its_creation_or_its_marker() {
    require!(root);
    let files = ["dump", "dump write=stdio", "dump no-marker"];
    assert_right(files.map(scenarios::reuse));
}

#[test]
fn brief_processes_that_delete_their_maps_are_named() {
    require!(root);
    if let Some(profile) = profile(&scenarios::brief_lives("map", 10).steps) {
        profile.judge().verdict().assert_named(0.95);
    }
}

/// Nothing has reported the first line, and nothing is left of it.
#[test]
fn a_map_that_is_rewritten_before_it_is_found_names_nothing_wrongly() {
    require!(root);
    let lab = Lab::new();
    let profile = record(&lab, &mut Jit::start(&lab, ""), |jit, recorder| {
        recorder.process.pause();
        jit.run(
            "unshare mount; tmpfs /tmp; open map; load 0; spin 0 100
            truncate map; load 1; spin 1 100",
        );
        recorder.process.signal(libc::SIGCONT);
        jit.send("spin 1 input");
        recorder.await_named(1);
        jit.send("load 2; spin 2 100");
    });
    if let Some(verdict) = profile.map(|it| it.judge().verdict()) {
        verdict.assert_seen([1, 2]);
        verdict.assert_unnamed(0, &["uncertain"]);
        assert_eq!(verdict.unnamed(2, "uncertain"), 0, "{verdict}");
    }
}

/// A container has been started again, and its /tmp has the map of the last process with that pid.
#[test]
fn an_earlier_owners_lines_in_an_unwatched_tmp_name_nothing() {
    require!(root);
    let lab = Lab::new();
    let profile = record(&lab, &mut Jit::start(&lab, ""), |jit, recorder| {
        recorder.process.pause();
        jit.send(
            "unshare mount; tmpfs /tmp; open map; load 0; sleep 100
            exec { open map append; load 1 at=0x100; load 2 to=none; say next ready
            spin 2 input; load 3 at=0x200; spin 3 100 }",
        );
        jit.said("next");
        recorder.process.signal(libc::SIGCONT);
        // Its own first line is passed over with the old ones.
        recorder.await_frame("caller_02");
        jit.send("");
    });
    if let Some(verdict) = profile.map(|it| it.judge().verdict()) {
        verdict.assert_seen([3]);
        verdict.assert_unnamed(2, &["empty-jit-file", "not-announced", "uncertain"]);
    }
}

#[test]
fn a_map_outside_tmp_is_found_again_when_it_is_replaced() {
    require!(root);
    let (lab, open) = (Lab::new(), "open map path=maps/perf-$pid.map");
    let mut jit = Jit::start(&lab, "");
    jit.run(&format!("mkdir maps; {open}; load 0; sleep 100"));
    let profile = record(&lab, &mut jit, |jit, recorder| {
        jit.send("spin 0 input");
        recorder.await_named(0);
        jit.send(&format!(
            "unlink map; close map; {open}; load 1; spin 1 input"
        ));
        recorder.await_named(1);
    });
    if let Some(verdict) = profile.map(|it| it.judge().verdict()) {
        verdict.assert_seen([0, 1]);
    }
}
