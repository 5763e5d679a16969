//! Records for tests.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Profile;
use crate::profile::{
    CodeKind, CodeOrigin, Correction, Cut, Event, Frame, HookSet, InlinedCall, JitDetail, JitFile,
    JitFormat, LineRow, Losses, Module, Notice, Placement, Process, Reason, Record, Run, Sample,
    SourceLine, StackEnd, Status, Symbol, UnwindData,
};
use crate::units::{Address, Pid, ProcessId, Timestamp};

pub(crate) const SECOND: u64 = 1_000_000_000;

pub(crate) fn profile_of(records: impl IntoIterator<Item = Record>) -> Profile {
    let mut profile = Profile::default();
    records.into_iter().for_each(|record| profile.apply(record));
    profile
}

/// A frame in a new symbol.
pub(crate) fn named(kind: CodeKind, name: &str, address: u64) -> Frame {
    Frame::new(
        Address(address),
        Ok(Arc::new(Symbol::new(kind, name, address, 16))),
    )
}

pub(crate) fn jit(name: &str, address: u64) -> Arc<Frame> {
    Arc::new(named(CodeKind::Jit, name, address))
}

pub(crate) fn unnamed(reason: Reason, address: u64) -> Arc<Frame> {
    Arc::new(Frame::new(Address(address), Err(reason)))
}

/// A sample of the main thread of process `id`, whose pid is the same number. Leaf first.
pub(crate) fn sample(id: u32, time: u64, frames: &[Arc<Frame>]) -> Record {
    Record::Sample(Sample {
        time: Timestamp(time),
        process: ProcessId(id.into()),
        tid: Pid(id),
        thread_name: "main".into(),
        frames: frames.into(),
        end: StackEnd::Root,
        event: Event::Cpu,
        weight: SECOND / 99,
    })
}

/// The same, of another event or weight.
pub(crate) fn weighed(record: Record, event: Event, weight: u64) -> Record {
    match record {
        Record::Sample(sample) => Record::Sample(Sample {
            event,
            weight,
            ..sample
        }),
        other => other,
    }
}

pub(crate) fn correction(id: u32, during: RangeInclusive<u64>, frame: &Arc<Frame>) -> Record {
    Record::Correction(Correction {
        process: ProcessId(id.into()),
        during: Timestamp(*during.start())..=Timestamp(*during.end()),
        frame: frame.clone(),
    })
}

fn line(file: &str, line: u32) -> Option<SourceLine> {
    Some(SourceLine {
        file: file.into(),
        line,
    })
}

fn placed(path: &str, frame: Frame) -> Arc<Frame> {
    let module = Arc::new(Module {
        path: path.into(),
        build_id: vec![0xab, 0xcd],
    });
    Arc::new(Frame {
        placement: Some(Placement::new(module, 0x123)),
        ..frame
    })
}

fn optimised() -> Arc<Frame> {
    let mut symbol = Symbol::new(CodeKind::Jit, "JS:*hot /app/hot.js:3:13", 0x1000, 3);
    symbol.code = Box::<[u8]>::from([0x90, 0x90, 0xc3]).into();
    symbol.jit = Some(JitDetail {
        origin: CodeOrigin::File(JitFormat::Jitdump),
        writer_pid: Pid(1),
        index: 7,
        loaded: Timestamp(100 * SECOND + 5),
        lines: vec![
            LineRow {
                offset: 1,
                source: line("/app/hot.js", 4),
            },
            LineRow {
                offset: 2,
                source: None,
            },
        ],
        unwind: Some(UnwindData {
            eh_frame: vec![1, 2],
            eh_frame_hdr: vec![3],
            eh_frame_offset: -8,
            mapped_size: 3,
        }),
    });
    Arc::new(Frame {
        line: line("/app/hot.js", 4),
        ..Frame::new(Address(0x1001), Ok(Arc::new(symbol)))
    })
}

pub(crate) fn in_container() -> super::Deployment {
    super::Deployment {
        container: Some("0123456789ab".into()),
        ..Default::default()
    }
}

/// [`every_kind`], with all that a process's cgroup and its start can tell.
pub(crate) fn with_labels() -> Vec<Record> {
    let process = Process {
        deployment: super::Deployment {
            container: Some("0123456789abcdef".repeat(4)),
            pod: Some("5b2e9c1a-7d3f-4e60-9a8b-0c1d2e3f4a5b".into()),
            unit: Some("shop@2.service".into()),
        },
        service: super::Service {
            declared: Some("checkout".into()),
            script: Some("app.js".into()),
        },
        ..node()
    };
    [every_kind(), vec![Record::Process(Arc::new(process))]].concat()
}

fn node() -> Process {
    let file = |path: &str, format, damaged, written| JitFile {
        path: path.into(),
        format,
        bytes_read: 4096,
        loads: 12,
        damaged,
        written,
    };
    Process {
        id: ProcessId(42),
        pid: Pid(42),
        inner_pid: Some(Pid(1)),
        comm: "node".into(),
        deployment: in_container(),
        binaries: vec!["node".into(), "libc.so.6".into()],
        jit_files: vec![
            file("/app/jit-1.dump", JitFormat::Jitdump, 2, None),
            file(
                "/tmp/perf-1.map",
                JitFormat::PerfMap,
                0,
                Some(Timestamp(10 * SECOND)),
            ),
        ],
        ended: Some(Timestamp(106 * SECOND)),
        ..Process::default()
    }
}

/// Six samples, with every kind of record and field. The version 1 fixture holds just these.
pub(crate) fn every_kind() -> Vec<Record> {
    let libc = placed(
        "/lib/libc.so.6",
        Frame::new(Address(0x7000), Err(Reason::NoSymbol)),
    );
    let inlined = vec![InlinedCall {
        name: "run".into(),
        line: line("run.h", 2),
    }];
    let main = Frame {
        line: line("main.c", 9),
        inlined,
        ..named(CodeKind::Native, "main", 0x5000)
    };
    let (main, hot) = (placed("/bin/node", main), optimised());
    let kernel = Arc::new(named(
        CodeKind::Kernel,
        "do_syscall_64",
        0xffff_ffff_8100_0000,
    ));
    let under_main = |second, top: &[Arc<Frame>]| {
        sample(
            42,
            second * SECOND,
            &[top, &[main.clone(), libc.clone()]].concat(),
        )
    };
    let main_symbol = main.symbol.clone().unwrap();
    main_symbol.code.set([0xc3].into()).unwrap();
    let odd = Process {
        id: ProcessId(43),
        pid: Pid(43),
        comm: "a;b\n".into(),
        ..Process::default()
    };
    vec![
        Record::Run(Run {
            started: Timestamp(100 * SECOND),
            started_unix_ns: 1_700_000_000 * SECOND,
            frequency: 99,
            target: "all processes".into(),
            kernel_release: "6.1.0".into(),
            hooks: Some(HookSet::Tracepoint),
            ..Run::default()
        }),
        Record::Process(Arc::new(node())),
        Record::Process(Arc::new(odd)),
        under_main(101, &[jit("JS:^hot /app/hot.js:3:13", 0x2000)]),
        under_main(102, std::slice::from_ref(&hot)),
        under_main(103, std::slice::from_ref(&hot)),
        under_main(104, &[kernel, hot]),
        under_main(105, &[unnamed(Reason::NotAnnounced, 0x3000)]),
        Record::Sample(Sample {
            time: Timestamp(104 * SECOND),
            process: ProcessId(43),
            tid: Pid(44),
            thread_name: "worker".into(),
            frames: [unnamed(Reason::NoJitFile, 0x3000)].into(),
            end: Cut::Unrecorded.into(),
            event: Event::Cpu,
            weight: SECOND / 99,
        }),
        correction(42, 0..=u64::MAX, &jit("late;\u{1b}[2J漢", 0x3000)),
        Record::Code(main_symbol),
        Record::Notice(Notice {
            process: Some(ProcessId(42)),
            text: "a dump is damaged".into(),
        }),
        Record::Status(Status {
            time: Timestamp(106 * SECOND),
            lost: Losses {
                samples: 1,
                events: 2,
                side_band: 3,
            },
            markers_seen: 4,
            writes_seen: 5,
            backlog_bytes: 6,
        }),
    ]
}
