//! Feeds the agent, in real time, the events of a host with 2,000 JIT processes.

use std::hash::BuildHasher as _;
use std::io;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::Figures;
use super::one_process::task;
use crate::agent::outlet::{self, Records};
use crate::agent::pipeline::Pipeline;
use crate::agent::shards;
use crate::event::{
    Event, EventBatch, EventKind, Excerpt, FileId, FileWrite, JitFileRef, RawSample, Region,
    Registers, UserState,
};
use crate::host::{clock, usage};
use crate::profile::{JitFormat, Record, Tally};
use crate::recording::Writer;
use crate::runtimes;
use crate::units::{Address, Timestamp};
use crate::{jit_files, symbolize};

const PROCESSES: u32 = 2000;
const CPUS: usize = 256;
const FUNCTIONS: u64 = 100;
/// How many different stacks each process has.
const STACKS: u64 = 20;
const DEPTH: usize = 16;
const CODE: u64 = 0x1000_0000;
const CODE_BYTES: u64 = 256;
const STACK: u64 = 0x7ffe_0000_0000;
const STACK_WORDS: usize = 512;
const TICKS_PER_SECOND: u32 = 10;
const TICK: Duration = Duration::from_millis(1000 / TICKS_PER_SECOND as u64);

fn random(seed: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(seed)
}

/// A sample with a chain of frame pointers, all in JIT code. The chain is believed of a Node.
fn sample(process: u32, stack: u64) -> EventKind {
    let address = |depth: usize| CODE + random((stack, depth)) % FUNCTIONS * CODE_BYTES + 64;
    let mut words = vec![0_u64; STACK_WORDS];
    for depth in 1..DEPTH {
        words[depth * 8] = STACK + (depth as u64 + 1) * 64;
        words[depth * 8 + 1] = address(depth);
    }
    let user = UserState {
        ip: Address(address(0)),
        registers: Registers::of_stack(STACK, Some(STACK + 64)),
        stack: vec![Excerpt {
            start: STACK,
            bytes: bytemuck::cast_slice(&words).into(),
        }],
        ..UserState::default()
    };
    let raw = RawSample {
        tid: task(process).pid,
        thread_name: "jit".into(),
        user: Some(user),
        ..RawSample::default()
    };
    EventKind::Sample(task(process), Box::new(raw))
}

struct Host {
    pipeline: Pipeline,
    /// The size of each process's map.
    written: Vec<u64>,
    time: Timestamp,
    taken: u64,
}

impl Host {
    fn announce(&mut self, process: u32, functions: std::ops::Range<u64>) -> EventKind {
        let line = |n| format!("{:x} {CODE_BYTES:x} f{n}\n", CODE + n * CODE_BYTES);
        let lines: String = functions.map(line).collect();
        let file = JitFileRef {
            inode_address: 0,
            id: FileId {
                inode: 1 + u64::from(process),
                ..FileId::default()
            },
            format: JitFormat::PerfMap,
            descriptor: 3,
            name: format!("perf-{}.map", task(process).pid).into(),
        };
        let write = FileWrite {
            offset: self.written[process as usize],
            length: lines.len() as u64,
            payload: Some(lines.into()),
            ..FileWrite::default()
        };
        self.written[process as usize] = write.end();
        EventKind::Write(task(process), file, write)
    }

    fn start(&mut self, process: u32) -> [EventKind; 4] {
        let (pid, comm) = (task(process).pid, "node".into());
        let region = Region {
            range: Address(CODE).span(FUNCTIONS * CODE_BYTES),
            file_offset: 0,
            file: FileId::default(),
            shared: false,
            path: "//anon".into(),
        };
        [
            EventKind::ExecBegun { pid, comm },
            EventKind::exec_done(task(process)),
            EventKind::Mapped { pid, region },
            self.announce(process, 0..FUNCTIONS),
        ]
    }

    /// Each process compiles one function a second.
    fn tick(&mut self, number: u32, samples: u64) {
        let writers = (number % TICKS_PER_SECOND..PROCESSES).step_by(TICKS_PER_SECOND as usize);
        let function = u64::from(number) % FUNCTIONS;
        let compile = |process| self.announce(process, function..function + 1);
        let mut kinds: Vec<_> = writers.map(compile).collect();
        kinds.extend(
            (self.taken..self.taken + samples)
                .map(random)
                .map(|pick| sample((pick % u64::from(PROCESSES)) as u32, (pick >> 32) % STACKS)),
        );
        self.taken += samples;
        self.deliver(kinds);
    }

    /// Spreads events over the time since the last batch.
    fn deliver(&mut self, kinds: Vec<EventKind>) {
        let until = clock::now();
        let from = std::mem::replace(&mut self.time, until);
        let step = until.since(from) / (kinds.len() as u32 + 1);
        let event = |(kind, number)| Event {
            time: from + step * number,
            kind,
        };
        let batch = EventBatch {
            events: kinds.into_iter().zip(1..).map(event).collect(),
            until,
            ..EventBatch::default()
        };
        self.pipeline.apply(batch, true);
    }
}

/// Does with the records what `record` does, and tells `reached` how far it has come.
fn consume(records: &Records, reached: &mpsc::Sender<Timestamp>) -> io::Result<(Tally, usize)> {
    let (mut writer, mut tally, mut frames) = (
        Writer::new(io::sink())?,
        Tally::new(runtimes::hints, runtimes::interpreting),
        0,
    );
    for record in records.iter() {
        writer.write(&record)?;
        tally.apply(&record);
        match record {
            Record::Sample(sample) => frames += sample.frames.len(),
            Record::Status(status) => _ = reached.send(status.time),
            _ => {}
        }
    }
    writer.finish().map(|_| (tally, frames))
}

pub(super) fn measure(rate: u64, seconds: u32) -> Result<Figures> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let (_entered, time) = (runtime.enter(), clock::now());
    let (settings, options) = (
        jit_files::Settings::for_replay(time),
        symbolize::Options::DEFAULT,
    );
    let (sender, records) = outlet::channel();
    let (reached, times) = mpsc::channel();
    let consumer = thread::spawn(move || consume(&records, &reached));
    let mut host = Host {
        pipeline: Pipeline::new(settings, options, None, shards::count_for(CPUS), sender)?,
        written: vec![0; PROCESSES as usize],
        time,
        taken: 0,
    };
    let starts = (0..PROCESSES).flat_map(|it| host.start(it)).collect();
    host.deliver(starts);
    runtime.block_on(host.pipeline.settle());
    // The clock starts once the symbolizer has taken all that in.
    host.deliver(Vec::new());
    while times.recv()? < host.time {}

    // Each stack is then shown once, as fast as the agent takes them in.
    let start = Instant::now();
    for stack in 0..STACKS {
        let before = host.time;
        host.deliver((0..PROCESSES).map(|it| sample(it, stack)).collect());
        runtime.block_on(host.pipeline.settle());
        while stack > 0 && times.recv()? < before {}
    }
    host.deliver(Vec::new());
    while times.recv()? < host.time {}
    let first_sights = STACKS * u64::from(PROCESSES);
    let cold_rate = first_sights as f64 / start.elapsed().as_secs_f64();

    let (start, cpu) = (Instant::now(), usage::cpu_time().as_secs_f64());
    for number in 1..=seconds * TICKS_PER_SECOND {
        thread::sleep((TICK * number).saturating_sub(start.elapsed()));
        host.tick(number, rate / u64::from(TICKS_PER_SECOND));
    }
    let cores = (usage::cpu_time().as_secs_f64() - cpu) / start.elapsed().as_secs_f64();
    host.pipeline.wind_down();
    runtime.block_on(host.pipeline.settle());
    let panicked = |_| anyhow!("a thread panicked");
    host.pipeline.finish().map_err(panicked)?;
    let (tally, frames) = consumer.join().map_err(panicked)??;
    let counts = tally.counts();
    Ok(vec![
        ("cold", cold_rate),
        (
            "lost",
            1.0 - (counts.total - first_sights) as f64 / host.taken as f64,
        ),
        ("named", counts.named as f64 / counts.total as f64),
        ("depth", frames as f64 / counts.total as f64),
        ("behind", start.elapsed().as_secs_f64() - f64::from(seconds)),
        ("cores", cores),
    ])
}
