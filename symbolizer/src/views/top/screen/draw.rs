//! Lays out the screen: the header, the tabs, a page, notes and the keys.

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget as _;
use unicode_width::UnicodeWidthStr as _;

use super::app::{App, View};
use crate::profile::{CodeKind, Tiers};
use crate::text::printable;
use crate::views::clock;
use crate::views::top::pages::{header, log, theme};
use crate::views::top::words::{head, tail, wrap};

/// The page keeps this many rows before anything else gets one.
const LEAST_PAGE: u16 = 3;
const NOTE_ROWS: u16 = 2;
const MAX_HINT_ROWS: u16 = 5;
const FLAME_TIP: &str = ": End follows the widest calls, c keeps only JIT code";
const GAP: &str = "  ";

pub(in crate::views::top) fn draw(app: &mut App, frame: &mut Frame) {
    let mut rest = frame.area();
    if rest.is_empty() {
        return;
    }
    if std::mem::replace(&mut app.width, rest.width) != rest.width {
        app.invalidate();
    }
    let (buffer, width) = (frame.buffer_mut(), usize::from(rest.width));
    let view = app.page().view;
    let footer = cut_bottom(&mut rest, 1);
    let room = usize::from(rest.height.saturating_sub(LEAST_PAGE));
    let above = [title(app, width), counts(app, width), tabs(app, width)];
    for (line, row) in above
        .iter()
        .skip(3_usize.saturating_sub(room))
        .zip(rest.rows())
    {
        line.render(row, buffer);
        (rest.y, rest.height) = (rest.y + 1, rest.height - 1);
    }
    if let Some(advice) = advice(app, width).filter(|_| view == View::Functions) {
        advice.render(cut_bottom(&mut rest, 1), buffer);
    }
    let note_rows = match view {
        View::Help | View::Log | View::Threads => 0,
        View::Processes => MAX_HINT_ROWS,
        View::Timeline => 1,
        _ => NOTE_ROWS,
    };
    let mut below = cut_bottom(&mut rest, note_rows + 1);
    let (notes, rows_below) = page(app, rest, buffer);
    if !below.is_empty() {
        let tip = (view == View::Flame && app.only.is_none()).then_some(FLAME_TIP);
        let tip = tip.unwrap_or_default();
        let more = (rows_below > 0).then(|| format!("─ {rows_below} more below{tip} "));
        let rule = format!("{:─<width$}", more.unwrap_or_default());
        Span::styled(rule, theme::FAINT).render(below, buffer);
        (below.y, below.height) = (below.y + 1, below.height - 1);
        write_notes(&notes, below, buffer);
    }
    keys(app, width).render(footer, buffer);
}

/// Takes `rows` off the bottom of `area`, or none if the page could not spare them.
fn cut_bottom(area: &mut Rect, rows: u16) -> Rect {
    let rows = if area.height >= LEAST_PAGE + rows * 2 - 1 {
        rows
    } else {
        0
    };
    area.height -= rows;
    Rect::new(area.x, area.bottom(), area.width, rows)
}

/// Returns the notes on the selection, and how many rows did not fit.
fn page(app: &mut App, area: Rect, buffer: &mut Buffer) -> (Vec<Span<'static>>, usize) {
    let search = app.search();
    if let Some(mut flame) = app.flame() {
        flame.draw(&search, area, buffer);
        let drawn = (flame.notes(&search), flame.rows_below(area.height));
        app.page_mut().cursor.height = area.height.into();
        return drawn;
    }
    let (list_view, cursor) = app.list();
    list_view.draw(cursor, area, buffer);
    let notes = list_view.entry(cursor.at).map(|entry| entry.notes.clone());
    (notes.unwrap_or_default(), cursor.rows_below(list_view))
}

/// Each note gets a row, and the first has those that are left over.
fn write_notes(notes: &[Span], area: Rect, buffer: &mut Buffer) {
    let (mut rows, width) = (area.rows(), usize::from(area.width));
    let mut spare = usize::from(area.height).saturating_sub(notes.len());
    for note in notes {
        let lines = wrap(&note.content, width);
        let taken = (lines.len() - 1).min(spare);
        spare -= taken;
        let last = lines[taken..].join(" ");
        let last = head(&last, width);
        for (line, row) in lines[..taken]
            .iter()
            .copied()
            .chain([&*last])
            .zip(&mut rows)
        {
            Span::styled(line, note.style).render(row, buffer);
        }
    }
}

/// `left`, and `right` against the right edge, where it wins if there is no room for both.
fn spread(mut left: Vec<Span<'static>>, right: Vec<Span<'static>>, width: usize) -> Line<'static> {
    let sum = |spans: &[Span]| spans.iter().map(Span::width).sum::<usize>();
    while !right.is_empty() && !left.is_empty() && sum(&left) + sum(&right) > width {
        left.pop();
    }
    left.push(
        " ".repeat(width.saturating_sub(sum(&left) + sum(&right)))
            .into(),
    );
    left.extend(right);
    left.into()
}

fn title(app: &App, width: usize) -> Line<'static> {
    let overview = &app.snapshot.table.overview;
    let mut spans = vec![Span::styled("jitsym ", theme::ACCENT.bold())];
    if !overview.run.target.is_empty() {
        let mut updates = header::run(overview);
        let target = updates.remove(0);
        updates.extend(header::cost(overview));
        let updates = format!("{GAP}{}", updates.join(GAP));
        let room = width.saturating_sub(spans[0].width() + updates.width());
        let target = head(&target, room.max(12)).into_owned();
        spans.extend([Span::styled(target, theme::STRONG), updates.into()]);
    }
    spans.into()
}

fn counts(app: &App, width: usize) -> Line<'static> {
    let overview = &app.snapshot.table.overview;
    let mut updates = header::counts(overview, &app.snapshot.query.scope);
    updates.retain(|update| Some(update) != header::backlog(overview).as_ref());
    let state = match header::backlog(overview) {
        _ if app.is_paused => Some("PAUSED".into()),
        _ if app.exit.is_some() => Some("ENDED".into()),
        backlog => backlog,
    };
    let state = state.map(|text| Span::styled(text, theme::ALERT));
    let updates = updates.into_iter().map(|update| Span::from(update + GAP));
    spread(updates.collect(), state.into_iter().collect(), width)
}

/// The tabs, and all that narrows what they show.
fn tabs(app: &App, width: usize) -> Line<'static> {
    let mut limits = Vec::new();
    limits.extend(app.scope.process.map(|_| app.narrowed_to.clone()));
    limits.extend(app.scope.thread.map(|tid| format!("thread {tid}")));
    limits.extend(app.scope.between.map(|(start, end)| {
        let run = &app.snapshot.table.overview.run;
        let [from, to] = [start, end].map(|time| clock::moment(run, time, &(start..end)));
        format!("{from}-{to}")
    }));
    let hides_idle = app.scope.hides_idle && app.scope.events.has_waits();
    limits.extend(hides_idle.then(|| "no idle".into()));
    let shows_code = matches!(
        app.page().view,
        View::Functions | View::Flame | View::Detail(_)
    );
    limits.extend(app.only.filter(|_| shows_code).map(|kind| match kind {
        CodeKind::Jit => "JIT only".into(),
        CodeKind::Native => "native only".into(),
        CodeKind::Kernel => "kernel only".into(),
    }));
    limits.extend((app.scope.tiers == Tiers::Split).then(|| "by tier".into()));
    let is_zoomed = app.page().view == View::Flame && app.place.is_zoomed();
    limits.extend(is_zoomed.then(|| "zoomed".into()));
    let filter = Some(&app.page().filter).filter(|filter| !filter.is_empty());
    limits.extend(filter.map(|filter| format!("/{}", head(&printable(filter), 20))));
    limits.extend(app.is_waiting().then(|| "summing…".into()));
    let limit = |text: String| Span::styled(format!(" [{text}]"), theme::ACCENT.bold());
    let limits: Vec<_> = limits.into_iter().map(limit).collect();

    let second = if app.scope.process.is_some() {
        "Threads"
    } else {
        "Processes"
    };
    let log = match log::advice(&app.snapshot.table.overview).count() {
        0 => "Log".into(),
        count => format!("Log ({count})"),
    };
    let names = ["Functions", second, "Flame", &log, "Timeline"];
    let need = names.iter().map(|name| name.len() + 4).sum::<usize>();
    let is_roomy = need + limits.iter().map(Span::width).sum::<usize>() <= width;
    let tab = |(at, name): (usize, &str)| match at == app.tab {
        true => Span::styled(format!(" {} {name} ", at + 1), theme::SELECTED.bold()),
        false if is_roomy => format!(" {} {name} ", at + 1).into(),
        false => format!(" {} ", at + 1).into(),
    };
    spread(
        names.into_iter().enumerate().map(tab).collect(),
        limits,
        width,
    )
}

/// The start of the first warning or hint.
fn advice(app: &App, width: usize) -> Option<Line<'static>> {
    const MORE: &str = " (4 shows all)";
    let text = log::advice(&app.snapshot.table.overview).next()?;
    let text = format!("! {}", head(text, width.saturating_sub(MORE.len() + 2)));
    Some(vec![Span::styled(text, theme::ALERT), MORE.into()].into())
}

/// The prompt, a message, or as many of the page's keys as fit.
fn keys(app: &App, width: usize) -> Line<'static> {
    if app.is_typing {
        let filter = printable(&app.page().filter);
        let typed = format!("/{}", tail(&filter, width.saturating_sub(2)));
        let help = Span::styled("  Enter keeps it, Esc clears it", theme::FAINT);
        return vec![typed.into(), Span::styled(" ", theme::SELECTED), help].into();
    }
    if let Some(message) = &app.message {
        let style = if message.is_alert {
            theme::ALERT
        } else {
            theme::STRONG
        };
        return Line::styled(head(&message.text, width).into_owned(), style);
    }
    let run = &app.snapshot.table.overview.run;
    let event = (run.has_waits || run.counters.len() > 1).then_some("e event");
    let idle = app.scope.events.has_waits().then_some("i idle");
    let own = match app.page().view {
        View::Timeline => "Enter narrow,v mark a span,Esc widen",
        View::Functions => "Enter details,a annotate,/ filter,s sort,c kind,w write,t tiers",
        View::Processes => "Enter narrow,/ filter,s sort,w write",
        View::Threads => "Enter narrow,Esc widen,1 functions,/ filter",
        View::Flame => "Enter zoom,Esc out,/ search,c kind,d details,a annotate",
        View::Detail(_) => "Enter open,a annotate,c kind,Esc back,n next section,/ filter",
        View::Code(..) => "n next hot spot,d details,Esc back,/ filter",
        View::Log | View::Help => "Esc back,/ filter",
    };
    let pause = (app.is_live && app.exit.is_none()).then_some("p pause");
    let hint = |text: &'static str| {
        let (key, meaning) = text.split_once(' ').unwrap_or_default();
        [
            Span::styled(key, theme::ACCENT.bold()),
            format!(" {meaning}{GAP}").into(),
        ]
    };
    let last = ["? keys", "q quit"];
    let mut room = (width + GAP.len()).saturating_sub(last.concat().len() + 2 * GAP.len());
    let fitting = (event.into_iter().chain(idle))
        .chain(own.split(','))
        .chain(pause)
        .chain(["m window"])
        .take_while(|text| {
            let left = room.checked_sub(text.len() + GAP.len());
            room = left.unwrap_or(0);
            left.is_some()
        });
    fitting.chain(last).flat_map(hint).collect()
}
