//! What rose and what fell between two profiles.
//!
//! Functions are compared by their shares, so the runs may differ in length and in rate.

mod matching;
mod output;
#[cfg(test)]
mod tests;

pub(crate) use matching::lasting_name;
pub(crate) use output::{write_json, write_text};

use crate::profile::{FunctionId, Functions, ProfiledFunction, Selection};

/// How often two runs of one program should show any change at all.
const FALSE_ALARMS: f64 = 0.01;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Share {
    /// As self, but a runtime's function gets the native and kernel code that it calls
    Charged,
    /// Samples in the function itself
    #[value(name = "self")]
    Own,
    /// Samples with it anywhere on the stack
    Total,
}

/// Parts of a profile, from 0 to 1.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shares {
    pub own: f64,
    pub total: f64,
    pub charged: f64,
}

impl Shares {
    /// Of `ids` together, whose weight with all that they call is `total`.
    fn of(functions: &Functions, ids: &[FunctionId], total: u64, whole: u64) -> Self {
        let share = |weight: u64| weight as f64 / whole.max(1) as f64;
        let each = || ids.iter().map(|&id| &functions[id]);
        Self {
            own: share(each().map(|it| it.weight.own).sum()),
            total: share(total),
            charged: share(each().map(|it| it.charged).sum()),
        }
    }

    fn by(self, compared: Share) -> f64 {
        match compared {
            Share::Charged => self.charged,
            Share::Own => self.own,
            Share::Total => self.total,
        }
    }
}

/// Tells a change from chance.
#[derive(Clone, Copy)]
pub(crate) struct Noise {
    /// The sum of the reciprocals of the two numbers of samples.
    spread: f64,
    /// How many standard errors chance can come to.
    reach: f64,
}

impl Noise {
    /// Among many `comparisons` some stray far, so the bar rises with their number.
    pub(crate) fn new(selections: [&Selection; 2], comparisons: usize) -> Self {
        let [before, after] = selections.map(effective_samples);
        // The normal distribution's quantile, to a few percent.
        let square = 2.0 * (comparisons.max(1) as f64 / FALSE_ALARMS).ln();
        Self {
            spread: 1.0 / before + 1.0 / after,
            reach: (square - (square * std::f64::consts::FRAC_PI_2).ln()).sqrt(),
        }
    }

    fn standard_error(self, before: f64, after: f64) -> f64 {
        // As if each side had one more sample of each kind, since a share near 0 or 1 is not exact.
        let share = (f64::midpoint(before, after) + self.spread / 2.0) / (1.0 + self.spread);
        (share * (1.0 - share) * self.spread).max(0.0).sqrt()
    }

    /// How far these two shares can differ by chance.
    pub(crate) fn error(self, before: f64, after: f64) -> f64 {
        self.reach * self.standard_error(before, after)
    }
}

/// How many samples of equal weight would tell as much. A long wait has been timed, so it tells as much as a
/// computation of its length.
fn effective_samples(selection: &Selection) -> f64 {
    let run = selection.profile.run();
    let has_timed_waits = selection.filter.events.has_waits() && run.frequency > 0;
    let grain = if has_timed_waits {
        run.period()
    } else {
        u64::MAX
    };
    let squares = selection
        .samples()
        .map(|(_, it)| it as f64 * it.min(grain) as f64);
    ((selection.total() as f64).powi(2) / squares.sum::<f64>()).max(1.0)
}

pub(crate) struct Change<'a> {
    /// As the later profile has it, if that does.
    pub function: &'a ProfiledFunction<'a>,
    /// Empty unless there are groups.
    pub group: String,
    pub before: Shares,
    pub after: Shares,
    /// In the share that the comparison goes by.
    pub change: f64,
    pub error: f64,
}

impl Change<'_> {
    pub(crate) fn is_significant(&self) -> bool {
        self.change.abs() > self.error
    }
}

pub(crate) struct Diff<'a> {
    /// Before, then after.
    pub selections: [&'a Selection<'a>; 2],
    pub compared: Share,
    /// Largest first.
    pub changes: Vec<Change<'a>>,
}

impl<'a> Diff<'a> {
    pub(crate) fn new(sides: [&'a Functions<'a>; 2], compared: Share) -> Self {
        let (selections, pairs) = (sides.map(|it| it.selection), matching::pairs(sides));
        let noise = Noise::new(selections, pairs.len());
        let wholes = selections.map(Selection::total);
        let totals = [0, 1].map(|side| sides[side].totals(pairs.iter().map(|it| &*it.1[side])));
        let changes = pairs
            .into_iter()
            .enumerate()
            .filter_map(|(at, (group, ids))| {
                let [before, after] = [0, 1].map(|side| {
                    Shares::of(sides[side], &ids[side], totals[side][at], wholes[side])
                });
                let first = |side: usize| ids[side].first().map(|&id| &sides[side][id]);
                Some(Change {
                    function: first(1).or(first(0))?,
                    group,
                    before,
                    after,
                    change: after.by(compared) - before.by(compared),
                    error: noise.error(before.by(compared), after.by(compared)),
                })
            });
        let mut changes: Vec<_> = changes.collect();
        // What grows makes the rest shrink by as much, so of two changes that are alike, the rise is first.
        let size = |it: &Change| {
            let slack = if it.change > 0.0 {
                it.error / noise.reach
            } else {
                0.0
            };
            it.change.abs() + slack.min(it.change.abs() / 4.0)
        };
        changes.sort_by(|one, other| {
            let is_runtimes = |it: &Change| it.function.is_runtimes();
            (size(other).total_cmp(&size(one))).then(is_runtimes(other).cmp(&is_runtimes(one)))
        });
        Self {
            selections,
            compared,
            changes,
        }
    }
}
