//! What the user is looking at.

use std::process::ExitStatus;

use super::aggregator::Request;
use super::output::Output;
use crate::profile::{CodeKind, Order, SymbolId};
use crate::units::Timestamp;
use crate::views::top::data::{Extra, Focus, Key, Query, Scope, Snapshot};
use crate::views::top::pages::flame::{Flame, Place};
use crate::views::top::pages::list_view::{Cursor, Link, ListView};
use crate::views::top::pages::{code, detail, functions, help, log, processes, timeline};
use crate::views::top::words::Search;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    Functions,
    Processes,
    Flame,
    Log,
    Timeline,
    Threads,
    Detail(Key),
    Code(Key, Option<SymbolId>),
    Help,
}

pub(super) const TABS: [View; 5] = [
    View::Functions,
    View::Processes,
    View::Flame,
    View::Log,
    View::Timeline,
];

pub(super) struct Page {
    pub view: View,
    pub cursor: Cursor,
    pub filter: String,
}

impl Page {
    pub(super) fn new(view: View) -> Self {
        Self {
            view,
            cursor: Cursor::default(),
            filter: String::new(),
        }
    }
}

/// A line that stays until the next key.
pub(super) struct Message {
    pub text: String,
    pub is_alert: bool,
}

pub(in crate::views::top) struct App {
    pub order: Order,
    pub is_done: bool,
    pub(super) is_live: bool,
    pub(super) output: Option<Output>,
    /// What `w` has done, to be said again after the screen has gone.
    pub(super) saved: Vec<String>,
    pub(super) scope: Scope,
    /// The process that the scope is narrowed to, in words.
    pub(super) narrowed_to: String,
    /// What [`Scope::between`] was before each narrowing, latest last.
    pub(super) wider: Vec<Option<(Timestamp, Timestamp)>>,
    /// The step of the timeline from which a span is being chosen.
    pub(super) mark: Option<(Timestamp, Timestamp)>,
    pub(super) only: Option<CodeKind>,
    pub(super) process_sort: processes::Sort,
    pub(super) tabs: [Page; 5],
    pub(super) tab: usize,
    /// Takes the place of the processes while the scope is one of them.
    pub(super) threads: Page,
    /// The pages that lie over the tab, topmost last.
    pub(super) stack: Vec<Page>,
    pub(super) place: Place,
    pub(super) is_typing: bool,
    pub(super) is_paused: bool,
    pub(super) exit: Option<ExitStatus>,
    pub(super) message: Option<Message>,
    pub(super) snapshot: Snapshot,
    pub(super) width: u16,
    /// `None` once it is out of date.
    list_view: Option<ListView>,
    asked: Query,
    /// What the snapshot answers, once there is one.
    answered: Option<Query>,
    requests: Vec<Request>,
}

impl App {
    pub(in crate::views::top) fn new(query: Query, order: Order, is_live: bool) -> Self {
        Self {
            order,
            is_done: false,
            is_live,
            output: None,
            saved: Vec::new(),
            scope: query.scope,
            narrowed_to: String::new(),
            wider: Vec::new(),
            mark: None,
            only: None,
            process_sort: processes::Sort::default(),
            tabs: TABS.map(Page::new),
            tab: 0,
            threads: Page::new(View::Threads),
            stack: Vec::new(),
            place: Place::default(),
            is_typing: false,
            is_paused: false,
            exit: None,
            message: None,
            snapshot: Snapshot::default(),
            width: 0,
            list_view: None,
            asked: query,
            answered: None,
            requests: Vec::new(),
        }
    }

    fn shows_threads(&self) -> bool {
        TABS[self.tab] == View::Processes && self.scope.process.is_some()
    }

    pub(super) fn page(&self) -> &Page {
        match self.stack.last() {
            Some(page) => page,
            None if self.shows_threads() => &self.threads,
            None => &self.tabs[self.tab],
        }
    }

    pub(super) fn page_mut(&mut self) -> &mut Page {
        let shows_threads = self.shows_threads();
        match self.stack.last_mut() {
            Some(page) => page,
            None if shows_threads => &mut self.threads,
            None => &mut self.tabs[self.tab],
        }
    }

    pub(super) fn search(&self) -> Search {
        Search::new(&self.page().filter)
    }

    pub(in crate::views::top) fn query(&self) -> Query {
        let focus = match self.page().view {
            View::Flame => Focus::Calls(self.only),
            View::Timeline => Focus::Timeline,
            View::Detail(key) => Focus::Detail(key, self.only),
            View::Code(key, version) => Focus::Code(key, version),
            _ => Focus::Nothing,
        };
        let scope = self.scope;
        Query { scope, focus }
    }

    /// Whether the sums that the page needs are still being done.
    pub(in crate::views::top) fn is_waiting(&self) -> bool {
        let wanted = self.query();
        self.answered.is_none_or(|have| {
            have.scope != wanted.scope || ![have.focus, Focus::Nothing].contains(&wanted.focus)
        })
    }

    pub(super) fn request(&mut self, request: Request) {
        self.requests.push(request);
    }

    pub(in crate::views::top) fn take_requests(&mut self) -> Vec<Request> {
        let query = self.query();
        if std::mem::replace(&mut self.asked, query) != query {
            self.requests.push(Request::Query(query));
        }
        std::mem::take(&mut self.requests)
    }

    pub(in crate::views::top) fn show(&mut self, snapshot: Snapshot) {
        (self.answered, self.snapshot) = (Some(snapshot.query), snapshot);
        self.invalidate();
    }

    pub(super) fn invalidate(&mut self) {
        self.list_view = None;
    }

    pub(super) fn say(&mut self, text: impl Into<String>) {
        let (text, is_alert) = (text.into(), false);
        self.message = Some(Message { text, is_alert });
    }

    pub(super) fn note_saved(&mut self, outcome: Result<String, String>) {
        let is_alert = outcome.is_err();
        let (Ok(text) | Err(text)) = outcome;
        self.saved.extend((!is_alert).then(|| text.clone()));
        self.message = Some(Message { text, is_alert });
    }

    pub(super) fn note_exit(&mut self, status: ExitStatus) {
        self.exit = Some(status);
        self.say(format!(
            "The command has ended ({status}). Its profile stays until q."
        ));
    }

    /// The page's list and the cursor in it, brought up to date.
    pub(super) fn list(&mut self) -> (&ListView, &mut Cursor) {
        let list_view = self.list_view.take().unwrap_or_else(|| {
            let list_view = self.arrange();
            self.page_mut().cursor.follow(&list_view);
            list_view
        });
        let shows_threads = self.shows_threads();
        let page = match self.stack.last_mut() {
            Some(page) => page,
            None if shows_threads => &mut self.threads,
            None => &mut self.tabs[self.tab],
        };
        (self.list_view.insert(list_view), &mut page.cursor)
    }

    fn arrange(&self) -> ListView {
        let (table, search, width) = (&self.snapshot.table, self.search(), self.width.into());
        let overview = &table.overview;
        match (self.page().view, &self.snapshot.extra) {
            (View::Help, _) => help::list_view().filtered(&search),
            // Until the new sums come, the old rows are better than none.
            (View::Functions, _) => functions::list_view(table, self.order, self.only, &search),
            (View::Processes, _) => {
                processes::list_view(overview, self.process_sort).filtered(&search)
            }
            (View::Log, _) => {
                let output = self.output.as_ref().map(Output::tail);
                let output = output.as_ref().map(|(first, text)| (*first, &**text));
                log::list_view(overview, output, width).filtered(&search)
            }
            _ if self.is_waiting() => ListView::saying(""),
            (View::Timeline, Extra::Timeline(found)) => {
                timeline::list_view(table, found, self.mark.map(|it| it.0)).filtered(&search)
            }
            (View::Threads, _) => processes::threads(overview, width).filtered(&search),
            (View::Detail(_), Extra::Detail(found)) => detail::list_view(table, found, &search),
            (View::Code(..), Extra::Code(found)) => code::list_view(table, found).filtered(&search),
            _ => ListView::saying(
                "This function has no samples in view now. Esc goes back, and m switches between the recent window and the whole run.",
            ),
        }
    }

    /// The graph, if that is the page and its sums have come.
    pub(super) fn flame(&mut self) -> Option<Flame<'_>> {
        let is_shown = self.page().view == View::Flame;
        match &self.snapshot.extra {
            Extra::Calls(calls) if is_shown => Some(Flame::new(
                &self.snapshot.table,
                calls,
                &mut self.place,
                self.width,
            )),
            _ => None,
        }
    }

    /// What the selection leads to.
    pub(super) fn link(&mut self) -> Link {
        if let Some(flame) = self.flame() {
            return flame.function().map_or(Link::None, Link::Function);
        }
        let (list_view, cursor) = self.list();
        cursor.step(list_view, 0);
        list_view
            .entry(cursor.at)
            .map_or(Link::None, |entry| entry.link)
    }
}
