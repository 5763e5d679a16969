//! Lines up columns of text.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr as _;

use crate::views::grid::{Cells, Column, Fit, Grid};
use crate::views::label::MAX_WIDTH;

/// Says how many rows were left out, if any were.
pub(crate) fn write_rest(out: &mut impl Write, rest: usize) -> io::Result<()> {
    match rest {
        0 => Ok(()),
        _ => writeln!(out, "... and {rest} more"),
    }
}

/// Writes `rows` under their titles. With `room`, no line is wider than that.
pub(crate) fn write<const N: usize>(
    out: &mut impl Write,
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
    room: Option<usize>,
) -> io::Result<()> {
    let Some(room) = room else {
        return write_whole(out, columns, rows);
    };
    let cells = |row: [String; N]| row.into_iter().map(Into::into).collect();
    let rows: Vec<Cells> = rows.into_iter().map(cells).collect();
    let grid = Grid::new(&columns, rows.iter(), room);
    let mut lines = std::iter::once(grid.titles()).chain(rows.iter().map(|row| grid.line(row)));
    lines.try_for_each(|line| writeln!(out, "{}", line.to_string().trim_end()))
}

fn write_whole<const N: usize>(
    out: &mut impl Write,
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let titles = columns.map(|column| column.0.to_owned());
    let rows: Vec<_> = [titles].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].width());
        widths
            .filter(|&width| width <= MAX_WIDTH)
            .max()
            .unwrap_or(0)
    });
    for row in &rows {
        let mut line = String::new();
        for ((cell, width), column) in row.iter().zip(widths).zip(columns) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            line.extend(match column.1 {
                Fit::Number => [&padding, &**cell, "  "],
                _ => [cell, &*padding, "  "],
            });
        }
        writeln!(out, "{}", line.trim_end_matches(' '))?;
    }
    Ok(())
}
