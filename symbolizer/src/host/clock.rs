//! The kernel's monotonic clock, which stamps every event, and conversions to it.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_getres, clock_gettime};

use super::proc::TimeOffsets;
use crate::units::Timestamp;

/// Allows for the error in converting a file's time.
pub(crate) const CONVERSION_ERROR: Duration = Duration::from_millis(1);

/// jitsym itself may be in a time namespace, which events are not.
static OWN_OFFSETS: LazyLock<TimeOffsets> = LazyLock::new(|| {
    TimeOffsets::parse(&std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default())
});

static TIMER_TICK: LazyLock<Duration> =
    LazyLock::new(|| Duration::try_from(clock_getres(ClockId::RealtimeCoarse)).unwrap_or_default());

fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

fn timestamp(nanoseconds: i64) -> Timestamp {
    Timestamp(nanoseconds.max(0).unsigned_abs())
}

fn monotonic() -> i64 {
    read(ClockId::Monotonic) - OWN_OFFSETS.monotonic
}

pub(crate) fn now() -> Timestamp {
    timestamp(monotonic())
}

/// What `read` gives, and the monotonic clock at the same moment.
fn beside_monotonic<T: Ord>(read: impl Fn() -> T) -> (T, i64) {
    let attempts = std::iter::repeat_with(|| {
        let before = monotonic();
        let value = read();
        (monotonic() - before, value, before)
    });
    // The quickest attempt was not interrupted.
    let (_, value, time) = attempts.take(3).min().expect("there are three");
    (value, time)
}

/// How far another clock is ahead of the monotonic one.
fn lead(clock: ClockId) -> i64 {
    let (other, monotonic) = beside_monotonic(|| read(clock));
    other - monotonic
}

pub(crate) fn unix_now_ns() -> u64 {
    read(ClockId::Realtime).max(0).unsigned_abs()
}

pub(crate) fn boot_time() -> SystemTime {
    let uptime = read(ClockId::Boottime) - OWN_OFFSETS.boottime;
    SystemTime::now() - Duration::from_nanos(uptime.max(0).unsigned_abs())
}

/// Converts a time since 1970, such as a file's.
pub(crate) fn from_unix(seconds: i64, nanoseconds: u32) -> Timestamp {
    let unix = seconds
        .saturating_mul(1_000_000_000)
        .saturating_add(nanoseconds.into());
    timestamp(unix.saturating_sub(lead(ClockId::Realtime)))
}

/// How much earlier than the truth a file's times can be: they come from the timer tick.
pub(crate) fn file_time_lag() -> Duration {
    // Each tick adds only whole intervals to that clock, so it can be behind by two.
    2 * *TIMER_TICK + Duration::from_millis(1)
}

/// Converts a process's start time. If the machine has slept since, the result is too early.
pub(crate) fn from_boottime(boottime: u64) -> Timestamp {
    let slept = lead(ClockId::Boottime) - OWN_OFFSETS.boottime;
    timestamp(boottime.cast_signed().saturating_sub(slept))
}

/// Takes jitsym's own time namespace out of a start time that /proc gave.
pub(super) fn outer_boottime(boottime: u64) -> u64 {
    boottime.saturating_add_signed(-OWN_OFFSETS.boottime)
}

/// The time stamp counter and the clock at one moment.
fn tsc_reading() -> (u64, Timestamp) {
    // SAFETY: every x86-64 processor has the instruction.
    let (cycles, time) = beside_monotonic(|| unsafe { std::arch::x86_64::_rdtsc() });
    (cycles, timestamp(time))
}

/// Converts time stamp counter values. It is most exact for those close to when it was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TscScale {
    cycles: u64,
    time: Timestamp,
    nanoseconds_per_cycle: f64,
}

impl TscScale {
    pub(crate) fn measure() -> Self {
        static FIRST: LazyLock<(u64, Timestamp)> = LazyLock::new(|| {
            let reading = tsc_reading();
            std::thread::sleep(Duration::from_millis(10));
            reading
        });
        let (first_cycles, first_time) = *FIRST;
        let (cycles, time) = tsc_reading();
        let rate = time.since(first_time).as_nanos() as f64
            / cycles.wrapping_sub(first_cycles).max(1) as f64;
        Self {
            cycles,
            time,
            nanoseconds_per_cycle: rate,
        }
    }

    pub(crate) fn convert(&self, cycles: u64) -> Timestamp {
        let ahead =
            (i128::from(cycles) - i128::from(self.cycles)) as f64 * self.nanoseconds_per_cycle;
        Timestamp(self.time.0.saturating_add_signed(ahead as i64))
    }
}
