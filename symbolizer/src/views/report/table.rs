//! Lines up columns of text.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr as _;

/// A longer cell is never cut. It pushes the rest of its own row to the right.
pub(super) const MAX_WIDTH: usize = 60;

/// Says how many rows were left out, if any were.
pub(crate) fn write_rest(out: &mut impl Write, rest: usize) -> io::Result<()> {
    match rest {
        0 => Ok(()),
        _ => writeln!(out, "... and {rest} more"),
    }
}

/// Writes `rows` under `titles`. The first `numeric` columns are aligned to the right.
pub(crate) fn write<const N: usize>(
    out: &mut impl Write,
    titles: [&str; N],
    numeric: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = [titles.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].width());
        widths
            .filter(|&width| width <= MAX_WIDTH)
            .max()
            .unwrap_or(0)
    });
    for row in &rows {
        let mut line = String::new();
        for (column, (cell, width)) in row.iter().zip(widths).enumerate() {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            line.extend(if column < numeric {
                [&padding, &**cell, "  "]
            } else {
                [cell, &*padding, "  "]
            });
        }
        writeln!(out, "{}", line.trim_end_matches(' '))?;
    }
    Ok(())
}
