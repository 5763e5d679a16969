//! Decides whether a record is what its writer meant, and not the start of one record followed by
//! other bytes.
//!
//! The newest record is often the hottest, and nothing may follow it for hours. So a record is
//! judged on its own bytes, and waits for what follows only when those give cause for doubt.

use super::decode::{self, Stop, require};
use super::layout::{LOAD, MAGIC, PREFIX_SIZE, Prefix, Raw, UNWIND_INFO, fixed_size};
use super::record::{Body, Load};
use super::search::{self, Clues};
use crate::formats::DamageKind;
use crate::formats::limits::MAX_RECORD;

/// Some minutes in nanoseconds.
const SHORT_PAUSE: u64 = 1 << 38;

#[derive(Clone, Debug, Default)]
pub(super) struct Vetter {
    pub clues: Clues,
    /// How much of the incomplete record is known to hold no other.
    searched: usize,
    /// A load has shown that this writer aligns nothing.
    never_pads: bool,
}

impl Vetter {
    /// The record that `raw` starts with. After `NotYet` the next call must be for the same record.
    /// With `ended`, no more bytes will come.
    #[inline]
    pub(super) fn record<'a>(
        &mut self,
        raw: Raw<'a>,
        ended: bool,
    ) -> Result<(Prefix, Body<'a>), Stop> {
        let prefix = raw.prefix().ok_or(Stop::NotYet)?;
        // Faults are sought in the order in which bytes show them, so that the one reported does not
        // depend on how many have arrived: the last byte comes after the search.
        let body = decode::body(raw, prefix);
        if body.is_err() {
            match decode::body(raw.take(prefix.size.saturating_sub(1)), prefix) {
                Err(Stop::NotYet) if raw.bytes.len() >= prefix.size => body.map(drop)?,
                early => early.map(drop)?,
            }
        }
        self.search_inside(raw, prefix, ended)?;
        let body = body?;
        let suspect = match &body {
            Body::Load(load) => self.is_suspect(load, prefix, raw.take(prefix.size)),
            Body::Unknown(id) => {
                let pause = self.clues.time.map(|time| time.abs_diff(prefix.timestamp));
                *id > 0xff || pause.is_none_or(|pause| pause > SHORT_PAUSE)
            }
            _ => false,
        };
        let after = raw.skip(prefix.size);
        if suspect && !(ended && after.bytes.is_empty()) {
            let confirmed = self.confirms(after, prefix).ok_or(Stop::NotYet)?;
            require(confirmed, DamageKind::BadRecord)?;
        }
        self.learn(prefix, &body);
        Ok((prefix, body))
    }

    /// The next call of `record` is for another record.
    pub(super) fn move_on(&mut self) {
        self.searched = 0;
    }

    fn clues_inside(&self, host: Prefix) -> Clues {
        Clues {
            host_time: Some(host.timestamp),
            ..self.clues
        }
    }

    /// Succeeds once the record is complete, with no other starting inside it. Searching as bytes
    /// arrive is what keeps a wrong length from holding up the records after it.
    fn search_inside(&mut self, raw: Raw<'_>, host: Prefix, ended: bool) -> Result<(), Stop> {
        let (inside, clues) = (raw.take(host.size), self.clues_inside(host));
        let complete = inside.bytes.len() == host.size;
        // Read from within its id, a big-endian load is a load whose numbers are all multiplied alike.
        let first = if raw.big_endian { 4 } else { 1 };
        loop {
            let at = match search::candidate(inside, self.searched.max(first)) {
                Ok(at) => at,
                Err(end) => {
                    self.searched = end;
                    return if complete { Ok(()) } else { Err(Stop::NotYet) };
                }
            };
            self.searched = at;
            let verdict = clues.is_start(inside.skip(at)).or_else(|| {
                // It would reach past the end. That is worth a wait if it has nearly the same time.
                let pause = raw.u64(at + 8)?.abs_diff(host.timestamp);
                if pause < SHORT_PAUSE.min(host.timestamp >> 6) {
                    clues.is_start(raw.skip(at)).or(ended.then_some(false))
                } else {
                    (complete || ended).then_some(false)
                }
            });
            require(!verdict.ok_or(Stop::NotYet)?, DamageKind::Interrupted)?;
            self.searched = at + 1;
        }
    }

    /// Whether the name may have been ended, early or late, by the bytes of something else.
    fn is_suspect(&self, load: &Load<'_>, prefix: Prefix, record: Raw<'_>) -> bool {
        if load.code.is_empty() && (1..=load.name.len() as u64).contains(&load.code_size) {
            // The name may have run on through the place of the code.
            return true;
        }
        let padding = padding(load, prefix.size);
        let ends_in_id = load
            .name
            .last()
            .is_some_and(|&last| u32::from(last) <= UNWIND_INFO);
        if padding == 0 {
            return ends_in_id;
        }
        let from_nul = record.skip(fixed_size(LOAD) + load.name.len());
        let is_prefix = from_nul.u32(0).is_some_and(|id| id <= UNWIND_INFO)
            && from_nul
                .u32(4)
                .is_some_and(|size| (PREFIX_SIZE..1 << 20).contains(&(size as usize)))
            && from_nul
                .u64(8)
                .is_none_or(|time| self.clues_inside(prefix).fits_clock(time));
        ends_in_id || is_prefix || self.never_pads || !is_aligned(load, prefix.size)
    }

    /// Whether a later record starts right `after` a suspect one, or `None` if that takes more bytes.
    fn confirms(&self, after: Raw<'_>, suspect: Prefix) -> Option<bool> {
        let next = after.prefix()?;
        // Bytes that were written twice can end at a record too, but at an older one.
        if next.id != MAGIC && suspect.id == LOAD && next.timestamp < suspect.timestamp {
            return Some(false);
        }
        let pause = next
            .timestamp
            .abs_diff(self.clues.time.unwrap_or(suspect.timestamp));
        if pause <= SHORT_PAUSE && (fixed_size(next.id)..=MAX_RECORD).contains(&next.size) {
            return Some(true);
        }
        let strict = Clues {
            lost: false,
            ..self.clues_inside(suspect)
        };
        strict.is_start(after)
    }

    fn learn(&mut self, prefix: Prefix, body: &Body<'_>) {
        self.move_on();
        if let Body::Load(load) = body {
            self.clues.pid = Some(load.pid);
            self.never_pads |= padding(load, prefix.size) == 0 && !is_aligned(load, prefix.size);
        }
        if !matches!(body, Body::Unknown(_)) {
            self.clues.time = Some(prefix.timestamp);
        }
    }
}

fn padding(load: &Load<'_>, record_size: usize) -> usize {
    record_size - (fixed_size(LOAD) + load.name.len() + 1 + load.code.len())
}

/// Whether the code or the next record starts at a multiple of 8.
fn is_aligned(load: &Load<'_>, record_size: usize) -> bool {
    record_size.is_multiple_of(8) || (record_size - load.code.len()).is_multiple_of(8)
}
