//! What each key does.

use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseEventKind};

use super::aggregator::Request;
use super::app::{App, Page, TABS, View};
use crate::profile::{self, CodeKind, Events, Order, Tiers};
use crate::units::{ProcessId, Timestamp};
use crate::views::top::data::Span;
use crate::views::top::pages::list_view::Link;

const WHEEL_ROWS: isize = 3;
const MAX_FILTER_BYTES: usize = 200;
/// Following calls round a cycle could go on for ever.
const MAX_PAGES: usize = 100;

impl App {
    pub(in crate::views::top) fn handle(&mut self, event: &Event) {
        match event {
            Event::Key(key) => {
                self.message = None;
                self.press(*key);
            }
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollDown => self.go(WHEEL_ROWS),
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollUp => self.go(-WHEEL_ROWS),
            _ => {}
        }
    }

    fn press(&mut self, key: KeyEvent) {
        use KeyCode::{Char, Down, End, Home, PageDown, PageUp, Up};
        if key.modifiers.contains(KeyModifiers::ALT) {
            // Escape and a key that follows it at once arrive as one.
            self.press(KeyCode::Esc.into());
        }
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        let page = self.page().cursor.height.saturating_sub(1).max(1) as isize;
        match key.code {
            Char('c') if is_control => self.is_done = true,
            Char('u') if is_control && self.is_typing => self.refilter(String::clear),
            Char('h') if is_control => self.press(KeyCode::Backspace.into()),
            Char('j') if is_control => self.press(KeyCode::Enter.into()),
            Char('f' | 'd') if is_control => self.go(page),
            Char('b' | 'u') if is_control => self.go(-page),
            Char(_) if is_control => {}
            Down => self.go(1),
            Up => self.go(-1),
            PageDown => self.go(page),
            PageUp => self.go(-page),
            Home => self.go(isize::MIN),
            End => self.go(isize::MAX),
            code if self.is_typing => self.edit(code),
            Char('j') => self.go(1),
            Char('k') => self.go(-1),
            Char('g') => self.go(isize::MIN),
            Char('G') => self.go(isize::MAX),
            Char('n') => self.leap(),
            code => {
                self.command(code);
                self.invalidate();
            }
        }
    }

    fn command(&mut self, code: KeyCode) {
        use KeyCode::{BackTab, Backspace, Char, Enter, Esc, F, Left, Right, Tab};
        let view = self.page().view;
        match code {
            Left | Char('h') if view == View::Flame => self.sidestep(-1),
            Right | Char('l') if view == View::Flame => self.sidestep(1),
            Esc | Backspace | Left | Char('h') => self.back(),
            Enter | Right | Char('l') => self.enter(),
            Char('q') => self.is_done = true,
            Char('?') | F(1) if view == View::Help => drop(self.stack.pop()),
            Char('?') | F(1) => self.open(View::Help),
            Char('/') => self.is_typing = true,
            Char(digit @ '1'..='5') => self.switch(digit as usize - '1' as usize),
            Char('f') => self.switch(2),
            Tab => self.switch(self.tab + 1),
            BackTab => self.switch(self.tab + TABS.len() - 1),
            Char('a') => self.inspect(true),
            Char('d') => self.inspect(false),
            Char('s') => self.sort(),
            Char('c') => {
                self.only = match self.only {
                    None => Some(CodeKind::Jit),
                    Some(CodeKind::Jit) => Some(CodeKind::Native),
                    Some(CodeKind::Native) => Some(CodeKind::Kernel),
                    Some(CodeKind::Kernel) => None,
                }
            }
            Char('t') => {
                // A function's key changes with its tiers.
                self.stack.clear();
                self.scope.tiers = match self.scope.tiers {
                    Tiers::Merged => Tiers::Split,
                    Tiers::Split => Tiers::Merged,
                }
            }
            Char('e') => self.next_event(),
            Char('i') if !self.scope.events.has_waits() => {
                self.say("Only waits can be idle. e switches to those.");
            }
            Char('i') => self.scope.hides_idle ^= true,
            Char('v') => match self.link() {
                Link::Times(start, end) => self.mark = Some((start, end)),
                _ => self.say("v marks a step of the timeline, which 5 shows."),
            },
            Char('m') => {
                (self.scope.between, self.wider) = Default::default();
                self.scope.span = match self.scope.span {
                    Span::Recent => Span::Whole,
                    Span::Whole => Span::Recent,
                }
            }
            Char('p' | ' ' | 'r') if !self.is_live || self.exit.is_some() => {
                self.say("This run is over, so there is nothing to pause or reset.");
            }
            Char('p' | ' ') => self.pause(!self.is_paused),
            Char('r') => {
                (self.scope.between, self.wider) = Default::default();
                self.request(Request::Reset);
                self.pause(false);
            }
            Char('w') => {
                self.request(Request::Save);
                self.say("writing…");
            }
            _ => {}
        }
    }

    fn edit(&mut self, code: KeyCode) {
        match code {
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => {
                self.is_typing = false;
                self.refilter(String::clear);
            }
            KeyCode::Backspace => self.refilter(|filter| {
                filter.pop();
            }),
            KeyCode::Char(c) if self.page().filter.len() < MAX_FILTER_BYTES => {
                self.refilter(|filter| filter.push(c));
            }
            _ => {}
        }
    }

    fn refilter(&mut self, change: impl FnOnce(&mut String)) {
        let page = self.page_mut();
        change(&mut page.filter);
        if !page.filter.is_empty() {
            page.cursor.rewind();
        }
        self.invalidate();
        let search = self.search();
        if let Some(mut flame) = self.flame() {
            flame.find(&search, false);
        }
    }

    fn go(&mut self, rows: isize) {
        if let Some(mut flame) = self.flame() {
            return flame.descend(rows);
        }
        let (list_view, cursor) = self.list();
        cursor.step(list_view, rows);
    }

    fn sidestep(&mut self, by: isize) {
        if let Some(mut flame) = self.flame() {
            flame.sidestep(by);
        }
    }

    fn leap(&mut self) {
        let search = self.search();
        if let Some(mut flame) = self.flame() {
            return flame.find(&search, true);
        }
        let (list_view, cursor) = self.list();
        cursor.leap(list_view);
    }

    fn switch(&mut self, tab: usize) {
        self.stack.clear();
        self.tab = tab % TABS.len();
    }

    fn open(&mut self, view: View) {
        if self.stack.len() == MAX_PAGES {
            self.stack.remove(0);
        }
        if self.page().view != view {
            self.stack.push(Page::new(view));
        }
    }

    fn enter(&mut self) {
        if let Some(mut flame) = self.flame() {
            return flame.zoom_in();
        }
        match self.link() {
            Link::None => {}
            Link::Function(key) => self.open(View::Detail(key)),
            Link::Version(key, symbol) => self.open(View::Code(key, Some(symbol))),
            Link::Process(id) => self.narrow(id),
            Link::Times(start, end) => self.narrow_in_time(start, end),
            Link::Thread(tid) => {
                self.scope.thread = Some(tid);
                self.switch(0);
            }
        }
    }

    fn next_event(&mut self) {
        let mut events = Events::of(&self.snapshot.table.overview.run);
        // The kinds of wait are parts of off-cpu.
        events.retain(|it| !matches!(it, Events::One(profile::Event::Wait(_))));
        if events.len() < 2 {
            return self.say("There is only this event. With --off-cpu there are waits too.");
        }
        let at = events.iter().position(|&it| it == self.scope.events);
        self.scope.events = events[at.map_or(0, |at| (at + 1) % events.len())];
    }

    fn narrow_in_time(&mut self, start: Timestamp, end: Timestamp) {
        let marked = self.mark.take().unwrap_or((start, end));
        let between = Some((start.min(marked.0), end.max(marked.1)));
        if between != self.scope.between {
            self.wider
                .push(std::mem::replace(&mut self.scope.between, between));
            self.page_mut().cursor.rewind();
            self.say("Every view now shows only this time. Esc widens them again.");
        }
    }

    fn widen_in_time(&mut self) -> bool {
        let wider = self.wider.pop();
        wider.map(|it| self.scope.between = it).is_some()
    }

    fn narrow(&mut self, id: ProcessId) {
        let mut processes = self.snapshot.table.overview.processes.iter();
        if let Some(process) = processes.find(|process| process.id == id) {
            self.narrowed_to = process.label();
            self.scope.process = Some(id);
            self.threads = Page::new(View::Threads);
            self.say("Every view now shows only this process. Esc widens them again.");
        }
    }

    /// Opens the selected function's code or details. `a` on a page of details is for its function.
    fn inspect(&mut self, wants_code: bool) {
        let (key, version) = match (self.page().view, self.link()) {
            (_, Link::Version(key, symbol)) => (key, Some(symbol)),
            (View::Detail(key), _) if wants_code => (key, None),
            (View::Code(key, version), _) => (key, version),
            (_, Link::Function(key)) => (key, None),
            _ => return self.say("Select a function first."),
        };
        self.open(match wants_code {
            true => View::Code(key, version),
            false => View::Detail(key),
        });
    }

    fn sort(&mut self) {
        match (self.page().view, self.order) {
            (View::Processes, _) => self.process_sort = self.process_sort.next(),
            (View::Functions, Order::Own) => self.order = Order::Total,
            (View::Functions, Order::Total) => self.order = Order::Own,
            _ => return self.say("Only the functions and the processes can be sorted."),
        }
        self.page_mut().cursor.rewind();
    }

    fn pause(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.request(Request::Pause(is_paused));
    }

    /// Undoes one thing, the most local first.
    fn back(&mut self) {
        if !self.page().filter.is_empty() {
            return self.refilter(String::clear);
        }
        let view = self.page().view;
        let shows_code = matches!(view, View::Functions | View::Flame);
        let is_undone = self.stack.pop().is_some()
            || (view == View::Flame && self.place.zoom_out())
            || (shows_code && self.only.take().is_some())
            || (view == View::Timeline && (self.mark.take().is_some() || self.widen_in_time()))
            || self.scope.thread.take().is_some()
            || self.scope.process.take().is_some()
            || self.widen_in_time();
        if !is_undone {
            self.switch(0);
        }
    }
}
