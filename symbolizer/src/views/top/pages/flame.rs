//! The flame graph, with its root at the top.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::{functions, theme};
use crate::views::top::data::{Calls, Key, Node, Table};
use crate::views::top::words::{Search, amount, count, head, mark, percent};

/// Where the user is in the graph. It outlasts a refresh.
#[derive(Default)]
pub(in crate::views::top) struct Place {
    /// The selected call and its callers: if it goes, the nearest of them takes over.
    selected: Vec<Key>,
    /// The calls that were zoomed into, latest last.
    zooms: Vec<Key>,
    /// The depth of the first row.
    top: usize,
}

/// A call that is wide enough to be seen.
struct Brick {
    call: usize,
    x: u16,
    width: u16,
}

pub(in crate::views::top) struct Flame<'a> {
    table: &'a Table,
    calls: &'a Calls,
    place: &'a mut Place,
    selected: usize,
    /// By depth, from left to right.
    rows: Vec<Vec<Brick>>,
}

impl Place {
    /// Whether there was a zoom to undo.
    pub(in crate::views::top) fn zoom_out(&mut self) -> bool {
        self.zooms.pop().is_some()
    }

    pub(in crate::views::top) fn is_zoomed(&self) -> bool {
        !self.zooms.is_empty()
    }
}

impl<'a> Flame<'a> {
    pub(in crate::views::top) fn new(
        table: &'a Table,
        calls: &'a Calls,
        place: &'a mut Place,
        width: u16,
    ) -> Self {
        let zoom = place.zooms.iter().rev().find_map(|&key| calls.find(key));
        let rows = lay_out(calls, zoom.unwrap_or(0), width);
        let seen = |key: &Key| {
            let mut bricks = rows.iter().flatten();
            Some(bricks.find(|brick| calls.0[brick.call].key == *key)?.call)
        };
        Self {
            selected: place.selected.iter().find_map(seen).unwrap_or(0),
            table,
            calls,
            place,
            rows,
        }
    }

    fn select(&mut self, call: usize) {
        let path = self.calls.ancestry(call).map(|at| self.calls.0[at].key);
        (self.place.selected, self.selected) = (path.collect(), call);
    }

    fn is_seen(&self, call: usize) -> bool {
        let row = self.rows.get(self.calls.0[call].depth);
        row.is_some_and(|row| row.iter().any(|brick| brick.call == call))
    }

    /// Goes down to the widest callee, or up to the caller.
    pub(in crate::views::top) fn descend(&mut self, rows: isize) {
        let mut call = self.selected;
        for _ in 0..rows.unsigned_abs().min(self.rows.len()) {
            call = match rows < 0 {
                true => self.calls.0[call].parent,
                false => {
                    let next = self.rows.get(self.calls.0[call].depth + 1);
                    let seen = next.into_iter().flatten().map(|brick| brick.call);
                    let seen = seen.filter(|&at| self.calls.0[at].parent == call);
                    seen.max_by_key(|&at| self.calls.0[at].weight)
                        .unwrap_or(call)
                }
            };
        }
        self.select(call);
    }

    pub(in crate::views::top) fn sidestep(&mut self, by: isize) {
        let row = &self.rows[self.calls.0[self.selected].depth];
        let at = row.iter().position(|brick| brick.call == self.selected);
        if let Some(next) = at.and_then(|at| row.get(at.checked_add_signed(by)?)) {
            self.select(next.call);
        }
    }

    pub(in crate::views::top) fn zoom_in(&mut self) {
        let key = self.calls.0[self.selected].key;
        if self.selected == 0 {
            self.place.zooms.clear();
        } else if self.place.zooms.last() != Some(&key) {
            self.place.zooms.push(key);
        }
    }

    pub(in crate::views::top) fn function(&self) -> Option<Key> {
        match self.calls.0[self.selected].node {
            Node::Function(row) => Some(self.table.rows[row].key),
            _ => None,
        }
    }

    fn is_match(&self, call: usize, search: &Search) -> bool {
        match self.calls.0[call].node {
            _ if search.is_empty() => false,
            Node::All => false,
            Node::Group(at) => functions::is_in_group(self.table, at, search, ""),
            Node::Function(at) => search.finds(&[&self.table.rows[at].haystack]),
        }
    }

    /// The matches that lie under no other, so that no sample is in two.
    fn outermost_matches(&self, search: &Search) -> Vec<usize> {
        let (mut covered, mut found) = (vec![false; self.calls.0.len()], Vec::new());
        for (at, call) in self.calls.0.iter().enumerate() {
            covered[at] = covered[call.parent];
            if !covered[at] && call.weight > 0 && self.is_match(at, search) {
                covered[at] = true;
                found.push(at);
            }
        }
        found
    }

    /// Selects the widest match, or the next widest, zooming if it could not be seen otherwise.
    pub(in crate::views::top) fn find(&mut self, search: &Search, is_next: bool) {
        let mut found = self.outermost_matches(search);
        found.sort_by_key(|&at| std::cmp::Reverse(self.calls.0[at].weight));
        let current = found.iter().position(|&at| at == self.selected);
        let next = current.filter(|_| is_next).and_then(|at| found.get(at + 1));
        if let Some(&call) = next.or(found.first()) {
            self.select(call);
            if !self.is_seen(call) {
                self.place.zooms = vec![self.calls.0[call].key];
            }
        }
    }

    /// What is selected, and what the search found.
    pub(in crate::views::top) fn notes(&self, search: &Search) -> Vec<Span<'static>> {
        let (call, total) = (&self.calls.0[self.selected], self.calls.0[0].weight);
        let name = match call.node {
            Node::Function(row) => functions::describe(self.table, &self.table.rows[row]),
            node => self.label(node),
        };
        let (share, samples) = (
            percent(call.weight, total),
            amount(self.table.overview.measure, call.weight),
        );
        let mut notes = vec![format!("{share} ({samples}) {name}").into()];
        if !search.is_empty() {
            let found = self.outermost_matches(search);
            let share = percent(found.iter().map(|&at| self.calls.0[at].weight).sum(), total);
            let places = count(found.len() as u64, "place");
            let text = format!("{share} of the samples match, in {places}; n goes to the next");
            notes.push(Span::styled(text, theme::STRONG));
        }
        notes
    }

    fn label(&self, node: Node) -> String {
        match node {
            Node::All => "all".into(),
            Node::Group(at) => self.table.groups[at].name.clone(),
            Node::Function(at) => {
                let row = &self.table.rows[at];
                format!("{} {}", mark(row.kind), row.name)
            }
        }
    }

    pub(in crate::views::top) fn draw(&mut self, search: &Search, area: Rect, buffer: &mut Buffer) {
        let (height, depth) = (usize::from(area.height), self.calls.0[self.selected].depth);
        let margin = height / 4;
        let top = self
            .place
            .top
            .max((depth + margin + 1).saturating_sub(height));
        let top = top.min(depth.saturating_sub(margin));
        self.place.top = top.min(self.rows.len().saturating_sub(height));
        for (bricks, row) in self.rows.iter().skip(self.place.top).zip(area.rows()) {
            for &Brick { call, x, width } in bricks {
                let node = self.calls.0[call].node;
                let style = match node {
                    _ if call == self.selected => theme::SELECTED.bold(),
                    _ if self.is_match(call, search) => theme::FOUND,
                    Node::Function(at) => {
                        let row = &self.table.rows[at];
                        theme::flame(Some(row.kind), row.name.bytes().map(u64::from).sum())
                    }
                    _ => theme::flame(None, self.calls.0[call].key),
                };
                let label = self.label(node);
                let text = format!("▏{}", head(&label, usize::from(width) - 1));
                let cells = Rect::new(row.x + x, row.y, width, 1);
                buffer.set_style(cells, style);
                buffer.set_stringn(cells.x, cells.y, text, width.into(), style);
            }
        }
    }

    /// How many rows lie below those that were last drawn in `height`.
    pub(in crate::views::top) fn rows_below(&self, height: u16) -> usize {
        (self.rows.len()).saturating_sub(self.place.top + usize::from(height))
    }
}

/// `zoom` and its callers take the whole width.
fn lay_out(calls: &Calls, zoom: usize, width: u16) -> Vec<Vec<Brick>> {
    let whole = |call| {
        vec![Brick {
            call,
            x: 0,
            width: width.max(1),
        }]
    };
    let mut rows: Vec<_> = calls.ancestry(zoom).map(whole).collect();
    rows.reverse();
    let total = u128::from(calls.0[zoom].weight.max(1));
    let column =
        |samples: u64| ((u128::from(samples) * u128::from(width) + total / 2) / total) as u16;
    // Each with the samples to its left.
    let mut level = vec![(zoom, 0)];
    loop {
        let (mut next, mut row) = (Vec::new(), Vec::new());
        for (parent, mut left) in level {
            for &call in &calls.0[parent].children {
                let right = left + calls.0[call].weight;
                let (x, width) = (column(left), column(right) - column(left));
                if width > 0 {
                    next.push((call, left));
                    row.push(Brick { call, x, width });
                }
                left = right;
            }
        }
        if row.is_empty() {
            return rows;
        }
        rows.push(row);
        level = next;
    }
}
