//! Perf's side-band records for one CPU: executable mappings, execs, renames and kernel code.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd as _, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{MapFlags, ProtFlags};

use crate::event::{Event, EventKind, FileId, KernelCode, Region};
use crate::text::{from_c_string, until_nul};
use crate::units::{Address, Pid, Timestamp};

const PAGE: usize = 4096;
/// Where `perf_event_mmap_page` keeps the two positions.
const HEAD: usize = 1024;
const TAIL: usize = 1032;

const RECORD_COMM: u32 = 3;
const RECORD_MMAP2: u32 = 10;
const RECORD_KSYMBOL: u32 = 17;
const KSYMBOL_UNREGISTER: u16 = 1;
const MISC_COMM_EXEC: u16 = 1 << 13;

/// The start of `perf_event_attr`, up to its clock id.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    wakeup_watermark: u32,
    unused: [u32; 10],
    clock: i32,
}

impl Attributes {
    fn side_band(ring_bytes: usize) -> Self {
        let [
            mmap,
            comm,
            watermark,
            sample_id_all,
            mmap2,
            comm_exec,
            use_clock,
            ksymbol,
        ] = [8, 9, 14, 18, 23, 24, 25, 29].map(|bit| 1 << bit);
        let (software, dummy, sample_time) = (1, 9, 1 << 2);
        let (format_time_enabled, format_lost) = (1, 1 << 4);
        Self {
            kind: software,
            size: size_of::<Self>() as u32,
            config: dummy,
            sample_type: sample_time,
            read_format: format_time_enabled | format_lost,
            flags: mmap
                | comm
                | watermark
                | sample_id_all
                | mmap2
                | comm_exec
                | use_clock
                | ksymbol,
            wakeup_watermark: (ring_bytes / 4) as u32,
            clock: libc::CLOCK_MONOTONIC,
            ..Self::default()
        }
    }
}

pub(super) struct SideBand {
    descriptor: OwnedFd,
    /// One page of control data, then the ring.
    memory: NonNull<u8>,
    ring_bytes: usize,
    lost: u64,
    time_enabled: u64,
}

impl SideBand {
    /// `ring_bytes` is a power of two, and at least a page.
    pub(super) fn open(cpu: u32, ring_bytes: usize) -> io::Result<Self> {
        let (attributes, any_pid, no_group, close_on_exec) =
            (Attributes::side_band(ring_bytes), -1, -1, 8_u64);
        // SAFETY: the attributes outlive the call, and state their own size.
        let result = unsafe {
            libc::syscall(
                libc::SYS_perf_event_open,
                &raw const attributes,
                any_pid,
                cpu,
                no_group,
                close_on_exec,
            )
        };
        if result < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new.
        let descriptor = unsafe { OwnedFd::from_raw_fd(result as i32) };
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let memory = unsafe {
            rustix::mm::mmap(
                std::ptr::null_mut(),
                PAGE + ring_bytes,
                protection,
                MapFlags::SHARED,
                &descriptor,
                0,
            )
        }?;
        let memory = NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self {
            descriptor,
            memory,
            ring_bytes,
            lost: 0,
            time_enabled: 0,
        })
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both positions are aligned words in the control page, which lives as long as `self`.
        unsafe { self.memory.add(offset).cast().as_ref() }
    }

    /// Appends the waiting records to `events`, and returns how many were lost since the last call.
    pub(super) fn drain(&mut self, events: &mut Vec<Event>) -> u64 {
        let head = self.position(HEAD).load(Ordering::Acquire);
        let tail = self.position(TAIL).load(Ordering::Relaxed);
        let length = (head.wrapping_sub(tail) as usize).min(self.ring_bytes);
        if length == 0 {
            return 0;
        }
        let start = tail as usize % self.ring_bytes;
        let before_wrap = length.min(self.ring_bytes - start);
        // SAFETY: both parts lie in the ring between tail and head, where the kernel does not write.
        let bytes = [(start, before_wrap), (0, length - before_wrap)]
            .map(|(at, length)| unsafe {
                std::slice::from_raw_parts(self.memory.add(PAGE + at).as_ptr(), length)
            })
            .concat();
        self.position(TAIL).store(head, Ordering::Release);
        decode_all(&bytes, events);
        self.newly_lost()
    }

    /// The event's count, the time for which it has run, and the records that it has lost.
    fn totals(&self) -> Option<[u64; 3]> {
        let mut totals = [0; 3];
        rustix::io::read(&self.descriptor, bytemuck::bytes_of_mut(&mut totals)).ok()?;
        Some(totals)
    }

    /// The kernel's own notice of a loss waits for the next record, which may never come.
    fn newly_lost(&mut self) -> u64 {
        let lost = self.totals().map_or(self.lost, |[.., lost]| lost);
        lost.saturating_sub(std::mem::replace(&mut self.lost, lost))
    }

    /// Whether it has run since the last call. An event dies for good when its CPU goes offline.
    pub(super) fn is_alive(&mut self) -> bool {
        let time = self.totals().map_or(0, |[_, time, _]| time);
        time > std::mem::replace(&mut self.time_enabled, time)
    }
}

impl AsFd for SideBand {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for SideBand {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and nothing borrows from it now.
        let _ = unsafe { rustix::mm::munmap(self.memory.as_ptr().cast(), PAGE + self.ring_bytes) };
    }
}

fn field<T: bytemuck::AnyBitPattern>(record: &[u8], at: usize) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(
        record.get(at..at + size_of::<T>())?,
    ))
}

fn decode_all(mut bytes: &[u8], events: &mut Vec<Event>) {
    while let Some(size @ 8..) = field::<u16>(bytes, 6)
        && let Some(record) = bytes.split_off(..size.into())
    {
        events.extend(decode(record));
    }
}

fn decode(record: &[u8]) -> Option<Event> {
    let (record, time) = record.split_last_chunk()?;
    // A process outside jitsym's pid namespace has pid 0.
    let pid = field(record, 8).filter(|&pid| pid != 0).map(Pid);
    let kind = match field(record, 0)? {
        RECORD_COMM => {
            let (pid, comm) = (pid?, from_c_string(record.get(16..)?));
            if field::<u16>(record, 4)? & MISC_COMM_EXEC != 0 {
                EventKind::ExecBegun { pid, comm }
            } else if Pid(field(record, 12)?) == pid {
                EventKind::Renamed { pid, comm }
            } else {
                return None;
            }
        }
        RECORD_MMAP2 => {
            let region = Region {
                range: Address(field(record, 16)?).span(field(record, 24)?),
                file_offset: field(record, 32)?,
                file: FileId {
                    major: field(record, 40)?,
                    minor: field(record, 44)?,
                    inode: field(record, 48)?,
                    volume: 0,
                },
                shared: field::<i32>(record, 68)? & libc::MAP_SHARED != 0,
                path: OsStr::from_bytes(until_nul(record.get(72..)?)).into(),
            };
            EventKind::Mapped { pid: pid?, region }
        }
        RECORD_KSYMBOL => EventKind::KernelCode(KernelCode {
            range: Address(field(record, 8)?).span(field::<u32>(record, 16)?.into()),
            name: from_c_string(record.get(24..)?),
            is_gone: field::<u16>(record, 22)? & KSYMBOL_UNREGISTER != 0,
        }),
        _ => return None,
    };
    Some(Event {
        time: Timestamp(u64::from_ne_bytes(*time)),
        kind,
    })
}
