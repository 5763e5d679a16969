//! When a selection's samples were taken.

use std::ops::Range;
use std::time::Duration;

use super::{Event, Selection};
use crate::units::Timestamp;

/// One stretch of a timeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    pub times: Range<Timestamp>,
    /// How much of it was recorded.
    pub length: Duration,
    pub weight: u64,
}

impl Step {
    /// Its weight for each second that was recorded.
    pub(crate) fn rate(&self) -> f64 {
        self.weight as f64 / self.length.as_secs_f64().max(1e-3)
    }
}

impl Selection<'_> {
    /// The part of the span in which samples still have their own times.
    pub(crate) fn timed_span(&self) -> Range<Timestamp> {
        let (span, folded) = (self.span(), self.profile.store().bundles.iter());
        let start = folded.map(|it| it.last).fold(span.start, Timestamp::max);
        start.min(span.end)..span.end
    }

    /// Cuts that at `edges`, which lie within it and in order. A wait is spread over its own length.
    pub(crate) fn timeline(&self, edges: impl Iterator<Item = Timestamp>) -> Vec<Step> {
        let span = self.timed_span();
        let ends: Vec<_> = edges.chain([span.end]).collect();
        let starts = std::iter::once(&span.start).chain(&ends);
        let step = |(&start, &end)| Step {
            times: start..end,
            length: self.profile.recorded_within(&(start..end)),
            weight: 0,
        };
        let mut steps: Vec<_> = starts.zip(&ends).map(step).collect();
        for (stored, mut weight) in self.samples() {
            let mut at = ends[..ends.len() - 1].partition_point(|&end| end <= stored.time);
            let mut until = stored.time;
            while matches!(stored.event, Event::Wait(_)) && at > 0 && weight > 0 {
                let start = steps[at].times.start;
                let part = weight.min(until.0.saturating_sub(start.0));
                steps[at].weight += part;
                (at, until, weight) = (at - 1, start, weight - part);
            }
            steps[at].weight += weight;
        }
        steps
    }
}
