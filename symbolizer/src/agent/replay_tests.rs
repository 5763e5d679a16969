//! The whole pipeline on replayed events, with no privileges and no other process behind them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::outlet::{self, Records};
use super::pipeline::Pipeline;
use crate::event::{
    Event, EventBatch, EventKind, Excerpt, FileId, FileWrite, JitFileRef, RawSample, Region,
    Registers, Task, UserState,
};
use crate::formats::build::Dump;
use crate::host::{ProcessHandle, clock};
use crate::profile::{JitFormat, Losses, Record};
use crate::recording::{Recording, Writer};
use crate::units::{Address, Pid, Timestamp};
use crate::{jit_files, symbolize};

/// Above the kernel's highest pid.
const PID: Pid = Pid(5_000_000);
const CODE: u64 = 0x1000;

struct Replay {
    runtime: tokio::runtime::Runtime,
    pipeline: Pipeline,
    records: Records,
    task: Task,
    events: Vec<Event>,
    lost: Losses,
    /// It runs a millisecond an event.
    time: Timestamp,
    /// What the file workers take for the time.
    now: Arc<AtomicU64>,
    written: [u64; 2],
}

impl Replay {
    fn new() -> Self {
        let time = clock::now();
        let (now, options) = (
            Arc::new(AtomicU64::new(time.0)),
            symbolize::Options::DEFAULT,
        );
        let clock = Arc::clone(&now);
        let settings = jit_files::Settings {
            clock: Box::new(move || Timestamp(clock.load(Ordering::Relaxed))),
            ..jit_files::Settings::for_replay(time)
        };
        let (sender, records) = outlet::channel();
        let mut replay = Self {
            runtime: tokio::runtime::Builder::new_current_thread()
                .max_blocking_threads(1)
                .build()
                .unwrap(),
            pipeline: Pipeline::new(settings, options, None, 2, sender).unwrap(),
            records,
            task: Task {
                pid: PID,
                inner_pid: PID,
                start_boottime: 1,
                exec_count: Some(0),
                forked: false,
            },
            events: Vec::new(),
            lost: Losses::default(),
            time,
            now,
            written: [0; 2],
        };
        replay.exec();
        replay
    }

    fn push(&mut self, kind: EventKind) {
        self.time.0 += 1_000_000;
        self.events.push(Event {
            time: self.time,
            kind,
        });
    }

    fn exec(&mut self) {
        self.task.exec_count = self.task.exec_count.map(|count| count + 1);
        let pid = self.task.pid;
        self.push(EventKind::ExecBegun {
            pid,
            comm: "jit".into(),
        });
        self.push(EventKind::exec_done(self.task));
        let region = Region {
            range: Address(CODE).span(0x1000),
            file_offset: 0,
            file: FileId::default(),
            shared: false,
            path: "//anon".into(),
        };
        self.push(EventKind::Mapped { pid, region });
    }

    fn write(&mut self, format: JitFormat, bytes: &[u8]) {
        let (slot, name) = match format {
            JitFormat::Jitdump => (0, format!("jit-{}.dump", self.task.pid)),
            JitFormat::PerfMap => (1, format!("perf-{}.map", self.task.pid)),
        };
        let file = JitFileRef {
            inode_address: 0,
            id: FileId {
                inode: 1 + slot as u64,
                ..FileId::default()
            },
            format,
            descriptor: 3,
            name: name.into(),
        };
        let (offset, length) = (self.written[slot], bytes.len() as u64);
        self.written[slot] += length;
        self.push(EventKind::Write(
            self.task,
            file,
            FileWrite {
                offset,
                length,
                payload: Some(bytes.to_vec()),
                ..FileWrite::default()
            },
        ));
    }

    fn line(&mut self, name: &str) {
        self.write(
            JitFormat::PerfMap,
            format!("{CODE:x} 40 {name}\n").as_bytes(),
        );
    }

    fn sample(&mut self) {
        self.sample_in(UserState {
            ip: Address(CODE + 8),
            ..UserState::default()
        });
    }

    fn sample_in(&mut self, user: UserState) {
        self.push(EventKind::Sample(
            self.task,
            Box::new(RawSample {
                user: Some(user),
                ..RawSample::default()
            }),
        ));
    }

    fn pass_on(&mut self) {
        self.time.0 += 1_000_000;
        self.now.store(self.time.0, Ordering::Relaxed);
        let batch = EventBatch {
            events: std::mem::take(&mut self.events),
            until: self.time,
            lost: self.lost,
        };
        let _inside = self.runtime.enter();
        self.pipeline.apply(batch, true);
    }

    /// Passes the events on, and waits for the file workers to answer.
    fn tick(&mut self) {
        self.pass_on();
        self.runtime.block_on(self.pipeline.settle());
    }

    fn finish(mut self) -> Records {
        self.tick();
        self.runtime.block_on(async {
            self.pipeline.wind_down();
            self.pipeline.settle().await;
        });
        self.pipeline.finish().unwrap();
        self.records
    }

    fn recording(self) -> Recording {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = Writer::new(file.as_file()).unwrap();
        writer.write(&Record::Run(Default::default())).unwrap();
        self.finish()
            .iter()
            .for_each(|record| writer.write(&record).unwrap());
        writer.finish().unwrap();
        Recording::open(file.path()).unwrap()
    }

    /// Each sample's name or reason, as a recording of the run gives them.
    fn names(self) -> Vec<String> {
        let recording = self.recording();
        let mut samples: Vec<_> = recording.samples().collect();
        samples.sort_by_key(|sample| sample.time());
        let leaves = samples.iter().map(|sample| sample.frames().next().unwrap());
        leaves
            .map(|leaf| leaf.name().unwrap_or_else(|reason| reason).to_owned())
            .collect()
    }
}

#[test]
fn each_sample_has_the_name_of_its_moment() {
    let mut replay = Replay::new();
    for name in ["first", "second", "third"] {
        replay.line(name);
        replay.sample();
    }
    assert_eq!(replay.names(), ["first", "second", "third"]);
}

/// The unwinder knows these two names for the first function of a stack.
const ROOTS: [&str; 2] = ["runtime.goexit", "runtime.mstart"];

impl Replay {
    fn announce_roots(&mut self) {
        let lines = format!("1100 40 {}\n1200 40 {}\n", ROOTS[0], ROOTS[1]);
        self.write(JitFormat::PerfMap, lines.as_bytes());
    }

    /// Samples that differ in nothing but the root that has called them.
    fn sample_below(&mut self, roots: &[u64]) {
        for root in roots {
            self.sample_in(UserState {
                ip: Address(CODE + 8),
                registers: Registers::of_stack(0x8000, Some(0x8000)),
                stack: vec![Excerpt {
                    start: 0x8000,
                    bytes: bytemuck::bytes_of(&[0, CODE + 0x108 + 0x100 * root]).into(),
                }],
                ..UserState::default()
            });
        }
    }
}

#[test]
fn a_stack_that_comes_again_shares_its_frames_unless_a_caller_differs() {
    let (mut replay, roots) = (Replay::new(), [0, 0, 0, 1, 0]);
    replay.announce_roots();
    replay.line("leaf");
    // The first sample has the process scanned, which counts as a change.
    replay.sample_below(&[0]);
    replay.tick();
    replay.sample_below(&roots);
    let stacks = replay
        .finish()
        .iter()
        .filter_map(|record| match record {
            Record::Sample(sample) => Some(sample.frames),
            _ => None,
        })
        .skip(1)
        .collect::<Vec<_>>();
    let names = stacks
        .iter()
        .map(|it| &*it[1].symbol.as_ref().unwrap().name);
    assert!(names.eq(roots.map(|root| ROOTS[root as usize])));
    let is_shared = stacks.iter().map(|it| Arc::ptr_eq(it, &stacks[1]));
    assert!(is_shared.eq([false, true, true, false, true]));
}

#[test]
fn a_stack_that_comes_again_has_the_names_of_its_moment() {
    let (mut replay, mut dump) = (Replay::new(), Dump::new(PID.0));
    replay.announce_roots();
    replay.sample();
    replay.tick();
    let mut run = |replay: &mut Replay, name, is_late: bool| {
        let flushed = replay.written[0] as usize;
        dump.load(replay.time.0 + 1, CODE, name, &[0x90; 64]);
        (!is_late).then(|| replay.write(JitFormat::Jitdump, &dump.bytes[flushed..]));
        replay.sample_below(&[0; 4]);
        if is_late {
            replay.tick();
            replay.tick();
            replay.write(JitFormat::Jitdump, &dump.bytes[flushed..]);
        }
    };
    run(&mut replay, "a", false);
    run(&mut replay, "b", false);
    run(&mut replay, "late", true);
    assert_eq!(
        replay.names()[1..],
        [["a"; 4], ["b"; 4], ["late"; 4]].concat()
    );
}

#[test]
fn half_a_line_is_not_yet_a_name() {
    let mut replay = Replay::new();
    replay.line("old");
    replay.write(JitFormat::PerfMap, b"1000 40 ne");
    replay.sample();
    replay.write(JitFormat::PerfMap, b"w\n");
    replay.sample();
    assert_eq!(replay.names(), ["old", "new"]);
}

#[test]
fn a_line_written_at_exit_names_samples_that_were_already_recorded() {
    let mut replay = Replay::new();
    replay.sample();
    replay.tick();
    replay.tick();
    replay.line("late");
    replay.push(EventKind::Exit(replay.task));
    assert_eq!(replay.names(), ["late"]);
}

#[test]
fn a_late_record_corrects_just_the_samples_that_it_covers() {
    let mut replay = Replay::new();
    let mut dump = Dump::new(PID.0);
    dump.load(replay.time.0, CODE, "old", &[0x90; 64]);
    let flushed = dump.bytes.len();
    replay.write(JitFormat::Jitdump, &dump.bytes);
    replay.sample();
    dump.load(replay.time.0 + 1, CODE, "new", &[0x90; 64]);
    replay.sample();
    replay.tick();
    replay.tick();
    replay.write(JitFormat::Jitdump, &dump.bytes[flushed..]);
    assert_eq!(replay.names(), ["old", "new"]);
}

#[test]
fn an_exec_ends_the_names() {
    let mut replay = Replay::new();
    replay.line("before");
    replay.sample();
    replay.exec();
    replay.sample();
    assert_eq!(replay.names(), ["before", "no-jit-file"]);
}

#[test]
fn a_reused_pid_is_another_process_even_if_the_exit_was_lost() {
    let mut replay = Replay::new();
    replay.line("first owner");
    replay.sample();
    replay.tick();
    replay.task.start_boottime += 1;
    replay.sample();
    assert_eq!(replay.names(), ["first owner", "no-mapping"]);
}

#[test]
fn a_write_that_is_lost_for_good_leaves_no_stale_name() {
    let mut replay = Replay::new();
    replay.line("old");
    replay.sample();
    replay.tick();
    replay.line("lost");
    replay.events.pop();
    replay.lost.events += 1;
    replay.sample();
    replay.tick();
    replay.line("new");
    replay.sample();
    assert_eq!(replay.names(), ["old", "uncertain", "new"]);
}

#[test]
fn a_loss_before_a_fork_does_not_make_a_stale_map_the_child_s() {
    let mut replay = Replay::new();
    replay.lost.events += 1;
    replay.tick();
    let parent = replay.task;
    let child = Task {
        pid: Pid(PID.0 + 1),
        inner_pid: Pid(PID.0 + 1),
        forked: true,
        ..parent
    };
    replay.push(EventKind::Fork { parent, child });
    replay.task = child;
    replay.sample();
    replay.written = [0, 100];
    replay.line("appended");
    assert_eq!(replay.names(), ["appended"]);
}

#[test]
fn only_samples_leave_a_run_quiet() {
    let mut replay = Replay::new();
    let mut quiet_after = |act: fn(&mut Replay)| {
        act(&mut replay);
        replay.tick();
        replay.pipeline.quiet_for().as_millis()
    };
    let fill_buffer = |replay: &mut Replay| {
        let sample = RawSample {
            write_pointers: [0x2000, 0],
            ..RawSample::default()
        };
        replay.push(EventKind::Sample(replay.task, Box::new(sample)));
    };
    let acts = [
        Replay::sample,
        Replay::sample,
        |replay: &mut Replay| replay.line("f"),
        Replay::sample,
        fill_buffer,
        fill_buffer,
    ];
    assert_eq!(acts.map(&mut quiet_after), [0, 2, 0, 2, 0, 2]);
}

/// An address that follows a call in this function.
#[inline(never)]
fn return_address() -> u64 {
    let address;
    // SAFETY: the stack is left as it was.
    unsafe { std::arch::asm!("call 2f", "2: pop {}", out(reg) address) };
    address
}

/// Samples this very process, while jitsym's threads get to run only every few seconds.
fn check_callers_on_a_starved_host(is_traced: bool) {
    const STALL: Duration = Duration::from_secs(5);
    let (mut replay, own) = (Replay::new(), ProcessHandle::own().unwrap());
    replay.task = Task {
        exec_count: Some(0),
        ..*own.task()
    };
    if is_traced {
        replay.exec();
        for entry in own.maps().into_iter().filter(|entry| entry.executable) {
            let (pid, region) = (replay.task.pid, entry.region);
            replay.push(EventKind::Mapped { pid, region });
        }
    }
    // Only the binary's unwind data tells where the return address is.
    let address = |function: fn(&mut Replay)| function as usize as u64;
    replay.sample_in(UserState {
        ip: Address(address(Replay::sample)),
        registers: Registers::of_stack(0x8000, None),
        stack: vec![Excerpt {
            start: 0x8000,
            bytes: return_address().to_le_bytes().into(),
        }],
        ..UserState::default()
    });

    let (release, released) = mpsc::channel::<()>();
    replay.runtime.spawn_blocking(move || released.recv());
    for _ in 0..2 {
        replay.time = replay.time + STALL;
        replay.pass_on();
    }
    drop(release);
    replay.tick();
    replay.time = replay.time + STALL;

    let recording = replay.recording();
    let frames = recording.samples().flat_map(|sample| sample.frames());
    let names: Vec<_> = frames.map(|frame| frame.name().unwrap()).collect();
    let functions = names.iter().filter_map(|name| name.rsplit("::").next());
    assert!(functions.eq(["sample", "return_address"]), "{names:?}");
}

#[test]
fn a_sample_that_comes_late_still_waits_for_its_mappings() {
    check_callers_on_a_starved_host(false);
}

#[test]
fn a_sample_that_comes_late_still_waits_for_its_binaries() {
    check_callers_on_a_starved_host(true);
}
