//! Who calls whom.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::functions::{FunctionId, Functions};
use super::visits::Sum;

impl Functions<'_> {
    /// The functions that call `id` directly, with the samples under those calls, most first.
    pub(crate) fn callers(&self, id: FunctionId) -> Vec<(FunctionId, u64)> {
        self.callers_among(id, |_| true)
    }

    /// The functions that `id` calls directly, with the samples under those calls, most first.
    pub(crate) fn callees(&self, id: FunctionId) -> Vec<(FunctionId, u64)> {
        self.callees_among(id, |_| true)
    }

    /// Like [`Self::callers`], as if the stacks held only the functions that pass `keep`, and `id`.
    pub(crate) fn callers_among(
        &self,
        id: FunctionId,
        keep: impl Fn(FunctionId) -> bool,
    ) -> Vec<(FunctionId, u64)> {
        self.neighbours(
            |it| it == id || keep(it),
            |caller, callee| (callee == id).then_some(caller),
        )
    }

    /// The counterpart of [`Self::callers_among`].
    pub(crate) fn callees_among(
        &self,
        id: FunctionId,
        keep: impl Fn(FunctionId) -> bool,
    ) -> Vec<(FunctionId, u64)> {
        self.neighbours(
            |it| it == id || keep(it),
            |caller, callee| (caller == id).then_some(callee),
        )
    }

    fn neighbours(
        &self,
        keep: impl Fn(FunctionId) -> bool,
        pick: impl Fn(FunctionId, FunctionId) -> Option<FunctionId>,
    ) -> Vec<(FunctionId, u64)> {
        let mut sums: HashMap<FunctionId, Sum> = HashMap::default();
        let mut innermost: Vec<Option<FunctionId>> = Vec::new();
        for (position, visit) in self.selection.visits().iter().enumerate() {
            let mut caller = visit.caller().and_then(|caller| innermost[caller]);
            for &callee in self.of(visit).iter().filter(|&&id| keep(id)) {
                if let Some(other) = caller.and_then(|caller| pick(caller, callee)) {
                    sums.entry(other).or_default().add(visit, position, 0);
                }
                caller = Some(callee);
            }
            innermost.push(caller);
        }
        let mut rows: Vec<_> = sums
            .into_iter()
            .map(|(id, sum)| (id, sum.weight.total))
            .collect();
        rows.sort_unstable_by_key(|&(id, samples)| (Reverse(samples), id));
        rows
    }
}
