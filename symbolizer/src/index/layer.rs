//! The code that one process has announced in one format.

use std::ops::Range;

use super::store::{CodeRef, Slot, Store};
use super::timeline::{Timeline, VersionStore as _};
use super::uses::Uses;
use crate::index::Code;
use crate::units::{Address, Timestamp, Window};

/// What a layer knows of one address at one time.
#[derive(Clone, Copy, Debug)]
pub(super) enum Found<'a> {
    /// This code was there.
    Held(CodeRef<'a>),
    /// Nothing had been announced there yet, and this is the first code that was.
    Upcoming(CodeRef<'a>),
    /// The code there changed, perhaps before that time and perhaps after it.
    Uncertain,
    Nothing,
}

/// Which history is still of use.
pub(super) struct Needs<'a> {
    /// Samples from this time on have yet to be named.
    pub unnamed_from: Timestamp,
    /// Frames from this time on may still be corrected.
    pub open_from: Timestamp,
    /// Children inherit what was there at these times, which are sorted.
    pub forks: &'a [Timestamp],
}

#[derive(Debug, Default)]
pub(super) struct Layer {
    timeline: Timeline<Store>,
}

impl Layer {
    pub(super) fn len(&self) -> usize {
        self.timeline.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.timeline.store.bytes()
    }

    fn entry(&self, slot: &Slot) -> CodeRef<'_> {
        self.timeline.store.get(*slot)
    }

    /// New code ends whatever it overlaps. The rest of the older code keeps its name, as runtimes
    /// patch the ends of blocks that go on running.
    pub(super) fn load(&mut self, code: &Code) {
        self.put(code, [code.range()]);
    }

    fn put(&mut self, code: &Code, ranges: impl IntoIterator<Item = Range<Address>>) {
        let slot = self.timeline.store.add(code);
        for range in ranges {
            if self.timeline.insert(range, &slot) {
                self.timeline.store.note_reuse(slot);
            }
        }
        self.timeline.store.release(slot);
    }

    /// Whether the last code at all of `code`'s addresses has its name and its bounds.
    pub(super) fn holds(&self, code: &Code) -> bool {
        let [(_, [.., last])] = self.timeline.pieces(code.range())[..] else {
            return false;
        };
        let last = self.entry(last).code();
        (last.range(), &last.name) == (code.range(), &code.name)
    }

    /// Ends what `code` overlaps, and remembers nothing more of it.
    pub(super) fn displace(&mut self, code: Code) {
        self.vacate(code, |_| true);
    }

    /// From `marker.born` on, leaves empty those parts of its range whose holder is `chosen`.
    fn vacate(&mut self, marker: Code, chosen: impl Fn(CodeRef<'_>) -> bool) {
        let pieces = self.timeline.pieces(marker.range()).into_iter();
        let held = pieces.filter(|(_, history)| {
            let (holder, _) = self.timeline.split(history, marker.born.latest);
            let holder = holder.map(|slot| self.entry(slot));
            holder.is_some_and(|holder| holder.has_name() && chosen(holder))
        });
        let ranges: Vec<_> = held.map(|(range, _)| range).collect();
        let marker = Code {
            name: Box::default(),
            spans: None,
            ..marker
        };
        self.put(&marker, ranges);
    }

    fn starting_at(&self, start: Address, time: Timestamp) -> Option<CodeRef<'_>> {
        let holder = self.entry(self.timeline.at(start, time).0?);
        (holder.start() == start && holder.has_name()).then_some(holder)
    }

    /// Moves the function that starts at `from`, and returns its old and new ranges.
    pub(super) fn relocate(
        &mut self,
        from: Address,
        to: Address,
        when: Window,
    ) -> Option<[Range<Address>; 2]> {
        let entry = self.starting_at(from, when.latest)?;
        let (id, mut old) = (entry.id(), entry.code());
        old.born = when;
        let moved = Code {
            start: to,
            ..old.clone()
        };
        let ranges = [old.range(), moved.range()];
        self.vacate(old, |holder| holder.id() == id);
        self.load(&moved);
        Some(ranges)
    }

    /// Gives the function that starts at `start` the debug record at `span`.
    pub(super) fn add_lines(
        &mut self,
        start: Address,
        when: Window,
        span: Range<u64>,
    ) -> Option<Range<Address>> {
        let mut code = self.starting_at(start, when.latest)?.code();
        code.spans.as_mut()?.debug = span;
        self.load(&code);
        Some(code.range())
    }

    pub(super) fn find(&self, address: Address, time: Timestamp, uses: &mut Uses) -> Found<'_> {
        let (holder, later) = self.timeline.at(address, time);
        let Some(candidate) = holder.or(later.first()).map(|slot| self.entry(slot)) else {
            return Found::Nothing;
        };
        uses.note(candidate, time.max(candidate.born().latest));
        // Lines that came in one late write have one time, so their order tells nothing.
        let is_rival = |other: &CodeRef<'_>| {
            (other.born().may_precede(time) || holder.is_none() && other.born() == candidate.born())
                && other.name() != candidate.name()
        };
        if let Some(rival) = later.iter().map(|slot| self.entry(slot)).find(is_rival) {
            uses.note(rival, time);
            return Found::Uncertain;
        }
        match holder {
            _ if !candidate.has_name() => Found::Nothing,
            Some(_) => Found::Held(candidate),
            None => Found::Upcoming(candidate),
        }
    }

    /// The last code that was surely at `address` by `time`, and all that came after it.
    pub(super) fn since(
        &self,
        address: Address,
        time: Timestamp,
    ) -> impl Iterator<Item = CodeRef<'_>> {
        let (holder, later) = self.timeline.at(address, time);
        holder.into_iter().chain(later).map(|slot| self.entry(slot))
    }

    pub(super) fn has_code_in(&self, range: Range<Address>) -> bool {
        self.timeline
            .pieces(range)
            .iter()
            .any(|(_, history)| !history.is_empty())
    }

    /// Each window in which what holds `address` changed.
    pub(super) fn changes(&self, address: Address) -> impl Iterator<Item = Window> {
        self.timeline.changes(address)
    }

    pub(super) fn keep(&mut self, uses: &mut Uses) {
        self.timeline.store.keep(uses);
    }

    pub(super) fn prune(&mut self, needs: &Needs<'_>) {
        self.timeline.prune(|store, &slot, replaced| {
            let entry = store.get(slot);
            let next_fork = needs
                .forks
                .partition_point(|&fork| fork < entry.born().earliest);
            replaced > needs.unnamed_from
                || entry.last_needed() > needs.open_from
                || needs
                    .forks
                    .get(next_fork)
                    .is_some_and(|&fork| fork < replaced)
        });
    }
}
