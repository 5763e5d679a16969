//! One process's executable mappings over time. The kernel reports no munmap, so a mapping lasts
//! until another covers it.

use std::ops::Range;
use std::rc::Rc;

use super::timeline::{Timeline, VersionStore};
use crate::index::{Backing, Mapping, Scan};
use crate::units::{Address, Timestamp, Window};

#[derive(Debug)]
pub(crate) struct MappingEntry {
    pub mapping: Mapping,
    born: Window,
    /// It was surely there by this time, so code announced since lies in it.
    present_by: Timestamp,
    /// Code announced before this time lay in other memory, which this has replaced.
    pub(super) ends_code_before: Timestamp,
}

impl MappingEntry {
    /// Whether a new report of what seems to be the same file must take this one's place.
    fn is_outdated_by(&self, new: &Mapping) -> bool {
        match new.backing {
            // It may be an mprotect. But after `cp new.so plugin.so`, a second dlopen has the same
            // inode and address too. Only opening the file tells.
            Backing::Unopened => self.mapping.is_native() && !new.is_vdso(),
            Backing::Binary(_) => self.mapping.backing != new.backing,
            Backing::Other | Backing::Unreadable => self.mapping.backing == Backing::Unopened,
        }
    }

    /// Whether code that was announced in `born` can be in this mapping.
    pub(super) fn can_hold(&self, born: Window) -> bool {
        // A jitdump names some methods of a .NET assembly that its own tables do not.
        let is_assembly =
            (self.mapping.binary()).is_some_and(|it| it.layout.ready_to_run.is_some());
        if self.mapping.is_native() && !self.mapping.is_program && !is_assembly {
            // A library may have been put where freed JIT memory was.
            return born.latest >= self.present_by;
        }
        born.latest >= self.ends_code_before
    }
}

/// A forked child shares its parent's entries.
#[derive(Debug, Default)]
struct Shared;

impl VersionStore for Shared {
    type Version = Rc<MappingEntry>;

    fn born(&self, entry: &Rc<MappingEntry>) -> Window {
        entry.born
    }

    fn is_same(one: &Rc<MappingEntry>, other: &Rc<MappingEntry>) -> bool {
        Rc::ptr_eq(one, other)
    }

    fn hold(&mut self, entry: &Rc<MappingEntry>) -> Rc<MappingEntry> {
        Rc::clone(entry)
    }

    fn release(&mut self, _: Rc<MappingEntry>) {}
}

/// Two different mappings may each have been there.
pub(super) struct Uncertain;

#[derive(Debug, Default)]
pub(super) struct Mappings {
    timeline: Timeline<Shared>,
    pub has_shared: bool,
}

impl Mappings {
    /// A copy of what is mapped now, for a forked child.
    pub(super) fn inherit(&self) -> Self {
        let mut child = Self {
            has_shared: self.has_shared,
            ..Self::default()
        };
        for (range, history) in self.timeline.pieces(Address::EVERYWHERE) {
            if let Some(current) = history.last() {
                child.timeline.insert(range, current);
            }
        }
        child
    }

    /// Gives a child that was forked at `forked` the mappings that a later scan has found in its parent.
    /// What the parent has mapped since the fork came with events, and so has a date.
    pub(super) fn inherit_undated(&mut self, parent: &Self, forked: Timestamp) {
        self.has_shared |= parent.has_shared;
        for (range, history) in parent.timeline.pieces(Address::EVERYWHERE) {
            let is_undated = |entry: &&Rc<MappingEntry>| entry.born == Window::UNDATED;
            let Some(entry) = history.first().filter(is_undated) else {
                continue;
            };
            let pieces = self.timeline.pieces(range).into_iter();
            let holes =
                pieces.filter(|(_, own)| own.first().is_none_or(|own| own.born.earliest >= forked));
            for hole in holes.map(|(hole, _)| hole).collect::<Vec<_>>() {
                self.timeline.insert(hole, entry);
            }
        }
    }

    /// The ranges that are now mapped shared.
    pub(super) fn shared_ranges(&self) -> impl Iterator<Item = Range<Address>> {
        let pieces = self.timeline.pieces(Address::EVERYWHERE).into_iter();
        pieces.filter_map(|(range, history)| history.last()?.mapping.region.shared.then_some(range))
    }

    pub(super) fn map(&mut self, time: Timestamp, mapping: &Mapping) {
        self.add(mapping, time, |_| Window::at(time));
    }

    /// Says what the mapping that was reported at `time` has turned out to be.
    pub(super) fn settle(&mut self, time: Timestamp, mapping: &Mapping) {
        let pieces = self.timeline.pieces(mapping.region.range.clone());
        let settled = pieces.into_iter().filter_map(|(range, history)| {
            let reported = self.timeline.split(history, time).0?;
            let is_news = match reported.mapping.backing {
                Backing::Unopened => true,
                // Only text that a program has moved turns other memory into a binary.
                Backing::Other => mapping.binary().is_some(),
                _ => false,
            };
            let entry = MappingEntry {
                mapping: mapping.clone(),
                born: Window::at(time),
                ..**reported
            };
            is_news.then(|| (range, Rc::new(entry)))
        });
        for (range, entry) in settled.collect::<Vec<_>>() {
            self.timeline.insert(range, &entry);
        }
    }

    /// Adds what a scan of /proc shows and events have not.
    pub(super) fn merge(&mut self, scan: &Scan) {
        let changed = Window::between(scan.lost_since.unwrap_or(scan.read_at), scan.read_at);
        for mapping in &scan.mappings {
            self.add(mapping, scan.read_at, |replaces| {
                if replaces { changed } else { Window::UNDATED }
            });
        }
    }

    /// `born` is told whether there is an older mapping beneath.
    fn add(&mut self, mapping: &Mapping, seen: Timestamp, born: impl Fn(bool) -> Window) {
        self.has_shared |= mapping.region.shared && mapping.may_be_binary();
        let mut added = Vec::new();
        for (range, history) in self.timeline.pieces(mapping.region.range.clone()) {
            let (below, later) = self.timeline.split(history, seen);
            if let Some(below) = below.filter(|below| below.mapping.has_same_backing(mapping)) {
                if below.is_outdated_by(mapping) {
                    added.push((
                        range,
                        MappingEntry {
                            mapping: mapping.clone(),
                            born: born(true),
                            ..**below
                        },
                    ));
                }
                continue;
            }
            let ends_code_before = match below {
                // A JIT may announce code before it makes the memory executable, so only code from
                // before the file beneath is known to be gone.
                Some(below) if mapping.is_anonymous() => {
                    below.born.earliest.max(below.ends_code_before)
                }
                Some(_) => born(true).earliest,
                None => Timestamp::ORIGIN,
            };
            if later
                .first()
                .is_none_or(|next| !next.mapping.has_same_backing(mapping))
            {
                let born = born(below.is_some());
                added.push((
                    range,
                    MappingEntry {
                        mapping: mapping.clone(),
                        born,
                        present_by: seen,
                        ends_code_before,
                    },
                ));
            }
        }
        for (range, entry) in added {
            self.timeline.insert(range, &Rc::new(entry));
        }
    }

    pub(super) fn at(
        &self,
        address: Address,
        time: Timestamp,
    ) -> Result<Option<&Rc<MappingEntry>>, Uncertain> {
        let (current, later) = self.timeline.at(address, time);
        if later.iter().any(|next| next.born.may_precede(time)) {
            Err(Uncertain)
        } else {
            Ok(current)
        }
    }

    pub(super) fn changes(&self, address: Address) -> impl Iterator<Item = Window> {
        self.timeline.changes(address)
    }

    pub(super) fn prune(&mut self, needed_from: Timestamp) {
        self.timeline.prune(|_, _, replaced| replaced > needed_from);
    }
}
