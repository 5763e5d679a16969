//! Collects a session's records, and says when they are due to be shown.

use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use crate::agent::outlet::Records;
use crate::profile::{Reason, Record};
use crate::units::Timestamp;

/// How often records are collected, at first and later. This bounds how late the end is noticed.
const EARLY_POLL: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(250);
/// How long a run counts as having just begun.
const BEGINNING: Duration = Duration::from_secs(2);
/// How much of a run the first refresh waits for if it has no names to show.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(1500);
/// How far the records may lag before the first refresh waits for them, and how long it waits.
const USUAL_LAG: Duration = Duration::from_millis(400);
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// The least time and samples that make a first refresh worth showing ahead of its time.
const EAGER_TIME: Duration = Duration::from_millis(600);
const EAGER_SAMPLES: usize = 30;
const MAX_PENDING: usize = 8192;

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// The time between refreshes.
    pub delay: Duration,
    /// Whether the first may come early.
    pub eager: bool,
}

/// Why the pending records should be taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::views::top) enum Wake {
    Refresh,
    /// The run has just begun, and there is more to see than there was.
    Preview,
    /// There are many.
    Full,
    /// They are the last.
    Over,
}

pub(in crate::views::top) struct Feed {
    pace: Pace,
    began: Instant,
    /// The times of the first status and the latest.
    covered: Option<(Timestamp, Timestamp)>,
    /// When the last refresh was due. `None` before the first.
    refreshed: Option<Instant>,
    pending: Vec<Record>,
    /// Those whose files had been read.
    samples: usize,
}

impl Feed {
    pub(in crate::views::top) fn new(pace: Pace) -> Self {
        Self {
            pace,
            began: Instant::now(),
            covered: None,
            refreshed: None,
            pending: Vec::new(),
            samples: 0,
        }
    }

    /// How long to wait before the next [`Self::poll`].
    pub(in crate::views::top) fn pause(&self) -> Duration {
        match self.refreshed {
            None if self.progress() < BEGINNING => EARLY_POLL,
            None => POLL,
            Some(last) => POLL.min(self.pace.delay.saturating_sub(last.elapsed())),
        }
    }

    pub(in crate::views::top) fn poll(&mut self, records: &Records) -> Option<Wake> {
        let before = self.samples;
        loop {
            match records.try_recv() {
                Ok(batch) => batch.into_iter().for_each(|record| self.add(record)),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Some(Wake::Over),
            }
        }
        let (now, delay) = (Instant::now(), self.pace.delay);
        let is_young = self.refreshed.is_none() && self.progress() < BEGINNING;
        let due = match self.refreshed {
            // A refresh that is far behind is not made up for.
            Some(last) if now - last >= delay.saturating_mul(2) => Some(now),
            Some(last) => (now - last >= delay).then(|| last + delay),
            None => self.is_first_due(now - self.began).then_some(now),
        };
        if due.is_some() {
            self.refreshed = due;
            Some(Wake::Refresh)
        } else if is_young && self.samples > before {
            Some(Wake::Preview)
        } else {
            (self.pending.len() > MAX_PENDING).then_some(Wake::Full)
        }
    }

    fn add(&mut self, record: Record) {
        if let Record::Status(status) = &record {
            self.covered.get_or_insert((status.time, status.time)).1 = status.time;
        }
        self.samples += usize::from(is_ready(&record));
        self.pending.push(record);
    }

    /// How much of the run the records cover. On a busy machine they start far behind the clock.
    fn progress(&self) -> Duration {
        let covered = self.covered.map(|(first, last)| last.since(first));
        covered.unwrap_or_default()
    }

    fn is_first_due(&self, age: Duration) -> bool {
        let (Pace { delay, eager }, progress) = (self.pace, self.progress());
        age >= delay.saturating_add(STALL_LIMIT)
            || progress >= delay.max(REFRESH_TIMEOUT)
            || (age >= delay && progress + USUAL_LAG >= delay && self.samples > 0)
            || (eager && age >= EAGER_TIME && self.samples >= EAGER_SAMPLES)
    }

    pub(in crate::views::top) fn take(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.pending)
    }
}

fn is_ready(record: &Record) -> bool {
    let Record::Sample(sample) = record else {
        return false;
    };
    let mut frames = sample.frames.iter();
    frames.all(|frame| frame.symbol != Err(Reason::NotReadYet))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Status;

    #[test]
    fn the_first_refresh_waits_for_records_that_are_behind() {
        let (delay, eager) = (Duration::from_secs(1), false);
        let mut feed = Feed::new(Pace { delay, eager });
        let mut is_due_after = |milliseconds| {
            let time = Timestamp::ORIGIN + Duration::from_millis(milliseconds);
            feed.add(Record::Status(Status {
                time,
                ..Status::default()
            }));
            feed.is_first_due(delay * 3)
        };
        let due = [0, 200, 1400, 1500].map(&mut is_due_after);
        assert_eq!(due, [false, false, false, true]);
    }
}
