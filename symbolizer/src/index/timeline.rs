//! An interval tree with history: for each address, everything that has held it, in time order.
//!
//! The tree's nodes are disjoint segments. Adding a range splits the segments at its two ends, so
//! a look-up is one descent and one binary search, and versions may be added in any time order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use crate::units::{Address, Timestamp, Window};

pub(super) trait Version {
    fn born(&self) -> Window;
    /// About how much memory it takes.
    fn bytes(&self) -> usize;
}

#[derive(Debug)]
struct Segment<T> {
    end: Address,
    /// Its one version. Most have no more, and the tree stays small. `None` if it has several.
    only: Option<Rc<T>>,
}

#[derive(Debug)]
pub(super) struct Timeline<T> {
    segments: BTreeMap<Address, Segment<T>>,
    /// The versions of each segment that has several, by its start. They are ordered by the latest
    /// time of birth, and then by arrival.
    histories: HashMap<Address, Vec<Rc<T>>>,
    /// No segment ends above this.
    top: Address,
    bytes: usize,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self {
            segments: BTreeMap::new(),
            histories: HashMap::default(),
            top: Address(0),
            bytes: 0,
        }
    }
}

impl<T: Version> Timeline<T> {
    /// The number of distinct ranges.
    pub(super) fn len(&self) -> usize {
        self.segments.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    fn versions<'a>(&'a self, start: Address, segment: &'a Segment<T>) -> &'a [Rc<T>] {
        match &segment.only {
            Some(only) => std::slice::from_ref(only),
            None => self.histories.get(&start).map_or(&[], Vec::as_slice),
        }
    }

    /// Everything that has held `address`, oldest first.
    pub(super) fn history(&self, address: Address) -> &[Rc<T>] {
        match self.segments.range(..=address).next_back() {
            Some((&start, segment)) if address < segment.end => self.versions(start, segment),
            _ => &[],
        }
    }

    /// The last version that was surely born by `time`, and all those after it.
    pub(super) fn at(&self, address: Address, time: Timestamp) -> (Option<&Rc<T>>, &[Rc<T>]) {
        split(self.history(address), time)
    }

    /// `range` cut into consecutive pieces, each with one history. Gaps have an empty one.
    pub(super) fn pieces(&self, range: Range<Address>) -> Vec<(Range<Address>, &[Rc<T>])> {
        let (mut pieces, mut next) = (Vec::new(), range.start);
        if range.is_empty() {
            return pieces;
        }
        let first = self
            .segments
            .range(..=range.start)
            .next_back()
            .map_or(range.start, |(&start, _)| start);
        for (&start, segment) in self
            .segments
            .range(first..range.end)
            .filter(|(_, segment)| segment.end > range.start)
        {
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
    pub(super) fn insert(&mut self, range: Range<Address>, version: Rc<T>) -> bool {
        if range.is_empty() {
            return false;
        }
        // New code most often goes to fresh memory, or takes the very place of old code.
        let below =
            (range.start < self.top).then(|| self.segments.range_mut(..range.end).next_back());
        match below.flatten() {
            Some((&start, segment)) if start == range.start && segment.end == range.end => {
                self.bytes += version.bytes();
                segment.add(self.histories.entry(start).or_default(), version);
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
        let (mut gaps, mut next) = (Vec::new(), range.start);
        for (&start, segment) in self.segments.range_mut(range.clone()) {
            gaps.push(next..start);
            next = segment.end;
            self.bytes += version.bytes();
            segment.add(
                self.histories.entry(start).or_default(),
                Rc::clone(&version),
            );
        }
        for gap in gaps
            .into_iter()
            .chain(Some(next..range.end))
            .filter(|gap| !gap.is_empty())
        {
            self.fill(gap, Rc::clone(&version));
        }
        true
    }

    fn fill(&mut self, gap: Range<Address>, version: Rc<T>) {
        self.bytes += version.bytes();
        self.top = self.top.max(gap.end);
        self.segments.insert(
            gap.start,
            Segment {
                end: gap.end,
                only: Some(version),
            },
        );
    }

    fn split_at(&mut self, address: Address) {
        if let Some((start, segment)) = self.segments.range_mut(..address).next_back()
            && segment.end > address
        {
            let upper = Segment {
                end: std::mem::replace(&mut segment.end, address),
                only: segment.only.clone(),
            };
            if let Some(history) = self.histories.get(start).cloned() {
                self.histories.insert(address, history);
            }
            self.bytes += self
                .versions(address, &upper)
                .iter()
                .map(|version| version.bytes())
                .sum::<usize>();
            self.segments.insert(address, upper);
        }
    }

    /// Drops each replaced version for which `is_needed(version, time of its replacement)` is false.
    pub(super) fn prune(&mut self, is_needed: impl Fn(&T, Timestamp) -> bool) {
        let is_settled = |_: &Address, history: &mut Vec<Rc<T>>| {
            let mut kept = 0;
            for at in 0..history.len() {
                if history
                    .get(at + 1)
                    .is_none_or(|next| is_needed(&history[at], next.born().latest))
                {
                    history.swap(kept, at);
                    kept += 1;
                }
            }
            self.bytes -= history
                .drain(kept..)
                .map(|version| version.bytes())
                .sum::<usize>();
            history.shrink_to(2 * kept);
            kept == 1
        };
        let settled: Vec<_> = self.histories.extract_if(is_settled).collect();
        self.histories.shrink_to(2 * self.histories.len());
        for (start, mut history) in settled {
            if let Some(segment) = self.segments.get_mut(&start) {
                segment.only = history.pop();
                let end = segment.end;
                self.join_at(end);
                self.join_at(start);
            }
        }
    }

    /// Undoes a split that no longer separates anything.
    fn join_at(&mut self, address: Address) {
        let mut pair = self.segments.range_mut(..=address).rev();
        if let (Some((&start, upper)), Some((_, lower))) = (pair.next(), pair.next())
            && (start, lower.end) == (address, address)
            && let (Some(one), Some(other)) = (&lower.only, &upper.only)
            && Rc::ptr_eq(one, other)
        {
            self.bytes -= one.bytes();
            lower.end = upper.end;
            self.segments.remove(&address);
        }
    }
}

impl<T: Version> Segment<T> {
    fn add(&mut self, history: &mut Vec<Rc<T>>, version: Rc<T>) {
        history.extend(self.only.take());
        let time = version.born().latest;
        let later = history
            .iter()
            .rev()
            .take_while(|other| other.born().latest > time)
            .count();
        history.insert(history.len() - later, version);
    }
}

/// The last version in `history` that was surely born by `time`, and all those after it.
pub(super) fn split<T: Version>(history: &[Rc<T>], time: Timestamp) -> (Option<&Rc<T>>, &[Rc<T>]) {
    let (past, future) =
        history.split_at(history.partition_point(|version| version.born().latest <= time));
    (past.last(), future)
}
