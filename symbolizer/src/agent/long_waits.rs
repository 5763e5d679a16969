//! Weighs the reports of long waits, so that no moment of one is counted twice.
//!
//! A wait is reported each second while it goes on, and again when it ends. Each report weighs the time
//! since the one before. So a report that is lost loses no time, unless it is the last.

use std::time::Duration;

use foldhash::HashMap;

use crate::event::{EventBatch, EventKind, LongWait, Stage};
use crate::units::{Pid, Timestamp};

/// No report of a wait comes so long after that of its end.
const LINGER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct LongWaits {
    /// By thread: the time up to which it has been counted, and whether that wait was then over.
    counted: HashMap<Pid, (Timestamp, bool)>,
    next_tidy: Timestamp,
}

impl LongWaits {
    /// It drops the reports that have been overtaken.
    pub(super) fn weigh(&mut self, batch: &mut EventBatch) {
        batch.events.retain_mut(|event| {
            let EventKind::Sample(_, sample) = &mut event.kind else {
                return true;
            };
            let Some(LongWait { began, stage }) = sample.long_wait else {
                return true;
            };
            let counted = self.counted.entry(sample.tid).or_default();
            sample.weight = event.time.0.saturating_sub(began.max(counted.0).0);
            *counted = (event.time, stage == Stage::Ended).max(*counted);
            sample.weight > 0
        });
        if batch.until >= self.next_tidy {
            self.next_tidy = batch.until + LINGER;
            let is_open =
                |&(time, is_over): &(Timestamp, bool)| !is_over || time + LINGER > batch.until;
            self.counted.retain(|_, it| is_open(it));
        }
    }
}

#[cfg(test)]
#[test]
fn each_moment_of_a_wait_is_counted_once_in_whatever_order_its_reports_come() {
    use crate::event::{Event, RawSample};
    let task = *crate::host::ProcessHandle::own().unwrap().task();
    let reports = [
        (10, 30, Stage::Read),
        (10, 45, Stage::Ended),
        (10, 40, Stage::Unchanged),
        (50, 57, Stage::Ended),
    ];
    let events = reports.map(|(began, time, stage)| {
        let (began, time) = (Timestamp(began), Timestamp(time));
        let sample = RawSample {
            long_wait: Some(LongWait { began, stage }),
            ..RawSample::default()
        };
        let kind = EventKind::Sample(task, Box::new(sample));
        Event { time, kind }
    });
    let mut batch = EventBatch {
        events: events.into(),
        ..EventBatch::default()
    };
    LongWaits::default().weigh(&mut batch);
    let weights = batch.events.iter().map(|event| match &event.kind {
        EventKind::Sample(_, sample) => sample.weight,
        _ => 0,
    });
    assert_eq!(Vec::from_iter(weights), [20, 15, 7]);
}
