//! Warnings, hints and the launched command's output.

use ratatui::style::Style;
use ratatui::text::Span;

use super::list_view::{ListItem, ListView};
use super::theme;
use crate::text::printable;
use crate::views::top::data::Overview;
use crate::views::top::words::wrap;

/// Each warning and hint: the newest warning first, and then the busiest process's hint.
pub(in crate::views::top) fn advice(overview: &Overview) -> impl Iterator<Item = &str> {
    let warnings = overview.notices.iter().rev().chain(&overview.gaps);
    let hints = overview.hints();
    warnings.map(String::as_str).chain(hints)
}

/// `output` has the number of its first line.
pub(in crate::views::top) fn list_view(
    overview: &Overview,
    output: Option<(u64, &str)>,
    width: usize,
) -> ListView {
    let title = |text| ListItem::prose(None, vec![Span::styled(text, theme::STRONG)]);
    let mut entries = vec![title("Warnings and hints")];
    let add = |entries: &mut Vec<ListItem>, number: u64, text: &str, bullet: Span<'static>| {
        let lines = wrap(text, width.saturating_sub(bullet.width()));
        for (line, part) in lines.into_iter().zip(0..) {
            let indent = Span::styled(" ".repeat(bullet.width()), Style::new());
            let lead = if part == 0 { bullet.clone() } else { indent };
            let cells = vec![lead, line.to_owned().into()];
            entries.push(ListItem::prose(Some((number << 20) + part), cells));
        }
    };
    for (text, number) in advice(overview).zip(1 << 40..) {
        add(&mut entries, number, text, Span::styled("! ", theme::ALERT));
    }
    if entries.len() == 1 {
        entries.push(ListItem::prose(None, vec!["None.".into()]));
    }
    if let Some((first, output)) = output {
        entries.extend([title(""), title("The command's output, newest first")]);
        let lines: Vec<_> = output.lines().zip(first..).collect();
        for (line, number) in lines.into_iter().rev() {
            let line = line.replace('\t', "    ");
            add(&mut entries, number, &printable(&line), "".into());
        }
    }
    ListView::new(&[], entries)
}
