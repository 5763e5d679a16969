//! Groups frames into functions.

mod builder;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::{Index, Range};
use std::sync::Arc;

use foldhash::HashMap;

use self::builder::Builder;
use super::charge::Claim;
use super::visits::Sum;
use super::{
    FrameId, Group, GroupBy, GroupId, Selection, Splitter, StoredSample, Tier, Usage, Visit, Weight,
};
use crate::profile::{CodeKind, Module, Process, Reason, Symbol, SymbolId};
use crate::units::{ProcessId, Timestamp};

/// Whether a function's compilation tiers share a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tiers {
    #[default]
    Merged,
    Split,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Order {
    #[default]
    Own,
    Total,
}

impl Order {
    /// Sorts the heaviest first.
    pub(crate) fn key(self, weight: Weight) -> Reverse<(u64, u64)> {
        Reverse(match self {
            Self::Own => (weight.own, weight.total),
            Self::Total => (weight.total, weight.own),
        })
    }
}

/// A function within one [`Functions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FunctionId(u32);

impl FunctionId {
    /// Its position in [`Functions::iter`].
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What tells a function from others of its name in its group.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity<'a> {
    Source(Option<&'a str>, Option<u32>, Option<Tier>),
    Symbol(SymbolId),
    Start(u64),
    Inlined(Option<&'a str>),
    Unnamed(Reason, Option<u64>),
}

/// A function of one group, or its unnamed frames with one reason, module and start.
#[derive(Clone)]
pub(crate) struct ProfiledFunction<'a> {
    pub group: Group<'a>,
    pub group_id: GroupId,
    /// The first of the group's processes that has it.
    pub process: ProcessId,
    pub kind: CodeKind,
    /// Without the runtime's decoration. It may hold any character.
    pub name: Result<Cow<'a, str>, Reason>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub module: Option<&'a Module>,
    /// Those that were sampled, least optimised first.
    pub tiers: Vec<Tier>,
    /// How many symbols of its own were sampled: for JIT code, its compilations.
    pub symbols: u32,
    /// It was only ever found inside other functions' code.
    pub inlined: bool,
    /// Where it starts, if only that tells it from others of its name.
    pub address: Option<u64>,
    /// Where the selection has waits, its own weight is what it is charged with.
    pub weight: Weight,
    /// The weight of the samples that it [answers for](super::charge).
    pub charged: u64,
    pub usage: Usage,
    identity: Identity<'a>,
}

impl ProfiledFunction<'_> {
    /// A number that stays with the function from one [`Functions`] to the next.
    pub(crate) fn fingerprint(&self) -> u64 {
        use std::hash::BuildHasher as _;
        let key = (self.group, &self.name, self.module, self.identity);
        foldhash::quality::FixedState::default().hash_one(key)
    }
}

/// One compilation of a function.
pub(crate) struct Version<'a> {
    pub symbol: &'a Arc<Symbol>,
    /// The symbol is another function's, which has this one inlined.
    pub is_inlined: bool,
    pub weight: Weight,
    /// When it was first and last on a sampled stack.
    pub first: Timestamp,
    pub last: Timestamp,
}

/// The functions of a selection.
pub(crate) struct Functions<'a> {
    pub selection: &'a Selection<'a>,
    list: Vec<ProfiledFunction<'a>>,
    /// By frame: its part of `chains`.
    spans: Vec<Range<u32>>,
    /// In its place where threads are the groups, since those share frames.
    spans_in_threads: HashMap<(GroupId, FrameId), Range<u32>>,
    chains: Vec<FunctionId>,
    /// Only for waits. By visit: the weight that it is charged with.
    charges: Vec<u64>,
}

impl<'a> Functions<'a> {
    /// `splitter` says how the runtime of a process spells its names.
    pub(crate) fn new(
        selection: &'a Selection<'a>,
        tiers: Tiers,
        splitter: fn(&Process) -> Splitter,
    ) -> Self {
        let mut builder = Builder::new(selection, tiers, splitter);
        let mut functions = Self {
            selection,
            list: Vec::new(),
            spans: vec![0..0; selection.profile.stacks().frame_ids().len()],
            spans_in_threads: HashMap::default(),
            chains: Vec::new(),
            charges: Vec::new(),
        };
        for visit in selection.visits() {
            let span = match selection.filter.group_by {
                Some(GroupBy::Thread) => {
                    let entry = functions.spans_in_threads.entry((visit.group, visit.frame));
                    entry.or_default()
                }
                _ => &mut functions.spans[visit.frame.index()],
            };
            if span.start == span.end {
                span.start = functions.chains.len() as u32;
                builder.add(visit, &mut functions.chains);
                span.end = functions.chains.len() as u32;
            }
        }
        functions.list = builder.list;
        functions.charge();
        functions.weigh();
        functions
    }

    fn is_waiting(&self) -> bool {
        self.selection.filter.events.has_waits()
    }

    /// The best claim among a visit's functions, and the depth of the innermost that has it.
    fn claimant(&self, visit: &Visit) -> (Claim, usize) {
        let claims = self
            .of(visit)
            .iter()
            .map(|&id| self[id].claim(self.is_waiting()));
        claims.zip(0..).max().unwrap_or((Claim::Least, 0))
    }

    fn charge(&mut self) {
        let visits = self.selection.visits();
        self.charges = vec![0; if self.is_waiting() { visits.len() } else { 0 }];
        // The visits from a root to the one at hand, each with the one that answers for it.
        let mut path: Vec<(usize, (Claim, usize, FunctionId))> = Vec::new();
        for (position, visit) in visits.iter().enumerate() {
            while path.pop_if(|(at, _)| Some(*at) != visit.caller()).is_some() {}
            let (claim, depth) = self.claimant(visit);
            let own = (claim, position, self.of(visit)[depth]);
            let best @ (_, at, id) = path.last().map_or(own, |&(_, above)| above.max(own));
            self.list[id.index()].charged += visit.weight.own;
            if let Some(charge) = self.charges.get_mut(at) {
                *charge += visit.weight.own;
            }
            path.push((position, best));
        }
    }

    /// The function that a selected sample is charged to.
    pub(crate) fn answering_for(&self, sample: &StoredSample) -> Option<FunctionId> {
        let (stacks, group) = (
            self.selection.profile.stacks(),
            self.selection.group_of(sample.thread),
        );
        let frames = stacks.ancestry(sample.stack).map(|id| stacks.leaf(id));
        let ids = frames.flat_map(|frame| self.of_frame(group, frame).iter().rev().copied());
        ids.min_by_key(|&id| Reverse(self[id].claim(self.is_waiting())))
    }

    fn weigh(&mut self) {
        let mut sums = vec![Sum::default(); self.list.len()];
        for (position, visit) in self.selection.visits().iter().enumerate() {
            for (depth, id) in self.of(visit).iter().enumerate() {
                sums[id.index()].add(visit, position, self.own(position, depth));
            }
        }
        for (function, sum) in self.list.iter_mut().zip(sums) {
            function.weight = sum.weight;
        }
    }

    /// The total weight of each of `sets`, which share no function. A sample counts once in each.
    pub(crate) fn totals<'s>(
        &self,
        sets: impl ExactSizeIterator<Item = &'s [FunctionId]>,
    ) -> Vec<u64> {
        let (mut sums, mut set_of) = (
            vec![Sum::default(); sets.len()],
            vec![None; self.list.len()],
        );
        for (set, ids) in sets.enumerate() {
            ids.iter().for_each(|id| set_of[id.index()] = Some(set));
        }
        for (position, visit) in self.selection.visits().iter().enumerate() {
            for set in self.of(visit).iter().filter_map(|id| set_of[id.index()]) {
                sums[set].add(visit, position, 0);
            }
        }
        sums.iter().map(|sum| sum.weight.total).collect()
    }

    /// How much of the visit at `position` counts as the own weight of its function at `depth`.
    pub(super) fn own(&self, position: usize, depth: usize) -> u64 {
        let visit = &self.selection.visits()[position];
        match self.charges.get(position) {
            None if visit.weight.own > 0 && depth + 1 == self.of(visit).len() => visit.weight.own,
            Some(&charge @ 1..) if depth == self.claimant(visit).1 => charge,
            _ => 0,
        }
    }

    /// In order of first appearance.
    pub(crate) fn iter(
        &self,
    ) -> impl ExactSizeIterator<Item = (FunctionId, &ProfiledFunction<'a>)> {
        (0..self.list.len() as u32).map(FunctionId).zip(&self.list)
    }

    /// A visit's function, then those inlined there, outermost first.
    pub(crate) fn of(&self, visit: &Visit) -> &[FunctionId] {
        self.of_frame(visit.group, visit.frame)
    }

    /// The same for a frame that `group` has in the selection.
    pub(crate) fn of_frame(&self, group: GroupId, frame: FrameId) -> &[FunctionId] {
        let span = self.spans_in_threads.get(&(group, frame));
        let span = span.unwrap_or(&self.spans[frame.index()]);
        &self.chains[span.start as usize..span.end as usize]
    }

    /// Heaviest first. Ties go by first appearance, so the order is repeatable.
    pub(crate) fn ranked(&self, order: Order) -> Vec<FunctionId> {
        self.ranked_by(|function| order.key(function.weight))
    }

    /// The order for people, in which a function stands by what it has [delegated](ProfiledFunction::delegated).
    pub(crate) fn ranked_for_tables(&self, order: Order) -> Vec<FunctionId> {
        self.ranked_by(|function| {
            let weight = Weight {
                own: function.delegated().unwrap_or(function.weight.own),
                ..function.weight
            };
            let is_program = function.is_runtimes() && function.name.is_ok();
            (order.key(weight), Reverse(is_program))
        })
    }

    fn ranked_by<K: Ord>(&self, key: impl Fn(&ProfiledFunction) -> K) -> Vec<FunctionId> {
        let mut keyed: Vec<_> = self.iter().map(|(id, it)| (key(it), id)).collect();
        keyed.sort_unstable();
        keyed.into_iter().map(|(_, id)| id).collect()
    }

    /// The functions called `name`, or failing that those whose names contain it, heaviest first.
    /// The name that the runtime wrote counts too.
    pub(crate) fn find(&self, name: &str) -> Vec<FunctionId> {
        let tests: [&dyn Fn(&str) -> bool; 2] = [&|text| text == name, &|text| text.contains(name)];
        for test in tests {
            let named = |function: &ProfiledFunction| function.name.as_deref().is_ok_and(test);
            let mut matches: Vec<bool> = self.list.iter().map(named).collect();
            for visit in self.selection.visits() {
                let symbol = &self.selection.frame(visit).symbol;
                if symbol.as_ref().is_ok_and(|symbol| *symbol.name == *name) {
                    matches[self.of(visit)[0].0 as usize] = true;
                }
            }
            if matches.contains(&true) {
                let mut found = self.ranked(Order::Total);
                found.retain(|id| matches[id.0 as usize]);
                return found;
            }
        }
        Vec::new()
    }

    /// The symbols that hold the function's code, in the order they were first sampled.
    pub(crate) fn versions(&self, id: FunctionId) -> Vec<Version<'a>> {
        let mut found: HashMap<SymbolId, (Version, Sum)> = HashMap::default();
        for (position, visit) in self.selection.visits().iter().enumerate() {
            let chain = self.of(visit);
            if let Some(depth) = chain.iter().rposition(|&it| it == id)
                && let Ok(symbol) = &self.selection.frame(visit).symbol
            {
                let (first, last) = self.selection.seen(visit.frame).into_inner();
                let weight = visit.weight;
                let new = (
                    Version {
                        symbol,
                        is_inlined: chain[0] != id,
                        weight,
                        first,
                        last,
                    },
                    Sum::default(),
                );
                let (version, sum) = found.entry(symbol.id).or_insert(new);
                sum.add(visit, position, self.own(position, depth));
                version.weight = sum.weight;
                version.first = version.first.min(first);
                version.last = version.last.max(last);
            }
        }
        let mut versions: Vec<_> = found.into_values().map(|(version, _)| version).collect();
        versions.sort_by_key(|version| (version.first, version.symbol.id));
        versions
    }
}

impl<'a> Index<FunctionId> for Functions<'a> {
    type Output = ProfiledFunction<'a>;

    fn index(&self, id: FunctionId) -> &ProfiledFunction<'a> {
        &self.list[id.0 as usize]
    }
}
