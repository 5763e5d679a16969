//! The samples of a profile, and how old ones are let go.

use std::cmp::Reverse;
use std::mem;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::corrections::Corrections;
use super::stacks::{StackId, Stacks};
use super::{Event, StackEnd};
use crate::profile::{Correction, Sample};
use crate::units::{Pid, ProcessId, Timestamp};

/// Past this many folded stacks, the rarest quarter goes.
pub(super) const MAX_BUNDLES: usize = 100_000;

/// A thread under one of its names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Thread {
    pub process: ProcessId,
    pub tid: Pid,
    pub name: Arc<str>,
}

impl Thread {
    pub(crate) fn of(sample: &Sample) -> Self {
        Self {
            process: sample.process,
            tid: sample.tid,
            name: sample.thread_name.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ThreadId(u32);

impl ThreadId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Default)]
pub(super) struct Threads {
    list: Vec<Thread>,
    ids: HashMap<Thread, ThreadId>,
}

impl Threads {
    pub(super) fn intern(&mut self, thread: Thread) -> ThreadId {
        *self.ids.entry(thread).or_insert_with_key(|thread| {
            self.list.push(thread.clone());
            ThreadId(self.list.len() as u32 - 1)
        })
    }

    pub(super) fn get(&self, id: ThreadId) -> &Thread {
        &self.list[id.index()]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Thread> {
        self.list.iter()
    }

    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = ThreadId> + use<> {
        (0..self.list.len() as u32).map(ThreadId)
    }

    pub(super) fn processes(&self) -> HashSet<ProcessId> {
        self.iter().map(|thread| thread.process).collect()
    }
}

/// A sample as a profile stores it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredSample {
    pub time: Timestamp,
    pub thread: ThreadId,
    pub stack: StackId,
    pub end: StackEnd,
    pub event: Event,
    pub weight: u64,
}

/// Samples that differ only in time and weight.
#[derive(Clone, Copy)]
pub(super) struct Bundle {
    /// The earliest.
    pub first: StoredSample,
    pub last: Timestamp,
    pub count: u64,
    pub weight: u64,
}

impl From<StoredSample> for Bundle {
    fn from(first: StoredSample) -> Self {
        Self {
            first,
            last: first.time,
            count: 1,
            weight: first.weight,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Store {
    pub stacks: Stacks,
    pub threads: Threads,
    pub samples: Vec<StoredSample>,
    pub bundles: Vec<Bundle>,
    pub shed: u64,
    /// The time of the latest sample that it has had.
    pub latest: Timestamp,
    /// Of all that it has had.
    weight: u64,
    waiting: Corrections,
    /// How many stacks and threads the last sweep left.
    swept_size: usize,
}

impl Store {
    pub(super) fn push(&mut self, mut stored: StoredSample) {
        // No real run comes near this, and so no sum of weights can overflow.
        stored.weight = stored.weight.min(u64::MAX / 2 - self.weight);
        self.weight += stored.weight;
        self.latest = self.latest.max(stored.time);
        self.samples.push(stored);
    }

    pub(super) fn correct(&mut self, correction: Correction) {
        self.waiting.add(correction, self.samples.len());
    }

    /// Applies the corrections that are waiting.
    pub(super) fn settle(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        let mut batch = mem::take(&mut self.waiting).bind(&mut self.stacks);
        for (position, stored) in self.samples.iter_mut().enumerate() {
            stored.stack = batch.apply(stored.stack, Some(position), stored.time, stored.time);
        }
        for Bundle { first, last, .. } in &mut self.bundles {
            first.stack = batch.apply(first.stack, None, first.time, *last);
        }
    }

    pub(super) fn forget_before(&mut self, time: Timestamp) {
        self.settle();
        self.samples.retain(|stored| stored.time >= time);
        self.bundles.retain(|bundle| bundle.last >= time);
        self.sweep();
    }

    pub(super) fn fold_before(&mut self, time: Timestamp) {
        self.settle();
        let old = self.samples.extract_if(.., |stored| stored.time < time);
        self.bundles.extend(old.map(Bundle::from));
        let key = |bundle: &Bundle| {
            let it = bundle.first;
            (it.stack, it.thread, it.end, it.event)
        };
        // The stable sort is linear in the part that the last call sorted.
        self.bundles.sort_by_key(key);
        self.bundles.dedup_by(|next, kept| {
            let same = key(next) == key(kept);
            if same {
                kept.first.time = kept.first.time.min(next.first.time);
                kept.last = kept.last.max(next.last);
                kept.count += next.count;
                kept.weight += next.weight;
            }
            same
        });
        if self.bundles.len() > MAX_BUNDLES {
            self.bundles
                .sort_unstable_by_key(|bundle| Reverse((bundle.weight, bundle.count, bundle.last)));
            let rare = self.bundles.drain(MAX_BUNDLES / 4 * 3..);
            self.shed += rare.map(|bundle| bundle.count).sum::<u64>();
        }
        self.sweep();
    }

    /// Frees the stacks and threads that no sample uses, once the tables have grown by half.
    fn sweep(&mut self) {
        let size = |store: &Self| store.stacks.ids().len() + store.threads.list.len();
        let is_empty = self.samples.is_empty() && self.bundles.is_empty();
        if !is_empty && size(self) <= self.swept_size / 2 * 3 {
            return;
        }
        let old = mem::take(&mut self.threads);
        let firsts = self.bundles.iter_mut().map(|bundle| &mut bundle.first);
        self.stacks
            .retain(firsts.chain(&mut self.samples).map(|stored| {
                stored.thread = self.threads.intern(old.get(stored.thread).clone());
                &mut stored.stack
            }));
        self.swept_size = size(self);
    }
}
