//! Writes that the kernel reported: putting them in file order, and dating their lines.

use std::time::Duration;

use super::Tail;
use crate::event::FileWrite;
use crate::formats::limits::MAX_NAME;
use crate::jit_files::decoder::Provenance;
use crate::jit_files::pending::Pending;
use crate::jit_files::shared::Outbox;
use crate::profile::JitFormat;
use crate::units::{Pid, ProcessId, Timestamp, Window};

/// How long a write waits for the event of the one before it.
pub(super) const EVENT_TIMEOUT: Duration = Duration::from_millis(30);
const MAX_WAITING: usize = 256;
/// stdio flushes a full buffer in multiples of this.
const BLOCK_BYTES: u64 = 1024;

struct Waiting {
    /// `None` for a process outside the fork group, whose bytes are passed over.
    writer: Option<ProcessId>,
    time: Timestamp,
    write: FileWrite,
    /// A later write has replaced the bytes.
    is_overwritten: bool,
}

/// What the reported writes have shown.
#[derive(Default)]
pub(super) struct Writes {
    /// Those that came before the ones that precede them in the file.
    waiting: Vec<Waiting>,
    /// The time, the thread and the length of the last that was taken.
    pub last: Option<(Timestamp, Pid, u64)>,
    has_several_writers: bool,
    pub is_block_buffered: bool,
}

impl Writes {
    /// Whether one waits for its turn.
    pub(super) fn has_gap(&self) -> bool {
        !self.waiting.is_empty()
    }

    fn note_thread(&mut self, tid: Pid) {
        self.has_several_writers |= self.last.is_some_and(|(_, last, _)| last != tid)
            || self.waiting.iter().any(|other| other.write.tid != tid);
    }

    /// Whether these bytes may have waited in a buffer, and so be older than their write.
    fn was_buffered(&mut self, bytes: &[u8], buffer: &Pending) -> bool {
        let has_several_lines =
            memchr::memchr(b'\n', bytes).is_some_and(|newline| newline + 1 < bytes.len());
        self.is_block_buffered |=
            has_several_lines && (bytes.len() as u64).is_multiple_of(BLOCK_BYTES);
        self.is_block_buffered
            || !buffer.bytes.is_empty()
            || has_several_lines && (buffer.has_stream() || buffer.is_forbidden)
    }
}

impl Tail {
    pub(in crate::jit_files) fn on_write(
        &mut self,
        writer: Option<ProcessId>,
        time: Timestamp,
        mut write: FileWrite,
        is_overwritten: bool,
        out: &mut Outbox<'_>,
    ) {
        self.writes.note_thread(write.tid);
        if self.is_fresh() && self.writes.waiting.is_empty() && write.offset > 0 {
            self.read_prefix(write.offset, time, is_overwritten, out);
        } else if self.is_fresh() && write.offset == 0 && !self.owner.traced {
            // A file's time lags, so one made just after the start can seem to predate it.
            let old = out.shared.settings.started - Duration::from_secs(1);
            if self.summary.format == JitFormat::PerfMap
                && self.file.created.is_some_and(|created| created < old)
            {
                // What the file said before this rewrite was never read.
                self.miss(self.writer, Window::between(Timestamp::ORIGIN, time), out);
            }
        } else if write.offset < self.position.offset {
            if self.polling.has_read(&write, time) {
                return;
            }
            if write.offset > 0 && out.shared.settings.watches.is_some() {
                // It may be an append that a full disk cut short, whose bytes lie further on.
                write.payload = None;
            }
            self.go_back(write.offset, time, out);
        }
        self.writes.waiting.push(Waiting {
            writer,
            time,
            write,
            is_overwritten,
        });
        self.take_waiting(time - EVENT_TIMEOUT, out);
    }

    /// The writer has truncated the file, or is overwriting it.
    fn go_back(&mut self, offset: u64, time: Timestamp, out: &mut Outbox<'_>) {
        for waiting in &mut self.writes.waiting {
            waiting.is_overwritten = true;
        }
        self.take_waiting(Timestamp::NEVER, out);
        if self.is_lossy() {
            self.miss(
                self.writer,
                Window::between(self.known_until, self.lost_until.min(time)),
                out,
            );
        }
        self.polling.leftover = self.polling.leftover.max(self.position.offset);
        // Half of an address must not pass for a whole one.
        let lookback = if self.summary.format == JitFormat::PerfMap {
            offset.min(MAX_NAME as u64)
        } else {
            0
        };
        let before = self
            .file
            .read_at(offset - lookback, lookback as usize)
            .unwrap_or_default();
        let line = &before[memchr::memrchr(b'\n', &before).map_or(0, |newline| newline + 1)..];
        self.seek(offset - line.len() as u64);
        self.consume(
            line,
            &Provenance {
                writer: Some(self.writer),
                now: &*out.shared.settings.clock,
                date: &|_| Window::at(time),
            },
            out,
        );
        // A snapshot speaks of the moment when it is written, however it is buffered.
        self.writes.last = self.writes.last.map(|(_, tid, length)| (time, tid, length));
    }

    /// Takes each waiting write whose turn it is. For those from before `overdue`, it first fills
    /// the gap from the file.
    pub(super) fn take_waiting(&mut self, overdue: Timestamp, out: &mut Outbox<'_>) {
        while let Some(first) = self
            .writes
            .waiting
            .iter()
            .min_by_key(|waiting| waiting.write.offset)
        {
            if let Some(next) = self
                .writes
                .waiting
                .iter()
                .position(|waiting| self.is_next(&waiting.write))
            {
                let next = self.writes.waiting.remove(next);
                self.take(next, out);
                continue;
            }
            let (start, time, is_overwritten) =
                (first.write.offset, first.time, first.is_overwritten);
            if start < self.position.offset {
                let offset = self.position.offset;
                self.writes
                    .waiting
                    .retain(|waiting| waiting.write.offset >= offset);
            } else if start <= self.polling.leftover && !self.is_lossy() {
                self.seek(start);
            } else if time < overdue || self.writes.waiting.len() > MAX_WAITING {
                self.fill_gap(
                    start,
                    Window::between(self.known_until, time),
                    is_overwritten,
                    out,
                );
            } else {
                return;
            }
        }
    }

    /// The tracepoint hook reads a shared descriptor's position after the write, when another
    /// writer may have moved it on. The bytes then tell where they went.
    fn is_next(&self, write: &FileWrite) -> bool {
        let payload = write
            .payload
            .as_ref()
            .filter(|_| self.writes.has_several_writers && write.offset > self.position.offset);
        write.offset == self.position.offset
            || payload.is_some_and(|payload| {
                self.file
                    .read_at(self.position.offset, payload.len())
                    .as_ref()
                    == Some(payload)
            })
    }

    fn take(
        &mut self,
        Waiting {
            writer,
            time,
            write,
            is_overwritten,
        }: Waiting,
        out: &mut Outbox<'_>,
    ) {
        let end = self.position.offset.saturating_add(write.length);
        let small_read = || {
            self.file
                .read_at(self.position.offset, write.length as usize)
        };
        let bytes = write
            .payload
            .or_else(|| (!is_overwritten && write.length <= super::READ_BYTES).then(small_read)?);
        if writer.is_some() {
            let is_buffered = bytes
                .as_ref()
                .is_some_and(|bytes| self.writes.was_buffered(bytes, &self.pending));
            let since = self.writes.last.map_or(
                self.file.created.unwrap_or(self.owner.began),
                |(time, ..)| time,
            );
            let (marks, bounds) = (
                std::mem::take(&mut self.pending.marks),
                Window::between(since, time),
            );
            let unseen = |end| {
                if is_buffered {
                    marks.narrow(end, bounds)
                } else {
                    Window::at(time)
                }
            };
            let from = Provenance {
                writer,
                now: &*out.shared.settings.clock,
                date: &|end| marks.seen(end, bounds).unwrap_or_else(|| unseen(end)),
            };
            match bytes {
                Some(bytes) => self.consume(&bytes, &from, out),
                None if !is_overwritten && self.read_until(end, &from, out) => {}
                None => self.miss(self.writer, Window::at(time), out),
            }
        }
        if self.position.offset != end {
            self.seek(end);
        }
        self.writes.last = Some((time, write.tid, write.length));
        self.summary.written = Some(time);
        self.known_until = self.known_until.max(time);
    }
}
