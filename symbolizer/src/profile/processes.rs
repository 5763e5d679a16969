//! Samples per process, and how many of them have names.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::selection::Selection;
use super::visits::weigh;
use crate::profile::{Cut, Frame, Process, Reason, StackEnd, StackId};

/// Samples, by whether their leaf has a name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub total: u64,
    pub named: u64,
    pub unnamed: u64,
    /// Those, named or not, whose stack ends early.
    pub cut: u64,
}

impl Counts {
    pub(super) fn new(total: u64, unnamed: u64, cut: u64) -> Self {
        Self {
            total,
            named: total - unnamed,
            unnamed,
            cut,
        }
    }
}

/// How many of one process's samples fall short, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shortfall {
    pub samples: u64,
    pub cuts: BTreeMap<Cut, u64>,
    /// Samples that have an unnamed frame, by reason. [`Reason::NoSymbol`] is best counted for the
    /// leaf alone: with a stripped libc, every stack has such a frame near its root.
    pub unnamed: BTreeMap<Reason, u64>,
}

/// With a stripped libc, every stack has a caller with no symbol, which is not worth a hint. A stack
/// that misses frames has one for being cut.
pub(super) fn matters_in_callers(reason: Reason) -> bool {
    !matches!(reason, Reason::NoSymbol | Reason::MissingFrames)
}

/// The stacks that are cut for one cause.
pub(crate) struct CutRow {
    pub cause: Cut,
    pub samples: u64,
    /// The functions that they end in, commonest first, each with its samples.
    pub ends_in: Vec<(String, u64)>,
}

pub(crate) struct ProcessRow<'a> {
    pub process: &'a Process,
    pub counts: Counts,
    pub weight: u64,
    pub shortfall: Shortfall,
}

impl<'a> Selection<'a> {
    pub(crate) fn counts(&self) -> Counts {
        let unnamed = self.unnamed().iter().map(|(_, samples)| samples).sum();
        let cut = self.cut_stacks().map(|(_, _, samples)| samples).sum();
        Counts::new(self.sample_count(), unnamed, cut)
    }

    fn cut_stacks(&self) -> impl Iterator<Item = (Cut, StackId, u64)> {
        let stacks = self.unfinished.iter();
        stacks.filter_map(|(&(end, stack), &samples)| Some((end.cut()?, stack, samples)))
    }

    /// Samples whose stack may be whole or cut.
    pub(crate) fn unjudged(&self) -> u64 {
        let stacks = self.unfinished.iter();
        let unjudged = stacks.filter(|((end, _), _)| *end == StackEnd::Unjudged);
        unjudged.map(|(_, samples)| samples).sum()
    }

    /// Commonest cause first. `name` gives a frame the name of its function.
    pub(crate) fn cuts(&self, name: impl Fn(&Process, &Frame) -> String) -> Vec<CutRow> {
        let stacks = self.profile.stacks();
        let mut causes: BTreeMap<_, BTreeMap<_, u64>> = BTreeMap::new();
        for (cause, stack, samples) in self.cut_stacks() {
            // What lies beyond missing frames was not found by the walk that is cut.
            let callers = stacks.ancestry(stack).take_while(|&caller| {
                stacks.frame(stacks.leaf(caller)).symbol != Err(Reason::MissingFrames)
            });
            let outermost = stacks.leaf(callers.last().unwrap_or(stack));
            let function = name(
                self.profile.process(stacks.process(outermost)),
                stacks.frame(outermost),
            );
            *causes
                .entry(cause)
                .or_default()
                .entry(function)
                .or_default() += samples;
        }
        let rows = causes.into_iter().map(|(cause, functions)| {
            let mut ends_in: Vec<_> = functions.into_iter().collect();
            ends_in.sort_by_key(|&(_, samples)| Reverse(samples));
            CutRow {
                cause,
                samples: ends_in.iter().map(|(_, samples)| samples).sum(),
                ends_in,
            }
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| Reverse(row.samples));
        rows
    }

    /// By frame. There are far more visits than frames, and this spares each a cache miss.
    fn reasons(&self) -> Vec<Option<Reason>> {
        let stacks = self.profile.stacks();
        let frames = stacks.frame_ids().map(|id| stacks.frame(id));
        frames.map(|it| it.symbol.as_ref().err().copied()).collect()
    }

    /// Samples whose leaf has no name, commonest reason first.
    pub(crate) fn unnamed(&self) -> Vec<(Reason, u64)> {
        let reasons = self.reasons();
        let reasons = weigh(self.counted(), |visit| reasons[visit.frame.index()]);
        let mut rows: Vec<_> = reasons
            .map(|(reason, weight)| (reason, weight.own))
            .collect();
        rows.retain(|&(_, samples)| samples > 0);
        rows.sort_by_key(|&(reason, samples)| (Reverse(samples), reason));
        rows
    }

    /// The processes that have samples or JIT files, busiest first.
    pub(crate) fn processes(&self) -> Vec<ProcessRow<'a>> {
        let mut found: BTreeMap<_, (Shortfall, u64)> = BTreeMap::new();
        for process in self.profile.processes() {
            if !process.jit_files.is_empty() && self.filter.admits(process) {
                found.entry(process.id).or_default();
            }
        }
        let mut weights = BTreeMap::<_, u64>::new();
        for row in self.threads() {
            *weights.entry(row.thread.process).or_default() += row.weight;
            let (shortfall, _) = found.entry(row.thread.process).or_default();
            shortfall.samples += row.samples;
        }
        for (cause, stack, samples) in self.cut_stacks() {
            let stacks = self.profile.stacks();
            let (shortfall, _) = found.entry(stacks.process(stacks.leaf(stack))).or_default();
            *shortfall.cuts.entry(cause).or_default() += samples;
        }
        let reasons = self.reasons();
        let reasons = weigh(self.counted(), |visit| {
            reasons[visit.frame.index()].map(|reason| (self.process(visit), reason))
        });
        for ((process, reason), weight) in reasons {
            let (shortfall, leaves) = found.entry(process).or_default();
            let affected = if matters_in_callers(reason) {
                weight.total
            } else {
                weight.own
            };
            shortfall.unnamed.insert(reason, affected);
            *leaves += weight.own;
        }
        let rows = found.into_iter().map(|(id, (shortfall, leaves))| {
            let process = self.profile.process(id);
            let counts = Counts::new(shortfall.samples, leaves, shortfall.cuts.values().sum());
            ProcessRow {
                process,
                counts,
                weight: weights.get(&id).copied().unwrap_or(0),
                shortfall,
            }
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| Reverse(row.weight));
        rows
    }
}
