//! A timer that wakes its thread once for each tick. tokio's wheel takes two wake-ups at this period.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(super) struct Ticker {
    timer: AsyncFd<OwnedFd>,
    period: Duration,
}

impl Ticker {
    /// The first tick comes at once. It must be called inside a tokio runtime.
    pub(super) fn every(period: Duration) -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        // SAFETY: an owned descriptor stays open, and the same, until it is dropped.
        let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
        let ticker = Self { timer, period };
        ticker.arm(Duration::from_nanos(1)).map(|()| ticker)
    }

    fn arm(&self, first: Duration) -> io::Result<()> {
        let span = |time| Timespec::try_from(time).map_err(io::Error::other);
        let times = Itimerspec {
            it_interval: span(self.period)?,
            it_value: span(first)?,
        };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &times)?;
        Ok(())
    }

    /// Returns the period that it had.
    pub(super) fn set_period(&mut self, period: Duration) -> Duration {
        let before = std::mem::replace(&mut self.period, period);
        if before != period {
            // If this fails, it goes on at the old pace.
            let _ = self.arm(period);
        }
        before
    }

    /// Ticks that were missed count as one.
    pub(super) async fn tick(&self) {
        while let Ok(mut woken) = self.timer.readable().await {
            woken.clear_ready();
            if rustix::io::read(&self.timer, &mut [0; 8]).is_ok() {
                return;
            }
        }
    }
}
