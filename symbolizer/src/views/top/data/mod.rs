//! Keeps the samples, and sums them into values that another thread can show.

mod calls;
mod feed;
mod focus;
mod overview;
mod sample_window;
mod save;
mod table;
mod timeline;

use std::sync::Arc;

pub(super) use calls::{Calls, Node};
pub(crate) use feed::Pace;
pub(super) use feed::{Feed, Wake};
pub(super) use focus::{Code, Detail, Extra, Focus};
pub(super) use overview::{Cost, Meter, Overview, ProcessLine};
pub(super) use sample_window::{SampleWindow, Scope, Span};
pub(super) use save::save;
pub(super) use table::{Key, Row, Table};
pub(super) use timeline::Timeline;

/// What the screen needs summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Query {
    pub scope: Scope,
    pub focus: Focus,
}

/// The answer to a [`Query`].
#[derive(Default)]
pub(super) struct Snapshot {
    pub query: Query,
    pub table: Arc<Table>,
    pub extra: Extra,
}
