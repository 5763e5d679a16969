//! The tree of the stacks that some samples have, laid out so that one pass adds up anything.

use std::hash::Hash;

use foldhash::HashMap;

use super::{FrameId, GroupId, StackId, Stacks};

/// The weight of the samples in a thing itself, and in it or anything it called. Each counts once, even in
/// recursion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Weight {
    pub own: u64,
    pub total: u64,
}

/// A stack that selected samples end in or pass through.
#[derive(Clone, Copy)]
pub(crate) struct Visit {
    pub frame: FrameId,
    pub group: GroupId,
    pub weight: Weight,
    /// One more than the position of its caller's visit, or zero.
    caller: u32,
    /// The position that follows all its callees.
    end: u32,
}

impl Visit {
    /// The position of its caller's visit.
    pub(crate) fn caller(&self) -> Option<usize> {
        (self.caller as usize).checked_sub(1)
    }
}

/// A weight being summed over visits in order.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    pub weight: Weight,
    /// Visits before this position are already in the total.
    counted_to: u32,
}

impl Sum {
    /// `own` is how much of the visit is this thing's own.
    pub(super) fn add(&mut self, visit: &Visit, position: usize, own: u64) {
        if position >= self.counted_to as usize {
            self.weight.total += visit.weight.total;
            self.counted_to = visit.end;
        }
        self.weight.own += own;
    }
}

/// The weight of each key that `key` gives to some of `visits`.
pub(super) fn weigh<K: Eq + Hash>(
    visits: &[Visit],
    mut key: impl FnMut(&Visit) -> Option<K>,
) -> impl Iterator<Item = (K, Weight)> {
    let mut sums: HashMap<K, Sum> = HashMap::default();
    for (position, visit) in visits.iter().enumerate() {
        if let Some(key) = key(visit) {
            let sum = sums.entry(key).or_default();
            sum.add(visit, position, visit.weight.own);
        }
    }
    sums.into_iter().map(|(key, sum)| (key, sum.weight))
}

/// Lays out trees depth first: each visit is followed by all its callees.
pub(super) struct Layout<'a> {
    stacks: &'a Stacks,
    /// By stack: the size of its tree, then its position, and zero between trees.
    slots: Vec<u32>,
    pub visits: Vec<Visit>,
}

impl<'a> Layout<'a> {
    pub(super) fn new(stacks: &'a Stacks) -> Self {
        Self {
            stacks,
            slots: vec![0; stacks.ids().len()],
            visits: Vec::new(),
        }
    }

    /// Adds the trees of `samples`. Those with one root must be of one group.
    pub(super) fn add(&mut self, samples: impl Iterator<Item = (StackId, GroupId, u64)> + Clone) {
        let (start, used) = (self.visits.len(), self.measure(samples.clone()));
        self.place(&used);
        for (stack, group, weight) in samples {
            let visit = &mut self.visits[self.slots[stack.index()] as usize];
            visit.weight.own += weight;
            visit.group = group;
        }
        for position in (start..self.visits.len()).rev() {
            let visit = &mut self.visits[position];
            visit.weight.total += visit.weight.own;
            let visit = *visit;
            if let Some(caller) = visit.caller() {
                self.visits[caller].weight.total += visit.weight.total;
                self.visits[caller].group = visit.group;
            }
        }
        used.iter().for_each(|stack| self.slots[stack.index()] = 0);
    }

    /// Returns the stacks that are passed through, callers first, and notes their sizes.
    fn measure(&mut self, samples: impl Iterator<Item = (StackId, GroupId, u64)>) -> Vec<StackId> {
        let mut used = Vec::new();
        for (stack, ..) in samples {
            let is_new = |id: &StackId| std::mem::replace(&mut self.slots[id.index()], 1) == 0;
            used.extend(self.stacks.ancestry(stack).take_while(is_new));
        }
        used.sort_unstable();
        for &stack in used.iter().rev() {
            if let Some(caller) = self.stacks.caller(stack) {
                self.slots[caller.index()] += self.slots[stack.index()];
            }
        }
        used
    }

    fn place(&mut self, used: &[StackId]) {
        let mut next_root = self.visits.len() as u32;
        let length = self.visits.len() + used.len();
        for &stack in used {
            let caller = self.stacks.caller(stack).map(|id| self.slots[id.index()]);
            // Until all its callees are placed, a visit's end is where the next one goes.
            let next = caller.map_or(&mut next_root, |at| &mut self.visits[at as usize].end);
            let position = *next;
            *next += std::mem::replace(&mut self.slots[stack.index()], position);
            let visit = Visit {
                frame: self.stacks.leaf(stack),
                group: GroupId::default(),
                weight: Weight::default(),
                caller: caller.map_or(0, |at| at + 1),
                end: position + 1,
            };
            self.visits.resize(length, visit);
            self.visits[position as usize] = visit;
        }
    }
}
