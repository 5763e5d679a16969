//! The samples that pass a filter, weighed per distinct stack.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::groups::Groups;
use super::store::Bundle;
use super::visits::{Layout, weigh};
use super::{
    Event, Events, Filter, Frame, FrameId, GroupBy, GroupId, GroupRow, Measure, Profile, StackEnd,
    StackId, StoredSample, Thread, ThreadId, Unit, Visit, Weight,
};
use crate::units::{ProcessId, Timestamp};

#[derive(Clone, Copy)]
pub(crate) struct ThreadRow<'a> {
    id: ThreadId,
    pub thread: &'a Thread,
    pub samples: u64,
    pub weight: u64,
}

/// A part of a profile. Sums over it cost time per distinct stack, not per sample.
pub(crate) struct Selection<'a> {
    pub profile: &'a Profile,
    pub filter: Filter,
    pub measure: Measure,
    visits: Vec<Visit>,
    threads: Vec<ThreadRow<'a>>,
    groups: Groups<'a>,
    events: BTreeMap<Event, u64>,
    /// The number of samples of each stack that is not known to be whole.
    pub(super) unfinished: HashMap<(StackEnd, StackId), u64>,
    counted: OnceCell<Vec<Visit>>,
    /// By frame.
    seen: OnceCell<Vec<[Timestamp; 2]>>,
}

fn weight_in(unit: Unit, bundle: &Bundle) -> u64 {
    match unit {
        Unit::Samples => bundle.count,
        Unit::Nanoseconds | Unit::Periods => bundle.weight,
    }
}

impl Profile {
    fn unit(&self, filter: &Filter) -> Unit {
        let mut bundles = self.bundles(filter);
        let is_even = |first: Bundle| {
            bundles.all(|it| Some(it.weight) == it.count.checked_mul(first.first.weight))
        };
        match filter.events {
            Events::All => Unit::Samples,
            events if events.has_waits() => Unit::Nanoseconds,
            _ if self.bundles(filter).next().is_none_or(is_even) => Unit::Samples,
            _ => Unit::Periods,
        }
    }

    pub(crate) fn select(&self, filter: &Filter) -> Selection<'_> {
        let unit = self.unit(filter);
        let row = |id| ThreadRow {
            id,
            thread: self.thread(id),
            samples: 0,
            weight: 0,
        };
        let mut threads: Vec<_> = self.store().threads.ids().map(row).collect();
        let (mut unfinished, mut events) = (HashMap::default(), BTreeMap::new());
        let mut true_weight = 0;
        for bundle in self.bundles(filter) {
            let (first, weight) = (bundle.first, weight_in(unit, &bundle));
            threads[first.thread.index()].samples += bundle.count;
            threads[first.thread.index()].weight += weight;
            *events.entry(first.event).or_default() += weight;
            true_weight += bundle.weight;
            if first.end != StackEnd::Root {
                *unfinished.entry((first.end, first.stack)).or_default() += bundle.count;
            }
        }
        threads.retain(|row| row.samples > 0);
        threads.sort_by_key(|row| (Reverse(row.weight), row.thread.tid));
        let by = filter.group_by.unwrap_or_default();
        let groups = Groups::new(self, by, threads.iter().map(|row| (row.id, row.weight)));
        let samples = threads.iter().map(|row| row.samples).sum::<u64>() as f64;
        let total = events.values().sum::<u64>().max(1) as f64;
        let counter = match filter.events.single(self.run()) {
            Some(Event::Counter(at)) => self.run().counter(at),
            _ => None,
        };
        let seconds = match counter {
            Some(it) if it.frequency > 0 => Some(samples / f64::from(it.frequency)),
            Some(it) if !it.is_clock() => None,
            _ => Some(true_weight as f64 / 1e9),
        };
        Selection {
            profile: self,
            filter: filter.clone(),
            measure: Measure {
                unit,
                samples: samples / total,
                seconds: seconds.map(|seconds| seconds / total),
            },
            visits: self.visits(unit, filter, &groups),
            threads,
            groups,
            events,
            unfinished,
            counted: OnceCell::new(),
            seen: OnceCell::new(),
        }
    }

    fn visits(&self, unit: Unit, filter: &Filter, groups: &Groups) -> Vec<Visit> {
        let samples = self.bundles(filter).map(|it| {
            let group = groups.of_thread[it.first.thread.index()];
            (it.first.stack, group, weight_in(unit, &it))
        });
        let mut layout = Layout::new(self.stacks());
        // No two processes share a stack, but their threads do.
        if filter.group_by == Some(GroupBy::Thread) {
            let mut samples: Vec<_> = samples.collect();
            samples.sort_unstable_by_key(|&(_, group, _)| group);
            for of_thread in samples.chunk_by(|one, next| one.1 == next.1) {
                layout.add(of_thread.iter().copied());
            }
        } else {
            layout.add(samples);
        }
        layout.visits
    }
}

impl<'a> Selection<'a> {
    /// The visits, if each sample weighs one. What a profile lacks is told in those.
    pub(super) fn counted(&self) -> &[Visit] {
        let count = || {
            self.profile
                .visits(Unit::Samples, &self.filter, &self.groups)
        };
        match self.measure.unit {
            Unit::Samples => &self.visits,
            Unit::Nanoseconds | Unit::Periods => self.counted.get_or_init(count),
        }
    }

    /// The part of the run that the filter lets through.
    pub(crate) fn span(&self) -> Range<Timestamp> {
        let (from, to) = self.filter.times().into_inner();
        from.max(self.profile.run().started)..(to + Duration::from_nanos(1)).min(self.profile.end())
    }

    /// How much of [`Self::span`] was recorded.
    pub(crate) fn length(&self) -> Duration {
        self.profile.recorded_within(&self.span())
    }

    /// The weight of all its samples.
    pub(crate) fn total(&self) -> u64 {
        self.threads.iter().map(|row| row.weight).sum()
    }

    pub(crate) fn sample_count(&self) -> u64 {
        self.threads.iter().map(|row| row.samples).sum()
    }

    /// The weight of one event's samples.
    pub(crate) fn weight_of(&self, event: Event) -> u64 {
        self.events.get(&event).copied().unwrap_or(0)
    }

    /// The samples that still have their own times, each with its weight in this selection's unit.
    pub(crate) fn samples(&self) -> impl Iterator<Item = (StoredSample, u64)> + use<'a> {
        let (samples, unit) = (self.profile.samples(&self.filter), self.measure.unit);
        samples.map(move |stored| (stored, weight_in(unit, &stored.into())))
    }

    /// Busiest first.
    pub(crate) fn threads(&self) -> &[ThreadRow<'a>] {
        &self.threads
    }

    /// By id.
    pub(crate) fn groups(&self) -> &[GroupRow<'a>] {
        &self.groups.rows
    }

    /// `thread` must have samples here.
    pub(crate) fn group_of(&self, thread: ThreadId) -> GroupId {
        self.groups.of_thread[thread.index()]
    }

    /// Depth first: each is followed by all its callees.
    pub(crate) fn visits(&self) -> &[Visit] {
        &self.visits
    }

    pub(crate) fn frame(&self, visit: &Visit) -> &'a Arc<Frame> {
        self.profile.stacks().frame(visit.frame)
    }

    pub(crate) fn process(&self, visit: &Visit) -> ProcessId {
        self.profile.stacks().process(visit.frame)
    }

    /// When a visit's frame was first and last on a selected stack.
    pub(crate) fn seen(&self, frame: FrameId) -> RangeInclusive<Timestamp> {
        let [first, last] = self.seen.get_or_init(|| self.times_of_frames())[frame.index()];
        first..=last
    }

    fn times_of_frames(&self) -> Vec<[Timestamp; 2]> {
        const UNSEEN: [Timestamp; 2] = [Timestamp::NEVER, Timestamp::ORIGIN];
        let widen = |span: &mut [Timestamp; 2], [first, last]: [Timestamp; 2]| {
            *span = [span[0].min(first), span[1].max(last)];
        };
        let stacks = self.profile.stacks();
        let mut of_stacks = vec![UNSEEN; stacks.ids().len()];
        let mut of_frames = vec![UNSEEN; stacks.frame_ids().len()];
        for Bundle { first, last, .. } in self.profile.bundles(&self.filter) {
            widen(&mut of_stacks[first.stack.index()], [first.time, last]);
        }
        for id in stacks.ids().rev() {
            let span = of_stacks[id.index()];
            widen(&mut of_frames[stacks.leaf(id).index()], span);
            if let Some(caller) = stacks.caller(id) {
                widen(&mut of_stacks[caller.index()], span);
            }
        }
        of_frames
    }

    /// The weight of each key that `key` gives to some frame.
    pub(crate) fn weigh<K: Eq + Hash>(
        &self,
        key: impl FnMut(&Visit) -> Option<K>,
    ) -> impl Iterator<Item = (K, Weight)> {
        weigh(&self.visits, key)
    }
}
