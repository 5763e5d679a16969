//! Limits how much of the symbolizer one process can take.

use crate::units::Timestamp;

const BILLION: u128 = 1_000_000_000;

/// So much of something may be used at once, and so much more each second.
#[derive(Debug)]
pub(crate) struct Budget {
    at_once: usize,
    per_second: usize,
    /// What has been used, less what the time since then allows. In billionths.
    owed: u128,
    time: Timestamp,
}

impl Budget {
    pub(crate) const fn new(at_once: usize, per_second: usize) -> Self {
        Self {
            at_once,
            per_second,
            owed: 0,
            time: Timestamp::ORIGIN,
        }
    }

    pub(crate) fn has_room(&mut self, time: Timestamp) -> bool {
        let allowed = time.since(self.time).as_nanos() * self.per_second as u128;
        (self.owed, self.time) = (self.owed.saturating_sub(allowed), self.time.max(time));
        self.owed < self.at_once as u128 * BILLION
    }

    pub(crate) fn spend(&mut self, amount: usize) {
        self.owed += amount as u128 * BILLION;
    }
}
