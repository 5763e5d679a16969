//! The list of keys.

use ratatui::text::Span;

use super::list_view::{ListItem, ListView};
use super::theme;
use crate::views::grid::{Column, Fit};

const COLUMNS: &[Column] = &[Column("", Fit::Word, 0), Column("", Fit::Head(10), 0)];

const KEYS: &[(&str, &str)] = &[
    (
        "1 to 5, Tab",
        "Functions, processes, flame graph (also f), log, timeline",
    ),
    (
        "↑ ↓ j k wheel",
        "Move; also PgUp, PgDn, Home or g, End or G",
    ),
    ("← → h l", "Move sideways in the flame graph"),
    (
        "Enter",
        "Open a function; narrow to a process, thread or time; zoom",
    ),
    (
        "d a",
        "Details: callers, callees, versions; annotate: its code",
    ),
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
    (
        "e i",
        "Switch events, such as CPU and waits; hide idle waits",
    ),
    ("v", "In the timeline, mark one end of a span for Enter"),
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
