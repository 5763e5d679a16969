//! Opens the two perf events that each CPU has.

use std::io;
use std::os::fd::{AsFd, AsRawFd as _, FromRawFd as _, OwnedFd};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

const ANY: i32 = -1;

/// Events that share a ring must agree on the clock. Each record ends with a pid, a tid and a time.
fn software(config: u32) -> perf_event_attr {
    let mut attributes = perf_event_attr::default();
    attributes.size = size_of_val(&attributes) as u32;
    (attributes.type_, attributes.config) = (sys::PERF_TYPE_SOFTWARE, config.into());
    attributes.sample_type = (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME).into();
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes
}

fn checked(result: i32) -> io::Result<i32> {
    match result {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}

fn open(mut attributes: perf_event_attr, cpu: u32) -> io::Result<OwnedFd> {
    let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes outlive the call, and state their own size.
    let result = unsafe { perf_event_open(&mut attributes, ANY, cpu.cast_signed(), ANY, flags) };
    // SAFETY: the descriptor is new.
    checked(result).map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Fails as any other event on a whole CPU would, if this user may not have one.
pub(super) fn try_open() -> io::Result<()> {
    let cpu = rustix::thread::sched_getcpu() as u32;
    open(software(sys::PERF_COUNT_SW_DUMMY), cpu).map(drop)
}

/// An event that gives only records of mappings, names and kernel code. Reading it gives its count, the
/// time for which it has run and, from Linux 6.0, how many records it has lost.
pub(super) fn side_band(cpu: u32, wake_at_bytes: u32) -> io::Result<OwnedFd> {
    let mut attributes = software(sys::PERF_COUNT_SW_DUMMY);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_ksymbol(1);
    attributes.set_watermark(1);
    attributes.wakeup_watermark = wake_at_bytes;
    let mut open_with = |format: u32| {
        attributes.read_format = (sys::PERF_FORMAT_TOTAL_TIME_ENABLED | format).into();
        open(attributes, cpu)
    };
    open_with(sys::PERF_FORMAT_LOST).or_else(|_| open_with(0))
}

/// Runs `program` once in each `period` of a CPU's time, until the descriptor is closed. The software
/// clock works without hardware counters. If the kernel throttles it, that is recorded in `ring`.
pub(super) fn sampler(
    cpu: u32,
    period: u32,
    program: impl AsFd,
    ring: impl AsFd,
) -> io::Result<OwnedFd> {
    let mut attributes = software(sys::PERF_COUNT_SW_CPU_CLOCK);
    attributes.sample_period = period.into();
    attributes.set_disabled(1);
    attributes.set_exclude_idle(1);
    let event = open(attributes, cpu)?;
    let [raw, program, ring] =
        [event.as_fd(), program.as_fd(), ring.as_fd()].map(|it| it.as_raw_fd());
    // SAFETY: the three descriptors are open, and no request takes a pointer.
    unsafe {
        checked(ioctls::SET_OUTPUT(raw, ring))?;
        checked(ioctls::SET_BPF(raw, program.cast_unsigned()))?;
        checked(ioctls::ENABLE(raw, 0))?;
    }
    Ok(event)
}
