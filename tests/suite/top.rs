//! The live view.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{null, null_mut};

use jitsym_tests::{Jit, Lab, Process, eventually, require};

fn earlier_code(file: &str) {
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, &format!("open {file}; load 0"));
    jit.send("spin 0 input");
    let mut command = lab.jitsym_command(&["top", "--pid", &jit.pid, "--batch", "-n", "2"]);
    let outcome = lab.spawn_urgent(&mut command).finish().success();
    assert!(outcome.stderr.contains("jitsym: profiling "), "{outcome}");
    assert_eq!(outcome.stdout.matches("gen_00").count(), 2, "{outcome}");
    assert!(!outcome.stdout.contains('\x1b'), "{outcome}");
}

cases! {
    each_refresh_names_earlier_code_from_a_map: earlier_code("map");
    each_refresh_names_earlier_code_from_a_dump: earlier_code("dump");
    each_refresh_names_code_from_an_unflushed_map: earlier_code("map write=stdio");
    each_refresh_names_code_from_an_unflushed_dump: earlier_code("dump write=stdio");
}

#[test]
fn with_no_target_it_follows_new_processes_and_new_code() {
    require!(root);
    let lab = Lab::isolated();
    let mut top = lab.spawn(&mut lab.jitsym_command(&["top", "--batch", "-d", "0.5"]));
    top.await_stderr("jitsym: profiling ");
    let mut jit = Jit::start(&lab, "open map");
    for generation in 0..2 {
        jit.send(&format!("load {generation}; spin {generation} input"));
        top.await_stdout(&format!("gen_0{generation}"));
    }
    top.signal(libc::SIGINT);
    top.finish().success();
}

#[test]
fn json_has_a_line_for_each_refresh_and_hints_go_to_standard_error() {
    require!(root);
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, "load 0");
    jit.send("spin 0 input");
    let mut top =
        lab.spawn(&mut lab.jitsym_command(&["top", "--json", "-d", "0.2", "-p", &jit.pid]));
    top.await_stderr("jitsym: hint: ");
    jit.finish();
    let outcome = top.finish().success();
    let parse = |line| serde_json::from_str(line).expect("a line is JSON");
    let objects: Vec<serde_json::Value> = outcome.stdout.lines().map(parse).collect();
    assert!(objects.len() > 1 && objects.iter().all(|it| it["version"] == 1));
    let last = &objects[objects.len() - 1];
    assert_eq!(last["unnamed"][0]["reason"], "no-jit-file", "{last}");
    assert_eq!(last["refresh"]["processes"][0]["pid"].to_string(), jit.pid);
}

#[test]
fn a_run_with_no_samples_fails_and_says_why() {
    require!(root);
    let lab = Lab::new();
    let jit = Jit::start(&lab, "open map");
    jit.process.pause();
    let outcome = lab.jitsym(&["top", "-p", &jit.pid, "-d", "0.1", "-n", "1"]);
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    assert!(outcome.stderr.contains("no samples"), "{outcome}");
}

#[test]
fn a_stalled_terminal_loses_no_samples() {
    require!(root);
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, "open map; load 0");
    let (mut top, mut keyboard, screen) = on_terminal(&lab, &["top", "-d", "0.1", "-p", &jit.pid]);
    eventually("the header", || top.stdout().find("hooks"));
    // SAFETY: the descriptor is open.
    let flow = |action| assert_eq!(unsafe { libc::tcflow(screen.as_raw_fd(), action) }, 0);
    flow(libc::TCOOFF);
    keyboard.write_all(b"m").unwrap();
    jit.run("spin 0 1500");
    flow(libc::TCOON);
    jit.finish();
    drop(screen);
    let output = top.finish().success().stdout;
    let (_, summary) = output.rsplit_once("jitsym top: ").expect("a summary");
    let (before, _) = summary.split_once(" samples").expect("a count");
    let samples: u32 = before.rsplit(' ').next().unwrap().parse().unwrap();
    assert!(samples > 100 && summary.contains(" 0.0% lost"), "{summary}");
}

/// Starts jitsym on a new terminal, and returns it with the terminal's keyboard and screen.
fn on_terminal(lab: &Lab, arguments: &[&str]) -> (Process, File, File) {
    let (mut near, mut far) = (0, 0);
    let size = libc::winsize {
        ws_row: 40,
        ws_col: 160,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the pointers are valid or null, and nothing else owns the new descriptors.
    let (near, far) = unsafe {
        assert_eq!(
            libc::openpty(&mut near, &mut far, null_mut(), null(), &size),
            0
        );
        (File::from_raw_fd(near), File::from_raw_fd(far))
    };
    // Unlike the originals, copies are closed on exec.
    let copy = |file: &File| file.try_clone().expect("a spare descriptor");
    let mut command = lab.jitsym_command(arguments);
    command.env("TERM", "xterm");
    command
        .stdin(copy(&far))
        .stdout(copy(&far))
        .stderr(copy(&far));
    let mut process = lab.spawn(&mut command);
    process.read_stdout_from(copy(&near));
    (process, copy(&near), copy(&far))
}

#[test]
fn on_a_terminal_it_draws_a_table_until_q() {
    require!(root);
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, r"open map; load 0 name=gen_00\x1b]0\x3btitle\x07");
    jit.send("spin 0 input");
    let (mut top, mut keyboard, _) = on_terminal(&lab, &["top", "--pid", &jit.pid]);
    eventually("the table", || top.stdout().find("gen_00"));
    keyboard.write_all(b"q").unwrap();
    let screen = top.finish().success().stdout;
    assert!(
        !screen.contains("\x1b]0;title"),
        "a name drove the terminal"
    );
    let [entered, left] = ["\x1b[?1049h", "\x1b[?1049l"].map(|code| screen.rfind(code));
    assert!(
        entered.is_some() && entered < left,
        "the screen was not restored"
    );
}

#[test]
fn on_a_terminal_record_shows_its_progress() {
    require!(root);
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, "open map; load 0");
    jit.send("spin 0 input");
    let (mut record, _keyboard, _) = on_terminal(&lab, &["record", "--pid", &jit.pid]);
    eventually("a count of samples", || {
        let shown = record.stdout().replace(" 0 samples", "");
        shown.find(" samples")
    });
    jit.finish();
    let screen = record.finish().success().stdout;
    assert!(screen.contains("wrote profile.jitsym"), "{screen:?}");
}
