//! One function's callers, callees and versions.

use std::hash::BuildHasher as _;
use std::ops::{Range, RangeInclusive};

use foldhash::quality::FixedState;
use ratatui::text::{Line, Span};

use super::list_view::{Link, ListItem, ListView};
use super::{functions, theme};
use crate::profile::CodeKind;
use crate::units::Timestamp;
use crate::views::grid::{Column, Fit};
use crate::views::label;
use crate::views::top::data::{Detail, Row, Table};
use crate::views::top::words::{Search, amount, count, duration, percent};

/// More compilations than a function needs to climb any runtime's tiers.
pub(super) const MANY_VERSIONS: u32 = 5;
const MAX_ROWS: usize = 500;
const TIMELINE_WIDTH: u128 = 24;

const COLUMNS: &[Column] = &[
    Column("", Fit::Number, 0),
    Column("", Fit::Number, 3),
    Column("", Fit::Word, 0),
    Column("", Fit::Name(26), 0),
    Column("", Fit::Word, 1),
    Column("", Fit::Tail(20), 2),
];

/// The function's name and shares, which head each of its pages.
pub(super) fn heading(table: &Table, row: &Row) -> Vec<Line<'static>> {
    let [mark, name] = functions::marked(row);
    let (file, owner) = (functions::file(row), functions::owner(table, row));
    let described = format!(" {file} · {owner}");
    let total = table.overview.total;
    let mut shares = vec![Span::from(format!(
        "self {}, total {}, {}",
        percent(row.weight.own, total),
        percent(row.weight.total, total),
        amount(table.overview.measure, row.weight.total),
    ))];
    if row.kind == CodeKind::Jit && row.versions >= MANY_VERSIONS {
        let text = format!("recompiled: {} versions sampled", row.versions);
        shares.extend([", ".into(), Span::styled(text, theme::ALERT)]);
    }
    let title = vec![mark, " ".into(), name, described.into()];
    vec![title.into(), shares.into()]
}

pub(in crate::views::top) fn list_view(
    table: &Table,
    detail: &Detail,
    search: &Search,
) -> ListView {
    let row = &table.rows[detail.function];
    let mut entries = Vec::new();
    for (title, calls) in [("Callers", &detail.callers), ("Callees", &detail.callees)] {
        let calls = calls
            .iter()
            .map(|&(at, samples)| (&table.rows[at], samples));
        let calls = calls.filter(|(other, _)| functions::matches(table, other, search));
        let call = |(other, samples): (&Row, u64)| {
            let mut cells = share(table, samples, row).to_vec();
            cells.extend(functions::marked(other));
            let source = Span::styled(functions::file(other), theme::FAINT);
            cells.extend([functions::tier(other), source]);
            ListItem {
                link: Link::Function(other.key),
                notes: vec![functions::describe(table, other).into()],
                ..ListItem::new(FixedState::default().hash_one((title, other.key)), cells)
            }
        };
        section(&mut entries, title, calls.clone().count(), calls.map(call));
    }
    if row.kind == CodeKind::Jit {
        let length = duration(table.overview.length());
        let title = format!("Versions, newest first, and when they ran in these {length}");
        let rows = versions(table, detail);
        section(&mut entries, &title, detail.versions.len(), rows);
    }
    ListView {
        heading: heading(table, row),
        ..ListView::new(COLUMNS, entries)
    }
}

fn share(table: &Table, samples: u64, of: &Row) -> [Span<'static>; 2] {
    let share = format!("{:>7}", percent(samples, of.weight.total));
    [
        share.into(),
        label::cell(table.overview.measure, samples).into(),
    ]
}

fn section(
    entries: &mut Vec<ListItem>,
    title: &str,
    total: usize,
    rows: impl Iterator<Item = ListItem>,
) {
    let number = match total {
        0 => "none sampled".into(),
        1..=MAX_ROWS => total.to_string(),
        _ => format!("the first {MAX_ROWS} of {total}"),
    };
    let title = Span::styled(format!("{title} ({number})"), theme::STRONG);
    entries.extend([Vec::new(), vec![title]].map(|cells| ListItem::prose(None, cells)));
    entries.extend(rows.take(MAX_ROWS).enumerate().map(|(at, entry)| ListItem {
        is_landmark: at == 0,
        ..entry
    }));
}

fn versions(table: &Table, detail: &Detail) -> impl Iterator<Item = ListItem> {
    let (row, times) = (&table.rows[detail.function], &table.overview.times);
    detail.versions.iter().rev().map(move |version| {
        let age = |time| format!("compiled {} ago", duration(times.end.since(time)));
        let age = version.loaded.map_or("compiled before the run".into(), age);
        let (start, size) = (version.start, count(version.size, "byte"));
        let mut cells = share(table, version.samples, row).to_vec();
        cells.extend([
            "".into(),
            Span::styled(timeline(&version.sampled, times), theme::ACCENT),
            version.tier.map_or("", |tier| tier.name()).into(),
            Span::styled(age.clone(), theme::FAINT),
        ]);
        ListItem {
            link: Link::Version(row.key, version.symbol),
            notes: vec![format!("{size} at {start:#x}, {age}. Enter shows its code.").into()],
            ..ListItem::new(FixedState::default().hash_one(version.symbol), cells)
        }
    })
}

/// `····━━━━····`
fn timeline(part: &RangeInclusive<Timestamp>, whole: &Range<Timestamp>) -> String {
    let length = whole.end.since(whole.start).as_nanos() + 1;
    let cell = |time: &Timestamp| time.since(whole.start).as_nanos() * TIMELINE_WIDTH / length;
    let cells = cell(part.start())..=cell(part.end());
    let symbol = |at| if cells.contains(&at) { '━' } else { '·' };
    (0..TIMELINE_WIDTH).map(symbol).collect()
}
