//! Numbers that must not be mixed up.

use std::fmt;
use std::ops::{Add, Range, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A process or thread id, in jitsym's own pid namespace unless its name says otherwise.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Pid(pub u32);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One program in one process, from its fork or exec to its exec or exit. Never reused in a run.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct ProcessId(pub u64);

/// Nanoseconds on the kernel's `CLOCK_MONOTONIC`, outside any time namespace.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Timestamp(pub u64);

impl Timestamp {
    /// Earlier than every sample. It stands for anything that predates the run.
    pub(crate) const ORIGIN: Self = Self(0);
    /// Later than every sample.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanoseconds(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanoseconds(duration)))
    }
}

/// When something happened: after `earliest`, and no later than `latest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

impl Window {
    /// Before the run, at a time that is not known.
    pub(crate) const UNDATED: Self = Self::at(Timestamp::ORIGIN);

    pub(crate) const fn at(time: Timestamp) -> Self {
        Self {
            earliest: time,
            latest: time,
        }
    }

    pub(crate) fn between(earliest: Timestamp, latest: Timestamp) -> Self {
        Self {
            earliest: earliest.min(latest),
            latest,
        }
    }

    /// Whether it had perhaps happened by `time`, or surely had.
    pub(crate) fn may_precede(self, time: Timestamp) -> bool {
        self.earliest < time || self.latest <= time
    }
}

/// The processes that descend by fork alone from one exec. They can share code and files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ForkGroupId(pub u64);

/// A virtual address in a running process or in the kernel.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Address(pub u64);

impl Address {
    pub(crate) const EVERYWHERE: Range<Self> = Self(0)..Self(u64::MAX);

    /// No process has memory from here on, and the kernel's lies higher still. Every interpreted function
    /// runs at its interpreter's address, so each is given a range here instead: the keys of its frames.
    pub(crate) const FIRST_KEY: Self = Self(1 << 62);

    /// The `size` bytes that start here, cut at the end of the address space.
    pub(crate) fn span(self, size: u64) -> Range<Self> {
        self..Self(self.0.saturating_add(size))
    }

    /// The distance from `base` up to `self`.
    pub(crate) fn offset_from(self, base: Self) -> u64 {
        self.0.wrapping_sub(base.0)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
