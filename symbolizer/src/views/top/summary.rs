//! A refresh as text to paste.

use super::data::{Scope, Table};
use super::pages::{functions, header, processes};
use crate::profile::Order;
use crate::views::grid::{Cells, Column, Grid};
use crate::views::label;

const MAX_PROCESSES: usize = 8;

/// The header, the busiest processes and the first `limit` functions.
pub(super) fn text(
    table: &Table,
    scope: &Scope,
    order: Order,
    limit: usize,
    width: usize,
) -> String {
    let overview = &table.overview;
    let (run, counts) = (header::run(overview), header::counts(overview, scope));
    let updates = header::clock(overview).into_iter().chain(run);
    let updates: Vec<_> = updates.chain(header::cost(overview)).collect();
    let mut text = format!(
        "jitsym top: {}\n{}\n",
        updates.join(", "),
        counts.join(", ")
    );
    if overview.counts.total == 0 {
        return text;
    }
    let busy = overview.processes.iter().filter(|it| it.counts.total > 0);
    let rows = busy.clone().map(|it| processes::cells(overview, it));
    text += &block(
        &processes::columns(overview),
        rows.take(MAX_PROCESSES),
        busy.count(),
        width,
    );

    let ranked = table.ranked(order, |_| true);
    let listed = ranked.iter().take(limit).map(|&at| &table.rows[at]);
    let rows = listed.clone().map(|row| functions::plain_cells(table, row));
    text += &block(&functions::columns(table), rows, ranked.len(), width);
    if listed.clone().any(|row| row.delegated.is_some()) {
        text.extend([label::DELEGATED, "\n"]);
    }
    text
}

/// A blank line, and `rows` out of `total` under their titles.
fn block(
    columns: &[Column],
    rows: impl Iterator<Item = Cells>,
    total: usize,
    width: usize,
) -> String {
    let rows: Vec<_> = rows.collect();
    let grid = Grid::new(columns, rows.iter(), width);
    let lines = [grid.titles()].into_iter();
    let lines = lines.chain(rows.iter().map(|row| grid.line(row)));
    let mut text = String::from("\n");
    lines.for_each(|line| text.extend([line.to_string().trim_end(), "\n"]));
    text.extend((total > rows.len()).then(|| format!("... and {} more\n", total - rows.len())));
    text
}
