//! Follows one perf map or jitdump: each byte is decoded once, in file order, with its time.
//!
//! Bytes come in three ways, each with a file of its own here: in writes that the kernel reported,
//! from the file where it reported none, and from the writer's buffer before they are written.

mod other_owners;
mod polled;
mod traced;
mod unflushed;

use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::os::unix::fs::FileExt as _;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use self::traced::Waiting;
use super::decoder::{Decoder, Fault, Finding, Owner, Provenance};
use super::pending::Pending;
use super::shared::Outbox;
use crate::formats::DamageKind;
use crate::formats::limits::MAX_CODE_BYTES;
use crate::host::open::{FileState, OpenFile};
use crate::index::Change;
use crate::profile::{JitFile, JitFormat};
use crate::symbolize::Update;
use crate::units::{Pid, ProcessId, Timestamp, Window};

const READ_BYTES: u64 = 256 << 10;
const FINGERPRINT_BYTES: usize = 256;

pub(super) struct Tail {
    pub owner: Owner,
    /// The process whose buffer the next bytes will come from.
    pub writer: ProcessId,
    pub summary: JitFile,
    pub pending: Pending,
    /// `None` if it could not be opened or trusted. The bytes in write events then have to do.
    file: Option<Arc<OpenFile>>,
    created: Option<Timestamp>,
    decoder: Decoder,
    /// The file has been decoded up to here.
    offset: u64,
    /// Whatever ends by here has been announced, perhaps from the buffer.
    announced: u64,
    /// The last bytes decoded. If the file no longer has them, it was rewritten.
    fingerprint: Vec<u8>,
    /// Everything written before this time has been decoded.
    known_until: Timestamp,
    /// The end of the last window in which events were lost.
    lost_until: Timestamp,

    /// Writes that came before the ones that precede them in the file.
    waiting: Vec<Waiting>,
    last_write: Option<(Timestamp, Pid, u64)>,
    has_several_writers: bool,
    is_block_buffered: bool,

    /// The bytes last read with no event, and when. Their events may yet come.
    polled: (Range<u64>, Timestamp),
    /// The file's size when it was last overwritten from the start. Old bytes may remain up to there.
    leftover: u64,
    /// A change that no event has explained so far, and when it was seen.
    glimpse: Option<(FileState, Timestamp)>,
    /// The file's version when all of it was last accounted for.
    accounted: Option<(i64, u32)>,
    /// It has taken another file's name, and so its place.
    pub is_successor: bool,

    /// The kinds of damage that have been reported, and where. `None` is an impossible size.
    reported: Vec<(Option<Discriminant<DamageKind>>, u64)>,
    has_reported_clock: bool,
}

impl Tail {
    pub(super) fn new(
        owner: Owner,
        path: String,
        format: JitFormat,
        file: Option<OpenFile>,
        lost_until: Timestamp,
    ) -> Self {
        let file = file.map(Arc::new);
        let created = file
            .as_ref()
            .and_then(|open| FileState::of(&open.file).ok()?.created);
        let may_be_stale = !owner.traced
            && created.is_some_and(|created| created + other_owners::START_SLACK < owner.began);
        // Events that were lost before the owner began were none of its own.
        let lost_until = Some(lost_until).filter(|&it| !owner.traced || it >= owner.began);
        Self {
            writer: owner.id,
            summary: JitFile {
                path,
                format,
                bytes_read: 0,
                loads: 0,
                damaged: 0,
                written: None,
            },
            pending: Pending::default(),
            decoder: Decoder::new(format, file.clone(), &owner, may_be_stale),
            owner,
            file,
            created,
            offset: 0,
            announced: 0,
            fingerprint: Vec::new(),
            known_until: Timestamp::ORIGIN,
            lost_until: lost_until.unwrap_or(Timestamp::ORIGIN),
            waiting: Vec::new(),
            last_write: None,
            has_several_writers: false,
            is_block_buffered: false,
            polled: (0..0, Timestamp::ORIGIN),
            leftover: 0,
            glimpse: None,
            accounted: None,
            is_successor: false,
            reported: Vec::new(),
            has_reported_clock: false,
        }
    }

    pub(super) fn state(&self) -> Option<FileState> {
        FileState::of(&self.file.as_ref()?.file).ok()
    }

    /// Whether its times come from another machine's clock.
    fn is_remote(&self) -> bool {
        self.file.as_ref().is_some_and(|open| open.is_remote)
    }

    pub(super) fn note_loss(&mut self, until: Timestamp) {
        self.lost_until = until;
        // Bytes with no event may now be the owner's own.
        self.owner.has_unseen_workers = false;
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
        self.offset == 0 && self.last_write.is_none() && self.accounted.is_none()
    }

    /// Goes on from `offset`, without decoding what lies between.
    fn seek(&mut self, offset: u64) {
        if offset == 0 {
            self.decoder = Decoder::new(self.summary.format, self.file.clone(), &self.owner, false);
        } else {
            self.decoder.seek(offset);
        }
        (self.offset, self.announced, self.glimpse) = (offset, offset, None);
        self.polled.0 = 0..0;
        self.fingerprint.clear();
        self.pending.bytes.clear();
        self.pending.marks.clear();
    }

    fn read_at(&self, offset: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file
            .as_ref()?
            .file
            .read_exact_at(&mut bytes, offset)
            .ok()?;
        Some(bytes)
    }

    /// Decodes the file up to `end`, and says whether all of that was there.
    fn read_until(&mut self, end: u64, from: &Provenance<'_>, out: &mut Outbox<'_>) -> bool {
        let backlog = &out.shared.backlog_bytes;
        backlog.fetch_add(end.saturating_sub(self.offset), Ordering::Relaxed);
        while self.offset < end
            && !out.shared.is_abandoned.load(Ordering::Relaxed)
            && let Some(bytes) =
                self.read_at(self.offset, (end - self.offset).min(READ_BYTES) as usize)
        {
            self.consume(&bytes, from, out);
            let mut taken = bytes.len() as u64;
            // A sparse file can claim any size at no cost to its writer.
            if bytes.len() as u64 == READ_BYTES
                && bytes.iter().all(|&byte| byte == 0)
                && let Some(open) = &self.file
                && let next @ 1.. =
                    rustix::fs::seek(&open.file, rustix::fs::SeekFrom::Data(self.offset))
                        .unwrap_or(end)
                        .min(end)
                        .saturating_sub(self.offset)
            {
                self.seek(self.offset + next);
                taken += next;
            }
            backlog.fetch_sub(taken, Ordering::Relaxed);
        }
        backlog.fetch_sub(end.saturating_sub(self.offset), Ordering::Relaxed);
        self.offset >= end
    }

    /// Decodes the next bytes of the file.
    fn consume(&mut self, bytes: &[u8], from: &Provenance<'_>, out: &mut Outbox<'_>) {
        if let Some(agreed) = self.pending.reconcile(bytes) {
            self.announced = self.announced.min(self.offset + agreed as u64);
        }
        if let Some(store) = self.decoder.store() {
            store.saw(self.offset, bytes);
        }
        let (announced, summary, mut faults) = (self.announced, &mut self.summary, Vec::new());
        self.decoder
            .feed(bytes, &self.owner, from, |finding| match finding {
                Finding::Announcement(_, end) if end <= announced => {}
                Finding::Announcement(announcement, _) => {
                    summary.loads += u64::from(matches!(announcement.change, Change::Load(_)));
                    out.announce(announcement);
                }
                Finding::Fault(fault) => faults.push(fault),
            });
        self.offset += bytes.len() as u64;
        self.summary.bytes_read += bytes.len() as u64;
        self.fingerprint
            .extend(&bytes[bytes.len().saturating_sub(FINGERPRINT_BYTES)..]);
        self.fingerprint
            .drain(..self.fingerprint.len().saturating_sub(FINGERPRINT_BYTES));
        faults.into_iter().for_each(|fault| self.report(fault, out));
        self.check_clock(self.decoder.has_wrong_clock(&self.owner), out);
    }

    fn warn(&self, text: std::fmt::Arguments<'_>, out: &mut Outbox<'_>) {
        out.warn(
            self.owner.id,
            format!("{} of pid {}: {text}", self.summary.path, self.owner.pid),
        );
    }

    fn check_clock(&mut self, is_wrong: bool, out: &mut Outbox<'_>) {
        if is_wrong && !std::mem::replace(&mut self.has_reported_clock, true) {
            self.warn(format_args!("its timestamps are not on the clock that its header names; jitsym goes by the clock that fits, or by the times of the writes"), out);
        }
    }

    /// Counts damage, and reports the first of each kind.
    fn report(&mut self, fault: Fault, out: &mut Outbox<'_>) {
        let (kind, offset) = match fault {
            Fault::Damage(damage) => (Some(damage.kind), damage.offset),
            Fault::Oversized(offset) => (None, offset),
        };
        self.summary.damaged += 1;
        let key = kind.as_ref().map(discriminant);
        if self
            .reported
            .iter()
            .any(|&(known, at)| known == key || at == offset)
        {
            return;
        }
        self.reported.push((key, offset));
        let oversized = || {
            format!(
                "a function is over the limit of {} MiB",
                MAX_CODE_BYTES >> 20
            )
        };
        let cause = kind.map_or_else(oversized, |kind| kind.to_string());
        self.warn(
            format_args!("damage at offset {offset}: {cause}; the rest is kept"),
            out,
        );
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
                    date: &|_| written,
                },
                |finding| match finding {
                    Finding::Announcement(announcement, _) => out.announce(announcement),
                    Finding::Fault(fault) => faults.push(fault),
                },
            );
            faults.into_iter().for_each(|fault| self.report(fault, out));
        }
        self.summary
    }
}
