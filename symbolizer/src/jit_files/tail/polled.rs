//! Bytes that no event reported: they predate the run, their events were lost, or they came by a
//! way that is not hooked, such as a rename or another program's write.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Tail;
use super::traced::EVENT_TIMEOUT;
use crate::event::FileWrite;
use crate::host::clock::{self, CONVERSION_ERROR};
use crate::host::open::FileState;
use crate::jit_files::decoder::Provenance;
use crate::jit_files::shared::Outbox;
use crate::profile::JitFormat;
use crate::units::{Timestamp, Window};

/// A write's event can come this long after its bytes show, if its thread is preempted.
const MAX_EVENT_DELAY: Duration = Duration::from_secs(2);

/// What is remembered from one poll of the file to the next.
#[derive(Default)]
pub(super) struct Polling {
    /// The bytes last read with no event, and when. Their events may yet come.
    read: (Range<u64>, Timestamp),
    /// The file's size when it was last overwritten from the start. Old bytes may remain up to there.
    pub leftover: u64,
    /// A change that no event has explained so far, and when it was seen.
    glimpse: Option<(FileState, Timestamp)>,
    /// The file's version when all of it was last accounted for.
    pub accounted: Option<(i64, u32)>,
    /// It has taken another file's name, and so its place.
    pub is_successor: bool,
}

impl Polling {
    /// The tail goes on from another place.
    pub(super) fn forget_reads(&mut self) {
        (self.read.0, self.glimpse) = (0..0, None);
    }

    fn note_read(&mut self, bytes: Range<u64>, time: Timestamp) {
        let start = if self.read.0.end == bytes.start {
            self.read.0.start
        } else {
            bytes.start
        };
        self.read = (start..bytes.end, time);
    }

    /// Whether a write's event is only late, and its bytes have been read already.
    pub(super) fn has_read(&self, write: &FileWrite, time: Timestamp) -> bool {
        let (read, read_at) = &self.read;
        let is_rewrite = write.offset == 0 && time > *read_at;
        read.start <= write.offset
            && write.end() <= read.end
            && time < *read_at + MAX_EVENT_DELAY
            && !is_rewrite
    }
}

impl Tail {
    /// Deals with what the file held before the first write that was reported.
    pub(super) fn read_prefix(
        &mut self,
        end: u64,
        time: Timestamp,
        is_overwritten: bool,
        out: &mut Outbox<'_>,
    ) {
        if self.is_prefix_stale(out) {
            self.miss_unreported(time, out);
            return self.seek(end);
        }
        let may_be_recent = self.owner.traced || self.is_lossy() || self.polling.is_successor;
        let when = if may_be_recent {
            Window::between(self.known_until, time)
        } else {
            Window::UNDATED
        };
        self.fill_gap(end, when, is_overwritten, out);
    }

    /// Reads up to `end`, all of which was written in `when`.
    pub(super) fn fill_gap(
        &mut self,
        end: u64,
        when: Window,
        is_overwritten: bool,
        out: &mut Outbox<'_>,
    ) {
        if !is_overwritten && !self.position.is_in(&self.file) {
            self.start_over(when, out);
        }
        let start = self.position.offset;
        // The first line may have been waiting in a buffer since the last write.
        let since = self
            .writes
            .last
            .filter(|_| self.writes.is_block_buffered)
            .map_or(when.earliest, |(time, ..)| time);
        let (marks, bounds) = (
            std::mem::take(&mut self.pending.marks),
            Window::between(since.min(when.earliest), when.latest),
        );
        let date = |end| marks.seen(end, bounds).unwrap_or(bounds);
        let read_at = out.now();
        if is_overwritten
            || !self.read_until(
                end,
                &Provenance {
                    writer: None,
                    now: &*out.shared.settings.clock,
                    date: &date,
                },
                out,
            )
        {
            self.miss(self.writer, when, out);
            self.seek(end);
        }
        self.polling.note_read(start..end, read_at);
    }

    /// The file was rewritten at some time in `when`.
    fn start_over(&mut self, when: Window, out: &mut Outbox<'_>) {
        if self.is_lossy() {
            // It may have been rewritten more than once.
            self.miss(self.writer, when, out);
        }
        self.polling.leftover = 0;
        self.seek(0);
    }

    /// Whether what the file was like at `seen_at` is all accounted for.
    fn explains(&self, state: &FileState, seen_at: Timestamp) -> bool {
        let last_write = self
            .writes
            .last
            .map_or(Timestamp::ORIGIN, |(time, ..)| time);
        if state.size > self.position.offset
            && (state.size > self.polling.leftover || self.is_lossy())
        {
            return false;
        }
        let is_untouched = self.polling.accounted == Some(state.version)
            || state.modified <= last_write + CONVERSION_ERROR;
        // Only a map is rewritten at the same size, and a dump is too large to read on suspicion.
        let seems_same = || {
            (self.file.is_remote() || self.summary.format == JitFormat::Jitdump)
                && self.position.is_in(&self.file)
        };
        last_write > seen_at
            || state.size >= self.position.offset
                && (state.size == 0 || is_untouched || seems_same())
    }

    /// Reads what events have not brought, given that those up to `events_until` have been seen.
    /// It returns the file's state if all of the file is now decoded.
    pub(super) fn read_file(
        &mut self,
        events_until: Timestamp,
        out: &mut Outbox<'_>,
    ) -> Option<FileState> {
        self.take_waiting(events_until - EVENT_TIMEOUT, out);
        if self.writes.has_gap() {
            return None;
        }
        let now = out.now();
        let Some(state) = self.state() else {
            if self.is_lossy() {
                self.miss(
                    self.writer,
                    Window::between(self.known_until, self.lost_until),
                    out,
                );
            }
            self.known_until = self.known_until.max(events_until.min(now));
            return None;
        };
        // A change is read only once it is so old that its event, if it had one, would have come.
        let is_old = state.changed + clock::file_time_lag() + EVENT_TIMEOUT < events_until;
        let old_glimpse = self
            .polling
            .glimpse
            .take_if(|(_, seen_at)| *seen_at + EVENT_TIMEOUT < events_until);
        if let Some((settled, seen_at)) = is_old.then_some((state, now)).or(old_glimpse) {
            if !self.explains(&settled, seen_at) {
                self.read_change(&settled, seen_at, out);
            }
            self.known_until = self.known_until.max(seen_at);
        }
        if !self.explains(&state, now) {
            self.polling.glimpse.get_or_insert((state, now));
            return None;
        }
        (
            self.known_until,
            self.polling.accounted,
            self.polling.glimpse,
        ) = (now, Some(state.version), None);
        Some(state)
    }

    /// The file's last user went at `ended`. If events brought all that it wrote, anything else is
    /// from whoever has the pid now, such as the program that it has exec'd.
    pub(in crate::jit_files) fn read_the_rest(
        &mut self,
        ended: Timestamp,
        has_successor: bool,
        out: &mut Outbox<'_>,
    ) {
        if self.writes.last.is_some() && !self.is_lossy() {
            self.take_waiting(Timestamp::NEVER, out);
        } else if self.may_be_from_after(ended, has_successor) {
            self.take_waiting(Timestamp::NEVER, out);
            if self.known_until < ended && (self.is_lossy() || self.summary.loads > 0) {
                self.miss(self.writer, Window::between(self.known_until, ended), out);
            }
        } else {
            self.read_file(Timestamp::NEVER, out);
        }
    }

    fn read_change(&mut self, state: &FileState, seen_at: Timestamp, out: &mut Outbox<'_>) {
        if self.may_start_with_stale_lines(out) {
            self.miss_unreported(seen_at, out);
            return self.pass_over(state);
        }
        let was_renamed_in = self.is_fresh() && self.polling.is_successor;
        let (earliest, happened) = if was_renamed_in {
            let arrived = if state.changed > state.modified + CONVERSION_ERROR {
                Some(state.changed)
            } else {
                state.created
            };
            (
                self.known_until.max(arrived.unwrap_or_default()),
                state.changed,
            )
        } else {
            (self.known_until, state.modified)
        };
        // A file's time lags by more than a tick when the tick is late. Where events are the rule,
        // this is a rare gap among fast changes, and only what was seen can be relied on.
        let latest = if self.file.is_remote() || self.writes.last.is_some() {
            seen_at
        } else {
            (happened + clock::file_time_lag()).min(seen_at)
        };
        // An undated line would count as older than what an unwatched map has missed.
        let predates_run =
            self.is_fresh() && !self.was_unwatched && latest < out.shared.settings.started;
        let unreported = &out.shared.has_unreported_changes;
        unreported.fetch_or(
            !self.is_fresh() || self.polling.is_successor,
            Ordering::Relaxed,
        );
        let when = if predates_run {
            Window::UNDATED
        } else {
            Window::between(earliest, latest.max(earliest))
        };
        if state.size <= self.position.offset {
            self.start_over(when, out);
        }
        self.fill_gap(state.size, when, false, out);
        self.summary.written = Some(happened);
        self.polling.accounted = Some(state.version);
    }
}
