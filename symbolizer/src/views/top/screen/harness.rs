//! The whole screen, aggregator included, on a terminal that exists only in memory.

use std::sync::mpsc::{self, Receiver, Sender};

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::Event as Input;

use super::aggregator::{Aggregator, Event, Mailbox, Request};
use super::app::App;
use super::draw::draw;
use crate::profile::{Order, Tiers};
use crate::views::top::data::{SampleWindow, Span};

pub(in crate::views::top) struct Harness {
    pub app: App,
    pub terminal: Terminal<TestBackend>,
    mailbox: Mailbox,
    events: Receiver<Event>,
    requests: Sender<Request>,
}

impl Harness {
    pub(in crate::views::top) fn new(sample_window: SampleWindow, width: u16, height: u16) -> Self {
        let ((event_sender, events), (requests, inbox)) = (mpsc::channel(), mpsc::channel());
        let query = super::query(Span::Recent, &Default::default(), Tiers::Merged);
        let (app, mailbox) = (
            App::new(query, Order::Own, sample_window.is_live),
            Mailbox::new(event_sender),
        );
        let aggregator = Aggregator::new(sample_window, None, query, inbox, mailbox.clone());
        std::thread::spawn(|| drop(aggregator.serve()));
        let Ok(terminal) = Terminal::new(TestBackend::new(width, height));
        let mut harness = Self {
            app,
            terminal,
            mailbox,
            events,
            requests,
        };
        harness.draw();
        harness.settle();
        harness
    }

    pub(in crate::views::top) fn draw(&mut self) {
        let Ok(_) = self.terminal.draw(|frame| draw(&mut self.app, frame));
    }

    /// Returns once the screen has answered.
    pub(in crate::views::top) fn send(&mut self, input: &Input) {
        self.app.handle(input);
        for request in self.app.take_requests() {
            let _ = self.requests.send(request);
        }
        self.draw();
    }

    /// Returns once the screen has the sums that it asked for.
    pub(in crate::views::top) fn settle(&mut self) {
        while self.app.is_waiting() {
            match self.events.recv() {
                Ok(Event::Ready) => self.app.show(self.mailbox.take()),
                Ok(Event::Quit) | Err(_) => panic!("the aggregator has ended"),
                Ok(_) => continue,
            }
            self.draw();
        }
    }
}
