//! The code that one process has announced in one format.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::timeline::{Timeline, Version};
use crate::fact::Code;
use crate::model::Symbol;
use crate::units::{Address, Timestamp, Window};

/// The entry, its share of the tree, and what the allocator adds.
const ENTRY_BYTES: usize = 176;

/// Announced code, as the index holds it.
#[derive(Debug)]
pub(crate) struct Entry {
    pub code: Code,
    /// Made when the code is first sampled.
    pub symbol: OnceCell<Arc<Symbol>>,
    /// The time of the last sample whose name depended on it.
    last_needed: Cell<Timestamp>,
    /// Other code has been announced where it is.
    pub(super) is_reuse: Cell<bool>,
}

impl Version for Entry {
    fn born(&self) -> Window {
        self.code.born
    }

    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.code.name.len() + self.code.spans.as_deref().map_or(0, size_of_val)
    }
}

impl Entry {
    fn new(code: Code) -> Rc<Self> {
        Rc::new(Self {
            code,
            symbol: OnceCell::new(),
            last_needed: Cell::default(),
            is_reuse: Cell::default(),
        })
    }

    fn needed_at(&self, time: Timestamp) {
        self.last_needed.set(self.last_needed.get().max(time));
    }
}

/// What a layer knows of one address at one time.
#[derive(Clone, Debug)]
pub(super) enum Found {
    /// This code was there.
    Held(Rc<Entry>),
    /// Nothing had been announced there yet, and this is the first code that was.
    Upcoming(Rc<Entry>),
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
    timeline: Timeline<Entry>,
}

impl Layer {
    pub(super) fn len(&self) -> usize {
        self.timeline.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.timeline.bytes()
    }

    /// New code ends whatever it overlaps. The rest of the older code keeps its name, as runtimes
    /// patch the ends of blocks that go on running.
    pub(super) fn load(&mut self, code: Code) {
        let entry = Entry::new(code);
        entry
            .is_reuse
            .set(self.timeline.insert(entry.code.range(), Rc::clone(&entry)));
    }

    /// Ends what `code` overlaps, and remembers nothing more of it.
    pub(super) fn displace(&mut self, code: Code) {
        self.vacate(code, |_| true);
    }

    /// From `marker.born` on, leaves empty those parts of its range whose holder is `chosen`.
    fn vacate(&mut self, marker: Code, chosen: impl Fn(&Rc<Entry>) -> bool) {
        let time = marker.born.latest;
        let pieces = self.timeline.pieces(marker.range()).into_iter();
        let held = pieces.filter(|(_, history)| {
            super::timeline::split(history, time)
                .0
                .is_some_and(|holder| !holder.code.name.is_empty() && chosen(holder))
        });
        let ranges: Vec<_> = held.map(|(range, _)| range).collect();
        let marker = Entry::new(Code {
            name: Box::default(),
            spans: None,
            ..marker
        });
        for range in ranges {
            self.timeline.insert(range, Rc::clone(&marker));
        }
    }

    fn starting_at(&self, start: Address, time: Timestamp) -> Option<Rc<Entry>> {
        let holder = self.timeline.at(start, time).0?;
        (holder.code.start == start && !holder.code.name.is_empty()).then(|| Rc::clone(holder))
    }

    /// Moves the function that starts at `from`, and returns its old and new ranges.
    pub(super) fn relocate(
        &mut self,
        from: Address,
        to: Address,
        when: Window,
    ) -> Option<[Range<Address>; 2]> {
        let old = self.starting_at(from, when.latest)?;
        let moved = Code {
            start: to,
            born: when,
            ..old.code.clone()
        };
        let ranges = [old.code.range(), moved.range()];
        self.vacate(
            Code {
                born: when,
                ..old.code.clone()
            },
            |holder| Rc::ptr_eq(holder, &old),
        );
        self.load(moved);
        Some(ranges)
    }

    /// Gives the function that starts at `start` the debug record at `span`.
    pub(super) fn add_lines(
        &mut self,
        start: Address,
        when: Window,
        span: Range<u64>,
    ) -> Option<Range<Address>> {
        let mut code = self.starting_at(start, when.latest)?.code.clone();
        code.spans.as_mut()?.debug = span;
        let range = code.range();
        self.load(code);
        Some(range)
    }

    pub(super) fn find(&self, address: Address, time: Timestamp) -> Found {
        let (holder, later) = self.timeline.at(address, time);
        let Some(candidate) = holder.or(later.first()) else {
            return Found::Nothing;
        };
        candidate.needed_at(time.max(candidate.code.born.latest));
        // Lines that came in one late write have one time, so their order tells nothing.
        let is_rival = |other: &Entry| {
            other.code.born.may_precede(time)
                || holder.is_none() && other.code.born == candidate.code.born
        };
        if let Some(rival) = later
            .iter()
            .find(|other| is_rival(other) && other.code.name != candidate.code.name)
        {
            rival.needed_at(time);
            return Found::Uncertain;
        }
        match holder {
            _ if candidate.code.name.is_empty() => Found::Nothing,
            Some(_) => Found::Held(Rc::clone(candidate)),
            None => Found::Upcoming(Rc::clone(candidate)),
        }
    }

    pub(super) fn has_code_in(&self, range: Range<Address>) -> bool {
        self.timeline
            .pieces(range)
            .iter()
            .any(|(_, history)| !history.is_empty())
    }

    /// Each window in which what holds `address` changed.
    pub(super) fn changes(&self, address: Address) -> impl Iterator<Item = Window> {
        self.timeline
            .history(address)
            .iter()
            .map(|entry| entry.code.born)
    }

    pub(super) fn prune(&mut self, needs: &Needs<'_>) {
        self.timeline.prune(|entry, replaced| {
            let next_fork = needs
                .forks
                .partition_point(|&fork| fork < entry.code.born.earliest);
            replaced > needs.unnamed_from
                || entry.last_needed.get() > needs.open_from
                || needs
                    .forks
                    .get(next_fork)
                    .is_some_and(|&fork| fork < replaced)
        });
    }
}
