//! Fits columns of text into a width.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr as _;

use super::cells::{head, tail};
use super::shorten::fit;

/// A wider cell is cut, however much room there is.
const MAX_WIDTH: usize = 80;

pub(crate) type Cells = Vec<Span<'static>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    /// Aligned to the right, and never cut.
    Number,
    /// Never cut.
    Word,
    /// Loses its end, down to this width.
    Head(usize),
    /// Loses its start, down to this width.
    Tail(usize),
    /// A function's name, which loses what tells least, down to this width.
    Name(usize),
}

/// A title, how it fits, and its rank: when space is short, the highest goes first.
#[derive(Clone, Copy)]
pub(crate) struct Column(pub &'static str, pub Fit, pub u8);

pub(crate) struct Grid<'a> {
    columns: &'a [Column],
    /// Zero for a column that is left out.
    widths: Vec<usize>,
    gap: usize,
}

impl<'a> Grid<'a> {
    /// A column whose cells are all empty is left out.
    pub(crate) fn new<'r>(
        columns: &'a [Column],
        rows: impl Iterator<Item = &'r Cells>,
        room: usize,
    ) -> Self {
        let mut widths = vec![0; columns.len()];
        for row in rows {
            for ((width, cell), column) in widths.iter_mut().zip(row).zip(columns) {
                if !cell.content.is_empty() {
                    *width = cell.width().min(MAX_WIDTH).max(column.0.len()).max(*width);
                }
            }
        }
        let mut grid = Self {
            columns,
            widths,
            gap: 2,
        };
        if grid.need(|at| grid.widths[at]) > room {
            grid.gap = 1;
            grid.squeeze(room);
        }
        grid
    }

    fn shown(&self) -> impl Iterator<Item = usize> {
        (0..self.widths.len()).filter(|&at| self.widths[at] > 0)
    }

    fn need(&self, width: impl Fn(usize) -> usize) -> usize {
        let padded: usize = self.shown().map(|at| width(at) + self.gap).sum();
        padded.saturating_sub(self.gap)
    }

    fn least(&self, at: usize) -> usize {
        match self.columns[at].1 {
            Fit::Number | Fit::Word => self.widths[at],
            Fit::Head(least) | Fit::Tail(least) | Fit::Name(least) => self.widths[at].min(least),
        }
    }

    fn squeeze(&mut self, room: usize) {
        while self.need(|at| self.least(at)) > room {
            let optional = self.shown().filter(|&at| self.columns[at].2 > 0);
            let Some(at) = optional.max_by_key(|&at| self.columns[at].2) else {
                break;
            };
            self.widths[at] = 0;
        }
        while self.need(|at| self.widths[at]) > room {
            let loose = self.shown().filter(|&at| self.widths[at] > self.least(at));
            let Some(at) = loose.max_by_key(|&at| self.widths[at] * 100 / self.least(at)) else {
                break;
            };
            self.widths[at] -= 1;
        }
    }

    pub(crate) fn titles(&self) -> Line<'static> {
        self.line(&self.columns.iter().map(|it| it.0.into()).collect())
    }

    pub(crate) fn line(&self, cells: &Cells) -> Line<'static> {
        let mut spans = Vec::new();
        for at in self.shown().take_while(|&at| at < cells.len()) {
            let (cell, how, width) = (&cells[at], self.columns[at].1, self.widths[at]);
            let text = match how {
                Fit::Name(_) => fit(&cell.content, width).into(),
                Fit::Tail(_) => tail(&cell.content, width),
                _ => head(&cell.content, width),
            };
            let padding = width.saturating_sub(text.width());
            let before = if how == Fit::Number { padding } else { 0 };
            let blank = |width| Span::styled(" ".repeat(width), Style::new());
            spans.extend([
                blank(before),
                Span::styled(text.into_owned(), cell.style),
                blank(padding - before + self.gap),
            ]);
        }
        spans.into()
    }
}
