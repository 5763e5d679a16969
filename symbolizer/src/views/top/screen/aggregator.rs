//! The thread that owns the samples and answers the screen's queries. It never waits for the screen.

use std::path::Path;
use std::process::ExitStatus;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ratatui::crossterm::event::Event as Input;

use crate::agent::{Ending, Session};
use crate::mutex::lock;
use crate::profile::{Functions, Order};
use crate::runtimes;
use crate::views::top::advice::Advised;
use crate::views::top::data::{
    Cost, Extra, Feed, Meter, Query, SampleWindow, Snapshot, Table, Wake, save,
};
use crate::views::top::{Options, plain, summary};

const SUMMARY_ROWS: usize = 10;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::views::top) enum Request {
    Query(Query),
    Pause(bool),
    Reset,
    Save,
    Quit { order: Order, is_signalled: bool },
}

/// What the drawing thread waits for.
pub(in crate::views::top) enum Event {
    Input(Input),
    /// A snapshot is in the [`Mailbox`].
    Ready,
    Saved(Result<String, String>),
    CommandExited(ExitStatus),
    Suspend {
        whole_job: bool,
    },
    Resume,
    Quit,
}

/// Holds only the latest snapshot, so that none pile up behind a stalled terminal.
#[derive(Clone)]
pub(in crate::views::top) struct Mailbox {
    latest: Arc<Mutex<Option<Snapshot>>>,
    events: Sender<Event>,
}

impl Mailbox {
    pub(in crate::views::top) fn new(events: Sender<Event>) -> Self {
        let latest = Arc::default();
        Self { latest, events }
    }

    fn swap(&self, snapshot: Option<Snapshot>) -> Option<Snapshot> {
        let mut latest = lock(&self.latest);
        std::mem::replace(&mut latest, snapshot)
    }

    pub(in crate::views::top) fn take(&self) -> Snapshot {
        self.swap(None).unwrap_or_default()
    }

    fn publish(&self, snapshot: Snapshot) {
        if self.swap(Some(snapshot)).is_none() {
            self.tell(Event::Ready);
        }
    }

    fn tell(&self, event: Event) {
        let _ = self.events.send(event);
    }
}

/// Ends the screen when the aggregator ends, as by a panic.
struct QuitOnDrop(Mailbox);

impl Drop for QuitOnDrop {
    fn drop(&mut self) {
        self.0.tell(Event::Quit);
    }
}

pub(in crate::views::top) struct Live {
    session: Session,
    feed: Feed,
    meter: Meter,
    refreshes_left: Option<u64>,
}

impl Live {
    pub(super) fn new(session: Session, options: &Options) -> Self {
        Self {
            session,
            feed: Feed::new(options.pace),
            meter: Meter::start(),
            refreshes_left: options.refreshes,
        }
    }
}

pub(in crate::views::top) struct Ended {
    pub ending: anyhow::Result<Ending>,
    pub emptiness: Option<String>,
    pub summary: String,
    pub advice: Vec<String>,
}

enum Step {
    Asked(Request),
    Woken(Wake),
}

/// Where the aggregator's work comes from.
struct Inbox {
    requests: Receiver<Request>,
    peeked: Option<Request>,
    live: Option<Live>,
}

impl Inbox {
    fn next(&mut self) -> Step {
        loop {
            let woken = self.live.as_mut();
            if let Some(wake) = woken.and_then(|live| live.feed.poll(&live.session.records)) {
                return Step::Woken(wake);
            }
            let pause = self.live.as_ref().map(|live| live.feed.pause());
            let wait = || self.requests.recv_timeout(pause.unwrap_or(Duration::MAX));
            let request = match self.peeked.take().map_or_else(wait, Ok) {
                Ok(request) => request,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => Request::Quit {
                    order: Order::Own,
                    is_signalled: false,
                },
            };
            self.peeked = self.requests.try_recv().ok();
            let is_query = |request: &Request| matches!(request, Request::Query(_));
            if !(is_query(&request) && self.peeked.as_ref().is_some_and(is_query)) {
                return Step::Asked(request);
            }
        }
    }
}

pub(in crate::views::top) struct Aggregator {
    sample_window: SampleWindow,
    /// What is shown during a pause.
    frozen: Option<SampleWindow>,
    query: Query,
    cost: Option<Cost>,
    inbox: Inbox,
    mailbox: Mailbox,
    ending: anyhow::Result<Ending>,
    savers: Vec<JoinHandle<()>>,
}

impl Aggregator {
    pub(in crate::views::top) fn new(
        sample_window: SampleWindow,
        live: Option<Live>,
        query: Query,
        requests: Receiver<Request>,
        mailbox: Mailbox,
    ) -> Self {
        let peeked = None;
        Self {
            sample_window,
            frozen: None,
            query,
            cost: None,
            inbox: Inbox {
                requests,
                peeked,
                live,
            },
            mailbox,
            ending: Ok(Ending::Stopped),
            savers: Vec::new(),
        }
    }

    pub(in crate::views::top) fn serve(mut self) -> Ended {
        let _guard = QuitOnDrop(self.mailbox.clone());
        let mut step = self.publish();
        loop {
            let has_changed = match step {
                Step::Asked(Request::Quit {
                    order,
                    is_signalled,
                }) => return self.end(order, is_signalled),
                Step::Asked(request) => self.obey(request),
                Step::Woken(wake) => self.wake(wake),
            };
            step = match has_changed {
                true => self.publish(),
                false => self.inbox.next(),
            };
        }
    }

    /// Sums the samples, and answers from those sums for as long as they will do.
    fn publish(&mut self) -> Step {
        let (sample_window, scope) = (
            self.frozen.as_ref().unwrap_or(&self.sample_window),
            self.query.scope,
        );
        let filtered = sample_window.filtered(&scope);
        let selection = filtered.select();
        let functions = Functions::new(&selection, scope.tiers, runtimes::splitter);
        let table = Arc::new(Table::new(sample_window, &scope, &functions, self.cost));
        loop {
            self.mailbox.publish(Snapshot {
                query: self.query,
                table: Arc::clone(&table),
                extra: Extra::new(&functions, &table, self.query.focus),
            });
            match self.inbox.next() {
                Step::Asked(Request::Query(query)) if query.scope == scope => self.query = query,
                other => return other,
            }
        }
    }

    fn absorb(&mut self) {
        if let Some(live) = &mut self.inbox.live {
            self.sample_window.absorb(live.feed.take());
        }
    }

    /// Returns whether the screen should change.
    fn obey(&mut self, request: Request) -> bool {
        match request {
            Request::Query(query) => self.query = query,
            Request::Pause(true) => self.frozen = Some(self.sample_window.clone()),
            Request::Pause(false) => self.frozen = None,
            Request::Reset => {
                self.absorb();
                self.sample_window.reset();
            }
            Request::Save => {
                self.save();
                return false;
            }
            Request::Quit { .. } => return false,
        }
        true
    }

    /// A slow disk must not hold up the records.
    fn save(&mut self) {
        let sample_window = self.frozen.as_ref().unwrap_or(&self.sample_window).clone();
        let (scope, mailbox) = (self.query.scope, self.mailbox.clone());
        let saver = move || mailbox.tell(Event::Saved(save(&sample_window, &scope, Path::new(""))));
        self.savers.retain(|saver| !saver.is_finished());
        match thread::Builder::new().spawn(saver) {
            Ok(saver) => self.savers.push(saver),
            Err(error) => {
                let text = format!("cannot start a thread to write with: {error}");
                self.mailbox.tell(Event::Saved(Err(text)));
            }
        }
    }

    /// Returns whether the screen should change.
    fn wake(&mut self, wake: Wake) -> bool {
        self.absorb();
        let is_shown = self.frozen.is_none() && wake != Wake::Full;
        if let Some(live) = self.inbox.live.take_if(|_| wake == Wake::Over) {
            self.sample_window.is_over = true;
            self.ending = live.session.finish();
            self.mailbox
                .tell(match (&self.ending, live.refreshes_left) {
                    (Ok(Ending::CommandExited(status)), None) => Event::CommandExited(*status),
                    _ => Event::Quit,
                });
        }
        let live = self.inbox.live.as_mut();
        if let Some(live) = live.filter(|_| is_shown && wake == Wake::Refresh) {
            self.cost = live.meter.read();
            live.refreshes_left = live.refreshes_left.map(|left| left.saturating_sub(1));
            if live.refreshes_left == Some(0) {
                self.mailbox.tell(Event::Quit);
            }
        }
        is_shown
    }

    fn end(mut self, order: Order, is_signalled: bool) -> Ended {
        if let Some(live) = self.inbox.live.take() {
            if is_signalled {
                // The session has had the signal too, and is passing it to its command.
                live.session.records.iter().for_each(drop);
            }
            self.ending = live.session.finish();
        }
        self.savers.drain(..).for_each(|saver| drop(saver.join()));
        let (mut summary, mut advice) = (String::new(), Vec::new());
        if self.sample_window.is_live {
            let (sample_window, scope) = (
                self.frozen.as_ref().unwrap_or(&self.sample_window),
                self.query.scope,
            );
            let filtered = sample_window.filtered(&scope);
            let selection = filtered.select();
            let functions = Functions::new(&selection, scope.tiers, runtimes::splitter);
            let table = Table::new(sample_window, &scope, &functions, self.cost);
            summary = summary::text(&table, &scope, order, SUMMARY_ROWS, plain::width());
            advice = Advised::default().news(&table.overview);
        }
        Ended {
            ending: self.ending,
            emptiness: self.sample_window.emptiness(),
            summary,
            advice,
        }
    }
}
