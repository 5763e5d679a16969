//! A profile as a table for people, or as JSON for programs.

mod advice;
mod header;
mod json;
pub(crate) mod table;
#[cfg(test)]
mod tests;
mod text;

pub(crate) use advice::{mostly_waited, other_view, why_empty};
pub(crate) use json::{reader as reader_json, write_json};
pub(crate) use text::write_text;

use crate::profile::{FunctionId, Functions, Order};
use crate::views::label;

/// What a report lists.
#[derive(Default)]
pub(crate) struct Options {
    pub order: Order,
    /// The most rows in a list.
    pub limit: Option<usize>,
    /// The width that tables must fit in.
    pub room: Option<usize>,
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
    let selection = profile.select(&Default::default());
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
