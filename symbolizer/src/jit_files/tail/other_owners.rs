//! Keeps out what other owners of the pid wrote: a file outlives its process, and its name passes
//! to the next program or process with that pid.

use std::time::Duration;

use super::Tail;
use crate::host::clock::{self, CONVERSION_ERROR};
use crate::host::open::FileState;
use crate::jit_files::shared::Outbox;
use crate::profile::JitFormat;
use crate::units::{Timestamp, Window};

/// How much older than a process that was found running its own file may seem.
pub(super) const START_SLACK: Duration = Duration::from_millis(20);

impl Tail {
    /// Whether every write of the owner's has an event.
    fn has_all_events(&self) -> bool {
        self.owner.traced && !self.is_lossy()
    }

    /// Passes over what an earlier owner of the pid left. It must be told now: one more write
    /// would make the file seem new.
    pub(in crate::jit_files) fn skip_if_stale(&mut self) {
        // Without its write events, a process's own new file can seem older than its exec.
        let slack = if self.owner.traced && self.lost_until < self.owner.began {
            Duration::ZERO
        } else {
            START_SLACK
        };
        let state = self.state();
        let state = state.filter(|_| !self.file.is_remote() && !self.polling.is_successor);
        if let Some(state) = state.filter(|state| state.modified + slack < self.owner.began) {
            self.pass_over(&state);
        }
    }

    /// Whether the bytes before the owner's first write are an earlier owner's.
    pub(super) fn is_prefix_stale(&self, out: &Outbox<'_>) -> bool {
        self.has_all_events() && self.file.created.is_none_or(|it| it < self.owner.began)
            || self.may_start_with_stale_lines(out)
    }

    /// Whether an unread map is older than its owner. If it has been added to since with no event,
    /// nothing tells where the old lines end.
    pub(super) fn may_start_with_stale_lines(&self, out: &Outbox<'_>) -> bool {
        let began_unseen =
            (out.shared.settings.started..=self.lost_until).contains(&self.owner.began);
        let is_older = |created| created + clock::file_time_lag() < self.owner.began;
        self.summary.format == JitFormat::PerfMap
            && self.is_fresh()
            && (self.owner.traced || began_unseen)
            && !self.file.is_remote()
            && !self.polling.is_successor
            && self.file.created.is_some_and(is_older)
    }

    /// What is passed over as stale may include lines that the owner wrote by `time`, with no event.
    pub(super) fn miss_unreported(&mut self, time: Timestamp, out: &mut Outbox<'_>) {
        if self.was_unwatched || self.is_lossy() {
            let until = self.lost_until.min(time);
            self.miss(self.writer, Window::between(self.owner.began, until), out);
        }
    }

    /// A file's time lags, so one that seems just older than the owner's end may be its successor's.
    pub(super) fn may_be_from_after(&self, ended: Timestamp, has_successor: bool) -> bool {
        let latest_own = match has_successor {
            true => ended - clock::file_time_lag(),
            false => ended + CONVERSION_ERROR,
        };
        let is_later = |state: FileState| state.modified > latest_own;
        !self.file.is_remote() && self.state().is_some_and(is_later)
    }

    pub(super) fn pass_over(&mut self, state: &FileState) {
        log::debug!(
            "{} is older than pid {}, and is not used",
            self.summary.path,
            self.owner.pid
        );
        self.seek(state.size);
        self.polling.accounted = Some(state.version);
    }
}
