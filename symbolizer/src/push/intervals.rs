//! Cuts a run into intervals, and holds each back a little for the names that come late.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::profile::{Process, Profile, Record, Run, Sample, Status};
use crate::units::{ProcessId, Timestamp};

/// A sample may wait this long for its binaries to be read.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// An interval ends early with so many samples, which bounds its memory.
const MAX_SAMPLES: usize = 100_000;

struct Interval {
    times: Range<Timestamp>,
    profile: Profile,
    samples: usize,
}

pub(super) struct Intervals {
    run: Run,
    length: Duration,
    /// Oldest first. It is never empty.
    open: VecDeque<Interval>,
    processes: HashMap<ProcessId, Arc<Process>>,
    /// The time of the latest sample that has been given out.
    closed_until: Timestamp,
    now: Timestamp,
    /// Corrections of samples that had been given out.
    pub late_corrections: u64,
}

impl Intervals {
    pub(super) fn new(run: &Run, length: Duration) -> Self {
        let mut intervals = Self {
            run: run.clone(),
            length,
            open: VecDeque::new(),
            processes: HashMap::default(),
            closed_until: Timestamp::ORIGIN,
            now: run.started,
            late_corrections: 0,
        };
        intervals.begin(run.started);
        intervals
    }

    fn begin(&mut self, start: Timestamp) {
        self.open.push_back(Interval {
            times: start..start + self.length,
            profile: Profile::default(),
            samples: 0,
        });
    }

    /// Opens the interval that has `time`, unless that is past.
    fn reach(&mut self, time: Timestamp) {
        self.now = self.now.max(time);
        let Some(last) = self.open.back_mut() else {
            return;
        };
        if last.samples >= MAX_SAMPLES && self.now > last.times.start {
            last.times.end = last.times.end.min(self.now);
        }
        if self.now >= last.times.end {
            let into = (self.now.0 - last.times.end.0) % self.length.as_nanos() as u64;
            self.begin(Timestamp(self.now.0 - into));
        }
    }

    pub(super) fn apply(&mut self, record: &Record) {
        match record {
            Record::Sample(sample) => self.add(sample),
            Record::Process(process) => _ = self.processes.insert(process.id, process.clone()),
            Record::Correction(correction) => {
                self.late_corrections += u64::from(*correction.during.start() <= self.closed_until);
                for interval in self.open.iter_mut().filter(|it| it.samples > 0) {
                    interval.profile.apply(record.clone());
                }
            }
            Record::Status(status) => self.reach(status.time),
            Record::Run(_) | Record::Code(_) | Record::Notice(_) => {}
        }
    }

    /// A sample whose own interval has been given out goes into the oldest that is open.
    fn add(&mut self, sample: &Sample) {
        self.reach(sample.time);
        let begun = self
            .open
            .partition_point(|it| it.times.start <= sample.time);
        let interval = &mut self.open[begun.saturating_sub(1)];
        interval.profile.apply(Record::Sample(sample.clone()));
        interval.samples += 1;
    }

    /// The oldest interval, if it has waited long enough.
    pub(super) fn take_due(&mut self) -> Option<Profile> {
        let (wait, now) = (self.length.min(LONGEST_WAIT), self.now);
        let due = self.open.pop_front_if(|it| it.times.end + wait <= now)?;
        let (since, profile) = (due.times.end, self.close(due));
        self.processes
            .retain(|_, process| process.may_be_sampled(since));
        Some(profile)
    }

    /// Those that are left when the run is over.
    pub(super) fn take_rest(&mut self) -> Vec<Profile> {
        let open = std::mem::take(&mut self.open).into_iter();
        let rest = open.map(|interval| self.close(interval)).collect();
        self.begin(self.now);
        rest
    }

    fn close(&mut self, interval: Interval) -> Profile {
        let (times, mut profile) = (interval.times, interval.profile);
        self.closed_until = self.closed_until.max(profile.end());
        let known = profile
            .processes()
            .filter_map(|it| self.processes.get(&it.id));
        let known: Vec<_> = known.cloned().map(Record::Process).collect();
        let status = Status {
            time: times.end.min(self.now),
            ..Status::default()
        };
        let span = [
            Record::Run(self.run.starting_at(times.start)),
            Record::Status(status),
        ];
        for record in known.into_iter().chain(span) {
            profile.apply(record);
        }
        profile
    }
}
