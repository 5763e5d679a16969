//! One row for each function.

use std::hash::BuildHasher as _;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::overview::{Cost, Overview, ProcessLine};
use super::sample_window::{SampleWindow, Scope, Span};
use crate::profile::Tier;
use crate::profile::{
    CodeKind, Filter, FunctionId, Functions, Group, Order, ProfiledFunction, Weight,
};
use crate::units::Timestamp;
use crate::views::label;

const TREND_STEPS: usize = 5;
/// A trend is drawn from at most this many samples, evenly spaced.
const TREND_SAMPLES: usize = 50_000;

/// Stays with a function, or with any other row, from one refresh to the next.
pub(in crate::views::top) type Key = u64;

/// All its text is safe to print.
pub(in crate::views::top) struct Row {
    pub key: Key,
    pub name: String,
    /// `file:line`, or failing that the binary.
    pub source: String,
    /// The name and the source, with nothing left out.
    pub title: String,
    pub kind: CodeKind,
    pub is_named: bool,
    /// The most optimised that was sampled.
    pub tier: Option<Tier>,
    pub versions: u32,
    pub weight: Weight,
    /// For a JIT function that is next to never the leaf: the samples in it, and in the code that it
    /// calls without passing through another JIT function.
    pub delegated: Option<u64>,
    /// Its total weight in equal steps of time.
    pub trend: [u64; TREND_STEPS],
    /// What a search looks in.
    pub haystack: String,
    /// The first that has it.
    process: usize,
    pub group: usize,
}

/// Its name is safe to print.
pub(in crate::views::top) struct GroupLine {
    pub key: Key,
    pub name: String,
    /// What a search looks in.
    pub haystack: String,
    /// Its position among the processes, if it cannot have several.
    pub process: Option<usize>,
    pub weight: u64,
}

impl Row {
    fn new(function: &ProfiledFunction, process: usize) -> Self {
        let (tier, title) = (function.tiers.last().copied(), label::title(function));
        let mut haystack = [&*title, tier.map_or("", Tier::name)].join(" ");
        haystack.make_ascii_lowercase();
        Self {
            key: function.fingerprint(),
            name: label::short_name(function),
            source: label::source(function),
            title,
            haystack,
            kind: function.kind,
            is_named: function.name.is_ok(),
            tier,
            versions: function.symbols,
            weight: function.weight,
            delegated: function.delegated(),
            trend: [0; TREND_STEPS],
            process,
            group: function.group_id.index(),
        }
    }
}

#[derive(Default)]
pub(in crate::views::top) struct Table {
    pub overview: Overview,
    /// By [`FunctionId::index`].
    pub rows: Vec<Row>,
    /// By [`crate::profile::GroupId::index`].
    pub groups: Vec<GroupLine>,
    /// Sorted beforehand, so that no key waits for a sort.
    by_own: Vec<usize>,
    by_total: Vec<usize>,
}

impl Table {
    pub(in crate::views::top) fn new(
        sample_window: &SampleWindow,
        scope: &Scope,
        functions: &Functions,
        cost: Option<Cost>,
    ) -> Self {
        let overview = Overview::new(sample_window, scope, functions.selection, cost);
        let processes = overview.processes.iter().map(|process| process.id);
        let processes: HashMap<_, _> = processes.zip(0..).collect();
        let row = |(_, function): (_, &ProfiledFunction)| {
            Row::new(function, processes[&function.process])
        };
        let mut rows: Vec<_> = functions.iter().map(row).collect();
        let groups = functions.selection.groups().iter().map(|row| {
            let process = row.group.process().map(|id| processes[&id]);
            let name = match (row.group, process) {
                (Group::Process(_), Some(at)) => overview.processes[at].label(),
                _ => label::group(functions.selection.profile, row),
            };
            GroupLine {
                key: FixedState::default().hash_one(row.group),
                haystack: name.to_ascii_lowercase(),
                name,
                process,
                weight: row.weight,
            }
        });
        let rank = |order| {
            let ranked = functions.ranked_for_tables(order).into_iter();
            ranked.map(FunctionId::index).collect()
        };
        // The older samples of a live run have lost their times.
        let span = match sample_window.is_live {
            true => Span::Recent,
            false => scope.span,
        };
        trace_trends(
            functions,
            sample_window.times(&Scope { span, ..*scope }),
            &mut rows,
        );
        Self {
            by_own: rank(Order::Own),
            by_total: rank(Order::Total),
            groups: groups.collect(),
            overview,
            rows,
        }
    }

    pub(in crate::views::top) fn process(&self, row: &Row) -> &ProcessLine {
        &self.overview.processes[row.process]
    }

    /// The positions of the rows that pass `keep`, heaviest first.
    pub(in crate::views::top) fn ranked(
        &self,
        order: Order,
        keep: impl Fn(&Row) -> bool,
    ) -> Vec<usize> {
        let ranking = match order {
            Order::Own => &self.by_own,
            Order::Total => &self.by_total,
        };
        // Testing the rows in the order they lie in memory is much the faster.
        let kept: Vec<bool> = self.rows.iter().map(keep).collect();
        ranking.iter().copied().filter(|&at| kept[at]).collect()
    }
}

fn trace_trends(functions: &Functions, times: RangeInclusive<Timestamp>, rows: &mut [Row]) {
    let (profile, start) = (functions.selection.profile, *times.start());
    let length = times.end().since(start).as_nanos() + 1;
    let filter = Filter {
        time: Some(times),
        ..functions.selection.filter.clone()
    };
    let stride = profile.samples(&filter).count().div_ceil(TREND_SAMPLES);
    let (stacks, mut last_seen) = (profile.stacks(), vec![usize::MAX; rows.len()]);
    for (number, stored) in profile.samples(&filter).step_by(stride.max(1)).enumerate() {
        let step = stored.time.since(start).as_nanos() * TREND_STEPS as u128 / length;
        let group = functions.selection.group_of(stored.thread);
        let stack = stacks.ancestry(stored.stack);
        for id in stack.flat_map(|stack| functions.of_frame(group, stacks.leaf(stack))) {
            if std::mem::replace(&mut last_seen[id.index()], number) != number {
                rows[id.index()].trend[step as usize] += stored.weight;
            }
        }
    }
}
