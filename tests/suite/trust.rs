//! jitsym is root, and the files that it reads are anyone's to write.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use jitsym_tests::{Jit, Lab, Profile, Recorder, Session, map_line, require};

const TARGET: u32 = 12345;
const STRANGER: u32 = 54321;

/// Writes a map that would give the target's code the name `gen_99`.
fn plant(path: impl AsRef<Path>, owner: u32, mode: u32) {
    let written = fs::write(&path, map_line(0, "gen_99"))
        .and_then(|()| chown(&path, Some(owner), Some(owner)))
        .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)));
    written.expect("this is root");
}

/// Has `prepare` put something in the place of an ordinary user's map. Returns the warning.
fn refused(prepare: impl FnOnce(&Lab, &mut Jit)) -> String {
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, "");
    let path = jit.map_path();
    prepare(&lab, &mut jit);
    jit.run(&format!("user {TARGET}; load 0"));
    let profile = Session::attach(&lab, jit, &[]).finish("spin 0 200");
    profile
        .judge()
        .verdict()
        .assert_unnamed(0, &["refused-jit-file"]);
    profile.warning_about(&path).to_owned()
}

fn in_place_of_the_map(steps: &str) {
    refused(|lab, jit| {
        plant(lab.path("secret"), 0, 0o600);
        jit.run(&steps.replace("SECRET", &lab.path("secret").to_string_lossy()));
    });
}

cases! {
    a_fifo: in_place_of_the_map("node /tmp/perf-$pid.map fifo");
    a_link_to_a_device: in_place_of_the_map("symlink /dev/zero /tmp/perf-$pid.map");
    a_device: in_place_of_the_map("node /tmp/perf-$pid.map zero");
    a_link_to_a_file_that_the_target_cannot_read:
        in_place_of_the_map("symlink SECRET /tmp/perf-$pid.map");
    a_link_into_proc: in_place_of_the_map("symlink /proc/$pid/maps /tmp/perf-$pid.map");
    a_map_of_roots_that_the_target_cannot_read: refused(|_, jit| plant(jit.map_path(), 0, 0o600));
}

#[test]
fn another_users_map_is_refused_with_both_uids() {
    require!(root);
    let warning = refused(|_, jit| plant(jit.map_path(), STRANGER, 0o644));
    for uid in [TARGET, STRANGER] {
        assert!(warning.contains(&uid.to_string()), "{warning}");
    }
}

#[test]
fn a_link_does_not_lead_out_of_the_targets_root() {
    require!(root);
    let lab = Lab::new();
    fs::create_dir(lab.path("hidden")).unwrap();
    plant(lab.path("hidden/map"), 0, 0o644);
    let hidden = lab.path("hidden").display().to_string();
    let before = format!("unshare mount; tmpfs {hidden}; symlink {hidden}/map /tmp/perf-$pid.map");
    let profile = Session::start(&lab, &before, &[]).finish("load 0; spin 0 200");
    let verdict = profile.judge().verdict();
    verdict.assert_unnamed(0, &["refused-jit-file", "no-jit-file"]);
}

#[test]
fn a_stranger_cannot_name_code_by_writing_while_jitsym_watches() {
    require!(root);
    let lab = Lab::new();
    let mut target = Jit::start(&lab, &format!("user {TARGET}; load 0"));
    let mut stranger = Jit::start(&lab, &format!("user {STRANGER}"));
    let recorder = Recorder::start(
        &lab,
        &["--pid", &format!("{},{}", target.pid, stranger.pid)],
    );
    stranger.run(&format!("open map path={}; load 99", target.map_path()));
    target.run("spin 0 200");
    let verdict = recorder.interrupt().judge().verdict();
    verdict.assert_unnamed(0, &["refused-jit-file", "no-jit-file"]);
}

#[test]
fn a_users_private_map_is_read_and_left_untouched() {
    require!(root);
    let lab = Lab::new();
    let before = format!("user {TARGET}; open map mode=0x180 write=reopen; load 0");
    let mut session = Session::start(&lab, &before, &[]);
    let path = session.jit.map_path();
    session.jit.run("spin 0 200");
    session.recorder.interrupt().judge().assert_right([0]);
    let map = fs::metadata(&path).unwrap();
    assert_eq!((map.uid(), map.mode() & 0o7777), (TARGET, 0o600));
    assert_eq!(fs::read_to_string(&path).unwrap(), map_line(0, "gen_00"));
}

/// One JIT runs `steps` and passes a limit. Asserts that one warning mentions `limit` and that
/// JIT, and that the other is unharmed.
fn beside_a_neighbour(flags: &[&str], steps: &str, limit: &str) -> Profile {
    let lab = Lab::new();
    let mut greedy = Jit::named(&lab, "greedy", "");
    let mut neighbour = Jit::named(&lab, "neighbour", "open map; load 10");
    let pids = format!("{},{}", greedy.pid, neighbour.pid);
    let recorder = Recorder::start(&lab, &[&["--pid", &pids], flags].concat());
    greedy.run(steps);
    neighbour.run("spin 10 100; load 11; spin 11 100");
    let profile = recorder.interrupt();
    profile.judge_of("neighbour").assert_right(10..12);
    assert!(profile.warning_about(limit).contains(&greedy.pid));
    let blamed = profile
        .outcome
        .warnings()
        .iter()
        .any(|line| line.contains(&neighbour.pid));
    assert!(!blamed, "{}", profile.outcome);
    profile
}

/// Past the limit an address may lose its name, but never keeps an old one.
fn over_limit(flags: &[&str], flood: &str) {
    let steps = format!("open map; load 0; spin 0 100; {flood}; load 1; spin 1 100");
    let profile = beside_a_neighbour(flags, &steps, &format!("limit of {}", flags[1]));
    let verdict = profile.judge_of("greedy").verdict();
    verdict.assert_seen([0]);
    verdict.assert_unnamed_only_as("over-limit");
    assert!(profile.warning_about("limit of").contains(flags[0]));
}

fn huge_name(format: &str) {
    let steps = format!("open {format}; load 0; flood 1 name-bytes=20000000; load 1 at=0x100");
    let profile = beside_a_neighbour(&[], &format!("{steps}; spin 0 100; spin 1 100"), "offset ");
    profile.judge_of("greedy").assert_right(0..2);
}

cases! {
    too_many_symbols: over_limit(&["--max-symbols", "1000"], "flood 3000");
    too_much_memory: over_limit(&["--max-memory", "8"], "flood 8000 name-bytes=2000");
    a_huge_name_in_a_map: huge_name("map");
    a_huge_name_in_a_dump: huge_name("dump");
}

#[test]
fn replaced_code_does_not_count_towards_the_limit() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "open map", &["--max-symbols", "1000"]);
    session
        .jit
        .run("for n 0 30 { flood 200 addresses=100; load 0; spin 0 20 }");
    session
        .finish("load 1; spin 1 100")
        .judge()
        .assert_right(0..2);
}

#[test]
fn a_sparse_map_of_a_terabyte_holds_nothing_up() {
    require!(root);
    // The lab's own /tmp goes with it, however the test ends.
    let lab = Lab::isolated();
    let mut hollow = Jit::start(&lab, "open map; load 0");
    let mut grow = lab.command("truncate");
    grow.arg("--size=1T").arg(hollow.map_path());
    lab.spawn(&mut grow).finish().success();
    let mut neighbour = Jit::named(&lab, "neighbour", "open map; load 1");
    let recorder = Recorder::start(
        &lab,
        &["--pid", &format!("{},{}", hollow.pid, neighbour.pid)],
    );
    hollow.run("spin 0 100");
    neighbour.send("spin 1 input");
    recorder.await_named(1);
    let profile = recorder.interrupt();
    profile.judge_of("neighbour").assert_right([1]);
    profile.judge().verdict();
}
