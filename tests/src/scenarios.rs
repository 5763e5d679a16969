//! Scenarios whose outcome depends on the hook set. Both test binaries run them.

use crate::environment::test_jit_path;
use crate::jit::Jit;
use crate::lab::Lab;
use crate::profile::Profile;
use crate::recorder::{Recorder, Session};

/// The reasons that fit code which only the file of an earlier program covers.
pub const NOT_ITS_OWN: [&str; 4] = [
    "no-jit-file",
    "empty-jit-file",
    "refused-jit-file",
    "not-announced",
];

/// A script for the test JIT, in which every sample can be named.
pub struct Scenario {
    /// Its steps.
    pub steps: String,
    /// It runs the generations below this.
    pub generations: u32,
}

impl Scenario {
    fn new(generations: u32, steps: impl Into<String>) -> Self {
        let steps = steps.into();
        Self { steps, generations }
    }

    /// Records it alone, and asserts that its samples are right.
    #[track_caller]
    pub fn check(&self) -> Profile {
        let profile = Session::profile(&self.steps);
        profile.judge().assert_right(0..self.generations);
        profile
    }
}

/// Three generations follow each other at one address. `file` is what follows `open`.
pub fn reuse(file: &str) -> Scenario {
    Scenario::new(
        3,
        format!("open {file}; for g 0 3 {{ load $g; spin $g 100 }}"),
    )
}

/// Eight generations take turns at one address, for a few samples each time.
pub fn turns(file: &str) -> Scenario {
    let turns = "for round 0 12 { for g 0 8 { load $g; spin $g 10 } }";
    Scenario::new(8, format!("open {file}; {turns}"))
}

/// Two generations share an address, and `change` is done to the map between them.
pub fn map_change(change: &str) -> Scenario {
    let steps = format!("open map; load 0; spin 0 200; {change}; load 1; spin 1 200");
    Scenario::new(2, steps)
}

/// Vectored writes go to a map that is deleted before jitsym can open it, as musl's may.
pub fn check_vectored_bytes() {
    let lab = Lab::new();
    let mut session = Session::start(&lab, "", &[]);
    session.recorder.process.pause();
    session.jit.run(
        "open map write=writev; unlink map; load 0; spin 0 100
        flood 1 name-bytes=2000; load 1; spin 1 100; close map",
    );
    session.recorder.process.signal(libc::SIGCONT);
    session.finish("").judge().assert_right(0..2);
}

/// As the JVM does, each snapshot of the map replaces the last: shorter, longer, the same size,
/// and by rename. The rename follows its file's last write by `pause_ms`.
pub fn snapshots(pause_ms: u32) -> Scenario {
    // A rename leaves two timer ticks uncertain, which must be under 1% of the run.
    Scenario::new(
        5,
        format!(
            "open map; flood 20; load 0; close map; spin 0 200
         open map; load 1; close map; spin 1 200
         open map; load 2; flood 40; close map; spin 2 200
         open map; load 3; flood 40; close map; spin 3 200
         open map path=/tmp/perf-$pid.map.new; load 4; sleep {pause_ms}
         rename map /tmp/perf-$pid.map; close map; spin 4 1600"
        ),
    )
}

/// Two containers at once, both pid 1, with different code at one address and a /tmp that vanishes.
pub fn twin_containers(file: &str) -> Scenario {
    let container = format!(
        "unshare pid; fork {{ say container-$g $outer; unshare mount; tmpfs /tmp; open {file}
         load $g; spin $g 100; thread {{ spin $g 100 }}; join }}; join"
    );
    Scenario::new(2, format!("for g 0 2 {{ fork {{ {container} }} }}; join"))
}

/// The same pid runs another program, which puts other code at the same address.
pub fn exec(file: &str) -> Scenario {
    let life = |generation| format!("open {file}; load {generation}; spin {generation} 150");
    Scenario::new(2, format!("{}; exec {{ {} }}", life(0), life(1)))
}

/// Four workers run inherited code, while the parent and one of them replace it with their own.
pub fn fork(format: &str) -> Scenario {
    Scenario::new(
        3,
        format!(
            "open {format}; load 0; for worker 0 3 {{ fork {{ spin 0 100 }} }}
             fork {{ say START $pid; spin 0 50; open {format}; load 1; spin 1 100 }}
             load 2; spin 2 100; join"
        ),
    )
}

/// Workers announce their own code, at one address, in the file that their parent opened.
pub fn workers_share_a_file(format: &str) -> Scenario {
    let workers = "for g 1 4 { fork { load $g; spin $g 100 } }";
    Scenario::new(
        4,
        format!("open {format}; load 0; {workers}; spin 0 100; join; spin 0 50"),
    )
}

/// `count` processes, one after another, that run for 50 ms and delete their file.
pub fn brief_lives(format: &str, count: u32) -> Scenario {
    let life = format!("open {format}; load $g; spin $g 50; unlink {format}");
    Scenario::new(
        count,
        format!("for g 0 {count} {{ fork {{ {life} }}; join }}"),
    )
}

/// Asserts that the eBPF programs themselves report a marker, and each kind of write.
pub fn check_watchers() {
    let is_checked = (0..3).any(|_| check_watchers_unless_skipped());
    assert!(is_checked, "one of the events was lost in every run");
}

/// The kernel skips a hook while a thread on that CPU is preempted inside it, and jitsym counts that as a loss.
/// The call that was skipped is mostly a bystander's, so a run is given up only if one of its own events is missing.
fn check_watchers_unless_skipped() -> bool {
    let lab = Lab::new();
    let methods = ["write", "writev", "pwrite", "pwritev"];
    let mut jits = methods.map(|_| Jit::start(&lab, ""));
    let pids: Vec<_> = jits.iter().map(|jit| jit.pid.as_str()).collect();
    let recorder = Recorder::start(&lab, &["-v", "--pid", &pids.join(",")]);
    for (jit, method) in jits.iter_mut().zip(methods) {
        jit.run(&format!(
            "open map write={method}; open dump write={method}
             load 0 to=map; spin 0 50; load 1 to=map; spin 1 50; load 2 to=dump; spin 2 50"
        ));
        jit.finish();
    }
    let profile = recorder.finish();
    let has_loss = profile.number("/lost/events") > 0;
    // No name may be wrong, whatever was lost.
    profile.judge().verdict();
    for (jit, method) in jits.iter().zip(methods) {
        let pid = &jit.pid;
        for event in [
            format!("marker pid={pid}"),
            format!("write pid={pid} file=dump offset=0 length=40"),
            format!("write pid={pid} file=dump offset=40 length=319"),
            format!("write pid={pid} file=map offset=0 length=24"),
            format!("write pid={pid} file=map offset=24 length=24"),
        ] {
            let line = format!("jitsym: ebpf: {event}");
            let count = profile
                .outcome
                .stderr
                .lines()
                .filter(|logged| *logged == line)
                .count();
            if count == 0 && has_loss {
                eprintln!("{method}: `{line}` was lost");
                return false;
            }
            assert_eq!(count, 1, "{method}: `{line}` in {}", profile.outcome);
        }
    }
    assert_eq!(profile.number("/watchers/markers"), 4);
    assert_eq!(profile.number("/watchers/writes"), 16);
    if !has_loss {
        profile.judge().assert_right(0..3);
    }
    true
}

/// Overflows the kernel's buffers while jitsym is stopped, and changes the code once they are full.
/// Asserts that the loss is reported, that no name is wrong, and that jitsym catches up.
pub fn check_overflow(format: &str) -> Profile {
    let lab = Lab::new();
    // Small samples all fit in their ring, while the writes overflow theirs.
    let flags = ["-F", "99", "--buffer-size", "256", "--stack-size", "640"];
    let mut session = Session::start(&lab, "", &flags);
    session
        .jit
        .send(&format!("open {format}; load 0; spin 0 input"));
    session.recorder.await_named(0);
    session.recorder.process.pause();
    session
        .jit
        .run("flood 12000 addresses=16; spin 0 60; load 1; spin 1 250; load 2; spin 2 60");
    session.recorder.process.signal(libc::SIGCONT);
    session.jit.send("spin 2 input");
    session.recorder.await_named(2);
    let profile = session.finish("load 3; spin 3 200");
    let verdict = profile.judge().verdict();
    verdict.assert_seen([0, 2, 3]);
    verdict.assert_unnamed_only_as("uncertain");
    assert_eq!(verdict.unnamed(3, "uncertain"), 0, "{verdict}");
    assert!(profile.number("/lost/events") > 0, "{}", profile.outcome);
    let reported = profile
        .outcome
        .warnings()
        .iter()
        .any(|warning| warning.contains("lost"));
    assert!(reported, "{}", profile.outcome);
    profile
}

/// Mount options, and what is then done to the program. Each changes what `stat` or a mapping shows.
pub const OVERLAYS: [(&str, &str); 4] = [
    ("xino=off", "true"),
    ("xino=on", "true"),
    ("xino=off", "touch root/jit"),
    ("xino=on,metacopy=on", "chmod 700 root/jit"),
];

/// Runs the test JIT from an overlay whose layers are on two filesystems, with its map and its dump
/// there too. jitsym attaches to it, and then sees it run the same program anew.
pub fn check_overlay(lab: &Lab, (options, change): &(&str, &str)) {
    let script = format!(
        "mkdir lower upper root; mount -t tmpfs lower lower; mount -t tmpfs upper upper
        mkdir lower/tmp upper/files upper/work; cp {} lower/jit
        mount -t overlay overlay -o lowerdir=lower,upperdir=upper/files,workdir=upper/work,{options} root
        {change}; cd root; mount --bind tmp /tmp; exec ./jit run",
        test_jit_path().display()
    );
    let mut command = lab.command("unshare");
    let jit = Jit::adopt(
        lab.spawn(command.args(["-m", "sh", "-ec", &script])),
        "open map; load 0; open dump; load 1 at=0x1000 to=dump",
    );
    // A file that has had no event, and is rewritten after an exec, leaves the last samples uncertain.
    let again = "open map; load 2; spin 2 150; open dump; load 3 to=dump; spin 3 150";
    let profile = Session::attach(lab, jit, &[]).finish(&format!(
        "spin 0 150; spin 1 150; load 4 at=0x2000; spin 4 150; exec {{ {again} }}"
    ));
    profile.judge().assert_right(0..5);
}
