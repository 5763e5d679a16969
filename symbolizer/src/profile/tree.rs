//! Who calls whom.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::functions::{FunctionId, Functions};
use super::selection::{Sum, Weight};

/// A function, reached by one path of calls.
pub(crate) struct CallNode {
    pub function: FunctionId,
    pub parent: Option<usize>,
    /// Heaviest first.
    pub children: Vec<usize>,
    pub weight: Weight,
}

/// Every sampled path of calls. Numbers are positions in `nodes`, where parents come first.
#[derive(Default)]
pub(crate) struct CallTree {
    pub nodes: Vec<CallNode>,
    /// Heaviest first.
    pub roots: Vec<usize>,
}

impl Functions<'_> {
    /// The functions that call `id` directly, with the samples under those calls, most first.
    pub(crate) fn callers(&self, id: FunctionId) -> Vec<(FunctionId, u64)> {
        self.neighbours(|caller, callee| (callee == id).then_some(caller))
    }

    /// The functions that `id` calls directly, with the samples under those calls, most first.
    pub(crate) fn callees(&self, id: FunctionId) -> Vec<(FunctionId, u64)> {
        self.neighbours(|caller, callee| (caller == id).then_some(callee))
    }

    fn neighbours(
        &self,
        pick: impl Fn(FunctionId, FunctionId) -> Option<FunctionId>,
    ) -> Vec<(FunctionId, u64)> {
        let visits = self.selection.visits();
        let mut sums: HashMap<FunctionId, Sum> = HashMap::default();
        for (position, visit) in visits.iter().enumerate() {
            let above = visit.caller.map(|caller| visits[caller as usize].frame);
            let mut caller = above.and_then(|frame| self.of_frame(frame).last().copied());
            for &callee in self.of_frame(visit.frame) {
                if let Some(other) = caller.and_then(|caller| pick(caller, callee)) {
                    sums.entry(other).or_default().add(visit, position, false);
                }
                caller = Some(callee);
            }
        }
        let mut rows: Vec<_> = sums
            .into_iter()
            .map(|(id, sum)| (id, sum.weight.total))
            .collect();
        rows.sort_unstable_by_key(|&(id, samples)| (Reverse(samples), id));
        rows
    }

    pub(crate) fn call_tree(&self) -> CallTree {
        let mut nodes: Vec<CallNode> = Vec::new();
        let mut ids = HashMap::default();
        let mut innermost: Vec<Option<usize>> = Vec::new();
        for visit in self.selection.visits() {
            let mut parent = visit.caller.and_then(|caller| innermost[caller as usize]);
            for &function in self.of_frame(visit.frame) {
                let node = *ids.entry((parent, function)).or_insert_with(|| {
                    let (children, weight) = Default::default();
                    nodes.push(CallNode {
                        function,
                        parent,
                        children,
                        weight,
                    });
                    nodes.len() - 1
                });
                nodes[node].weight.total += visit.weight.total;
                parent = Some(node);
            }
            if let Some(node) = parent {
                nodes[node].weight.own += visit.weight.own;
            }
            innermost.push(parent);
        }
        let mut heaviest: Vec<usize> = (0..nodes.len()).collect();
        heaviest.sort_by_key(|&node| Reverse(nodes[node].weight.total));
        let mut roots = Vec::new();
        for node in heaviest {
            match nodes[node].parent {
                Some(parent) => nodes[parent].children.push(node),
                None => roots.push(node),
            }
        }
        CallTree { nodes, roots }
    }
}
