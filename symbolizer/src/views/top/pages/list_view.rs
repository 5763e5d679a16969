//! A page that is a list, and a cursor in it.

use std::borrow::Cow;
use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget as _;

use super::theme;
use crate::profile::SymbolId;
use crate::units::{Pid, ProcessId, Timestamp};
use crate::views::grid::{Cells, Column, Grid};
use crate::views::top::data::{Key, Row, Table};
use crate::views::top::words::Search;

/// What a row leads to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::views::top) enum Link {
    #[default]
    None,
    Function(Key),
    Version(Key, SymbolId),
    Process(ProcessId),
    Thread(Pid),
    /// The first moment, and the one after the last.
    Times(Timestamp, Timestamp),
}

#[derive(Clone, Default)]
pub(in crate::views::top) struct ListItem {
    /// `None` for a row that the cursor skips.
    pub key: Option<Key>,
    pub cells: Cells,
    /// The cells run on from each other, and take no part in the columns.
    pub is_prose: bool,
    /// `n` stops here.
    pub is_landmark: bool,
    pub link: Link,
    /// Shown below the list while the row is selected.
    pub notes: Vec<Span<'static>>,
}

impl ListItem {
    pub(super) fn new(key: Key, cells: Cells) -> Self {
        Self {
            key: Some(key),
            cells,
            ..Self::default()
        }
    }

    pub(super) fn prose(key: Option<Key>, cells: Cells) -> Self {
        Self {
            key,
            cells,
            is_prose: true,
            ..Self::default()
        }
    }
}

pub(in crate::views::top) enum Body {
    Entries(Vec<ListItem>),
    /// Positions in a table, whose entries are made only when they are seen.
    Rows(Arc<Table>, Vec<usize>, fn(&Table, &Row) -> ListItem),
}

pub(in crate::views::top) struct ListView {
    /// Lines that stay above the list.
    pub heading: Vec<Line<'static>>,
    pub columns: Vec<Column>,
    /// The title of the column that it is sorted by.
    pub sorted_by: &'static str,
    pub body: Body,
    /// The row to start on.
    pub start: Option<usize>,
    /// What to say if there are no rows.
    pub if_empty: Cow<'static, str>,
}

impl ListView {
    pub(super) fn new(columns: &[Column], entries: Vec<ListItem>) -> Self {
        Self {
            heading: Vec::new(),
            columns: columns.into(),
            sorted_by: "",
            body: Body::Entries(entries),
            start: None,
            if_empty: "".into(),
        }
    }

    pub(in crate::views::top) fn saying(text: impl Into<Cow<'static, str>>) -> Self {
        Self {
            if_empty: text.into(),
            ..Self::new(&[], Vec::new())
        }
    }

    /// Leaves out the entries that can be selected and do not match.
    pub(in crate::views::top) fn filtered(mut self, search: &Search) -> Self {
        if let (Body::Entries(entries), false) = (&mut self.body, search.is_empty()) {
            self.start = None;
            entries.retain(|entry| {
                let cells: Vec<_> = entry.cells.iter().map(|cell| &*cell.content).collect();
                entry.key.is_none() || search.finds(&[&cells.join(" ").to_ascii_lowercase()])
            });
        }
        self
    }

    fn len(&self) -> usize {
        match &self.body {
            Body::Entries(entries) => entries.len(),
            Body::Rows(_, positions, _) => positions.len(),
        }
    }

    fn key(&self, at: usize) -> Option<Key> {
        match &self.body {
            Body::Entries(entries) => entries.get(at)?.key,
            Body::Rows(table, positions, _) => Some(table.rows[*positions.get(at)?].key),
        }
    }

    pub(in crate::views::top) fn entry(&self, at: usize) -> Option<Cow<'_, ListItem>> {
        Some(match &self.body {
            Body::Entries(entries) => Cow::Borrowed(entries.get(at)?),
            Body::Rows(table, positions, make) => {
                Cow::Owned(make(table, &table.rows[*positions.get(at)?]))
            }
        })
    }

    pub(in crate::views::top) fn draw(&self, cursor: &mut Cursor, area: Rect, buffer: &mut Buffer) {
        let mut rows = area.rows();
        let has_titles = self.columns.iter().any(|column| !column.0.is_empty());
        // On a tiny screen the rows matter more than what is above them.
        let above = self.heading.len() + usize::from(has_titles);
        let above = above.min(usize::from(area.height) / 2);
        let height = usize::from(area.height) - above;
        cursor.scroll(height, self.len());
        let seen = (cursor.top..cursor.top + height).map_while(|at| self.entry(at));
        let seen: Vec<_> = seen.collect();
        let aligned = seen.iter().filter(|entry| !entry.is_prose);
        let aligned = aligned.map(|entry| &entry.cells);
        let grid = Grid::new(&self.columns, aligned, area.width.into());
        let mut titles = grid.titles().style(theme::STRONG);
        for title in &mut titles.spans {
            if !self.sorted_by.is_empty() && title.content == self.sorted_by {
                title.style = theme::ACCENT.underlined();
            }
        }
        let fixed = self.heading.iter().chain([&titles]).take(above);
        fixed
            .zip(&mut rows)
            .for_each(|(line, row)| line.render(row, buffer));
        if seen.is_empty() {
            let lines = crate::views::top::words::wrap(&self.if_empty, area.width.into());
            lines
                .into_iter()
                .zip(&mut rows)
                .for_each(|(line, row)| line.render(row, buffer));
        }
        for ((entry, row), at) in seen.iter().zip(rows).zip(cursor.top..) {
            match entry.is_prose {
                true => Line::from(entry.cells.clone()).render(row, buffer),
                false => grid.line(&entry.cells).render(row, buffer),
            }
            if at == cursor.at && entry.key.is_some() {
                buffer.set_style(row, theme::SELECTED);
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(in crate::views::top) struct Cursor {
    /// The row to stay on. Until the user picks one, the cursor stays in its place instead.
    key: Option<Key>,
    pub at: usize,
    top: usize,
    /// How many rows were last seen.
    pub height: usize,
}

impl Cursor {
    /// Finds its row again, or if that has gone, the one nearest to where it was.
    pub(in crate::views::top) fn follow(&mut self, list_view: &ListView) {
        if let (None, Some(at)) = (self.key, list_view.start) {
            (self.at, self.key) = (at, list_view.key(at));
        }
        let is_mine = |&at: &usize| self.key.is_some() && list_view.key(at) == self.key;
        let found = [self.at]
            .into_iter()
            .chain(0..list_view.len())
            .find(is_mine);
        if let Some(at) = found.or_else(|| Self::nearest(list_view, self.at, true)) {
            self.at = at;
        }
    }

    fn nearest(list_view: &ListView, at: usize, forwards: bool) -> Option<usize> {
        let at = at.min(list_view.len().checked_sub(1)?);
        let is_stop = |at: &usize| list_view.key(*at).is_some();
        let after = || (at..list_view.len()).find(is_stop);
        let before = || (0..=at).rfind(is_stop);
        match forwards {
            true => after().or_else(before),
            false => before().or_else(after),
        }
    }

    pub(in crate::views::top) fn step(&mut self, list_view: &ListView, rows: isize) {
        let wanted = self.at.saturating_add_signed(rows);
        if let Some(at) = Self::nearest(list_view, wanted, rows >= 0) {
            (self.at, self.key) = (at, list_view.key(at));
        }
    }

    /// Goes back to the first row, whichever that comes to be.
    pub(in crate::views::top) fn rewind(&mut self) {
        (self.key, self.at) = (None, 0);
    }

    /// How many rows lie below those that were last drawn.
    pub(in crate::views::top) fn rows_below(&self, list_view: &ListView) -> usize {
        list_view.len().saturating_sub(self.top + self.height)
    }

    /// Goes to the next landmark, and round to the first.
    pub(in crate::views::top) fn leap(&mut self, list_view: &ListView) {
        let Body::Entries(entries) = &list_view.body else {
            return;
        };
        let mut order = (self.at + 1..entries.len()).chain(0..entries.len());
        if let Some(at) = order.find(|&at| entries[at].is_landmark) {
            (self.at, self.key) = (at, list_view.key(at));
        }
    }

    /// Keeps a few rows in filtered on either side.
    fn scroll(&mut self, height: usize, rows: usize) {
        let margin = height / 4;
        let lowest = (self.at + margin + 1).saturating_sub(height);
        let top = self.top.max(lowest).min(self.at.saturating_sub(margin));
        (self.top, self.height) = (top.min(rows.saturating_sub(height)), height);
    }
}
