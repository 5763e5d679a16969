//! Turns the kernel programs' structs into events.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;

use bytemuck::{AnyBitPattern, Zeroable};

use super::abi::{self, kind};
use crate::event::{
    ChainLink, Event, EventKind, FileId, FileWrite, JitFileRef, RawSample, Task, UserState,
};
use crate::profile::JitFormat;
use crate::text::from_c_string;
use crate::units::{Address, Pid, Timestamp};

const _: () = assert!(abi::MAX_CHAIN_LINKS == crate::event::MAX_CHAIN_LINKS);

macro_rules! plain_data {
    ($($name:ident),*) => {$(
        // SAFETY: the struct holds only integers.
        unsafe impl Zeroable for abi::$name {}
        // SAFETY: the struct holds only integers.
        unsafe impl AnyBitPattern for abi::$name {}
    )*};
}
plain_data!(Header, Fork, Sample, FileEvent);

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

pub(super) fn event(mut bytes: &[u8]) -> Option<Event> {
    let header: abi::Header = take(&mut { bytes })?;
    let who = task(header.task);
    let kind = match header.kind {
        kind::SAMPLE => EventKind::Sample(who, Box::new(sample(bytes)?)),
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

fn sample(mut bytes: &[u8]) -> Option<RawSample> {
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
    let user = (raw.ip != 0).then(|| UserState {
        ip: Address(raw.ip),
        sp: raw.sp,
        bp: raw.bp,
        code: raw
            .code
            .get(..raw.code_bytes as usize)
            .unwrap_or_default()
            .to_vec(),
        chain,
        stack_start: raw.stack_start,
        stack: bytes
            .get(..raw.stack_bytes as usize)
            .unwrap_or_default()
            .to_vec(),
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
