//! Prints refreshes, as text or as JSON.

use std::io::{self, Write as _};
use std::sync::mpsc::{self, RecvTimeoutError, TrySendError};
use std::sync::{Arc, atomic::AtomicBool};
use std::thread;
use std::time::Duration;

use anyhow::Context as _;
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::advice::Advised;
use super::data::{Cost, Feed, Meter, Overview, SampleWindow, Scope, Span, Table, Wake};
use super::{Options, Outcome, summary};
use crate::agent::{Ending, Session};
use crate::profile::Functions;
use crate::runtimes;
use crate::views::{cells, report};

const DEFAULT_ROWS: usize = 20;
/// Off a terminal.
const WIDTH: usize = 200;
/// How many refreshes may wait for a slow reader. Further ones are skipped.
const MAX_WAITING: usize = 8;
/// How long a reader that has stalled can delay the exit after a signal.
const EXIT_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub json: bool,
    /// The most functions to list, where 0 is all.
    pub limit: Option<usize>,
    pub width: usize,
}

/// The width that text on standard output should fit in.
pub(crate) fn width() -> usize {
    cells::terminal_width().unwrap_or(WIDTH)
}

/// Prints refreshes until the run ends. `say` writes a line to standard error.
pub(crate) fn run(
    session: Session,
    options: &Options,
    format: Format,
    say: fn(String),
) -> anyhow::Result<Outcome> {
    let (pages, waiting) = mpsc::sync_channel::<(Vec<u8>, Vec<String>)>(MAX_WAITING);
    let (report_end, printed) = mpsc::channel();
    let print = move || {
        let outcome = waiting.into_iter().try_for_each(|(page, advice)| {
            let mut out = io::stdout().lock();
            out.write_all(&page).and_then(|()| out.flush())?;
            advice.into_iter().for_each(say);
            io::Result::Ok(())
        });
        let _ = report_end.send(outcome);
    };
    let printer = thread::Builder::new().name("jitsym-print".into());
    let printer = printer.spawn(print).context("cannot start a thread")?;

    let mut sample_window = SampleWindow::live(&session.run, options.window, false)
        .seen_through(options.filter.clone(), options.lens.clone());
    let (mut feed, mut meter) = (Feed::new(options.pace), Meter::start());
    let (mut advised, mut shown) = (Advised::default(), 0);
    while options.refreshes != Some(shown) && !sample_window.is_over && !printer.is_finished() {
        session.records.rest(feed.pause());
        let wake = match feed.poll(&session.records) {
            None | Some(Wake::Preview) => continue,
            Some(wake) => wake,
        };
        sample_window.absorb(feed.take());
        sample_window.is_over = wake == Wake::Over;
        if wake == Wake::Full {
            continue;
        }
        let (page, overview) = refresh(&sample_window, options, format, meter.read())?;
        let mut next = advised.clone();
        match pages.try_send((page, next.news(&overview))) {
            Ok(()) => (advised, shown) = (next, shown + 1),
            Err(TrySendError::Full(_)) => {}
            Err(TrySendError::Disconnected(_)) => break,
        }
    }
    drop(pages);
    let ending = session.finish()?;
    let is_signalled = sample_window.is_over && ending == Ending::Stopped;
    for signal in [SIGINT, SIGTERM] {
        // The session's handlers outlive it, and would make the wait below endless.
        let always = Arc::new(AtomicBool::new(!is_signalled));
        signal_hook::flag::register_conditional_default(signal, always)?;
    }
    match printed.recv_timeout(if is_signalled {
        EXIT_GRACE
    } else {
        Duration::MAX
    }) {
        Ok(outcome) => outcome.context("cannot write to standard output")?,
        Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
    }
    let emptiness = sample_window.emptiness();
    Ok(Outcome { ending, emptiness })
}

pub(super) fn refresh(
    sample_window: &SampleWindow,
    options: &Options,
    format: Format,
    cost: Option<Cost>,
) -> io::Result<(Vec<u8>, Overview)> {
    let scope = Scope::new(Span::Recent, &options.filter, options.tiers);
    let filtered = sample_window.filtered(&scope);
    let selection = filtered.select();
    let functions = Functions::new(&selection, scope.tiers, runtimes::splitter);
    let limit = format.limit.or((!format.json).then_some(DEFAULT_ROWS));
    let limit = limit.filter(|&limit| limit > 0);
    if !format.json {
        let table = Table::new(sample_window, &scope, &functions, cost);
        let text = summary::text(
            &table,
            &scope,
            options.order,
            limit.unwrap_or(usize::MAX),
            format.width,
        ) + "\n";
        return Ok((text.into(), table.overview));
    }
    let overview = Overview::new(sample_window, &scope, &selection, cost);
    let listed = report::Options {
        order: options.order,
        limit,
        ..report::Options::default()
    };
    let mut line = Vec::new();
    report::write_json(&mut line, &functions, &listed)?;
    // The report's object gains a field, in the place of its closing brace.
    line.truncate(line.trim_ascii_end().len().saturating_sub(1));
    writeln!(line, ",\"refresh\":{}}}", refresh_json(&overview))?;
    Ok((line, overview))
}

fn refresh_json(overview: &Overview) -> serde_json::Value {
    let processes = overview.processes.iter().map(|process| {
        json!({
            "pid": process.pid,
            "cpu": overview.load(process.weight),
            "compilations_per_second": process.compile_rate,
        })
    });
    let (times, started) = (&overview.times, overview.run.started);
    json!({
        "from": times.start.since(started).as_secs_f64(),
        "to": times.end.since(started).as_secs_f64(),
        "lost": overview.lost,
        "backlog_bytes": overview.backlog_bytes,
        "own_cpu": overview.cost.map(|cost| cost.cpu),
        "own_memory_bytes": overview.cost.map(|cost| cost.resident_bytes),
        "processes": processes.collect::<Vec<_>>(),
    })
}
