//! The live view.
//!
//! `data` keeps the samples and sums them into snapshots. `plain` prints those, and `pages` and
//! `screen` make them interactive. Whoever takes in records never writes to a terminal.

mod advice;
#[cfg(feature = "internals")]
pub(crate) mod bench;
mod data;
mod pages;
pub(crate) mod plain;
pub(crate) mod screen;
mod summary;
#[cfg(test)]
mod tests;
mod words;

use std::time::Duration;

pub(crate) use data::Pace;

use crate::agent::Ending;
use crate::profile::{Filter, Order, Tiers};
use crate::views::lens::Lens;

/// How a live run is shown.
#[derive(Clone)]
pub(crate) struct Options {
    pub pace: Pace,
    pub refreshes: Option<u64>,
    /// How much of the recent past a refresh covers.
    pub window: Duration,
    pub order: Order,
    pub tiers: Tiers,
    pub filter: Filter,
    pub lens: Lens,
}

/// How a live run went.
pub(crate) struct Outcome {
    pub ending: Ending,
    /// Why there were no samples, if there were none.
    pub emptiness: Option<String>,
}
