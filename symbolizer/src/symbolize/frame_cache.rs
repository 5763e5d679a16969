//! Remembers which name each sampled address was given and when, so that a late record can correct
//! the samples that it covers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::binary::Pending;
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

/// A frame, and the job after which it may have a better name.
pub(super) type Named = (Arc<Frame>, Option<Pending>);

/// The frame that an address was given in all its samples from `first` to `last`.
#[derive(Clone)]
struct Binding {
    first: Timestamp,
    last: Timestamp,
    answer: Option<Identity>,
    frame: Arc<Frame>,
    /// Its binary was still being read.
    is_provisional: bool,
}

/// `whole`, cut before each of the sorted `times` that lies inside it.
fn stretches(
    whole: RangeInclusive<Timestamp>,
    times: &[Timestamp],
) -> impl Iterator<Item = RangeInclusive<Timestamp>> {
    let (first, last) = whole.into_inner();
    let inside = &times
        [times.partition_point(|&time| time <= first)..times.partition_point(|&time| time <= last)];
    let firsts = std::iter::once(first).chain(inside.iter().copied());
    let lasts = inside
        .iter()
        .map(|next| Timestamp(next.0 - 1))
        .chain([last]);
    firsts.zip(lasts).map(|(first, last)| first..=last)
}

impl Binding {
    fn is_like(&self, other: &Self) -> bool {
        (&self.answer, &self.frame, self.is_provisional)
            == (&other.answer, &other.frame, other.is_provisional)
    }

    fn awaits_name(&self) -> bool {
        self.is_provisional
            || self.frame.kind() == CodeKind::Jit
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
    fn answer(&mut self, address: Address, time: Timestamp) -> Answer<'a>;
    fn frame(&mut self, address: Address, answer: Answer<'a>) -> Named;
    /// Whether the sample at hand waits for `job`, and does not go out with what is known.
    fn wait_for(&mut self, job: &Pending) -> bool;
}

#[derive(Default)]
pub(super) struct FrameCache {
    bindings: BTreeMap<Address, SmallVec<[Binding; 1]>>,
    count: usize,
    invalid: BTreeSet<Address>,
    /// The addresses that were sampled before their files were read, and the first such time.
    unread: (BTreeSet<Address>, Option<Timestamp>),
    /// The addresses that are to be named again after each job.
    provisional: Vec<(Pending, BTreeSet<Address>)>,
    /// Frames from before this time are final, unless they have no name.
    pub open_from: Timestamp,
}

impl FrameCache {
    /// `None` if the sample is to wait for a binary.
    pub(super) fn frame<'a>(
        &mut self,
        address: Address,
        time: Timestamp,
        found: Answer<'a>,
        naming: &mut impl Naming<'a>,
    ) -> Option<Arc<Frame>> {
        let answer = found.map(Resolution::identity);
        if answer.is_none() {
            self.note_unread(address, time);
        }
        let last = self.bindings.get_mut(&address).and_then(|it| it.last_mut());
        if let Some(binding) = last.filter(|binding| binding.answer == answer) {
            (binding.first, binding.last) = (binding.first.min(time), binding.last.max(time));
            return Some(Arc::clone(&binding.frame));
        }
        let (frame, pending) = naming.frame(address, found);
        if pending.as_ref().is_some_and(|job| naming.wait_for(job)) {
            return None;
        }
        let is_provisional = self.note_provisional(address, pending);
        self.bindings.entry(address).or_default().push(Binding {
            first: time,
            last: time,
            answer,
            frame: Arc::clone(&frame),
            is_provisional,
        });
        self.count += 1;
        Some(frame)
    }

    /// Gives `frame` to one more sample, and says whether it is still its address's latest.
    pub(super) fn repeat(&mut self, frame: &Arc<Frame>, time: Timestamp) -> bool {
        let latest = self
            .bindings
            .get_mut(&frame.address)
            .and_then(|it| it.last_mut());
        let latest = latest.filter(|it| Arc::ptr_eq(&it.frame, frame) && !it.is_provisional);
        latest
            .map(|it| (it.first, it.last) = (it.first.min(time), it.last.max(time)))
            .is_some()
    }

    /// Says whether there is a job.
    fn note_provisional(&mut self, address: Address, job: Option<Pending>) -> bool {
        let Some(job) = job else { return false };
        match self.provisional.iter_mut().find(|(known, _)| *known == job) {
            Some((_, addresses)) => _ = addresses.insert(address),
            None => {
                job.wake_when_done();
                self.provisional.push((job, [address].into()));
            }
        }
        true
    }

    /// The jobs after which some frames may have better names.
    pub(super) fn jobs(&self) -> impl Iterator<Item = &Pending> {
        self.provisional.iter().map(|(job, _)| job)
    }

    fn note_unread(&mut self, address: Address, time: Timestamp) {
        self.unread.0.insert(address);
        self.unread.1 = Some(self.unread.1.map_or(time, |first| first.min(time)));
    }

    pub(super) fn first_unread(&self) -> Option<Timestamp> {
        self.unread.1
    }

    pub(super) fn has_invalid(&self) -> bool {
        !self.invalid.is_empty() || self.jobs().any(Pending::is_done)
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
        for (_, mut addresses) in self.provisional.extract_if(.., |(job, _)| job.is_done()) {
            self.invalid.append(&mut addresses);
        }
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
                for during in stretches(old.first..=old.last, &times) {
                    let new = self.rebind(address, &old, &during, naming);
                    if new.frame != old.frame {
                        correct(during, Arc::clone(&new.frame));
                    }
                    match bindings.last_mut() {
                        Some(previous) if previous.is_like(&new) => {
                            previous.last = previous.last.max(new.last)
                        }
                        _ => bindings.push(new),
                    }
                }
            }
            self.count += bindings.len();
            self.bindings.insert(address, bindings);
        }
    }

    /// What becomes of `old` during a time in which the answer does not change.
    fn rebind<'a>(
        &mut self,
        address: Address,
        old: &Binding,
        during: &RangeInclusive<Timestamp>,
        naming: &mut impl Naming<'a>,
    ) -> Binding {
        let (first, last) = (*during.start(), *during.end());
        let found = naming.answer(address, first);
        let answer = found.map(Resolution::identity);
        if answer.is_none() {
            self.note_unread(address, first);
        }
        let is_same_code = answer == old.answer;
        let (frame, pending) = match is_same_code && !old.is_provisional {
            true => (Arc::clone(&old.frame), None),
            false => naming.frame(address, found),
        };
        let is_provisional = self.note_provisional(address, pending);
        // A name is not given up while a better one is on its way.
        let keeps_old = is_same_code && is_provisional && old.frame.symbol.is_ok();
        let frame = if keeps_old {
            Arc::clone(&old.frame)
        } else {
            frame
        };
        Binding {
            first,
            last,
            answer,
            frame,
            is_provisional,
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
