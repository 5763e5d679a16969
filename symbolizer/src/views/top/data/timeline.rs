//! When the samples came, and what they were in then.

use foldhash::HashMap;

use crate::profile::{Functions, Step};
use crate::views::clock;

/// They fit on a screen of 24 lines.
const STEPS: u64 = 15;
/// The busiest functions are found from at most this many samples, evenly spaced.
const MAX_SAMPLES: u64 = 50_000;

/// Each step with the function that answers for most of it, as a position in the table's rows.
pub(in crate::views::top) struct Timeline(pub Vec<(Step, Option<usize>)>);

impl Timeline {
    pub(super) fn new(functions: &Functions) -> Self {
        let selection = functions.selection;
        let edges = clock::edges(selection.profile.run(), &selection.timed_span(), STEPS);
        let steps = selection.timeline(edges);
        let mut weights = vec![HashMap::<_, u64>::default(); steps.len()];
        let stride = selection.sample_count().div_ceil(MAX_SAMPLES).max(1);
        for (stored, weight) in selection.samples().step_by(stride as usize) {
            let step = steps[1..].partition_point(|step| step.times.start <= stored.time);
            if let Some(function) = functions.answering_for(&stored) {
                *weights[step].entry(function.index()).or_default() += weight;
            }
        }
        let busiest = weights.into_iter().map(|weights| {
            let heaviest = weights
                .into_iter()
                .max_by_key(|&(row, weight)| (weight, row));
            heaviest.map(|(row, _)| row)
        });
        Self(steps.into_iter().zip(busiest).collect())
    }
}
