//! An interval tree with history: for each address, everything that has held it, in time order.
//!
//! The tree's nodes are disjoint segments. Adding a range splits the segments at its two ends, so
//! a look-up is one descent and one binary search, and versions may be added in any time order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashSet;
use smallvec::{SmallVec, smallvec};

use crate::units::{Address, Timestamp, Window};

pub(super) trait Version {
    fn born(&self) -> Window;
    /// About how much memory it takes.
    fn bytes(&self) -> usize;
}

#[derive(Debug)]
struct Segment<T> {
    end: Address,
    /// Ordered by the latest time of birth, and then by arrival. Never empty.
    versions: SmallVec<[Rc<T>; 2]>,
}

#[derive(Debug)]
pub(super) struct Timeline<T> {
    segments: BTreeMap<Address, Segment<T>>,
    /// The starts of the segments that have more than one version.
    with_history: HashSet<Address>,
    bytes: usize,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self {
            segments: BTreeMap::new(),
            with_history: HashSet::default(),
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

    /// Everything that has held `address`, oldest first.
    pub(super) fn history(&self, address: Address) -> &[Rc<T>] {
        match self.segments.range(..=address).next_back() {
            Some((_, segment)) if address < segment.end => &segment.versions,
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
            pieces.push((start.max(range.start)..next, &segment.versions[..]));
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
        match self.segments.range_mut(..range.end).next_back() {
            Some((&start, segment)) if start == range.start && segment.end == range.end => {
                self.bytes += version.bytes();
                self.with_history.insert(start);
                segment.add(version);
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
            self.with_history.insert(start);
            segment.add(Rc::clone(&version));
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
        self.segments.insert(
            gap.start,
            Segment {
                end: gap.end,
                versions: smallvec![version],
            },
        );
    }

    fn split_at(&mut self, address: Address) {
        if let Some((_, segment)) = self.segments.range_mut(..address).next_back()
            && segment.end > address
        {
            let upper = Segment {
                end: std::mem::replace(&mut segment.end, address),
                versions: segment.versions.clone(),
            };
            self.bytes += upper
                .versions
                .iter()
                .map(|version| version.bytes())
                .sum::<usize>();
            if upper.versions.len() > 1 {
                self.with_history.insert(address);
            }
            self.segments.insert(address, upper);
        }
    }

    /// Drops each replaced version for which `is_needed(version, time of its replacement)` is false.
    pub(super) fn prune(&mut self, is_needed: impl Fn(&T, Timestamp) -> bool) {
        let mut settled = Vec::new();
        for &start in &self.with_history {
            let Some(segment) = self.segments.get_mut(&start) else {
                continue;
            };
            let mut versions = std::mem::take(&mut segment.versions).into_iter().peekable();
            while let Some(version) = versions.next() {
                if versions
                    .peek()
                    .is_none_or(|next| is_needed(&version, next.born().latest))
                {
                    segment.versions.push(version);
                } else {
                    self.bytes -= version.bytes();
                }
            }
            if segment.versions.len() == 1 {
                settled.push(start);
            }
        }
        settled.sort_unstable();
        for start in settled.into_iter().rev() {
            self.with_history.remove(&start);
            if let Some(end) = self.segments.get(&start).map(|segment| segment.end) {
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
            && let ([one], [other]) = (&lower.versions[..], &upper.versions[..])
            && Rc::ptr_eq(one, other)
        {
            self.bytes -= one.bytes();
            lower.end = upper.end;
            self.segments.remove(&address);
        }
    }
}

impl<T: Version> Segment<T> {
    fn add(&mut self, version: Rc<T>) {
        let time = version.born().latest;
        let later = self
            .versions
            .iter()
            .rev()
            .take_while(|other| other.born().latest > time)
            .count();
        self.versions.insert(self.versions.len() - later, version);
    }
}

/// The last version in `history` that was surely born by `time`, and all those after it.
pub(super) fn split<T: Version>(history: &[Rc<T>], time: Timestamp) -> (Option<&Rc<T>>, &[Rc<T>]) {
    let (past, future) =
        history.split_at(history.partition_point(|version| version.born().latest <= time));
    (past.last(), future)
}
