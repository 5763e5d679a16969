//! The interactive screen.
//!
//! The calling thread reads events and draws. A aggregator thread owns the samples and does the sums,
//! so neither a stalled terminal nor a large profile holds up the other side.

mod aggregator;
mod app;
mod draw;
#[cfg(any(test, feature = "internals"))]
pub(super) mod harness;
mod keys;
mod output;
mod terminal;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Context as _;

use self::aggregator::{Aggregator, Ended, Event, Live, Mailbox, Request};
use self::app::App;
pub(crate) use self::output::Output;
use self::terminal::Screen;
pub(crate) use self::terminal::is_available;
use super::data::{Query, SampleWindow, Scope, Span};
use super::{Options, Outcome};
use crate::agent::Session;
use crate::profile::{Filter, Order, Profile, Tiers};

/// What `m` narrows a recording to.
const RECORDED_WINDOW: Duration = Duration::from_secs(10);

/// What is left to tell once the screen has gone.
pub(crate) struct Farewell {
    pub outcome: Outcome,
    /// The last table, as plain text.
    pub summary: String,
    /// Lines for standard error.
    pub advice: Vec<String>,
}

/// Shows a live run until it ends or the user leaves.
pub(crate) fn watch(
    session: Session,
    options: &Options,
    output: Option<Output>,
) -> anyhow::Result<Farewell> {
    let sample_window = SampleWindow::live(&session.run, options.window, true)
        .seen_through(options.filter.clone(), options.lens.clone());
    let mut app = App::new(
        query(Span::Recent, &options.filter, options.tiers),
        options.order,
        true,
    );
    app.output = output;
    let ended = show(app, sample_window, Some(Live::new(session, options)))?;
    Ok(Farewell {
        outcome: Outcome {
            ending: ended.ending?,
            emptiness: ended.emptiness,
        },
        summary: ended.summary,
        advice: ended.advice,
    })
}

/// Shows the part of a recording that passes `filter`. Returns lines for standard error.
pub(crate) fn browse(
    profile: Profile,
    filter: Filter,
    order: Order,
    tiers: Tiers,
) -> anyhow::Result<Vec<String>> {
    let app = App::new(query(Span::Whole, &filter, tiers), order, false);
    let sample_window = SampleWindow::recorded(profile, filter, RECORDED_WINDOW);
    Ok(show(app, sample_window, None)?.advice)
}

fn query(span: Span, filter: &Filter, tiers: Tiers) -> Query {
    Query {
        scope: Scope::new(span, filter, tiers),
        ..Query::default()
    }
}

fn show(mut app: App, sample_window: SampleWindow, live: Option<Live>) -> anyhow::Result<Ended> {
    let ((event_sender, events), (requests, inbox)) = (mpsc::channel(), mpsc::channel());
    let mailbox = Mailbox::new(event_sender.clone());
    let aggregator = Aggregator::new(sample_window, live, app.query(), inbox, mailbox.clone());
    let thread = thread::Builder::new().name("jitsym-sums".into());
    let aggregator = thread.spawn(|| aggregator.serve());
    let aggregator = aggregator.context("cannot start a thread")?;
    let shown = Screen::open(event_sender)
        .and_then(|screen| converse(screen, &mut app, &events, &mailbox, &requests));
    let _ = requests.send(Request::Quit {
        order: app.order,
        is_signalled: terminal::was_signalled(),
    });
    let ended = aggregator.join();
    let mut ended = ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    // A terminal that has hung up is not a fault.
    if !terminal::was_signalled() {
        shown.context("cannot use the terminal; --batch prints plain text")?;
    }
    events.try_iter().for_each(|event| {
        if let Event::Saved(outcome) = event {
            app.note_saved(outcome);
        }
    });
    ended.advice.append(&mut app.saved);
    Ok(ended)
}

fn converse(
    mut screen: Screen,
    app: &mut App,
    events: &Receiver<Event>,
    mailbox: &Mailbox,
    requests: &Sender<Request>,
) -> std::io::Result<()> {
    while screen.draw(|frame| draw::draw(app, frame))? {
        let Ok(first) = events.recv() else { break };
        // A burst of events is drawn once.
        for event in [first].into_iter().chain(events.try_iter()) {
            match event {
                Event::Input(input) => app.handle(&input),
                Event::Ready => app.show(mailbox.take()),
                Event::Saved(outcome) => app.note_saved(outcome),
                Event::CommandExited(status) => app.note_exit(status),
                Event::Suspend { whole_job } => screen.suspend(whole_job)?,
                Event::Resume => screen.enter()?,
                Event::Quit => return Ok(()),
            }
            for request in app.take_requests() {
                let _ = requests.send(request);
            }
            if app.is_done {
                return Ok(());
            }
        }
    }
    Ok(())
}
