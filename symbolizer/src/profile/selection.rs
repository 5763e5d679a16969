//! The samples that pass a filter, counted per distinct stack.

use std::hash::Hash;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use foldhash::HashMap;

use super::Profile;
use super::stacks::FrameId;
use super::store::{Bundle, Thread};
use super::{StackEnd, StackId};
use crate::profile::{Frame, Process};
use crate::units::{Pid, ProcessId, Timestamp};

/// Which samples to count. The default passes all, and an empty list sets no condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Filter {
    pub pids: Vec<Pid>,
    pub tids: Vec<Pid>,
    /// One process exactly, even if its pid was reused.
    pub process: Option<ProcessId>,
    /// Folded samples pass only if all those of their stack do.
    pub time: Option<RangeInclusive<Timestamp>>,
}

impl Filter {
    pub(super) fn admits(&self, process: &Process) -> bool {
        (self.pids.is_empty() || self.pids.contains(&process.pid))
            && self.process.is_none_or(|id| id == process.id)
    }

    pub(super) fn times(&self) -> RangeInclusive<Timestamp> {
        self.time
            .clone()
            .unwrap_or(Timestamp::ORIGIN..=Timestamp::NEVER)
    }
}

/// Samples in a thing itself, and in it or anything it called. Each counts once, even in recursion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Weight {
    pub own: u64,
    pub total: u64,
}

/// A stack that selected samples end in or pass through.
#[derive(Clone, Copy)]
pub(crate) struct Visit {
    pub frame: FrameId,
    /// The position of its caller's visit.
    pub caller: Option<u32>,
    pub weight: Weight,
    /// The times of the samples in `weight.total`.
    pub first: Timestamp,
    pub last: Timestamp,
    /// The position that follows all its callees.
    end: u32,
}

/// A weight being summed over visits in order.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    pub weight: Weight,
    /// Visits before this position are already in the total.
    counted_to: u32,
}

impl Sum {
    /// `innermost` says that the visit's own samples are this thing's.
    pub(super) fn add(&mut self, visit: &Visit, position: usize, innermost: bool) {
        if position >= self.counted_to as usize {
            self.weight.total += visit.weight.total;
            self.counted_to = visit.end;
        }
        if innermost {
            self.weight.own += visit.weight.own;
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ThreadRow<'a> {
    pub thread: &'a Thread,
    pub samples: u64,
}

/// A part of a profile. Sums over it cost time per distinct stack, not per sample.
pub(crate) struct Selection<'a> {
    pub profile: &'a Profile,
    pub filter: Filter,
    /// Depth first: each is followed by all its callees.
    visits: Vec<Visit>,
    threads: Vec<ThreadRow<'a>>,
    /// The samples of each stack that is not known to be whole.
    pub(super) unfinished: HashMap<(StackEnd, StackId), u64>,
}

/// What [`Profile::select`] gathers for each stack.
#[derive(Clone, Copy)]
struct Cell {
    weight: Weight,
    first: Timestamp,
    last: Timestamp,
    /// The stack and its sampled descendants.
    size: u32,
    position: u32,
    /// Where its next callee goes.
    next: u32,
}

impl Cell {
    const EMPTY: Self = Self {
        weight: Weight { own: 0, total: 0 },
        first: Timestamp::NEVER,
        last: Timestamp::ORIGIN,
        size: 1,
        position: 0,
        next: 0,
    };

    fn include(&mut self, count: u64, first: Timestamp, last: Timestamp) {
        self.weight.total += count;
        self.first = self.first.min(first);
        self.last = self.last.max(last);
    }
}

impl Profile {
    pub(crate) fn select(&self, filter: &Filter) -> Selection<'_> {
        let (store, passing, times) = (self.store(), self.threads_passing(filter), filter.times());
        let mut cells = vec![Cell::EMPTY; store.stacks.ids().len()];
        let row = |thread| ThreadRow { thread, samples: 0 };
        let mut threads: Vec<_> = store.threads.iter().map(row).collect();
        let mut unfinished = HashMap::default();
        let samples = store.samples.iter().copied().map(Bundle::from);
        for Bundle { first, last, count } in samples.chain(store.bundles.iter().copied()) {
            let thread = first.thread.index();
            if passing[thread] && times.contains(&first.time) && times.contains(&last) {
                let cell = &mut cells[first.stack.index()];
                cell.weight.own += count;
                cell.include(count, first.time, last);
                threads[thread].samples += count;
                if first.end != StackEnd::Root {
                    *unfinished.entry((first.end, first.stack)).or_default() += count;
                }
            }
        }
        threads.retain(|row| row.samples > 0);
        threads.sort_by_key(|row| (std::cmp::Reverse(row.samples), row.thread.tid));
        let visits = self.depth_first(cells);
        Selection {
            profile: self,
            filter: filter.clone(),
            visits,
            threads,
            unfinished,
        }
    }

    fn depth_first(&self, mut cells: Vec<Cell>) -> Vec<Visit> {
        let stacks = self.stacks();
        for id in stacks.ids().rev() {
            let cell = cells[id.index()];
            if let Some(caller) = stacks.caller(id).filter(|_| cell.weight.total > 0) {
                cells[caller.index()].include(cell.weight.total, cell.first, cell.last);
                cells[caller.index()].size += cell.size;
            }
        }
        let mut visits = Vec::new();
        let mut next_root = 0;
        for stack in stacks.ids() {
            let Cell {
                weight,
                first,
                last,
                size,
                ..
            } = cells[stack.index()];
            if weight.total == 0 {
                continue;
            }
            let (caller, next) = match stacks.caller(stack).map(|id| &mut cells[id.index()]) {
                Some(caller) => (Some(caller.position), &mut caller.next),
                None => (None, &mut next_root),
            };
            let (position, end) = (*next, *next + size);
            *next = end;
            cells[stack.index()].position = position;
            cells[stack.index()].next = position + 1;
            let frame = stacks.leaf(stack);
            let visit = Visit {
                frame,
                caller,
                weight,
                first,
                last,
                end,
            };
            visits.resize(visits.len().max(end as usize), visit);
            visits[position as usize] = visit;
        }
        visits
    }
}

impl<'a> Selection<'a> {
    /// The part of the run that the filter lets through.
    pub(crate) fn span(&self) -> Range<Timestamp> {
        let (from, to) = self.filter.times().into_inner();
        from.max(self.profile.run().started)..to.min(self.profile.end())
    }

    pub(crate) fn total(&self) -> u64 {
        self.threads.iter().map(|row| row.samples).sum()
    }

    /// Busiest first.
    pub(crate) fn threads(&self) -> &[ThreadRow<'a>] {
        &self.threads
    }

    /// Callers come before their callees.
    pub(crate) fn visits(&self) -> &[Visit] {
        &self.visits
    }

    pub(crate) fn frame(&self, visit: &Visit) -> &'a Arc<Frame> {
        self.profile.stacks().frame(visit.frame)
    }

    pub(crate) fn process(&self, visit: &Visit) -> ProcessId {
        self.profile.stacks().process(visit.frame)
    }

    /// The weight of each key that `key` gives to some frame.
    pub(crate) fn weigh<K: Eq + Hash>(
        &self,
        mut key: impl FnMut(&Visit) -> Option<K>,
    ) -> impl Iterator<Item = (K, Weight)> {
        let mut sums: HashMap<K, Sum> = HashMap::default();
        for (position, visit) in self.visits.iter().enumerate() {
            if let Some(key) = key(visit) {
                sums.entry(key).or_default().add(visit, position, true);
            }
        }
        sums.into_iter().map(|(key, sum)| (key, sum.weight))
    }
}
