//! An interval tree with history: for each address, everything that has held it, in time order.
//!
//! The tree's nodes are disjoint segments. Adding a range splits the segments at its two ends, so
//! a look-up is one descent and one binary search, and versions may be added in any time order.

use std::fmt::Debug;
use std::ops::Range;

use foldhash::HashMap;

use super::sorted::Sorted;
use crate::units::{Address, Timestamp, Window};

/// Keeps what the tree's versions stand for, for as long as a segment holds them.
pub(super) trait VersionStore {
    type Version: Debug;

    fn born(&self, version: &Self::Version) -> Window;
    fn is_same(one: &Self::Version, other: &Self::Version) -> bool;
    fn hold(&mut self, version: &Self::Version) -> Self::Version;
    fn release(&mut self, version: Self::Version);
}

#[derive(Debug)]
struct Segment<V> {
    end: Address,
    /// Its one version. Most have no more, and the tree stays small. `None` if it has several.
    only: Option<V>,
}

#[derive(Debug)]
pub(super) struct Timeline<K: VersionStore> {
    pub store: K,
    segments: Sorted<Segment<K::Version>>,
    /// The versions of each segment that has several, by its start. They are ordered by the latest
    /// time of birth, and then by arrival.
    histories: HashMap<Address, Vec<K::Version>>,
}

impl<K: VersionStore + Default> Default for Timeline<K> {
    fn default() -> Self {
        Self {
            store: K::default(),
            segments: Sorted::default(),
            histories: HashMap::default(),
        }
    }
}

impl<V: Debug, K: VersionStore<Version = V>> Timeline<K> {
    /// The number of distinct ranges.
    pub(super) fn len(&self) -> usize {
        self.segments.len()
    }

    fn versions<'a>(&'a self, start: Address, segment: &'a Segment<V>) -> &'a [V] {
        match &segment.only {
            Some(only) => std::slice::from_ref(only),
            None => self.histories.get(&start).map_or(&[], Vec::as_slice),
        }
    }

    /// Everything that has held `address`, oldest first.
    fn history(&self, address: Address) -> &[V] {
        match self.segments.floor(address) {
            Some((start, segment)) if address < segment.end => self.versions(start, segment),
            _ => &[],
        }
    }

    /// Each window in which what holds `address` changed.
    pub(super) fn changes<'a>(&'a self, address: Address) -> impl Iterator<Item = Window>
    where
        V: 'a,
    {
        let history = self.history(address).iter();
        history.map(|version| self.store.born(version))
    }

    /// The last version at `address` that was surely born by `time`, and all those after it.
    pub(super) fn at(&self, address: Address, time: Timestamp) -> (Option<&V>, &[V]) {
        self.split(self.history(address), time)
    }

    /// The same, in a history that is at hand.
    pub(super) fn split<'a>(&self, history: &'a [V], time: Timestamp) -> (Option<&'a V>, &'a [V]) {
        let is_past = |version: &V| self.store.born(version).latest <= time;
        let (past, future) = history.split_at(history.partition_point(is_past));
        (past.last(), future)
    }

    /// `range` cut into consecutive pieces, each with one history. Gaps have an empty one.
    pub(super) fn pieces(&self, range: Range<Address>) -> Vec<(Range<Address>, &[V])> {
        let (mut pieces, mut next) = (Vec::new(), range.start);
        if range.is_empty() {
            return pieces;
        }
        let nearby = self
            .segments
            .iter_from(range.start)
            .take_while(|&(start, _)| start < range.end);
        for (start, segment) in nearby.filter(|(_, segment)| segment.end > range.start) {
            if next < start {
                pieces.push((next..start, &[][..]));
            }
            next = segment.end.min(range.end);
            pieces.push((start.max(range.start)..next, self.versions(start, segment)));
        }
        if next < range.end {
            pieces.push((next..range.end, &[][..]));
        }
        pieces
    }

    /// Adds a version, and says whether it overlaps another.
    pub(super) fn insert(&mut self, range: Range<Address>, version: &V) -> bool {
        if range.is_empty() {
            return false;
        }
        // New code most often goes to fresh memory, or takes the very place of old code.
        match self.segments.floor(Address(range.end.0 - 1)) {
            Some((start, segment)) if start == range.start && segment.end == range.end => {
                self.stack(start, version);
                return true;
            }
            Some((_, segment)) if segment.end > range.start => {}
            _ => {
                self.fill(range, version);
                return false;
            }
        }
        self.split_at(range.start);
        self.split_at(range.end);
        let pieces = self
            .pieces(range)
            .into_iter()
            .map(|(piece, history)| (piece, history.is_empty()));
        for (piece, is_gap) in pieces.collect::<Vec<_>>() {
            match is_gap {
                true => self.fill(piece, version),
                false => self.stack(piece.start, version),
            }
        }
        true
    }

    fn fill(&mut self, gap: Range<Address>, version: &V) {
        let (end, only) = (gap.end, Some(self.store.hold(version)));
        self.segments.insert(gap.start, Segment { end, only });
    }

    /// Adds a version to the segment that begins at `start`.
    fn stack(&mut self, start: Address, version: &V) {
        let segment = self.segments.floor_mut(start);
        let history = self.histories.entry(start).or_default();
        history.extend(segment.and_then(|(_, segment)| segment.only.take()));
        let time = self.store.born(version).latest;
        let is_later = |other: &&V| self.store.born(other).latest > time;
        let later = history.iter().rev().take_while(is_later).count();
        history.insert(history.len() - later, self.store.hold(version));
    }

    fn split_at(&mut self, address: Address) {
        if let Some((start, segment)) = self.segments.floor_mut(address)
            && start < address
            && address < segment.end
        {
            let mut hold = |version| self.store.hold(version);
            let upper = Segment {
                end: std::mem::replace(&mut segment.end, address),
                only: segment.only.as_ref().map(&mut hold),
            };
            if let Some(history) = self.histories.get(&start) {
                let history = history.iter().map(hold).collect();
                self.histories.insert(address, history);
            }
            self.segments.insert(address, upper);
        }
    }

    /// Drops each replaced version for which `is_needed(.., the time of its replacement)` is false.
    pub(super) fn prune(&mut self, is_needed: impl Fn(&K, &V, Timestamp) -> bool) {
        let store = &mut self.store;
        let is_settled = |_: &Address, history: &mut Vec<V>| {
            let mut kept = 0;
            for at in 0..history.len() {
                let replaced = history.get(at + 1).map(|next| store.born(next).latest);
                if replaced.is_none_or(|time| is_needed(store, &history[at], time)) {
                    history.swap(kept, at);
                    kept += 1;
                }
            }
            history
                .drain(kept..)
                .for_each(|version| store.release(version));
            history.shrink_to(2 * kept);
            kept == 1
        };
        let settled: Vec<_> = self.histories.extract_if(is_settled).collect();
        self.histories.shrink_to(2 * self.histories.len());
        for (start, mut history) in settled {
            if let Some((_, segment)) = self.segments.floor_mut(start) {
                segment.only = history.pop();
                let end = segment.end;
                self.join_at(end);
                self.join_at(start);
            }
        }
    }

    /// Undoes a split that no longer separates anything.
    fn join_at(&mut self, address: Address) {
        let below = Address(address.0.wrapping_sub(1));
        if let (Some((_, lower)), Some((start, upper))) =
            (self.segments.floor(below), self.segments.floor(address))
            && (start, lower.end) == (address, address)
            && let (Some(one), Some(other)) = (&lower.only, &upper.only)
            && K::is_same(one, other)
            && let Some(Segment { end, only }) = self.segments.remove(address)
            && let Some((_, lower)) = self.segments.floor_mut(below)
        {
            lower.end = end;
            only.into_iter().for_each(|it| self.store.release(it));
        }
    }
}
