//! Bytes that are still in the writer's stdio buffer. They are the provisional tail of the file.

use super::Tail;
use crate::host::ProcessHandle;
use crate::jit_files::decoder::{Finding, Provenance};
use crate::jit_files::shared::Outbox;
use crate::profile::JitFormat;
use crate::units::{ProcessId, Timestamp, Window};

impl Tail {
    /// Notes that a process has the file open for writing, and looks for its buffer.
    pub(in crate::jit_files) fn note_writer(
        &mut self,
        (id, process): (ProcessId, &ProcessHandle),
        descriptor: u32,
        buffer: Option<u64>,
        out: &mut Outbox<'_>,
    ) {
        if std::mem::replace(&mut self.writer, id) != id {
            self.pending.change_writer();
            self.position.announced = self.position.offset;
        }
        self.pending.note_descriptor(descriptor, buffer);
        self.find_buffer(process, out);
    }

    fn find_buffer(&mut self, writer: &ProcessHandle, out: &mut Outbox<'_>) {
        self.pending.is_forbidden |= !out.shared.settings.read_memory;
        let is_empty = || self.file.state().is_some_and(|it| it.size == 0);
        if let Err(error) = self.pending.search(writer, out.now(), is_empty) {
            self.warnings.warn(&format!("the writer's memory cannot be read ({error}), so buffered records name their samples only once flushed; give jitsym CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"), out);
        }
    }

    pub(in crate::jit_files) fn observe(
        &mut self,
        writer: &ProcessHandle,
        time: Timestamp,
        pointer: u64,
    ) {
        if !self.writes.has_gap()
            && !self.is_lossy()
            && self.writes.last.is_none_or(|(written, ..)| written < time)
        {
            self.pending
                .observe(writer, time, self.position.offset, pointer);
        }
    }

    /// Reads the file and then the buffer, given that events up to `events_until` have been seen.
    /// It returns the time before which everything that was announced has been passed on.
    pub(in crate::jit_files) fn sync(
        &mut self,
        writer: Option<&ProcessHandle>,
        events_until: Timestamp,
        out: &mut Outbox<'_>,
    ) -> Timestamp {
        let before = self.known_until;
        let state = self.read_file(events_until, out);
        let (Some(state), Some(writer)) = (state, writer) else {
            return self.known_until;
        };
        self.find_buffer(writer, out);
        if !self.pending.has_stream() || state.size != self.position.offset {
            return self.known_until;
        }
        let more = self.pending.read_more(writer);
        let read_at = out.now();
        let Some(more) = more.filter(|_| self.state().is_some_and(|now| now.size == state.size))
        else {
            // It was flushed or closed just now, so the last write is as far as anything is known.
            return self
                .writes
                .last
                .map_or(before, |(time, ..)| time)
                .min(self.known_until);
        };
        if !self.is_last_write(&more) {
            self.pending.bytes.extend(more);
        }
        // Lines newer than the last sample's mark can be dated better once the next one's has come.
        let marked = self
            .pending
            .marks
            .last_position()
            .filter(|_| std::mem::take(&mut self.pending.has_new_marks));
        let all = self.position.offset + self.pending.bytes.len() as u64;
        match marked.filter(|&marked| {
            marked < all
                && self.summary.format == JitFormat::PerfMap
                && events_until != Timestamp::NEVER
        }) {
            Some(marked) => {
                self.announce_unflushed(marked, read_at, out);
                events_until
            }
            None => {
                self.pending.marks.add(read_at, all);
                self.announce_unflushed(all, read_at, out);
                self.known_until
            }
        }
    }

    /// Whether the buffer was caught between a flush and the reset of its pointer.
    fn is_last_write(&self, bytes: &[u8]) -> bool {
        self.pending.bytes.is_empty()
            && self
                .writes
                .last
                .is_some_and(|(.., length)| length == bytes.len() as u64)
            && self.position.follows(bytes)
    }

    /// Announces what is whole in the buffer, up to the file offset `end`.
    fn announce_unflushed(&mut self, end: u64, read_at: Timestamp, out: &mut Outbox<'_>) {
        if end <= self.position.announced.max(self.position.offset) {
            return;
        }
        let bytes = &self.pending.bytes[..(end - self.position.offset) as usize];
        if let Some(store) = self.decoder.store() {
            store.saw_unflushed(self.position.offset, bytes);
        }
        let since = self
            .writes
            .last
            .map(|(time, ..)| time)
            .or(self.summary.written)
            .or(self.file.created);
        let (marks, bounds) = (
            &self.pending.marks,
            Window::between(since.unwrap_or(self.owner.began), read_at),
        );
        let from = Provenance {
            writer: Some(self.writer),
            now: &*out.shared.settings.clock,
            date: &|end| marks.seen(end, bounds).unwrap_or(bounds),
        };
        let (mut decoder, mut announced) = (self.decoder.clone(), self.position.announced);
        decoder.feed(bytes, &self.owner, &from, |finding| {
            // Damage is reported when it reaches the file.
            if let Finding::Announcement(announcement, end) = finding
                && end > announced
            {
                announced = end;
                self.summary.loads += u64::from(announcement.change.announces_code());
                out.announce(announcement);
            }
        });
        self.position.announced = announced;
        self.warnings
            .check_clock(decoder.has_wrong_clock(&self.owner), out);
    }

    /// The writer has gone at `time`, and its buffer with it.
    pub(in crate::jit_files) fn lose_buffer(&mut self, time: Timestamp, out: &mut Outbox<'_>) {
        let seen = self.position.offset + self.pending.bytes.len() as u64;
        self.announce_unflushed(seen, time, out);
        if let Some(unread) = self
            .pending
            .marks
            .seen(seen + 1, Window::between(Timestamp::ORIGIN, time))
        {
            let since = self.writes.last.map_or(unread.earliest, |(written, ..)| {
                written.max(unread.earliest)
            });
            self.miss(self.writer, Window::between(since, time), out);
        }
    }
}
