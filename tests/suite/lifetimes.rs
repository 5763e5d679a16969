//! Processes that are brief, exec, fork, or follow another with their pid.

use std::fs;
use std::io::Write as _;
use std::time::{Duration, SystemTime};

use jitsym_tests::scenarios::{NOT_ITS_OWN, brief_lives, exec, fork, workers_share_a_file};
use jitsym_tests::{Jit, Lab, Recorder, Session, eventually, map_line, require};

fn brief(format: &str) {
    let verdict = Session::profile(&brief_lives(format, 30).steps)
        .judge()
        .verdict();
    verdict.assert_named(0.95);
}

fn hundred_launches(file: &str) {
    let launch = format!("fork {{ exec {{ say START $pid; open {file}; load $g; spin $g 15 }} }}");
    let profile = Session::profile(&format!("for g 0 100 {{ {launch}; join }}"));
    profile.judge().verdict().assert_named(0.99);
}

/// The new program announces nothing at the address, and the old one's file is still there.
fn exec_forgets(format: &str, afterwards: &str) {
    let profile = Session::profile(&format!(
        "open {format}; load 0; spin 0 100; exec {{ {afterwards}; load 1 to=none; spin 1 100 }}"
    ));
    let verdict = profile.judge().verdict();
    verdict.assert_seen([0]);
    verdict.assert_unnamed(1, &NOT_ITS_OWN);
}

/// An earlier owner of the pid left a map that covers all the code.
fn stale_map(before: &str, steps: &str) {
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, "");
    let stale = map_line(0, "gen_98") + &map_line(0x100, "gen_99");
    fs::write(jit.map_path(), stale).expect("/tmp is writable");
    let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    let dated = fs::File::open(jit.map_path()).and_then(|map| map.set_modified(an_hour_ago));
    dated.expect("the map is ours");
    jit.run(before);
    let session = Session::attach(&lab, jit, &["-v"]);
    // Once the process has appended, nothing tells where the stale lines end.
    session.recorder.process.await_stderr("jitsym: /tmp/perf-");
    let profile = session.finish(steps);
    profile.judge().verdict().assert_unnamed(0, &NOT_ITS_OWN);
    if steps.contains("spin 1") {
        profile.judge().verdict().assert_seen([1]);
    }
}

/// jitsym is held up until the next program has written a file that covers the first one's code. That
/// is so soon after the exec that the file's time may be from before it.
fn late_rescan_after_exec(format: &str) {
    let lab = Lab::new();
    let mut session = Session::start(&lab, "", &[]);
    session.recorder.process.pause();
    session.jit.send(&format!(
        "load 0; spin 0 100; exec {{ open {format}; load 1; say next ready; wait; spin 1 100 }}"
    ));
    session.jit.said("next");
    session.recorder.process.signal(libc::SIGCONT);
    session.jit.send("");
    session.jit.finish();
    let verdict = session.recorder.finish().judge().verdict();
    verdict.assert_unnamed(0, &NOT_ITS_OWN);
    verdict.assert_seen([1]);
}

/// A thread gives up its id before it has left the kernel.
fn exiting_threads(lab: &Lab) {
    let profile = Session::start(lab, "", &[]).finish("for n 0 3000 { thread { sleep 0 }; join }");
    let in_exit = profile.samples(|stack| stack.frames.iter().any(|frame| frame == "do_exit_[k]"));
    assert!(in_exit > 0, "no thread was sampled as it ended");
    let threads = profile.report["threads"].as_array().expect("a list");
    assert_eq!(threads.iter().find(|thread| thread["tid"] == 0), None);
}

/// The fork was not seen, so the child may go unnamed, but it never has its parent's later code.
fn attach_after_fork(format: &str) {
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, &format!("open {format}; load 0"));
    jit.send(
        "fork { say child $pid; wait; spin 0 200 }; load 1; say parent ready; join; spin 1 200",
    );
    jit.said("parent");
    let recorder = Recorder::start(
        &lab,
        &["--pid", &format!("{},{}", jit.pid, jit.said("child"))],
    );
    jit.finish();
    recorder.finish().judge().verdict().assert_seen([1]);
}

/// As PHP's workers do: one compiles into shared memory, and the others run it.
fn shared_memory(format: &str) {
    let profile = Session::profile(&format!(
        "memory shared; open {format}; load 1 to=none; load 0; spin 0 100
         fork {{ announce 1; spin 1 50 }}; join; spin 1 100; fork {{ spin 1 50 }}; join"
    ));
    profile.judge().assert_right(0..2);
}

cases! {
    brief_processes_delete_their_maps: brief("map");
    brief_processes_delete_their_dumps: brief("dump");
    a_hundred_processes_run_mapped_code_at_once: hundred_launches("map");
    a_hundred_processes_run_dumped_code_at_once: hundred_launches("dump");
    exec_starts_the_map_again: exec("map").check();
    exec_appends_to_the_map: exec("map append").check();
    exec_starts_the_dump_again: exec("dump").check();
    exec_ends_the_names_of_a_map: exec_forgets("map", "");
    exec_ends_the_names_of_a_dump: exec_forgets("dump", "");
    exec_ends_the_names_of_a_map_that_is_appended_to:
        exec_forgets("map", "open map append; load 2 at=0x100");
    the_next_program_s_map_names_nothing_before_the_exec: late_rescan_after_exec("map");
    the_next_program_s_dump_names_nothing_before_the_exec: late_rescan_after_exec("dump");
    a_stale_map_names_nothing: stale_map("load 0", "spin 0 100");
    a_stale_map_that_is_appended_to_gives_only_its_new_lines:
        stale_map("load 0", "open map append; load 1 at=0x100; spin 0 100; spin 1 100");
    children_inherit_mapped_code_and_diverge: fork("map").check();
    children_inherit_dumped_code_and_diverge: fork("dump").check();
    attaching_after_a_fork_guesses_nothing_from_a_map: attach_after_fork("map");
    attaching_after_a_fork_guesses_nothing_from_a_dump: attach_after_fork("dump");
    an_exiting_thread_keeps_its_id: exiting_threads(&Lab::new());
    an_exiting_thread_keeps_its_id_in_a_pid_namespace: exiting_threads(&Lab::isolated());
    workers_share_a_map: workers_share_a_file("map").check();
    workers_share_a_dump: workers_share_a_file("dump").check();
    workers_share_memory_and_a_map: shared_memory("map");
    workers_share_memory_and_a_dump: shared_memory("dump");
}

#[test]
fn a_stale_map_names_nothing_though_another_program_adds_to_it_before_the_first_rescan() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "", &[]);
    session.recorder.process.pause();
    let mut map = fs::File::create(session.jit.map_path()).expect("/tmp is writable");
    let mut add = |line: String| map.write_all(line.as_bytes()).expect("there is room");
    add(map_line(0, "gen_98"));
    let next = "exec { load 0; spin 0 100; say next ready; wait; spin 0 200 }";
    session.jit.send(&format!("sleep 50; {next}"));
    session.jit.said("next");
    add(map_line(0x100, "gen_99"));
    session.recorder.process.signal(libc::SIGCONT);
    session.jit.send("");
    session.jit.finish();
    let verdict = session.recorder.finish().judge().verdict();
    verdict.assert_unnamed(0, &NOT_ITS_OWN);
}

#[test]
fn a_child_inherits_code_from_before_attaching() {
    require!(root);
    let steps = "fork { spin 0 100 }; load 1; spin 1 100; join";
    let profile = Session::profile_after("open map; load 0", steps);
    profile.judge().assert_right(0..2);
}

#[test]
fn a_child_outlives_its_parent() {
    require!(root);
    let profile = Session::profile("open dump; load 0; fork { spin 0 400 }; unlink dump");
    profile.judge().assert_right([0]);
    assert!(profile.judge().verdict().right(0) > 200);
}

#[test]
fn an_orphan_does_not_get_what_its_parent_compiled_after_the_fork() {
    require!(root);
    for format in ["map", "dump"] {
        let steps = format!("open {format}; load 0; fork {{ sleep 400; spin 0 300 }}; load 1");
        Session::profile(&steps).judge().assert_right([0]);
    }
}

#[test]
fn a_child_s_own_buffered_map_is_found_though_its_address_has_a_name() {
    require!(root);
    let child = "spin 0 300; open map write=stdio; load 1; spin 1 600; kill";
    let profile = Session::profile(&format!("open map; load 0; fork {{ {child} }}; join"));
    profile.judge().verdict().assert_seen(0..2);
}

#[test]
fn the_lines_of_a_worker_outside_the_target_are_not_its_parent_s() {
    require!(root);
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, "open map; load 0");
    jit.send("fork { say child ready; wait; load 1 }; join; spin 0 500");
    jit.said("child");
    let recorder = Recorder::start(&lab, &["--pid", &jit.pid]);
    eventually("the map to be read", || {
        let files = open_files(recorder.process.pid());
        files
            .iter()
            .any(|file| file.ends_with(".map"))
            .then_some(())
    });
    std::thread::sleep(std::time::Duration::from_millis(500));
    jit.finish();
    recorder.finish().judge().assert_right([0]);
}

#[test]
fn a_map_that_is_turned_on_late_is_found() {
    require!(root);
    let steps = "load 0; spin 0 200; sleep 10000; spin 0 200; open map; announce 0; load 1 at=0x100; spin 1 200";
    Session::profile(steps).judge().assert_right(0..2);
}

/// What the process's descriptors are open on.
fn open_files(pid: u32) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).expect("it is running");
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.map(|path| path.display().to_string()).collect()
}

#[test]
fn descriptors_are_released_at_exit() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "open dump; load 0", &[]);
    session.jit.send("spin 0 input");
    session.recorder.await_named(0);
    let jitsym = session.recorder.process.pid();
    let before = open_files(jitsym).len();
    let life = "say START $pid; open map; open dump; load 1; spin 1 5";
    session
        .jit
        .run(&format!("for n 0 200 {{ fork {{ {life} }}; join }}"));
    // A few more binaries may have been sampled by now.
    eventually("jitsym to close its files", || {
        (open_files(jitsym).len() <= before + 5).then_some(())
    });
    session.finish("").judge().verdict().assert_seen(0..2);
}

#[test]
fn memory_is_released_at_exit() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "", &["--max-memory", "16"]);
    let jitsym = session.recorder.process.pid();
    // Each life has 6 MB of names, so together they are well over the limit.
    for generation in 0..5 {
        let life = format!("open map; flood 3000 name-bytes=2000; load {generation}");
        let spin = format!("spin {generation} input");
        session
            .jit
            .send(&format!("fork {{ say START $pid; {life}; {spin} }}; join"));
        session.recorder.await_named(generation);
        session.jit.run("");
        eventually("jitsym to close the map", || {
            let open = open_files(jitsym).iter().any(|path| path.ends_with(".map"));
            (!open).then_some(())
        });
    }
    session.finish("").judge().assert_right(0..5);
}
