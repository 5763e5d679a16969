//! One row for each function.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::overview::{Cost, Overview, ProcessLine};
use super::sample_window::{SampleWindow, Scope, Span};
use crate::profile::{CodeKind, Filter, FunctionId, Functions, Order, ProfiledFunction, Weight};
use crate::profile::{Tier, TierClass};
use crate::units::Timestamp;
use crate::views::report::label;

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
    /// Its total samples in equal steps of time.
    pub trend: [u32; TREND_STEPS],
    /// What a search looks in.
    pub haystack: String,
    process: usize,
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
            delegated: None,
            trend: [0; TREND_STEPS],
            process,
        }
    }

    /// Whether it is the program's own code, as against the runtime's.
    fn is_program(&self) -> bool {
        let is_stub = self.tier.is_some_and(|it| it.class() == TierClass::Stub);
        self.kind == CodeKind::Jit && self.is_named && !is_stub
    }
}

#[derive(Default)]
pub(in crate::views::top) struct Table {
    pub overview: Overview,
    /// By [`FunctionId::index`].
    pub rows: Vec<Row>,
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
        delegate(functions, &mut rows);
        // The older samples of a live run have lost their times.
        let span = match sample_window.is_live {
            true => Span::Recent,
            false => scope.span,
        };
        trace_trends(functions, sample_window.times(span), &mut rows);
        Self {
            by_own: rank(&rows, Order::Own),
            by_total: rank(&rows, Order::Total),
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

fn rank(rows: &[Row], order: Order) -> Vec<usize> {
    let keyed = rows.iter().zip(0..).map(|(row, position)| {
        let weight = Weight {
            own: row.delegated.unwrap_or(row.weight.own),
            ..row.weight
        };
        (order.key(weight), Reverse(row.is_program()), position)
    });
    let mut keyed: Vec<_> = keyed.collect();
    keyed.sort_unstable();
    keyed.into_iter().map(|(.., position)| position).collect()
}

/// CPython's functions are trampolines into its interpreter, so by self time alone they rank last.
fn delegate(functions: &Functions, rows: &mut [Row]) {
    let mut beneath = vec![0; rows.len()];
    let mut innermost: Vec<Option<FunctionId>> = Vec::new();
    for visit in functions.selection.visits() {
        let mut chain = functions.of_frame(visit.frame).iter().copied();
        let above = visit.caller.and_then(|caller| innermost[caller as usize]);
        let found = chain.rfind(|id| {
            let row = &rows[id.index()];
            row.is_program() || (row.kind == CodeKind::Jit && !row.is_named)
        });
        let found = found.or(above);
        if let Some(id) = found {
            beneath[id.index()] += visit.weight.own;
        }
        innermost.push(found);
    }
    for (row, samples) in rows.iter_mut().zip(beneath) {
        row.delegated = (row.is_named && samples > row.weight.own * 10).then_some(samples);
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
        let stack = stacks.ancestry(stored.stack);
        for id in stack.flat_map(|stack| functions.of_frame(stacks.leaf(stack))) {
            if std::mem::replace(&mut last_seen[id.index()], number) != number {
                rows[id.index()].trend[step as usize] += 1;
            }
        }
    }
}
