//! The hottest functions.

use std::sync::Arc;

use ratatui::text::Span;

use super::list_view::{Body, Link, ListItem, ListView};
use super::theme;
use crate::profile::{CodeKind, Order};
use crate::views::grid::{Cells, Column, Fit};
use crate::views::label;
use crate::views::top::data::{Row, Table};
use crate::views::top::words::{Search, mark, percent};

pub(in crate::views::top) fn columns(table: &Table) -> Vec<Column> {
    vec![
        Column("SELF", Fit::Number, 0),
        Column("TOTAL", Fit::Number, 1),
        Column("TREND", Fit::Word, 5),
        Column("", Fit::Word, 0),
        Column("FUNCTION", Fit::Name(20), 0),
        Column(
            label::groups_title(Some(table.overview.group_by)),
            Fit::Tail(12),
            2,
        ),
        Column("CONTAINER", Fit::Word, 7),
        Column("RUNTIME", Fit::Head(7), 6),
        Column("TIER", Fit::Word, 4),
        Column("SOURCE", Fit::Tail(12), 3),
    ]
}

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
        columns: columns(table),
        sorted_by: match order {
            Order::Own => "SELF",
            Order::Total => "TOTAL",
        },
        body: Body::Rows(Arc::clone(table), ranked, entry),
        if_empty: match table.rows.is_empty() {
            true if table.overview.events.has_waits() => "No waits here yet.".into(),
            true => "No samples here yet. Only code that is using a CPU is sampled.".into(),
            false => "No function matches. Esc shows them all.".into(),
        },
    }
}

pub(super) fn matches(table: &Table, row: &Row, search: &Search) -> bool {
    is_in_group(table, row.group, search, &row.haystack)
}

/// Whether `search` finds all its words in a group, or else in `more`.
pub(super) fn is_in_group(table: &Table, group: usize, search: &Search, more: &str) -> bool {
    let group = &table.groups[group];
    let process = group
        .process
        .map(|at| &*table.overview.processes[at].haystack);
    search.finds(&[more, &group.haystack, process.unwrap_or_default()])
}

fn entry(table: &Table, row: &Row) -> ListItem {
    let mut notes = vec![describe(table, row).into()];
    notes.extend(
        row.delegated
            .map(|_| Span::styled(label::DELEGATED, theme::FAINT)),
    );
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
    let (total, group) = (table.overview.total, &table.groups[row.group]);
    let process = group.process.map(|at| &table.overview.processes[at]);
    let [mark, name] = marked(row);
    vec![
        label::own_share(row.weight, row.delegated, total).into(),
        percent(row.weight.total, total).into(),
        Span::styled(trend, theme::ACCENT),
        mark,
        name,
        group.name.clone().into(),
        process
            .map(|it| it.container.clone())
            .unwrap_or_default()
            .into(),
        process.map_or("", |it| it.runtime).into(),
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
    let (group, compiler) = (
        &table.groups[row.group],
        format!("{} {tier}", process.runtime),
    );
    let container = group.process.map_or("", |_| &process.container);
    let mut parts = vec![&*group.name, container, compiler.trim()];
    parts.retain(|part| !part.is_empty());
    parts.join(" · ")
}

/// Bars that are scaled to the highest of them.
fn trend(steps: &[u64]) -> String {
    const BARS: [char; 8] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇'];
    let most = steps.iter().copied().max().unwrap_or(0).max(1);
    let bar = |&weight: &u64| BARS[(u128::from(weight) * 7).div_ceil(most.into()) as usize];
    steps.iter().map(bar).collect()
}
