//! Recognises the start of a record among other bytes.
//!
//! Records have no marker or checksum. What tells one from code or text is that its fields agree
//! with each other, and its time with the file's. The test is strict, since a wrong yes is far worse
//! than a wrong no.

use super::debug::SHORT_ENTRY_SIZE;
use super::layout::{
    DEBUG_INFO, HEADER_SIZE, LOAD, MAGIC, MOVE, PREFIX_SIZE, Raw, UNWIND_INFO, fixed_size,
};
use crate::formats::limits::{MAX_NAME, MAX_RECORD};

/// The most bytes that [`Clues::is_start`] needs.
pub(super) const EVIDENCE: usize = fixed_size(LOAD);

/// The kernel's `PID_MAX_LIMIT`.
const MAX_PID: u32 = 1 << 22;

/// Where user space ends with five levels of page tables.
const ADDRESS_END: u64 = 1 << 57;

/// About 20 hours in nanoseconds.
const LONG_PAUSE: u64 = 1 << 46;

/// What is known of the records that may turn up.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clues {
    /// The time of the last good record.
    pub time: Option<u64>,
    /// The time of the record being searched.
    pub host_time: Option<u64>,
    pub pid: Option<u32>,
    /// The bytes are not known to belong to a record, so a wrong yes cannot spoil a good one.
    pub lost: bool,
}

impl Clues {
    /// Whether `time` could be from the clock that the file uses.
    pub(super) fn fits_clock(&self, time: u64) -> bool {
        let near = |known: u64| (known >> 10..=known.saturating_add(LONG_PAUSE)).contains(&time);
        self.time.map_or(self.lost, near) || self.host_time.is_some_and(near)
    }

    /// Whether a header or a record starts here, or `None` if that takes more bytes. Close records
    /// and unknown ones have too few fields to be recognised.
    pub(super) fn is_start(&self, raw: Raw<'_>) -> Option<bool> {
        let prefix = raw.prefix()?;
        if prefix.id == MAGIC {
            let size = raw.u32(8)? as usize;
            return Some(matches!(prefix.size, 1 | 2) && (8..=HEADER_SIZE * 8).contains(&size));
        }
        if !(fixed_size(prefix.id)..=MAX_RECORD).contains(&prefix.size) {
            return Some(false);
        }
        let room = (prefix.size - fixed_size(prefix.id)) as u64;
        let timely = self.fits_clock(prefix.timestamp);
        let is_address = |address| (1..ADDRESS_END).contains(&address);
        let is_pid = |pid| (1..=MAX_PID).contains(&pid);
        Some(match prefix.id {
            LOAD => {
                let pid = raw.u32(16)?;
                if !is_pid(pid) {
                    return Some(false);
                }
                let (vma, address, size) = (raw.u64(24)?, raw.u64(32)?, raw.u64(40)?);
                let same_writer = self.pid.map_or(self.lost, |known| known == pid);
                let name = room.checked_sub(size).unwrap_or(room);
                let familiar = if vma == address {
                    timely || same_writer || self.lost
                } else {
                    timely && same_writer
                };
                familiar
                    && is_address(address)
                    && size <= u64::from(u32::MAX)
                    && (1..=MAX_NAME as u64 + 8).contains(&name)
            }
            MOVE if timely && room == 0 => {
                let (vma, old, new) = (raw.u64(24)?, raw.u64(32)?, raw.u64(40)?);
                is_pid(raw.u32(16)?)
                    && is_address(old)
                    && is_address(new)
                    && [new, old, 0].contains(&vma)
                    && raw.u64(48)? <= u64::from(u32::MAX)
            }
            DEBUG_INFO if timely => {
                let (address, count) = (raw.u64(16)?, raw.u64(24)?);
                is_address(address)
                    && count <= room / (SHORT_ENTRY_SIZE as u64 + 1)
                    && match count {
                        0 => room == 0,
                        _ => raw.u64(32)?.abs_diff(address) <= MAX_RECORD as u64,
                    }
            }
            UNWIND_INFO if timely => {
                let (size, header, mapped) = (raw.u64(16)?, raw.u64(24)?, raw.u64(32)?);
                room.checked_sub(size).is_some_and(|padding| padding < 8)
                    && (4..=size).contains(&header)
                    && mapped <= size + 64
            }
            _ => false,
        })
    }
}

/// The first offset at or after `from` where a header or a record could start. Otherwise the first
/// one with less than a prefix after it.
///
/// All of every record passes through here, so it tests eight offsets at once, one in each byte of a
/// word: for a small id before a size that is neither zero nor huge, or for the magic number.
pub(super) fn candidate(raw: Raw<'_>, from: usize) -> Result<usize, usize> {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    const _: () = assert!(UNWIND_INFO < 8 && MAX_RECORD < 0x10 << 24);
    /// Sets the top bit of each byte that is not zero. The other bits mean nothing.
    const fn nonzero(word: u64) -> u64 {
        ((word & (EACH * 0x7f)) + EACH * 0x7f) | word
    }

    let end = from.max(raw.bytes.len().saturating_sub(PREFIX_SIZE - 1));
    let mut at = from;
    while let Some(window) = raw.skip(at).bytes.first_chunk() {
        let window = u128::from_le_bytes(*window);
        let byte = |index: u32| (window >> (8 * index)) as u64;
        let (b0, b1, b2, b3, b4, b7) = (byte(0), byte(1), byte(2), byte(3), byte(4), byte(7));
        let (id_low, id_high, size_high, magic) = if raw.big_endian {
            (b3, b0, b4, MAGIC.to_be_bytes())
        } else {
            (b0, b3, b7, MAGIC.to_le_bytes())
        };
        let too_large = (id_low & (EACH * 0xf8)) | b1 | b2 | id_high | (size_high & (EACH * 0xf0));
        let record = !nonzero(too_large) & nonzero(b4 | byte(5) | byte(6) | b7);
        let header = !nonzero((b0 ^ (EACH * magic[0] as u64)) | (b1 ^ (EACH * magic[1] as u64)));
        let hits = (record | header) & (EACH * 0x80);
        if hits != 0 {
            let found = at + hits.trailing_zeros() as usize / 8;
            return if found < end { Ok(found) } else { Err(end) };
        }
        at += 8;
    }
    Err(end)
}
