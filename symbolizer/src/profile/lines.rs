//! Samples per source line.

use foldhash::HashMap;

use super::functions::{FunctionId, Functions, Order};
use super::visits::{Sum, Weight};
use crate::profile::SourceLine;

pub(crate) struct LineRow<'a> {
    pub function: FunctionId,
    pub source: &'a SourceLine,
    pub weight: Weight,
}

impl<'a> Functions<'a> {
    /// Heaviest first. Frames whose line is not known are left out.
    pub(crate) fn lines(&self, order: Order) -> Vec<LineRow<'a>> {
        let mut sums: HashMap<_, Sum> = HashMap::default();
        for (position, visit) in self.selection.visits().iter().enumerate() {
            let frame = self.selection.frame(visit);
            let sources = [&frame.line]
                .into_iter()
                .chain(frame.inlined.iter().map(|call| &call.line));
            for (depth, (&function, source)) in self.of(visit).iter().zip(sources).enumerate() {
                if let Some(source) = source {
                    let sum = sums.entry((function, source)).or_default();
                    sum.add(visit, position, self.own(position, depth));
                }
            }
        }
        let rows = sums.into_iter().map(|((function, source), sum)| LineRow {
            function,
            source,
            weight: sum.weight,
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_unstable_by_key(|row| (order.key(row.weight), row.source, row.function));
        rows
    }
}
