//! Recognises perf maps and jitdumps, and reports what happens to them. Every hook set ends here.

use aya_ebpf::helpers::generated;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use aya_log_ebpf::debug;

use crate::abi::{CANARY_NAME, FileEvent, MAX_FILE_NAME, kind};
use crate::kernel::{copy_user, field, read};
use crate::rings::{EVENTS, is_fuller_than, send};
use crate::target::{profiled_pid, stamp};
use crate::verifier::{at_most, fresh};

pub(crate) const PROT_EXEC: u64 = 4;
const FILE_TYPE: u16 = 0o170_000;
const REGULAR_FILE: u16 = 0o100_000;
/// Of a vectored write. musl's stdio uses two.
pub(crate) const MAX_PIECES: u64 = 4;
const SHORTEST_NAME: u32 = "jit-1.dump".len() as u32;

/// The pids and inodes whose first write has woken the agent.
#[map]
static MET: LruHashMap<[u64; 2], u8> = LruHashMap::with_max_entries(4096, 0);

/// How often a hook has met the agent's test file.
#[map]
static CANARY: Array<u32> = Array::with_max_entries(1, 0);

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
    format_of_dentry(field!(file, file_dentry))
}

#[inline(always)]
pub(crate) fn format_of_dentry(dentry: u64) -> Format {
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
        if head == const { word(CANARY_NAME) }
            && let Some(count) = CANARY.get_ptr_mut(0)
        {
            // SAFETY: the agent asks only whether it has changed.
            unsafe { *count += 1 };
        }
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

impl Access {
    #[inline(always)]
    pub(crate) fn marker(file: u64, descriptor: u64) -> Self {
        Self {
            file,
            descriptor,
            ..Self::default()
        }
    }
}

#[repr(C)]
struct WithPayload<const N: usize> {
    event: FileEvent,
    payload: [u8; N],
}

#[inline(always)]
fn describe(event: &mut FileEvent, access: &Access, kind: u32, pid: u32) {
    stamp(&mut event.header, kind, pid);
    let inode: u64 = field!(access.file, file_inode);
    let super_block: u64 = field!(inode, inode_sb);
    event.inode = field!(inode, inode_ino);
    event.inode_address = inode;
    event.device = field!(super_block, super_block_dev);
    event.descriptor = access.descriptor as u32;
    event.offset = access.offset;
    event.length = access.length;
    event.buffer = if access.vectored {
        piece(access.source, 0)[0]
    } else {
        access.source
    };

    let dentry: u64 = field!(access.file, file_dentry);
    let name: u64 = field!(dentry, dentry_name);
    let length: u32 = field!(dentry, dentry_name_len);
    let length = at_most(length.into(), MAX_FILE_NAME) as u32;
    // SAFETY: `length` is at most the array's.
    unsafe { generated::bpf_probe_read_kernel(event.name.as_mut_ptr().cast(), length, name as _) };
    event.name_bytes = length;
}

/// Called last: the verifier would check whatever follows once for each way through it. For the
/// same reason it logs no name, whose length varies.
#[inline(never)]
fn log(event: &FileEvent) {
    let (pid, offset, length) = (event.header.task.pid, event.offset, event.length);
    if event.header.kind == kind::MARKER {
        debug!(&(), "marker pid={}", pid);
    } else if event.name[0] == b'j' {
        debug!(
            &(),
            "write pid={} file=dump offset={} length={}", pid, offset, length
        );
    } else {
        debug!(
            &(),
            "write pid={} file=map offset={} length={}", pid, offset, length
        );
    }
}

/// Reports an access by a profiled process to a regular file.
#[inline(always)]
pub(crate) fn report(access: &Access) {
    let inode: u64 = field!(access.file, file_inode);
    let mode: u16 = field!(inode, inode_mode);
    let pid = profiled_pid();
    if pid == 0 || mode & FILE_TYPE != REGULAR_FILE {
        return;
    }
    // SAFETY: the struct holds only integers.
    let mut event: FileEvent = unsafe { core::mem::zeroed() };
    if access.length == 0 {
        describe(&mut event, access, kind::MARKER, pid);
        send(true, |entry| *entry = event);
    } else {
        describe(&mut event, access, kind::WRITE, pid);
        send_write(&event, access);
    }
    log(&event);
}

/// A write takes its bytes along where they are few: then it matters not if the file is rewritten
/// or deleted before the agent runs.
#[inline(always)]
fn send_write(event: &FileEvent, access: &Access) {
    let pid = event.header.task.pid;
    let key = [pid.into(), event.inode];
    let is_first = MET.get_ptr(key).is_none();
    if is_first {
        let _ = MET.insert(key, 0, 0);
    }
    let urgent = is_first || access.offset == 0;
    let most = if access.vectored { 4096 } else { 8192 };
    if access.length > most || is_fuller_than(&EVENTS, 2) {
        send(urgent, |entry| *entry = *event);
    } else if access.vectored && access.length <= 256 {
        send_gathered::<512>(event, access.source, urgent);
    } else if access.vectored {
        send_gathered::<8192>(event, access.source, urgent);
    } else if access.length <= 128 {
        send_with_payload::<128>(event, urgent);
    } else if access.length <= 1024 {
        send_with_payload::<1024>(event, urgent);
    } else if access.length <= 4096 {
        send_with_payload::<4096>(event, urgent);
    } else {
        send_with_payload::<8192>(event, urgent);
    }
}

/// A ring entry's size is fixed when the program loads, hence the size classes.
#[inline(always)]
fn send_with_payload<const N: usize>(event: &FileEvent, urgent: bool) {
    send(urgent, |entry: &mut WithPayload<N>| {
        entry.event = *event;
        let length = at_most(event.length, N);
        // SAFETY: `length` is at most the array's.
        if unsafe { copy_user(entry.payload.as_mut_ptr(), length, event.buffer) } {
            entry.event.payload_bytes = length as u32;
        }
    });
}

/// The address and the length in one `iovec`, or zeros.
#[inline(always)]
pub(crate) fn piece(vector: u64, index: u64) -> [u64; 2] {
    let mut piece = [0; 2];
    let size = size_of_val(&piece) as u64;
    // SAFETY: that is the array's size.
    unsafe { copy_user(piece.as_mut_ptr().cast(), size, vector + index * size) };
    piece
}

/// The verifier bounds a piece's place and its length apart, so only half of the room can be used.
#[inline(always)]
fn send_gathered<const N: usize>(event: &FileEvent, vector: u64, urgent: bool) {
    send(urgent, |entry: &mut WithPayload<N>| {
        entry.event = *event;
        // The verifier does not follow a value in the ring, so it checks each turn of the loop once.
        let copied = &mut entry.event.length;
        *copied = 0;
        for index in 0..MAX_PIECES {
            let [from, length] = piece(vector, index);
            let to = entry.payload.as_mut_ptr();
            let to = to.wrapping_add(at_most(fresh(copied), N / 2) as usize);
            let length = at_most(length.min(event.length - fresh(copied)), N / 2);
            // SAFETY: the place and the length are each at most half of the array's.
            if from == 0 || !unsafe { copy_user(to, length, from) } {
                break;
            }
            *copied = fresh(copied) + length;
            if fresh(copied) == event.length {
                entry.event.payload_bytes = event.length as u32;
                break;
            }
        }
        *copied = event.length;
    });
}
