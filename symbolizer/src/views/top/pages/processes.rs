//! The busiest processes, or the threads of one.

use ratatui::text::{Line, Span};

use super::list_view::{Link, ListItem, ListView};
use super::theme;
use crate::views::grid::{Cells, Column, Fit};
use crate::views::top::data::{Overview, ProcessLine};
use crate::views::top::words::{percent, wrap};

fn load_title(overview: &Overview) -> &'static str {
    match overview.events.has_waits() {
        true => "TIME",
        false => "CPU",
    }
}

pub(in crate::views::top) fn columns(overview: &Overview) -> [Column; 8] {
    [
        Column(load_title(overview), Fit::Number, 0),
        Column("PID", Fit::Number, 1),
        Column("PROCESS", Fit::Head(15), 0),
        Column("CONTAINER", Fit::Word, 3),
        Column("RUNTIME", Fit::Head(8), 4),
        Column("NAMED", Fit::Number, 2),
        Column("COMPILES/S", Fit::Number, 5),
        Column("", Fit::Word, 6),
    ]
}

#[derive(Clone, Copy, Default)]
pub(in crate::views::top) enum Sort {
    #[default]
    Cpu,
    Unnamed,
    Compiles,
}

impl Sort {
    pub(in crate::views::top) fn next(self) -> Self {
        match self {
            Self::Cpu => Self::Unnamed,
            Self::Unnamed => Self::Compiles,
            Self::Compiles => Self::Cpu,
        }
    }
}

pub(in crate::views::top) fn list_view(overview: &Overview, sort: Sort) -> ListView {
    let mut processes: Vec<_> = overview.processes.iter().collect();
    let (sorted_by, measure): (_, fn(&ProcessLine) -> f64) = match sort {
        Sort::Cpu => (load_title(overview), |it| it.weight as f64),
        Sort::Unnamed => ("NAMED", |it| {
            it.counts.unnamed as f64 / it.counts.total.max(1) as f64
        }),
        Sort::Compiles => ("COMPILES/S", |it| it.compile_rate.unwrap_or(-1.0)),
    };
    processes.sort_by(|a, b| measure(b).total_cmp(&measure(a)));
    let entry = |process: &ProcessLine| ListItem {
        link: Link::Process(process.id),
        notes: vec![match &process.hint {
            Some(hint) => Span::styled(hint.clone(), theme::ALERT),
            None => describe(process).into(),
        }],
        ..ListItem::new(process.id.0, cells(overview, process))
    };
    ListView {
        sorted_by,
        if_empty: "No process has been sampled here, or none matches.".into(),
        ..ListView::new(
            &columns(overview),
            processes.into_iter().map(entry).collect(),
        )
    }
}

pub(in crate::views::top) fn cells(overview: &Overview, process: &ProcessLine) -> Cells {
    let counts = process.counts;
    let named = match counts.total {
        0 => "-".into(),
        total => percent(counts.named, total),
    };
    let rate = process.compile_rate.map(|rate| format!("{rate:.1}"));
    vec![
        format!("{:.1}%", overview.load(process.weight)).into(),
        process.pid.to_string().into(),
        process.name.clone().into(),
        process.container.clone().into(),
        process.runtime.into(),
        named.into(),
        rate.unwrap_or_default().into(),
        match (&process.hint, process.has_ended) {
            (Some(_), _) => Span::styled("! hint", theme::ALERT),
            (None, true) => Span::styled("ended", theme::FAINT),
            (None, false) => "".into(),
        },
    ]
}

fn describe(process: &ProcessLine) -> String {
    let inside = process.inner_pid.map(|pid| format!(" ({pid} inside)"));
    let files = match &process.files[..] {
        [] => "no perf map or jitdump".into(),
        files => files.join(", "),
    };
    format!("{}{}: {files}", process.label(), inside.unwrap_or_default())
}

/// The page of an overview that has been narrowed to one process.
pub(in crate::views::top) fn threads(overview: &Overview, width: usize) -> ListView {
    let entries = overview.threads.iter().map(|thread| {
        let cells = [
            format!("{:.1}%", overview.load(thread.weight)),
            percent(thread.weight, overview.total),
            thread.tid.to_string(),
            thread.name.clone(),
        ];
        ListItem {
            link: Link::Thread(thread.tid),
            ..ListItem::new(thread.tid.0.into(), cells.map(Span::from).into())
        }
    });
    let mut heading = Vec::new();
    for process in &overview.processes {
        heading.push(describe(process).into());
        let hint = process.hint.iter().flat_map(|hint| wrap(hint, width));
        heading.extend(hint.map(|line| Line::styled(line.to_owned(), theme::ALERT)));
    }
    let columns = [
        Column(load_title(overview), Fit::Number, 0),
        Column("SHARE", Fit::Number, 2),
        Column("TID", Fit::Number, 1),
        Column("THREAD", Fit::Head(15), 0),
    ];
    ListView {
        heading,
        sorted_by: load_title(overview),
        if_empty: "No thread has been sampled here, or none matches. Esc goes back.".into(),
        ..ListView::new(&columns, entries.collect())
    }
}
