//! Samples per process, and how many of them have names.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::selection::Selection;
use crate::profile::{Process, Reason};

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
    pub cut: u64,
    /// Samples that have an unnamed frame, by reason. [`Reason::NoSymbol`] is best counted for the
    /// leaf alone: with a stripped libc, every stack has such a frame near its root.
    pub unnamed: BTreeMap<Reason, u64>,
}

/// With a stripped libc, every stack has a caller with no symbol, which is not worth a hint.
pub(super) fn matters_in_callers(reason: Reason) -> bool {
    reason != Reason::NoSymbol
}

pub(crate) struct ProcessRow<'a> {
    pub process: &'a Process,
    pub counts: Counts,
    pub shortfall: Shortfall,
}

impl<'a> Selection<'a> {
    pub(crate) fn counts(&self) -> Counts {
        let unnamed = self.unnamed().iter().map(|(_, samples)| samples).sum();
        let cut = self.threads().iter().map(|row| row.cut).sum();
        Counts::new(self.total(), unnamed, cut)
    }

    /// Samples whose leaf has no name, commonest reason first.
    pub(crate) fn unnamed(&self) -> Vec<(Reason, u64)> {
        let reasons = self.weigh(|visit| self.frame(visit).symbol.as_ref().err().copied());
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
        for row in self.threads() {
            let (shortfall, _) = found.entry(row.thread.process).or_default();
            shortfall.samples += row.samples;
            shortfall.cut += row.cut;
        }
        let reasons = self.weigh(|visit| {
            Some((
                self.process(visit),
                *self.frame(visit).symbol.as_ref().err()?,
            ))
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
            let counts = Counts::new(shortfall.samples, leaves, shortfall.cut);
            ProcessRow {
                process,
                counts,
                shortfall,
            }
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| Reverse(row.counts.total));
        rows
    }
}
