//! A timer that wakes its thread once for each tick. tokio's wheel takes two wake-ups at this period.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(super) struct Ticker(AsyncFd<OwnedFd>);

impl Ticker {
    /// The first tick comes at once. It must be called inside a tokio runtime.
    pub(super) fn every(period: Duration) -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let span = |time| Timespec::try_from(time).map_err(io::Error::other);
        let times = Itimerspec {
            it_interval: span(period)?,
            it_value: span(Duration::from_nanos(1))?,
        };
        rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &times)?;
        // SAFETY: an owned descriptor stays open, and the same, until it is dropped.
        let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) };
        Ok(Self(timer?))
    }

    /// Ticks that were missed count as one.
    pub(super) async fn tick(&self) {
        while let Ok(mut woken) = self.0.readable().await {
            woken.clear_ready();
            if rustix::io::read(&self.0, &mut [0; 8]).is_ok() {
                return;
            }
        }
    }
}
