//! One version of a function, as instructions and source lines.

use ratatui::text::{Line, Span};

use super::list_view::{ListItem, ListView};
use super::{detail, theme};
use crate::profile::Weight;
use crate::text::printable;
use crate::views::annotate::{Instruction, Row, Source};
use crate::views::top::data::{Code, Table};
use crate::views::top::words::{amount, percent};

/// The percentage of the version's samples from which an instruction stands out.
const HOT_PERCENT: u64 = 5;
const TITLES: &str = "  SELF CALLED OFFSET  INSTRUCTION";
const LINE_TITLES: &str = "  SELF CALLED   LINE  SOURCE";
const INDENT: usize = TITLES.len() - "INSTRUCTION".len();

pub(in crate::views::top) fn list_view(table: &Table, code: &Code) -> ListView {
    let mut heading = detail::heading(table, &table.rows[code.function]);
    let listing = match &code.listing {
        Ok(listing) => listing,
        Err(why) => {
            let list_view = ListView::saying(format!("There is no code to show: {why}."));
            return ListView {
                heading,
                ..list_view
            };
        }
    };
    let ((number, versions), Weight { total, .. }) = (listing.version, listing.weight);
    let samples = amount(table.overview.measure, total);
    heading.truncate(1);
    heading.push(
        format!(
            "version {number} of {versions}, {samples}: {}",
            listing.name
        )
        .into(),
    );
    let is_interpreted = listing.rows.iter().any(|row| {
        matches!(
            row,
            Row::Source(Source {
                weight: Some(_),
                ..
            })
        )
    });
    let titles = if is_interpreted { LINE_TITLES } else { TITLES };
    heading.push(Line::styled(titles, theme::STRONG));
    let notes: Vec<_> = listing.notes.iter().cloned().map(Span::from).collect();
    let mut source_note = None;
    let entries = listing.rows.iter().map(|row| match row {
        Row::Source(
            source @ Source {
                weight: Some(weight),
                ..
            },
        ) => {
            let number = source.place.as_ref().map_or(0, |place| place.line);
            let text = source.text.clone().unwrap_or_default();
            ListItem {
                notes: notes.iter().take(2).cloned().collect(),
                ..weighed_entry(number.into(), [number.to_string(), text], *weight, total)
            }
        }
        Row::Source(source) => {
            let entry = source_entry(source);
            let line = Line::from(entry.cells.clone()).to_string();
            source_note = Some(Span::styled(line.trim().to_owned(), theme::ACCENT));
            entry
        }
        Row::Instruction(instruction) => ListItem {
            // Its source row may be far above.
            notes: source_note.iter().chain(&notes).take(2).cloned().collect(),
            ..instruction_entry(instruction, total)
        },
    });
    let weights = listing.rows.iter().zip(0..).filter_map(|row| match row {
        (Row::Instruction(instruction), at) => Some((instruction.weight.total, at)),
        (Row::Source(source), at) => Some((source.weight?.total, at)),
    });
    ListView {
        heading,
        start: weights.max().map(|(_, at)| at),
        ..ListView::new(&[], entries.collect())
    }
}

fn source_entry(source: &Source) -> ListItem {
    let place = source.place.as_ref().map_or("(no source)".into(), |place| {
        let file = place.file.rsplit('/').next().unwrap_or_default();
        format!("{}:{}", printable(file), place.line)
    });
    let text = source.text.clone().unwrap_or_default();
    let place = Span::styled(format!("{place:>0$}  ", INDENT - 2), theme::ACCENT);
    ListItem::prose(None, vec![place, Span::styled(text, theme::ACCENT)])
}

fn instruction_entry(instruction: &Instruction, whole: u64) -> ListItem {
    let arrow = if instruction.is_target { ">" } else { "" };
    let offset = format!("{arrow}{:x}", instruction.offset);
    let texts = [offset, instruction.text.clone()];
    let mut entry = weighed_entry(instruction.offset as u64, texts, instruction.weight, whole);
    let remark = instruction.remark.iter();
    let remark = remark.map(|remark| Span::styled(format!("  ; {remark}"), theme::FAINT));
    entry.cells.extend(remark);
    entry
}

fn weighed_entry(key: u64, [place, text]: [String; 2], weight: Weight, whole: u64) -> ListItem {
    let Weight { own, total } = weight;
    let share = |samples| match samples {
        0 => String::new(),
        _ => percent(samples, whole),
    };
    let is_hot = total * 100 >= whole.max(1) * HOT_PERCENT;
    let style = if is_hot { theme::ALERT } else { theme::PLAIN };
    let cells = vec![
        Span::styled(
            format!("{:>6} {:>6} ", share(own), share(total - own)),
            style,
        ),
        Span::styled(format!("{place:>6}  "), theme::FAINT),
        Span::styled(text, style),
    ];
    ListItem {
        is_landmark: is_hot,
        ..ListItem::prose(Some(key), cells)
    }
}
