//! The list of keys.

use ratatui::text::Span;

use super::list_view::{ListItem, ListView};
use super::theme;
use crate::views::top::grid::{Column, Fit};

const COLUMNS: &[Column] = &[Column("", Fit::Word, 0), Column("", Fit::Head(10), 0)];

const KEYS: &[(&str, &str)] = &[
    (
        "1 2 3 4 Tab",
        "Functions, processes, flame graph (also f), log",
    ),
    (
        "↑ ↓ j k wheel",
        "Move; also PgUp, PgDn, Home or g, End or G",
    ),
    ("← → h l", "Move sideways in the flame graph"),
    (
        "Enter",
        "Open a function; narrow to a process or thread; zoom",
    ),
    ("d", "Details: the function's callers, callees and versions"),
    ("a", "Annotate: its disassembly and source lines"),
    (
        "/",
        "Filter by name, file, process, container, runtime or tier",
    ),
    (
        "n",
        "Next match in the flame graph, section or hot instruction",
    ),
    ("s", "Sort by another column"),
    ("c", "Show all code, or only JIT, native or kernel code"),
    ("t", "Split or merge tiers"),
    ("m", "Switch between the recent window and the whole run"),
    ("p Space", "Pause the screen; sampling goes on"),
    ("r", "Reset: forget the samples so far"),
    ("w", "Write the samples in view to top-N.jitsym"),
    ("Esc", "Go back: clear the filter, close, zoom out, widen"),
    ("q", "Quit, and print a summary to paste"),
    (
        "j . k",
        "In tables, the marks of JIT, native and kernel code",
    ),
];

pub(in crate::views::top) fn list_view() -> ListView {
    let entries = KEYS.iter().zip(0..).map(|(&(keys, meaning), number)| {
        let cells = vec![Span::styled(keys, theme::STRONG), meaning.into()];
        ListItem::new(number, cells)
    });
    ListView::new(COLUMNS, entries.collect())
}
