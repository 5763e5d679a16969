//! The hottest functions.

use std::sync::Arc;

use ratatui::text::Span;

use super::list_view::{Body, Link, ListItem, ListView};
use super::theme;
use crate::profile::{CodeKind, Order};
use crate::views::top::data::{Row, Table};
use crate::views::top::grid::{Cells, Column, Fit};
use crate::views::top::words::{Search, mark, percent};

pub(in crate::views::top) const COLUMNS: &[Column] = &[
    Column("SELF", Fit::Number, 0),
    Column("TOTAL", Fit::Number, 1),
    Column("TREND", Fit::Word, 5),
    Column("", Fit::Word, 0),
    Column("FUNCTION", Fit::Head(20), 0),
    Column("PROCESS", Fit::Tail(12), 2),
    Column("CONTAINER", Fit::Word, 7),
    Column("RUNTIME", Fit::Head(7), 6),
    Column("TIER", Fit::Word, 4),
    Column("SOURCE", Fit::Tail(12), 3),
];

pub(in crate::views::top) const DELEGATED: &str =
    "(N%) is time in the native code that the function calls directly.";

pub(in crate::views::top) fn list_view(
    table: &Arc<Table>,
    order: Order,
    only: Option<CodeKind>,
    search: &Search,
) -> ListView {
    let ranked = table.ranked(order, |row| {
        only.is_none_or(|kind| kind == row.kind) && matches(table, row, search)
    });
    ListView {
        heading: Vec::new(),
        start: None,
        columns: COLUMNS,
        sorted_by: match order {
            Order::Own => "SELF",
            Order::Total => "TOTAL",
        },
        body: Body::Rows(Arc::clone(table), ranked, entry),
        if_empty: match table.rows.is_empty() {
            true => "No samples here yet. Only code that is using a CPU is sampled.".into(),
            false => "No function matches. Esc shows them all.".into(),
        },
    }
}

pub(super) fn matches(table: &Table, row: &Row, search: &Search) -> bool {
    search.finds(&[&row.haystack, &table.process(row).haystack])
}

fn entry(table: &Table, row: &Row) -> ListItem {
    let mut notes = vec![describe(table, row).into()];
    notes.extend(row.delegated.map(|_| Span::styled(DELEGATED, theme::FAINT)));
    let hint = table.process(row).hint.clone().filter(|_| !row.is_named);
    notes.extend(hint.map(|hint| Span::styled(hint, theme::ALERT)));
    ListItem {
        link: Link::Function(row.key),
        notes,
        ..ListItem::new(row.key, cells(table, row, trend(&row.trend), file(row)))
    }
}

/// In ASCII, with the whole path.
pub(in crate::views::top) fn plain_cells(table: &Table, row: &Row) -> Cells {
    cells(table, row, String::new(), row.source.clone())
}

fn cells(table: &Table, row: &Row, trend: String, source: String) -> Cells {
    let (total, process) = (table.overview.counts.total, table.process(row));
    let own = match row.delegated {
        Some(samples) => format!("({})", percent(samples, total)),
        None => percent(row.weight.own, total),
    };
    let [mark, name] = marked(row);
    vec![
        own.into(),
        percent(row.weight.total, total).into(),
        Span::styled(trend, theme::ACCENT),
        mark,
        name,
        process.label().into(),
        process.container.clone().into(),
        process.runtime.into(),
        tier(row),
        Span::styled(source, theme::FAINT),
    ]
}

/// The mark of its kind, and its name.
pub(super) fn marked(row: &Row) -> [Span<'static>; 2] {
    let style = match row.is_named {
        true => theme::code(row.kind),
        false => theme::FAINT,
    };
    [mark(row.kind).into(), row.name.clone()].map(|text: String| Span::styled(text, style))
}

/// `hot.js:3`
pub(super) fn file(row: &Row) -> String {
    row.source.rsplit('/').next().unwrap_or_default().into()
}

/// `turbofan`, or if several compilations were sampled, `turbofan x3`.
pub(super) fn tier(row: &Row) -> Span<'static> {
    let name = row.tier.map_or("", |tier| tier.name());
    if row.kind != CodeKind::Jit || row.versions < 2 {
        return name.into();
    }
    let text = format!("{name} x{}", row.versions);
    let style = match row.versions {
        ..super::detail::MANY_VERSIONS => theme::PLAIN,
        _ => theme::ALERT,
    };
    Span::styled(text.trim_start().to_owned(), style)
}

/// All that tells a function from others, uncut.
pub(super) fn describe(table: &Table, row: &Row) -> String {
    format!("{} · {}", row.title, owner(table, row))
}

/// `node 42 · 0123456789ab · Node.js turbofan`
pub(super) fn owner(table: &Table, row: &Row) -> String {
    let process = table.process(row);
    let tier = row.tier.map_or("", |tier| tier.name());
    let (label, compiler) = (process.label(), format!("{} {tier}", process.runtime));
    let mut parts = vec![&*label, &process.container, compiler.trim()];
    parts.retain(|part| !part.is_empty());
    parts.join(" · ")
}

/// Bars that are scaled to the highest of them.
fn trend(steps: &[u32]) -> String {
    const BARS: [char; 8] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇'];
    let most = steps.iter().copied().max().unwrap_or(0).max(1);
    let bar = |&samples: &u32| BARS[(samples * 7).div_ceil(most) as usize];
    steps.iter().map(bar).collect()
}
