//! Perf's side-band records for one CPU: executable mappings, execs, renames, kernel code and throttling.

use std::ffi::OsStr;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::{self as sys, perf_event_mmap_page};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};

use super::error::{Attempt as _, ProbeError};
use super::perf_event;
use crate::event::{Event, EventKind, FileId, KernelCode, Region};
use crate::text::{from_c_string, until_nul};
use crate::units::{Address, Pid, Timestamp};

const PAGE: usize = 4096;
const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);
/// That of a mapping with the longest path.
const MAX_RECORD_BYTES: usize = libc::PATH_MAX as usize + 96;

pub(super) struct SideBand {
    descriptor: OwnedFd,
    /// One page of control data, then the ring.
    memory: *mut u8,
    ring_bytes: usize,
    lost: u64,
    time_enabled: u64,
    /// Who was running when the kernel stopped this CPU's sampler, and when that was.
    throttled: Option<(Pid, Timestamp)>,
}

impl SideBand {
    /// `ring_bytes` is a power of two, and at least a page.
    pub(super) fn open(cpu: u32, ring_bytes: usize) -> Result<Self, ProbeError> {
        let descriptor = perf_event::side_band(cpu, (ring_bytes / 4) as u32);
        let descriptor = descriptor.to("open perf's side-band event")?;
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
        };
        let memory = match memory {
            Err(Errno::PERM) => return Err(ProbeError::LockedMemory),
            other => other.map_err(io::Error::from).to("map perf's ring")?.cast(),
        };
        Ok(Self {
            descriptor,
            memory,
            ring_bytes,
            lost: 0,
            time_enabled: 0,
            throttled: None,
        })
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both positions are aligned words in the control page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.memory.add(offset).cast()) }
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
                std::slice::from_raw_parts(self.memory.add(PAGE + at), length)
            })
            .concat();
        self.position(TAIL).store(head, Ordering::Release);
        let peak = self.position(HEAD).load(Ordering::Acquire);
        let mut rest = &bytes[..];
        while let Some(size @ 8..) = field::<u16>(rest, 6)
            && let Some(record) = rest.split_off(..size.into())
        {
            events.extend(self.decode(record));
        }
        self.newly_lost(peak.wrapping_sub(tail) as usize)
    }

    /// The time for which it has run and, if the kernel says, the records that it has lost.
    fn totals(&self) -> Option<(u64, Option<u64>)> {
        let mut words = [0_u64; 3];
        let read = rustix::io::read(&self.descriptor, bytemuck::bytes_of_mut(&mut words)).ok()?;
        Some((words[1], (read == size_of_val(&words)).then_some(words[2])))
    }

    /// The kernel's own notice of a loss waits for the next record, which may never come. Where it keeps no
    /// count, a ring that had no room for every kind of record is taken to have lost one.
    fn newly_lost(&mut self, peak_bytes: usize) -> u64 {
        if peak_bytes + MAX_RECORD_BYTES < self.ring_bytes {
            return 0;
        }
        let lost = self.totals().and_then(|(_, lost)| lost);
        let lost = lost.unwrap_or(self.lost + 1);
        lost.saturating_sub(std::mem::replace(&mut self.lost, lost))
    }

    /// Whether it has run since the last call. An event dies for good when its CPU goes offline.
    pub(super) fn is_alive(&mut self) -> bool {
        let time = self.totals().map_or(0, |(time, _)| time);
        time > std::mem::replace(&mut self.time_enabled, time)
    }

    fn decode(&mut self, record: &[u8]) -> Option<Event> {
        let (record, ending) = record.split_last_chunk::<16>()?;
        let (running, time) = (Pid(field(ending, 0)?), Timestamp(field(ending, 8)?));
        let kind = match field(record, 0)? {
            sys::PERF_RECORD_THROTTLE => {
                self.throttled = Some((running, time));
                return None;
            }
            sys::PERF_RECORD_UNTHROTTLE => {
                let (pid, since) = self.throttled.take()?;
                EventKind::Throttled(pid, time.since(since))
            }
            _ => change(record)?,
        };
        Some(Event { time, kind })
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
        let _ = unsafe { rustix::mm::munmap(self.memory.cast(), PAGE + self.ring_bytes) };
    }
}

fn field<T: bytemuck::AnyBitPattern>(record: &[u8], at: usize) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(
        record.get(at..at + size_of::<T>())?,
    ))
}

fn change(record: &[u8]) -> Option<EventKind> {
    // A process outside jitsym's pid namespace has pid 0.
    let pid = field(record, 8).filter(|&pid| pid != 0).map(Pid);
    Some(match field(record, 0)? {
        sys::PERF_RECORD_COMM => {
            let (pid, comm) = (pid?, from_c_string(record.get(16..)?));
            if u32::from(field::<u16>(record, 4)?) & sys::PERF_RECORD_MISC_COMM_EXEC != 0 {
                EventKind::ExecBegun { pid, comm }
            } else if Pid(field(record, 12)?) == pid {
                EventKind::Renamed { pid, comm }
            } else {
                return None;
            }
        }
        sys::PERF_RECORD_MMAP2 => {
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
        sys::PERF_RECORD_KSYMBOL => EventKind::KernelCode(KernelCode {
            range: Address(field(record, 8)?).span(field::<u32>(record, 16)?.into()),
            name: from_c_string(record.get(24..)?),
            is_gone: u32::from(field::<u16>(record, 22)?)
                & sys::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER
                != 0,
        }),
        _ => return None,
    })
}
