//! Follows one perf map or jitdump: each byte is decoded once, in file order, with its time.
//!
//! Bytes come in three ways, each with a file of its own here: in writes that the kernel reported,
//! from the file where it reported none, and from the writer's buffer before they are written.

mod file;
mod other_owners;
mod polled;
#[cfg(test)]
mod tests;
mod traced;
mod unflushed;
mod warnings;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use self::file::{Followed, Position, TailedFile};
use self::polled::Polling;
use self::traced::Writes;
use self::warnings::Warnings;
use super::decoder::{Decoder, Fault, Finding, Owner, Provenance};
use super::pending::Pending;
use super::shared::Outbox;
use super::watches::Watch;
use crate::host::clock::CONVERSION_ERROR;
use crate::host::open::FileState;
use crate::profile::{JitFile, JitFormat};
use crate::symbolize::Update;
use crate::units::{ProcessId, Timestamp, Window};

const READ_BYTES: u64 = 256 << 10;

pub(super) struct Tail {
    pub owner: Owner,
    /// The process whose buffer the next bytes will come from.
    pub writer: ProcessId,
    pub summary: JitFile,
    file: Followed,
    decoder: Decoder,
    position: Position,
    /// Everything written before this time has been decoded.
    known_until: Timestamp,
    /// The end of the last window in which events were lost.
    lost_until: Timestamp,
    /// It is lossy only because it was watched late.
    was_unwatched: bool,
    writes: Writes,
    polling: Polling,
    pub pending: Pending,
    warnings: Warnings,
    /// Keeps its writes reported, where the hooks need that.
    pub watch: Option<Watch>,
}

impl Tail {
    pub(super) fn new(
        owner: Owner,
        path: String,
        format: JitFormat,
        file: Option<Arc<dyn TailedFile>>,
        lost_until: Timestamp,
    ) -> Self {
        let file = Followed::new(file);
        let may_be_stale = file
            .created
            .is_some_and(|created| created + other_owners::START_SLACK < owner.began);
        // Events that were lost before the owner began were none of its own.
        let lost_until = Some(lost_until).filter(|&it| !owner.traced || it >= owner.began);
        Self {
            writer: owner.id,
            warnings: Warnings::new(&owner, &path),
            summary: JitFile {
                path,
                format,
                bytes_read: 0,
                loads: 0,
                damaged: 0,
                written: None,
            },
            decoder: Decoder::new(format, file.local(), &owner, may_be_stale),
            owner,
            file,
            position: Position::default(),
            known_until: Timestamp::ORIGIN,
            lost_until: lost_until.unwrap_or(Timestamp::ORIGIN),
            was_unwatched: false,
            writes: Writes::default(),
            polling: Polling::default(),
            pending: Pending::default(),
            watch: None,
        }
    }

    pub(super) fn state(&self) -> Option<FileState> {
        self.file.state()
    }

    /// It has taken another file's name, and so its place.
    pub(super) fn note_predecessor(&mut self) {
        self.polling.is_successor = true;
    }

    pub(super) fn note_loss(&mut self, until: Timestamp) {
        self.lost_until = until;
        // Bytes with no event may now be the owner's own.
        self.owner.has_unseen_workers = false;
    }

    /// The hooks reported no write to the file before `until`.
    pub(super) fn note_unwatched(&mut self, until: Timestamp, out: &mut Outbox<'_>) {
        self.was_unwatched = !self.is_lossy();
        self.lost_until = self.lost_until.max(until);
        if let Some(created) = self.file.created.filter(|_| !self.file.is_remote()) {
            self.note_absence(created - CONVERSION_ERROR);
        }
        if self.summary.format == JitFormat::PerfMap {
            // It may have been rewritten meanwhile, so a line must not name the samples before it.
            let since = self.known_until.max(Timestamp(1));
            self.miss(self.writer, Window::at(since), out);
        }
    }

    /// The file was not there at `time`, so none of it is older.
    pub(super) fn note_absence(&mut self, time: Timestamp) {
        self.known_until = self.known_until.max(time);
    }

    /// Whether writes since the last known state may have gone unreported.
    fn is_lossy(&self) -> bool {
        self.lost_until > self.known_until
    }

    fn is_fresh(&self) -> bool {
        self.position.offset == 0 && self.writes.last.is_none() && self.polling.accounted.is_none()
    }

    /// Goes on from `offset`, without decoding what lies between.
    fn seek(&mut self, offset: u64) {
        if offset == 0 {
            let fresh = Decoder::new(self.summary.format, self.file.local(), &self.owner, false);
            self.decoder.start_over(fresh);
        } else {
            self.decoder.seek(offset);
        }
        self.position = Position::at(offset);
        self.polling.forget_reads();
        self.pending.bytes.clear();
        self.pending.marks.clear();
    }

    /// Decodes the file up to `end`, and says whether all of that was there.
    fn read_until(&mut self, end: u64, from: &Provenance<'_>, out: &mut Outbox<'_>) -> bool {
        let backlog = &out.shared.backlog_bytes;
        backlog.fetch_add(end.saturating_sub(self.position.offset), Ordering::Relaxed);
        while self.position.offset < end
            && !out.shared.is_abandoned.load(Ordering::Relaxed)
            && let Some(bytes) = self.file.read_at(
                self.position.offset,
                (end - self.position.offset).min(READ_BYTES) as usize,
            )
        {
            self.consume(&bytes, from, out);
            let mut taken = bytes.len() as u64;
            // A sparse file can claim any size at no cost to its writer.
            if bytes.len() as u64 == READ_BYTES
                && bytes.iter().all(|&byte| byte == 0)
                && let next @ 1.. = self
                    .file
                    .next_data(self.position.offset)
                    .unwrap_or(end)
                    .min(end)
                    .saturating_sub(self.position.offset)
            {
                self.seek(self.position.offset + next);
                taken += next;
            }
            backlog.fetch_sub(taken, Ordering::Relaxed);
        }
        backlog.fetch_sub(end.saturating_sub(self.position.offset), Ordering::Relaxed);
        self.position.offset >= end
    }

    /// Decodes the next bytes of the file.
    fn consume(&mut self, bytes: &[u8], from: &Provenance<'_>, out: &mut Outbox<'_>) {
        if let Some(agreed) = self.pending.reconcile(bytes) {
            self.position.announced = self
                .position
                .announced
                .min(self.position.offset + agreed as u64);
        }
        if let Some(store) = self.decoder.store() {
            store.saw(self.position.offset, bytes);
        }
        let (announced, summary, mut faults) =
            (self.position.announced, &mut self.summary, Vec::new());
        self.decoder
            .feed(bytes, &self.owner, from, |finding| match finding {
                Finding::Announcement(_, end) if end <= announced => {}
                Finding::Announcement(announcement, _) => {
                    summary.loads += u64::from(announcement.change.announces_code());
                    out.announce(announcement);
                }
                Finding::Fault(fault) => faults.push(fault),
            });
        self.position.advance(bytes);
        self.summary.bytes_read += bytes.len() as u64;
        self.report(faults, out);
        self.warnings
            .check_clock(self.decoder.has_wrong_clock(&self.owner), out);
    }

    fn report(&mut self, faults: Vec<Fault>, out: &mut Outbox<'_>) {
        self.summary.damaged += faults.len() as u64;
        faults
            .into_iter()
            .for_each(|fault| self.warnings.report(fault, out));
    }

    /// Announcements from `window` are gone for good.
    fn miss(&self, process: ProcessId, window: Window, out: &mut Outbox<'_>) {
        log::debug!("{}: part of it was lost", self.summary.path);
        out.push(Update::Missed(process, window));
    }

    /// Nothing will write to the file again.
    pub(super) fn close(mut self, out: &mut Outbox<'_>) -> JitFile {
        // A writer that dies with a full buffer leaves half a record, and the other half was seen.
        if self.pending.bytes.is_empty() {
            let (written, mut faults) = (Window::at(self.known_until), Vec::new());
            self.decoder.clone().finish(
                &self.owner,
                &Provenance {
                    writer: Some(self.writer),
                    now: &*out.shared.settings.clock,
                    date: &|_| written,
                },
                |finding| match finding {
                    Finding::Announcement(announcement, _) => out.announce(announcement),
                    Finding::Fault(fault) => faults.push(fault),
                },
            );
            self.report(faults, out);
        }
        self.summary
    }
}
