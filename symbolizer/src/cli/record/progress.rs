//! The line that shows, on a terminal, how a recording is going.

use std::io::{self, IsTerminal as _, Write as _};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use rustix::termios::{self, LocalModes};

use crate::cli::warn;
use crate::profile::Tally;

pub(super) struct Progress {
    bar: ProgressBar,
    /// Takes the bar's place where a launched command writes to the same terminal.
    footer: Option<Footer>,
}

impl Progress {
    pub(super) fn new(shares_terminal: bool) -> Self {
        let is_shown = io::stderr().is_terminal() && !log::log_enabled!(log::Level::Debug);
        let bar = match is_shown {
            true => ProgressBar::no_length(),
            false => ProgressBar::hidden(),
        };
        let style = ProgressStyle::with_template("{wide_msg}");
        Self {
            footer: (shares_terminal && !bar.is_hidden()).then(Footer::default),
            bar: bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner())),
        }
    }

    pub(super) fn show(&mut self, tally: &Tally, bytes: u64) {
        if self.bar.is_hidden() {
            return;
        }
        let (counts, status) = (tally.counts(), tally.status());
        let mut line = format!(
            "jitsym: {} s, {} samples, {} named, {} lost, {}",
            self.bar.elapsed().as_secs(),
            counts.total,
            counts.named,
            status.lost.samples,
            HumanBytes(bytes)
        );
        if status.backlog_bytes > 0 {
            let backlog = HumanBytes(status.backlog_bytes);
            line += &format!("; {backlog} of JIT files left to read");
        }
        match &mut self.footer {
            Some(footer) => footer.show(&line),
            None => self.bar.set_message(line),
        }
    }

    pub(super) fn warn(&self, text: &str) {
        match self.footer {
            Some(_) => warn(text),
            None => self.bar.suspend(|| warn(text)),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        match &mut self.footer {
            Some(footer) => footer.release(),
            None => self.bar.finish_and_clear(),
        }
    }
}

/// The terminal's last row, kept out of the scrolling region so that no output can mix with it.
#[derive(Default)]
struct Footer {
    row: Option<u16>,
}

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
/// Clears what a resize left below the cursor, and scrolls if that is on the last row.
const MAKE_ROOM: &str = "\x1b[J\x1bD\x1b[A";

fn send(codes: &str) {
    let _ = io::stderr().write_all(codes.as_bytes());
}

impl Footer {
    fn show(&mut self, line: &str) {
        let terminal = io::stderr();
        // A program that takes single keys manages the screen itself.
        let is_plain = termios::tcgetattr(&terminal)
            .is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON));
        let is_in_background =
            termios::tcgetpgrp(&terminal).is_ok_and(|group| group != rustix::process::getpgrp());
        let size = termios::tcgetwinsize(&terminal).ok();
        let Some(size) = size.filter(|size| size.ws_row > 2 && is_plain && !is_in_background)
        else {
            return self.release();
        };
        let (row, width) = (size.ws_row, usize::from(size.ws_col).saturating_sub(1));
        let room = match self.row.replace(row) {
            Some(old) if old == row => "",
            _ => MAKE_ROOM,
        };
        send(&format!(
            "{room}{SAVE_CURSOR}\x1b[1;{}r\x1b[{row};1H\x1b[2K{line:.width$}{RESTORE_CURSOR}",
            row - 1
        ));
    }

    fn release(&mut self) {
        if let Some(row) = self.row.take() {
            send(&format!(
                "{SAVE_CURSOR}\x1b[r\x1b[{row};1H\x1b[2K{RESTORE_CURSOR}"
            ));
        }
    }
}
