//! Tells which samples have waited long enough for the file workers.
//!
//! A sample waits up to 0.5 s for its process's files to be read. The clock starts when the read is
//! requested, not when the sample was taken. An overloaded jitsym may be seconds late in asking, and
//! would otherwise give up at once and cut the stack for good.

use std::collections::VecDeque;
use std::time::Duration;

use crate::units::Timestamp;

/// How long the file workers have to read a process's files. Names are corrected if they take longer.
const WAIT_FOR_FILES: Duration = Duration::from_millis(500);
/// A stack cannot be corrected, so a sample waits longer for the mappings and binaries that it crosses.
const WAIT_FOR_MAPPINGS: Duration = Duration::from_secs(5);

/// The times of the last ticks, oldest first.
#[derive(Default)]
pub(super) struct Ticks(VecDeque<Timestamp>);

impl Ticks {
    pub(super) fn note(&mut self, time: Timestamp) {
        if self.0.back().is_none_or(|&last| last < time) {
            self.0.push_back(time);
        }
        let needed = self.overdue(WAIT_FOR_MAPPINGS);
        while self.0.pop_front_if(|tick| *tick < needed).is_some() {}
    }

    /// Samples up to this time wait no longer for their process's files.
    pub(super) fn overdue_for_files(&self) -> Timestamp {
        self.overdue(WAIT_FOR_FILES)
    }

    /// Samples up to this time wait no longer for their process's mappings.
    pub(super) fn overdue_for_mappings(&self) -> Timestamp {
        self.overdue(WAIT_FOR_MAPPINGS)
    }

    /// A tick's questions are known to have gone out only by the time of the next tick.
    fn overdue(&self, wait: Duration) -> Timestamp {
        let now = self.0.back().copied().unwrap_or_default();
        let old = self.0.partition_point(|&tick| tick + wait <= now);
        old.checked_sub(2)
            .map_or(Timestamp::ORIGIN, |at| self.0[at])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is overdue for files and for mappings after ticks at these times, all in milliseconds.
    fn overdue(times: impl IntoIterator<Item = u64>) -> [u64; 2] {
        let mut ticks = Ticks::default();
        for time in times {
            ticks.note(Timestamp(time * 1_000_000));
            assert!(ticks.0.len() <= 52, "old ticks are kept");
        }
        [ticks.overdue_for_files(), ticks.overdue_for_mappings()].map(|time| time.0 / 1_000_000)
    }

    #[test]
    fn at_the_usual_pace_the_wait_is_a_tick_longer() {
        assert_eq!(overdue((100..=9000).step_by(100)), [8400, 3900]);
    }

    #[test]
    fn a_stall_before_the_sources_are_asked_does_not_count() {
        assert_eq!(overdue([100, 200, 5000, 19000, 19100]), [200, 200]);
        assert_eq!(overdue([100, 200, 5000, 19000, 19500]), [5000, 200]);
    }

    #[test]
    fn ticks_with_one_time_count_once() {
        assert_eq!(overdue([100; 50].into_iter().chain([9000])), [0, 0]);
    }
}
