//! Turns the kernel programs' structs into events.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;

use bytemuck::{AnyBitPattern, Zeroable};
use foldhash::HashMap;

use super::abi::{self, kind};
use crate::event::{
    ChainLink, CopyEnd, Event, EventKind, FileId, FileWrite, JitFileRef, RawSample, Registers,
    StackPiece, Task, UserState,
};
use crate::profile::JitFormat;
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
plain_data!(Header, Fork, Sample, StackPiece, FileEvent);

fn take<T: AnyBitPattern>(bytes: &mut &[u8]) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(
        bytes.split_off(..size_of::<T>())?,
    ))
}

fn task(raw: abi::Task) -> Task {
    Task {
        pid: Pid(raw.pid),
        inner_pid: Pid(raw.inner_pid),
        start_boottime: raw.start,
        exec_count: Some(raw.exec_count),
        forked: raw.flags & abi::FORKED_WITHOUT_EXEC != 0,
    }
}

/// The pieces of stack that have come ahead of each CPU's next sample, with its time.
#[derive(Default)]
pub(super) struct Pieces(HashMap<u32, (u64, Vec<StackPiece>)>);

impl Pieces {
    /// Those of a sample that was lost are dropped here.
    fn of(&mut self, cpu: u32, time: u64) -> &mut Vec<StackPiece> {
        let (of_time, pieces) = self.0.entry(cpu).or_default();
        if std::mem::replace(of_time, time) != time {
            pieces.clear();
        }
        pieces
    }
}

/// `None` for a piece of a stack, which goes to `pieces`.
pub(super) fn event(mut bytes: &[u8], pieces: &mut Pieces) -> Option<Event> {
    if take(&mut { bytes }) == Some(kind::STACK) {
        let raw: abi::StackPiece = take(&mut bytes)?;
        let (start, bytes) = (raw.address, bytes.into());
        pieces
            .of(raw.cpu, raw.time)
            .push(StackPiece { start, bytes });
        return None;
    }
    let header: abi::Header = take(&mut { bytes })?;
    let who = task(header.task);
    let kind = match header.kind {
        kind::SAMPLE => EventKind::Sample(who, Box::new(sample(bytes, pieces)?)),
        kind::FORK => EventKind::Fork {
            parent: who,
            child: task(take::<abi::Fork>(&mut bytes)?.child),
        },
        kind::EXEC => EventKind::ExecDone(who),
        kind::EXIT => EventKind::Exit(who),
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

fn sample(mut bytes: &[u8], pieces: &mut Pieces) -> Option<RawSample> {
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
        stack: std::mem::take(pieces.of(raw.cpu, raw.header.time)),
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
        walked: None,
    });
    Some(RawSample {
        tid: Pid(raw.header.tid),
        thread_name: from_c_string(&raw.comm),
        kernel_stack,
        write_pointers: if user.is_some() {
            raw.write_pointers
        } else {
            [0; abi::WATCHED_BUFFERS]
        },
        user,
    })
}
