//! A profile as a table for people, or as JSON for programs.

mod json;
pub(crate) mod label;
mod shorten;
pub(crate) mod table;
#[cfg(test)]
mod tests;
mod text;

pub(crate) use json::{reader as reader_json, write_json};
pub(crate) use shorten::shorten;
pub(crate) use text::write_text;

use crate::profile::{Filter, FunctionId, Functions, Order, Selection};

/// What a report lists.
#[derive(Default)]
pub(crate) struct Options {
    pub order: Order,
    /// The most rows in a list.
    pub limit: Option<usize>,
    pub lines: bool,
    /// The functions whose callers to list.
    pub callers: Vec<FunctionId>,
    /// The functions whose callees to list.
    pub callees: Vec<FunctionId>,
}

impl Options {
    fn limited<T>(&self, mut rows: Vec<T>) -> Vec<T> {
        rows.truncate(self.limit.unwrap_or(usize::MAX));
        rows
    }
}

/// The functions that `name` picks out, heaviest first. It may be a name as the table shortens it.
pub(crate) fn find(functions: &Functions, name: &str) -> Vec<FunctionId> {
    let shown = |id: FunctionId| label::fitted(&functions[id]);
    let mut found = functions.ranked(Order::Total);
    found.retain(|&id| functions[id].name.is_ok() && shown(id) == name);
    if found.is_empty() {
        found = functions.find(name);
    }
    // A match in a C++ function's parameters counts only where there is no other.
    let is_visible = |id: &FunctionId| shown(*id).contains(name);
    if found.iter().any(is_visible) {
        found.retain(is_visible);
    }
    found
}

/// The default text report of all of `profile`, with at most `limit` functions.
#[cfg(any(test, feature = "internals"))]
pub(crate) fn write_table(
    out: &mut impl std::io::Write,
    profile: &crate::profile::Profile,
    limit: usize,
) -> std::io::Result<()> {
    let selection = profile.select(&Filter::default());
    let options = Options {
        limit: Some(limit),
        ..Options::default()
    };
    write_text(
        out,
        &Functions::new(
            &selection,
            crate::profile::Tiers::Merged,
            crate::runtimes::splitter,
        ),
        &options,
    )
}

/// Why `selection` has no samples, and what to do about it. `None` if it has some.
pub(crate) fn why_empty(selection: &Selection) -> Option<String> {
    if selection.total() > 0 {
        return None;
    }
    let profile = selection.profile;
    let (all, seconds) = (
        profile.select(&Filter::default()),
        profile.duration().as_secs_f64(),
    );
    let (lost, frequency) = (profile.status().lost.samples, profile.run().frequency);
    Some(if let Some(busiest) = all.threads().first() {
        format!(
            "none of the {} samples passes the filter; they span 0..{seconds:.1} s, and the busiest thread is --pid {} --tid {}",
            all.total(),
            profile.process(busiest.thread.process).pid,
            busiest.thread.tid,
        )
    } else if lost > 0 {
        format!("the profile has no samples: all {lost} were lost; lower the rate with -F")
    } else if seconds * f64::from(frequency) < 1.0 {
        "the profile has no samples: it ended before the first was due; record for longer, or raise the rate with -F".into()
    } else {
        format!(
            "the profile has no samples: the target used next to no CPU in {seconds:.1} s at {frequency} Hz; record while it is busy, or raise the rate with -F"
        )
    })
}
