//! Turns the kernel programs' structs into events.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;

use bytemuck::{AnyBitPattern, Zeroable};
use foldhash::HashMap;

use super::abi::{self, kind};
use crate::event::{
    Capture, CaptureEnd, CapturedFrame, ChainLink, CopyEnd, Event, EventKind, Excerpt, FileId,
    FileWrite, JitFileRef, LongWait, ProgramKey, RawSample, Registers, Stage, Task, UserState,
};
use crate::profile::{self, JitFormat, Wait};
use crate::text::from_c_string;
use crate::units::{Address, Pid, Timestamp};

/// Where `pt_regs` has each general register, in DWARF's order, and rip.
const IN_PT_REGS: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
const IP_IN_PT_REGS: usize = 16;

macro_rules! plain_data {
    ($($name:ident),*) => {$(
        // SAFETY: the struct holds only integers.
        unsafe impl Zeroable for abi::$name {}
        // SAFETY: the struct holds only integers.
        unsafe impl AnyBitPattern for abi::$name {}
    )*};
}
plain_data!(
    Header,
    Exec,
    Fork,
    Sample,
    Piece,
    CapturedFrame,
    FileEvent,
    BlockedThread
);

fn take<T: AnyBitPattern>(bytes: &mut &[u8]) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(
        bytes.split_off(..size_of::<T>())?,
    ))
}

pub(super) fn task(raw: abi::Task) -> Task {
    Task {
        pid: Pid(raw.pid),
        inner_pid: Pid(raw.inner_pid),
        start_boottime: raw.start,
        exec_count: Some(raw.exec_count),
        forked: raw.flags & abi::FORKED_WITHOUT_EXEC != 0,
    }
}

/// What has come ahead of one sample.
#[derive(Default)]
struct Ahead {
    time: u64,
    stack: Vec<Excerpt>,
    frames: Vec<CapturedFrame>,
    excerpts: Vec<Excerpt>,
}

/// The pieces of each stream's next sample.
#[derive(Default)]
pub(super) struct Pieces(HashMap<u32, Ahead>);

impl Pieces {
    /// Those of a sample that was lost are dropped here.
    fn of(&mut self, stream: u32, time: u64) -> &mut Ahead {
        let ahead = self.0.entry(stream).or_default();
        if ahead.time != time {
            *ahead = Ahead {
                time,
                ..Ahead::default()
            };
        }
        ahead
    }

    fn add(&mut self, raw: abi::Piece, mut bytes: &[u8]) {
        let ahead = self.of(raw.stream, raw.time);
        let excerpt = || Excerpt {
            start: raw.address,
            bytes: bytes.into(),
        };
        match raw.kind {
            kind::STACK => ahead.stack.push(excerpt()),
            kind::EXCERPT => ahead.excerpts.push(excerpt()),
            _ => {
                let frames = std::iter::from_fn(|| take::<abi::CapturedFrame>(&mut bytes));
                ahead.frames.extend(frames.map(|raw| CapturedFrame {
                    object: raw.object,
                    stamp: raw.stamp,
                    position: raw.position,
                    anchor: raw.anchor,
                }));
            }
        }
    }
}

/// Takes one thread off a listing, and returns it with all its bytes.
pub(super) fn blocked<'a>(listing: &mut &'a [u8]) -> Option<(abi::BlockedThread, &'a [u8])> {
    let blocked: abi::BlockedThread = take(&mut { *listing })?;
    let size = size_of_val(&blocked) + 8 * blocked.sample.kernel_frames as usize;
    Some((blocked, listing.split_off(..size)?))
}

/// `None` for a piece of a sample, which goes to `pieces`. A sample of CPU time weighs one `period`.
pub(super) fn event(mut bytes: &[u8], pieces: &mut Pieces, period: u64) -> Option<Event> {
    if let Some(kind::STACK | kind::FRAMES | kind::EXCERPT) = take(&mut { bytes }) {
        let raw = take(&mut bytes)?;
        pieces.add(raw, bytes);
        return None;
    }
    let header: abi::Header = take(&mut { bytes })?;
    let who = task(header.task);
    let kind = match header.kind {
        kind::SAMPLE => EventKind::Sample(who, Box::new(sample(bytes, pieces, period)?)),
        kind::FORK => EventKind::Fork {
            parent: who,
            child: task(take::<abi::Fork>(&mut bytes)?.child),
        },
        kind::EXEC => {
            let abi::Exec {
                program,
                place,
                is_routine,
                ..
            } = take(&mut bytes)?;
            EventKind::ExecDone {
                task: who,
                program: ProgramKey(program),
                place,
                is_routine: is_routine != 0,
            }
        }
        kind::EXIT => EventKind::Exit(who),
        kind::FILE_CREATED => EventKind::FileCreated(who),
        kind::MARKER => EventKind::Marker(who, file(&take(&mut bytes)?)?),
        kind::WRITE => {
            let raw: abi::FileEvent = take(&mut bytes)?;
            let payload = bytes
                .get(..raw.payload_bytes as usize)
                .filter(|bytes| !bytes.is_empty());
            let write = FileWrite {
                tid: Pid(header.tid),
                offset: raw.offset,
                length: raw.length,
                buffer: raw.buffer,
                payload: payload.map(<[u8]>::to_vec),
            };
            EventKind::Write(who, file(&raw)?, write)
        }
        _ => return None,
    };
    Some(Event {
        time: Timestamp(header.time),
        kind,
    })
}

fn file(raw: &abi::FileEvent) -> Option<JitFileRef> {
    let name = raw.name.get(..raw.name_bytes as usize)?;
    Some(JitFileRef {
        id: FileId {
            major: raw.device >> 20,
            minor: raw.device & 0xf_ffff,
            inode: raw.inode,
            volume: 0,
        },
        inode_address: raw.inode_address,
        format: if name.starts_with(b"jit-") {
            JitFormat::Jitdump
        } else {
            JitFormat::PerfMap
        },
        descriptor: raw.descriptor,
        name: OsStr::from_bytes(name).into(),
    })
}

fn sample(mut bytes: &[u8], pieces: &mut Pieces, period: u64) -> Option<RawSample> {
    let raw: abi::Sample = take(&mut bytes)?;
    let kernel_stack = (0..raw.kernel_frames)
        .map_while(|_| take(&mut bytes).map(Address))
        .collect();
    let link = |[next, return_address]: [u64; 2]| ChainLink {
        next,
        return_address,
    };
    let chain = (0..raw.chain_links)
        .map_while(|_| take(&mut bytes).map(link))
        .collect();
    let (ip, abi::Goroutine { ip: resume, sp, bp }) = (raw.registers[IP_IN_PT_REGS], raw.goroutine);
    let ahead = std::mem::take(pieces.of(raw.stream, raw.header.time));
    let user = (ip != 0).then(|| UserState {
        ip: Address(ip),
        registers: Registers::of_all(IN_PT_REGS.map(|place| Some(raw.registers[place]))),
        code: raw
            .code
            .get(..raw.code_bytes as usize)
            .unwrap_or_default()
            .to_vec(),
        chain,
        chain_start: raw.chain_start,
        stack: ahead.stack,
        stack_top: Some(raw.stack_top).filter(|&top| top != 0),
        copy_end: match raw.copy {
            0 => CopyEnd::Top,
            abi::copy::AT_LIMIT => CopyEnd::Limit,
            _ => CopyEnd::BufferFull,
        },
        goroutine: (sp != 0).then(|| {
            let bp = Some(bp).filter(|&bp| bp != 0);
            (Address(resume), Registers::of_stack(sp, bp))
        }),
        ..UserState::default()
    });
    let (event, weight) = match raw.wait {
        0 => (profile::Event::Cpu, period),
        abi::wait::PREEMPTED => (profile::Event::Wait(Wait::Preempted), raw.weight),
        abi::wait::UNINTERRUPTIBLE => (profile::Event::Wait(Wait::Uninterruptible), raw.weight),
        _ => (profile::Event::Wait(Wait::Sleeping), raw.weight),
    };
    Some(RawSample {
        event,
        weight,
        long_wait: (weight == 0).then_some(LongWait {
            began: Timestamp(raw.began),
            stage: Stage::Ended,
        }),
        tid: Pid(raw.header.tid),
        thread_name: from_c_string(&raw.comm),
        kernel_stack,
        write_pointers: if user.is_some() {
            raw.write_pointers
        } else {
            [0; abi::WATCHED_BUFFERS]
        },
        user,
        capture: (raw.request != 0).then_some(Capture {
            request: raw.request,
            frames: ahead.frames,
            end: match raw.capture_end {
                abi::capture_end::ROOT => CaptureEnd::Root,
                abi::capture_end::TOO_DEEP => CaptureEnd::TooDeep,
                _ => CaptureEnd::Unreadable,
            },
            excerpts: ahead.excerpts,
        }),
    })
}
