//! Running counts of a stream that is too long to keep.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::completeness::{Classifier, CompleteCount, Completeness};
use super::processes::{Counts, Shortfall, matters_in_callers};
use crate::profile::{Correction, Event, Hint, Process, Reason, Record, Sample, Status};
use crate::units::{Address, ProcessId, Timestamp};

/// How far back a frame that has a name can still be corrected.
const NAMED_HORIZON: Duration = Duration::from_secs(600);
const EXPIRE_EVERY: Duration = Duration::from_secs(30);
/// Past this many marks, neighbours in time are merged and corrections to them are approximate.
pub(super) const MAX_MARKS: usize = 1 << 17;
/// Past this many ended processes, the older half leave only their hints.
const MAX_ENDED: usize = 2048;
const MAX_OLD_HINTS: usize = 100;

/// Frames at one address that a correction may yet change.
#[derive(Clone, Copy)]
struct Mark {
    time: Timestamp,
    count: u32,
    leaf: bool,
    reason: Option<Reason>,
}

/// Words what a process's profile lacks, and how to get it.
type Advisor = fn(&Process, &Shortfall) -> Vec<Hint>;

#[derive(Default)]
struct Account {
    process: Option<Arc<Process>>,
    shortfall: Shortfall,
}

impl Account {
    fn hints(&self, advisor: Advisor) -> Vec<Hint> {
        let process = self.process.as_ref();
        process
            .map(|it| advisor(it, &self.shortfall))
            .unwrap_or_default()
    }

    fn ended(&self) -> Option<Timestamp> {
        self.process.as_ref()?.ended
    }
}

/// Counts samples, corrections included, in bounded memory.
pub(crate) struct Tally {
    advisor: Advisor,
    total: u64,
    waits: u64,
    unnamed: u64,
    cut: u64,
    complete: CompleteCount,
    status: Status,
    accounts: BTreeMap<ProcessId, Account>,
    ended: usize,
    old_hints: Vec<Hint>,
    /// For each sample, its leaf and its innermost unnamed frame of each reason, in time order.
    marks: HashMap<(ProcessId, Address), SmallVec<[Mark; 1]>>,
    mark_count: usize,
    next_expiry: Timestamp,
}

impl Tally {
    pub(crate) fn new(advisor: Advisor, classify: Classifier) -> Self {
        Self {
            advisor,
            total: 0,
            waits: 0,
            unnamed: 0,
            cut: 0,
            complete: CompleteCount::new(classify),
            status: Status::default(),
            accounts: BTreeMap::new(),
            ended: 0,
            old_hints: Vec::new(),
            marks: HashMap::default(),
            mark_count: 0,
            next_expiry: Timestamp::ORIGIN,
        }
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        match record {
            Record::Process(process) => {
                let account = self.accounts.entry(process.id).or_default();
                self.ended += usize::from(account.ended().is_none() && process.ended.is_some());
                account.process = Some(process.clone());
                if self.ended > MAX_ENDED {
                    self.retire();
                }
            }
            Record::Sample(sample) => self.count(sample),
            Record::Correction(correction) => self.correct(correction),
            Record::Status(status) => {
                self.status = *status;
                if status.time >= self.next_expiry {
                    self.expire(status.time);
                }
            }
            Record::Run(_) | Record::Code(_) | Record::Notice(_) => {}
        }
    }

    pub(crate) fn counts(&self) -> Counts {
        Counts::new(self.total, self.unnamed, self.cut)
    }

    /// How many of the samples are waits.
    pub(crate) fn waits(&self) -> u64 {
        self.waits
    }

    pub(crate) fn completeness(&self) -> Completeness {
        self.complete.counts
    }

    /// The busiest process's come first.
    pub(crate) fn hints(&self) -> Vec<Hint> {
        let mut accounts: Vec<_> = self.accounts.values().collect();
        accounts.sort_by_key(|account| std::cmp::Reverse(account.shortfall.samples));
        let hints = accounts
            .into_iter()
            .flat_map(|account| account.hints(self.advisor));
        hints.chain(self.old_hints.iter().cloned()).collect()
    }

    pub(crate) fn status(&self) -> Status {
        self.status
    }

    fn count(&mut self, sample: &Sample) {
        let shortfall = &mut self.accounts.entry(sample.process).or_default().shortfall;
        self.complete.add(sample);
        self.total += 1;
        self.waits += u64::from(matches!(sample.event, Event::Wait(_)));
        shortfall.samples += 1;
        if let Some(cause) = sample.end.cut() {
            self.cut += 1;
            *shortfall.cuts.entry(cause).or_default() += 1;
        }
        let mut seen = SmallVec::<[Reason; 8]>::new();
        for (depth, frame) in sample.frames.iter().enumerate() {
            let (leaf, reason) = (depth == 0, frame.symbol.as_ref().err().copied());
            match reason {
                Some(reason) if leaf || (matters_in_callers(reason) && !seen.contains(&reason)) => {
                    seen.push(reason);
                    *shortfall.unnamed.entry(reason).or_default() += 1;
                    self.unnamed += u64::from(leaf);
                }
                _ if leaf => {}
                _ => continue,
            }
            let marks = self
                .marks
                .entry((sample.process, frame.address))
                .or_default();
            marks.push(Mark {
                time: sample.time,
                count: 1,
                leaf,
                reason,
            });
            self.mark_count += 1;
        }
        if self.mark_count > MAX_MARKS {
            self.thin(sample.time);
        }
    }

    fn correct(&mut self, correction: &Correction) {
        self.complete.correct(correction);
        let Correction {
            process,
            during,
            frame,
        } = correction;
        let Some(marks) = self.marks.get_mut(&(*process, frame.address)) else {
            return;
        };
        let mut account = self.accounts.get_mut(process);
        let new = frame.symbol.as_ref().err().copied();
        let start = marks.partition_point(|mark| mark.time < *during.start());
        for mark in marks[start..]
            .iter_mut()
            .take_while(|mark| mark.time <= *during.end())
        {
            let new = new.filter(|&reason| mark.leaf || matters_in_callers(reason));
            let (old, count) = (
                std::mem::replace(&mut mark.reason, new),
                u64::from(mark.count),
            );
            if mark.leaf {
                self.unnamed += new.map_or(0, |_| count);
                self.unnamed -= old.map_or(0, |_| count);
            }
            if let Some(Account { shortfall, .. }) = &mut account {
                if let Some(reason) = new {
                    *shortfall.unnamed.entry(reason).or_default() += count;
                }
                if let Some(samples) = old.and_then(|reason| shortfall.unnamed.get_mut(&reason)) {
                    *samples -= count;
                }
                shortfall.unnamed.retain(|_, samples| *samples > 0);
            }
        }
    }

    /// Frees the marks that no correction can reach any more.
    fn expire(&mut self, now: Timestamp) {
        let horizon = now - NAMED_HORIZON;
        self.retain(|mark| mark.reason.is_some() || mark.time >= horizon);
        self.next_expiry = now + EXPIRE_EVERY;
    }

    /// Frees at least a quarter of the marks, giving up as little as it can.
    fn thin(&mut self, now: Timestamp) {
        let room = MAX_MARKS / 4 * 3;
        self.expire(now);
        if self.mark_count > room {
            self.marks.values_mut().for_each(merge_neighbours);
            self.retain(|_| true);
        }
        if self.mark_count > room {
            // Names are seldom taken back, so named marks go first.
            let worth = |mark: &Mark| (mark.reason.is_some(), mark.count, mark.time);
            let mut worths: Vec<_> = self.marks.values().flatten().map(worth).collect();
            let least = *worths.select_nth_unstable(self.mark_count - room).1;
            self.retain(|mark| worth(mark) > least);
        }
    }

    fn retain(&mut self, keep: impl Fn(&Mark) -> bool) {
        self.marks.retain(|_, marks| {
            marks.retain(|mark| keep(mark));
            marks.shrink_to_fit();
            !marks.is_empty()
        });
        self.mark_count = self.marks.values().map(SmallVec::len).sum();
    }

    fn retire(&mut self) {
        let ends = self
            .accounts
            .iter()
            .filter_map(|(&id, account)| Some((account.ended()?, id)));
        let mut ends: Vec<_> = ends.collect();
        ends.sort_unstable();
        self.ended = ends.len() / 2;
        for (_, id) in &ends[..ends.len() - self.ended] {
            self.old_hints.extend(
                self.accounts
                    .remove(id)
                    .iter()
                    .flat_map(|account| account.hints(self.advisor)),
            );
        }
        self.old_hints.truncate(MAX_OLD_HINTS);
        self.marks
            .retain(|(process, _), _| self.accounts.contains_key(process));
        self.retain(|_| true);
    }
}

/// Joins like neighbours, up to four times the average weight at their address.
fn merge_neighbours(marks: &mut SmallVec<[Mark; 1]>) {
    let samples: u64 = marks.iter().map(|mark| u64::from(mark.count)).sum();
    let limit = (samples * 4 / marks.len().max(1) as u64).min(u32::MAX.into());
    marks.dedup_by(|next, kept| {
        let joined = u64::from(kept.count) + u64::from(next.count);
        let join = (kept.leaf, kept.reason) == (next.leaf, next.reason) && joined <= limit;
        if join {
            (kept.count, kept.time) = (joined as u32, next.time);
        }
        join
    });
}
