//! An interval tree with history: for each address, everything that has held it, in time order.
//!
//! The tree's nodes are disjoint segments. Adding a range splits the segments at its two ends, so
//! a look-up is one descent and one binary search, and versions may be added in any time order.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use super::sorted::Sorted;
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
    segments: Sorted<Segment<T>>,
    /// The versions of each segment that has several, by its start. They are ordered by the latest
    /// time of birth, and then by arrival.
    histories: HashMap<Address, Vec<Rc<T>>>,

    bytes: usize,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self {
            segments: Sorted::default(),
            histories: HashMap::default(),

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
        match self.segments.floor(address) {
            Some((start, segment)) if address < segment.end => self.versions(start, segment),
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
    pub(super) fn insert(&mut self, range: Range<Address>, version: Rc<T>) -> bool {
        if range.is_empty() {
            return false;
        }
        // New code most often goes to fresh memory, or takes the very place of old code.
        match self.segments.floor_mut(Address(range.end.0 - 1)) {
            Some((start, segment)) if start == range.start && segment.end == range.end => {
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
        let pieces = self
            .pieces(range)
            .into_iter()
            .map(|(piece, history)| (piece, history.is_empty()));
        for (piece, is_gap) in pieces.collect::<Vec<_>>() {
            match self.segments.floor_mut(piece.start).filter(|_| !is_gap) {
                Some((start, segment)) => {
                    self.bytes += version.bytes();
                    segment.add(
                        self.histories.entry(start).or_default(),
                        Rc::clone(&version),
                    );
                }
                None => self.fill(piece, Rc::clone(&version)),
            }
        }
        true
    }

    fn fill(&mut self, gap: Range<Address>, version: Rc<T>) {
        self.bytes += version.bytes();

        self.segments.insert(
            gap.start,
            Segment {
                end: gap.end,
                only: Some(version),
            },
        );
    }

    fn split_at(&mut self, address: Address) {
        if let Some((start, segment)) = self.segments.floor_mut(address)
            && start < address
            && address < segment.end
        {
            let upper = Segment {
                end: std::mem::replace(&mut segment.end, address),
                only: segment.only.clone(),
            };
            if let Some(history) = self.histories.get(&start).cloned() {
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
        if let Some((start, upper)) = self.segments.floor(address)
            && let (Some(one), end) = (upper.only.clone(), upper.end)
            && let Some((_, lower)) = address
                .0
                .checked_sub(1)
                .and_then(|below| self.segments.floor_mut(Address(below)))
            && (start, lower.end) == (address, address)
            && lower
                .only
                .as_ref()
                .is_some_and(|other| Rc::ptr_eq(&one, other))
        {
            self.bytes -= one.bytes();
            lower.end = end;
            self.segments.remove(address);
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
