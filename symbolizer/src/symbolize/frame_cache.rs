//! Remembers which name each sampled address was given and when, so that a late record can correct
//! the samples that it covers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::index::{Identity, Resolution};
use crate::profile::{CodeKind, Frame, Reason};
use crate::units::{Address, Timestamp};

/// How long after its last sample a named frame can still be corrected.
const OPEN_FOR: Duration = Duration::from_secs(600);
/// A process with more bindings than this has the older half closed early.
const MAX_BINDINGS: usize = 50_000;
/// JIT frames with no name stay open for the whole run, up to this many addresses.
const MAX_NAMELESS: usize = 500_000;

/// What the index said, or `None` if the process's files had not been read that far.
pub(super) type Answer<'a> = Option<Resolution<'a>>;

/// The frame that an address was given in all its samples from `first` to `last`.
#[derive(Clone)]
struct Binding {
    first: Timestamp,
    last: Timestamp,
    answer: Option<Identity>,
    frame: Arc<Frame>,
}

impl Binding {
    fn awaits_name(&self) -> bool {
        self.frame.kind() == CodeKind::Jit
            && self
                .frame
                .symbol
                .as_ref()
                .is_err_and(|&reason| reason != Reason::Uncertain)
    }
}

/// How to name an address again.
pub(super) trait Naming<'a> {
    /// Every time at which the answer may change, in order.
    fn change_times(&self, address: Address) -> Vec<Timestamp>;
    fn answer(&self, address: Address, time: Timestamp) -> Answer<'a>;
    fn frame(&mut self, address: Address, answer: Answer<'a>) -> Arc<Frame>;
}

#[derive(Default)]
pub(super) struct FrameCache {
    bindings: BTreeMap<Address, SmallVec<[Binding; 1]>>,
    count: usize,
    invalid: BTreeSet<Address>,
    /// The addresses that were sampled before their files were read, and the first such time.
    unread: (BTreeSet<Address>, Option<Timestamp>),
    /// Frames from before this time are final, unless they have no name.
    pub open_from: Timestamp,
}

impl FrameCache {
    pub(super) fn frame<'a>(
        &mut self,
        address: Address,
        time: Timestamp,
        found: Answer<'a>,
        naming: &mut impl Naming<'a>,
    ) -> Arc<Frame> {
        let answer = found.map(Resolution::identity);
        if answer.is_none() {
            self.note_unread(address, time);
        }
        let bindings = self.bindings.entry(address).or_default();
        if let Some(binding) = bindings
            .last_mut()
            .filter(|binding| binding.answer == answer)
        {
            (binding.first, binding.last) = (binding.first.min(time), binding.last.max(time));
            return Arc::clone(&binding.frame);
        }
        let frame = naming.frame(address, found);
        bindings.push(Binding {
            first: time,
            last: time,
            answer,
            frame: Arc::clone(&frame),
        });
        self.count += 1;
        frame
    }

    fn note_unread(&mut self, address: Address, time: Timestamp) {
        self.unread.0.insert(address);
        self.unread.1 = Some(self.unread.1.map_or(time, |first| first.min(time)));
    }

    pub(super) fn first_unread(&self) -> Option<Timestamp> {
        self.unread.1
    }

    pub(super) fn has_invalid(&self) -> bool {
        !self.invalid.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bindings.is_empty()
    }

    /// What `range` holds has changed, no earlier than `since`.
    pub(super) fn invalidate(&mut self, range: Range<Address>, since: Timestamp) {
        if range.is_empty() {
            return;
        }
        for (&address, bindings) in self.bindings.range(range) {
            let is_affected =
                |binding: &Binding| binding.last >= since || binding.frame.symbol.is_err();
            if [bindings.first(), bindings.last()]
                .into_iter()
                .flatten()
                .any(is_affected)
            {
                self.invalid.insert(address);
            }
        }
    }

    /// More of the process's files has been read.
    pub(super) fn invalidate_unread(&mut self) {
        self.invalid.append(&mut std::mem::take(&mut self.unread).0);
    }

    /// Names the invalidated addresses again, and reports each stretch of time whose frame has changed.
    pub(super) fn revalidate<'a>(
        &mut self,
        naming: &mut impl Naming<'a>,
        mut correct: impl FnMut(RangeInclusive<Timestamp>, Arc<Frame>),
    ) {
        for address in std::mem::take(&mut self.invalid) {
            let Some(old_bindings) = self.bindings.remove(&address) else {
                continue;
            };
            let (times, mut bindings) = (
                naming.change_times(address),
                SmallVec::<[Binding; 1]>::new(),
            );
            self.count -= old_bindings.len();
            for old in old_bindings {
                let inside = &times[times.partition_point(|&time| time <= old.first)
                    ..times.partition_point(|&time| time <= old.last)];
                let lasts = inside
                    .iter()
                    .map(|next| Timestamp(next.0 - 1))
                    .chain([old.last]);
                for (first, last) in [old.first].iter().chain(inside).copied().zip(lasts) {
                    let found = naming.answer(address, first);
                    let answer = found.map(Resolution::identity);
                    let frame = if answer == old.answer {
                        Arc::clone(&old.frame)
                    } else {
                        naming.frame(address, found)
                    };
                    if frame != old.frame {
                        correct(first..=last, Arc::clone(&frame));
                    }
                    if answer.is_none() {
                        self.note_unread(address, first);
                    }
                    match bindings.last_mut() {
                        Some(previous) if previous.answer == answer && previous.frame == frame => {
                            previous.last = previous.last.max(last)
                        }
                        _ => bindings.push(Binding {
                            first,
                            last,
                            answer,
                            frame,
                        }),
                    }
                }
            }
            self.count += bindings.len();
            self.bindings.insert(address, bindings);
        }
    }

    /// Makes old frames final, so that memory follows what has been sampled lately.
    pub(super) fn close_old(&mut self, now: Timestamp) {
        let all = || self.bindings.values().flatten();
        let keeps_nameless = all().filter(|binding| binding.awaits_name()).count() <= MAX_NAMELESS;
        let is_closable = |binding: &Binding| !(keeps_nameless && binding.awaits_name());
        self.open_from = self.open_from.max(now - OPEN_FOR);
        if self.count > MAX_BINDINGS {
            let mut times: Vec<_> = all()
                .filter(|binding| is_closable(binding))
                .map(|binding| binding.last)
                .collect();
            if let Some(excess) = times
                .len()
                .checked_sub(MAX_BINDINGS / 2)
                .filter(|_| times.len() > MAX_BINDINGS)
            {
                self.open_from = self.open_from.max(*times.select_nth_unstable(excess).1);
            }
        }
        let open_from = self.open_from;
        self.bindings.retain(|_, bindings| {
            self.count -= bindings.len();
            bindings.retain(|binding| binding.last > open_from || !is_closable(binding));
            self.count += bindings.len();
            !bindings.is_empty()
        });
    }
}
