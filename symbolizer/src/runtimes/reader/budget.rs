//! Limits how much of the symbolizer one process can take.

use super::Memory;
use crate::units::Timestamp;

const BILLION: u128 = 1_000_000_000;
/// A read counts as so many bytes besides, for the time that it takes, and a visit as so many.
const READ_BYTES: usize = 128;
const VISIT_BYTES: usize = 4096;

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

    /// Visits `memory`, and spends the bytes that are read. It is `None` too if there is no room.
    pub(crate) fn visit<T: Send + 'static>(
        &mut self,
        time: Timestamp,
        memory: &mut dyn Memory,
        work: impl FnOnce(&mut dyn Memory) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        self.has_room(time).then_some(())?;
        let (found, bytes) = memory.visit(|memory| {
            let mut meter = Meter(memory, VISIT_BYTES);
            (work(&mut meter), meter.1)
        })?;
        self.spend(bytes);
        found
    }
}

/// Counts the bytes that are read.
struct Meter<'a>(&'a mut dyn Memory, usize);

impl Memory for Meter<'_> {
    fn read_some(&mut self, address: u64, length: usize) -> Vec<u8> {
        self.1 += READ_BYTES + length;
        self.0.read_some(address, length)
    }
}
