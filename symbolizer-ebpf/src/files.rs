//! Recognises perf maps and jitdumps, and reports what happens to them. Both hook sets end here.

use aya_ebpf::helpers::generated;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use aya_log_ebpf::debug;

use crate::abi::{FileEvent, MAX_FILE_NAME, kind};
use crate::kernel::{at_most, copy_user, field, read, read_user};
use crate::rings::{EVENTS, is_fuller_than, send};
use crate::target::{profiled_pid, stamp};

pub(crate) const PROT_EXEC: u64 = 4;
const FILE_TYPE: u16 = 0o170_000;
const REGULAR_FILE: u16 = 0o100_000;
const SHORTEST_NAME: u32 = "jit-1.dump".len() as u32;

/// The pids and inodes whose first write has woken the agent.
#[map]
static MET: LruHashMap<[u64; 2], u8> = LruHashMap::with_max_entries(4096, 0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Other,
    PerfMap,
    Jitdump,
}

/// Up to eight bytes of text, as a little-endian load sees them.
const fn word(text: &[u8]) -> u64 {
    match text {
        [] => 0,
        [first, rest @ ..] => *first as u64 | word(rest) << 8,
    }
}

/// What a file's name says it is. Every write on the host may come here, so it looks at little.
#[inline(always)]
pub(crate) fn format_of(file: u64) -> Format {
    let dentry: u64 = field!(file, file_dentry);
    let length: u32 = field!(dentry, dentry_name_len);
    if length < SHORTEST_NAME {
        return Format::Other;
    }
    let name: u64 = field!(dentry, dentry_name);
    let head: u64 = read(name);
    let tail = || read::<u64>(name + u64::from(length) - 8);
    if head << 24 >> 24 == const { word(b"perf-") } && tail() >> 32 == const { word(b".map") } {
        Format::PerfMap
    } else if head << 32 >> 32 == const { word(b"jit-") }
        && tail() >> 24 == const { word(b".dump") }
    {
        Format::Jitdump
    } else {
        Format::Other
    }
}

/// A finished write, or with zeros for all but the first two fields, a marker.
#[derive(Default)]
pub(crate) struct Access {
    pub file: u64,
    pub descriptor: u64,
    pub offset: u64,
    pub length: u64,
    /// The bytes, or for a vectored write its `iovec` array.
    pub source: u64,
    pub vectored: bool,
}

#[repr(C)]
struct WithPayload<const N: usize> {
    event: FileEvent,
    payload: [u8; N],
}

#[inline(never)]
fn describe(event: &mut FileEvent, access: &Access, kind: u32, pid: u32) {
    stamp(&mut event.header, kind, pid);
    let inode: u64 = field!(access.file, file_inode);
    let super_block: u64 = field!(inode, inode_sb);
    event.inode = field!(inode, inode_ino);
    event.device = field!(super_block, super_block_dev);
    event.descriptor = access.descriptor as u32;
    event.offset = access.offset;
    event.length = access.length;
    event.buffer = if access.vectored {
        read_user(access.source).unwrap_or(0)
    } else {
        access.source
    };
    event.payload_bytes = 0;

    let dentry: u64 = field!(access.file, file_dentry);
    let name: u64 = field!(dentry, dentry_name);
    let length: u32 = field!(dentry, dentry_name_len);
    let length = at_most(length.into(), MAX_FILE_NAME) as u32;
    // SAFETY: `length` is at most the array's.
    unsafe { generated::bpf_probe_read_kernel(event.name.as_mut_ptr().cast(), length, name as _) };
    event.name_bytes = length;
    log(event);
}

#[inline(never)]
fn log(event: &FileEvent) {
    // aya-log's reader panics on text that is not UTF-8, so each byte loses its top bit.
    let mut name = [0; MAX_FILE_NAME / 8];
    for (word, bytes) in name.iter_mut().zip(event.name.as_chunks().0) {
        *word = u64::from_ne_bytes(*bytes) & 0x7f7f_7f7f_7f7f_7f7f;
    }
    let length = at_most(event.name_bytes.into(), MAX_FILE_NAME) as usize;
    // SAFETY: `length` is within the array, and ASCII is UTF-8.
    let name = unsafe {
        core::str::from_utf8_unchecked(core::slice::from_raw_parts(name.as_ptr().cast(), length))
    };
    let pid = event.header.task.pid;
    if event.header.kind == kind::MARKER {
        debug!(&(), "marker pid={} name={}", pid, name);
    } else {
        debug!(
            &(),
            "write pid={} name={} offset={} length={}", pid, name, event.offset, event.length
        );
    }
}

/// The current pid if it is profiled and `file` is a regular file, and otherwise zero.
#[inline(always)]
fn writer_of(file: u64) -> u32 {
    let inode: u64 = field!(file, file_inode);
    let mode: u16 = field!(inode, inode_mode);
    if mode & FILE_TYPE == REGULAR_FILE {
        profiled_pid()
    } else {
        0
    }
}

#[inline(always)]
pub(crate) fn report_marker(file: u64, descriptor: u64) {
    let pid = writer_of(file);
    if pid != 0 {
        let access = Access {
            file,
            descriptor,
            ..Access::default()
        };
        send(true, |event| describe(event, &access, kind::MARKER, pid));
    }
}

/// Reports a write, with its bytes where they are few: then it matters not if the file is
/// rewritten or deleted before the agent runs.
#[inline(always)]
pub(crate) fn report_write(access: &Access) {
    let pid = writer_of(access.file);
    if pid == 0 {
        return;
    }
    let inode: u64 = field!(access.file, file_inode);
    let key = [pid.into(), field!(inode, inode_ino)];
    let is_first = MET.get_ptr(key).is_none();
    if is_first {
        let _ = MET.insert(key, 0, 0);
    }
    let urgent = is_first || access.offset == 0;
    if access.vectored || access.length > 8192 || is_fuller_than(&EVENTS, 2) {
        send(urgent, |event| describe(event, access, kind::WRITE, pid));
    } else if access.length <= 128 {
        send_with_payload::<128>(access, pid, urgent);
    } else if access.length <= 1024 {
        send_with_payload::<1024>(access, pid, urgent);
    } else if access.length <= 4096 {
        send_with_payload::<4096>(access, pid, urgent);
    } else {
        send_with_payload::<8192>(access, pid, urgent);
    }
}

/// A ring entry's size is fixed when the program loads, hence the size classes.
#[inline(always)]
fn send_with_payload<const N: usize>(access: &Access, pid: u32, urgent: bool) {
    send(urgent, |entry: &mut WithPayload<N>| {
        describe(&mut entry.event, access, kind::WRITE, pid);
        let length = at_most(access.length, N);
        // SAFETY: `length` is at most the array's.
        if unsafe { copy_user(entry.payload.as_mut_ptr(), length, access.source) } {
            entry.event.payload_bytes = length as u32;
        }
    });
}
