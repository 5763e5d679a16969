//! The load over time, one step to a row.

use ratatui::text::Span;

use super::list_view::{Link, ListItem, ListView};
use super::{functions, theme};
use crate::units::Timestamp;
use crate::views::clock;
use crate::views::grid::{Column, Fit};
use crate::views::label;
use crate::views::top::data::{Table, Timeline};
use crate::views::top::words::amount;

const BAR_WIDTH: usize = 20;

const COLUMNS: &[Column] = &[
    Column("FROM", Fit::Word, 0),
    Column("LOAD", Fit::Number, 0),
    Column("", Fit::Word, 0),
    Column("", Fit::Word, 1),
    Column("MOSTLY IN", Fit::Name(16), 1),
];

/// `mark` is the start of the step from which a span is being chosen.
pub(in crate::views::top) fn list_view(
    table: &Table,
    Timeline(steps): &Timeline,
    mark: Option<Timestamp>,
) -> ListView {
    let overview = &table.overview;
    let peak = steps
        .iter()
        .map(|(step, _)| step.rate())
        .fold(1e-9, f64::max);
    let entries = steps.iter().map(|(step, busiest)| {
        let (start, end) = (step.times.start, step.times.end);
        let [from, to] = [start, end].map(|it| clock::moment(&overview.run, it, &overview.times));
        let bar = "█".repeat((step.rate() / peak * BAR_WIDTH as f64).ceil() as usize);
        let mut cells = vec![
            match mark == Some(start) {
                true => Span::styled(format!("{from} >"), theme::ALERT),
                false => from.clone().into(),
            },
            match step.length.is_zero() {
                true => "not recorded".into(),
                false => label::load(overview.measure, step.weight, step.length).into(),
            },
            Span::styled(format!("{bar:BAR_WIDTH$}"), theme::ACCENT),
        ];
        cells.extend(
            busiest
                .iter()
                .flat_map(|&row| functions::marked(&table.rows[row])),
        );
        let weight = amount(overview.measure, step.weight);
        ListItem {
            link: Link::Times(start, end),
            notes: vec![format!("{from} to {to}: {weight}").into()],
            ..ListItem::new(start.0, cells)
        }
    });
    ListView::new(COLUMNS, entries.collect())
}
