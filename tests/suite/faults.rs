//! Trouble around jitsym: nothing crashes, losses are counted, and what was recorded opens.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use jitsym_tests::{Jit, Judge, Lab, Recorder, Session, Stack, eventually, jitsym_path, require};

#[test]
fn stopped_for_five_seconds_it_names_what_ran_meanwhile() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "open map; load 0", &["-F", "199"]);
    session.jit.run("spin 0 200");
    session.recorder.process.pause();
    session.jit.run("for g 1 4 { load $g; spin $g 200 }");
    sleep(Duration::from_secs(5));
    session.recorder.process.signal(libc::SIGCONT);
    let profile = session.finish("load 4; spin 4 200");
    profile.judge().assert_right(0..5);
    assert_eq!(profile.number("/lost/samples"), 0);
}

#[test]
fn an_output_that_nobody_reads_holds_no_process_open() {
    require!(root);
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, "open map; load 0");
    // The zeros fill the pipe.
    let script = format!(
        "mkfifo pipe
        {{ until [ -e go ]; do sleep 0.1; done; tail -c +65537 >profile.jitsym; }} <pipe &
        exec >pipe; head -c 65536 /dev/zero; exec \"$0\" record -F 999 --pid {} -o -",
        jit.pid
    );
    let mut command = lab.command("sh");
    let recorder = Recorder::adopt(
        &lab,
        lab.spawn(command.args(["-ec", &script]).arg(jitsym_path())),
    );
    jit.run("for n 0 5000 { fork { become /bin/true }; join }; spin 0 200");
    eventually("the processes to be let go", || {
        let open = fs::read_dir(format!("/proc/{}/fd", recorder.process.pid()));
        (open.unwrap().count() < 300).then_some(())
    });
    lab.write("go", "");
    jit.finish();
    recorder.finish().judge().assert_right([0]);
}

#[test]
fn a_full_disk_stops_the_run_and_leaves_a_file_that_opens() {
    require!(root, "mount");
    let lab = Lab::isolated();
    fs::create_dir(lab.path("disk")).unwrap();
    let shell = |script| lab.spawn(lab.command("sh").args(["-c", script])).finish();
    shell("mount -t tmpfs -o size=1M disk disk").success();
    let output = ["-o", "disk/full.jitsym"];
    let mut session = Session::start(&lab, "open map; load 0", &output);
    session.jit.run("spin 0 200");
    let export = || lab.jitsym(&["export", output[1], "--format", "folded", "-o", "-"]);
    let has_samples = || export().stdout.contains("gen_00").then_some(());
    jitsym_tests::eventually("the first samples", has_samples);
    assert!(!shell("cat /dev/zero >disk/filler").status.success());
    session.jit.send("spin 0 input");

    let outcome = session.recorder.process.finish();
    let error = outcome.stderr.lines().last().unwrap();
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    for words in ["error: cannot write disk/full.jitsym", "No space left"] {
        assert!(error.contains(words), "{outcome}");
    }
    let exported = export().success();
    assert!(exported.stderr.contains("cut short"), "{exported}");
    Judge::new(Stack::parse(&exported.stdout)).verdict();
    assert!(exported.stdout.contains("gen_00"));
    session.jit.run("say the target lives on");
}

fn limit_descriptors(pid: u32, limit: u64) {
    let limit = libc::rlimit {
        rlim_cur: limit,
        rlim_max: limit,
    };
    let (pid, old) = (pid.cast_signed(), std::ptr::null_mut());
    // SAFETY: the new limit is readable, and the old one is not asked for.
    let result = unsafe { libc::prlimit(pid, libc::RLIMIT_NOFILE, &limit, old) };
    assert_eq!(result, 0);
}

#[test]
fn too_few_descriptors_to_start_is_one_line_with_the_remedy() {
    require!(root, "prlimit");
    let lab = Lab::new();
    let mut command = lab.command("prlimit");
    command.arg("--nofile=20").arg(jitsym_tests::jitsym_path());
    let outcome = lab.spawn(command.args(["record", "--", "true"])).finish();
    outcome.assert_error(&["ulimit -n"]);
}

#[test]
fn running_out_of_descriptors_misnames_nothing_and_passes() {
    require!(root);
    let lab = Lab::isolated();
    let mut session = Session::start(&lab, "open map; load 0", &[]);
    session.jit.send("spin 0 input");
    session.recorder.await_named(0);
    let pid = session.recorder.process.pid();
    let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    limit_descriptors(pid, open as u64 + 24);
    let life = "open map; open dump; load $g; spin $g 30; sleep 1500";
    let crowd = format!("for g 1 21 {{ fork {{ exec {{ {life} }} }} }}; join; sleep 2000");
    session.jit.run(&crowd);
    let profile = session.finish("fork { exec { open map; load 21; spin 21 300 } }; join");
    // Without its descriptors a binary has no symbols, and the judge needs the callers' names.
    let has_caller = |stack: &&Stack| stack.frames.iter().any(|it| it.starts_with("caller_"));
    let stacks = profile.stacks.iter().filter(has_caller).cloned().collect();
    Judge::new(stacks).verdict().assert_seen([0, 21]);
    let warnings = profile.outcome.warnings();
    let has_remedy = warnings.iter().any(|line| line.contains("ulimit -n"));
    assert!(has_remedy, "{}", profile.outcome);
}

#[test]
fn two_jitsyms_each_get_every_name() {
    require!(root);
    let labs = [Lab::new(), Lab::new()];
    let mut jit = Jit::start(&labs[0], "open map; open dump write=stdio");
    let start = |lab| Recorder::start(lab, &["--pid", &jit.pid]);
    let [first, second] = [&labs[0], &labs[1]].map(start);
    jit.run("for g 0 3 { load $g; spin $g 100 }");
    first.interrupt().judge().assert_right(0..3);
    jit.run("load 3; spin 3 100");
    jit.finish();
    second.finish().judge().assert_right(0..4);
}

#[test]
fn a_flood_in_one_process_costs_another_no_names() {
    require!(root);
    let lab = Lab::new();
    let mut quiet = Jit::named(&lab, "quiet", "open map");
    let mut loud = Jit::named(&lab, "loud", "open map");
    // The ring holds the whole flood, so that only the agent's own fairness is tested.
    let pids = format!("{},{}", quiet.pid, loud.pid);
    let recorder = Recorder::start(&lab, &["--pid", &pids, "--buffer-size", "65536"]);
    loud.send("flood 200000 addresses=10000; load 9; spin 9 100");
    quiet.run("for g 0 8 { load $g; spin $g 60 }");
    quiet.finish();
    loud.finish();
    let profile = recorder.finish();
    profile.judge_of("loud").verdict();
    assert_eq!(profile.number("/lost/events"), 0);
    profile.judge_of("quiet").assert_right(0..8);
    assert!(profile.samples(|stack| stack.comm == "quiet") > 200);
}

#[test]
fn filesystems_that_never_answer_hold_up_only_their_own_processes() {
    require!(root);
    if !fs::exists("/dev/fuse").unwrap() {
        return jitsym_tests::skip("there is no /dev/fuse");
    }
    let lab = Lab::new();
    // There are more of them than jitsym starts workers for at a time.
    let stalled = |_| Jit::start(&lab, "unshare mount; open map; load 9; stall /tmp");
    let stalled: Vec<_> = (0..20).map(stalled).collect();
    let mut well = Jit::named(&lab, "well", "open map");
    let pids: Vec<_> = stalled.iter().chain([&well]).map(|it| &*it.pid).collect();
    let recorder = Recorder::start(&lab, &["--pid", &pids.join(",")]);
    well.send("for g 0 3 { load $g; spin $g 60 }; load 3; spin 3 input");
    recorder.await_named(3);
    well.run("");
    recorder.interrupt().judge_of("well").assert_right(0..4);
}
