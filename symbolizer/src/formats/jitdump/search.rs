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

/// No code lies in the first one. A path is no longer than one, and a function's first line starts
/// within one of its code.
const PAGE: u64 = 4096;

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
        let is_address = |address| (PAGE..ADDRESS_END).contains(&address);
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
                        _ => room / count <= PAGE && raw.u64(32)?.abs_diff(address) <= PAGE,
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
/// All of every record passes through here. Each block of offsets is tested without a branch, which
/// the compiler turns into vector instructions.
#[inline]
pub(super) fn candidate(raw: Raw<'_>, from: usize) -> Result<usize, usize> {
    match raw.big_endian {
        true => candidate_in::<true>(raw.bytes, from),
        false => candidate_in::<false>(raw.bytes, from),
    }
}

const BLOCK: usize = 16;

/// A block, and the bytes that its last offset is tested on.
type Window = [u8; BLOCK + 24];

fn candidate_in<const BIG: bool>(bytes: &[u8], from: usize) -> Result<usize, usize> {
    let end = from.max(bytes.len().saturating_sub(PREFIX_SIZE - 1));
    for at in (from..end).step_by(BLOCK) {
        let rest = &bytes[at..];
        let hits = match rest.first_chunk() {
            Some(window) => test_block::<BIG>(window),
            None => {
                // Ones pass for any part of a pid that has not arrived.
                let mut window = [1; size_of::<Window>()];
                window[..rest.len()].copy_from_slice(rest);
                test_block::<BIG>(&window)
            }
        };
        if hits != 0 {
            let found = at + hits.trailing_zeros() as usize / 8;
            return if found < end { Ok(found) } else { Err(end) };
        }
    }
    Err(end)
}

/// A byte for each offset, which is set if the magic number is there, or a known id, a size within
/// bounds and for a load a pid.
#[inline]
fn test_block<const BIG: bool>(w: &Window) -> u128 {
    const _: () = assert!(MAX_RECORD < 0x10 << 24 && MAX_PID < 1 << 24);
    // Where the bytes of an integer are, from the least significant.
    let (b0, b1, b2, b3) = if BIG { (3, 2, 1, 0) } else { (0, 1, 2, 3) };
    let [m0, m1, ..] = MAGIC.to_le_bytes();
    let mut hits = [0; BLOCK];
    let mut at = 0;
    while at < BLOCK {
        let (id, size, pid) = (at, at + 4, at + 16);
        let known = (w[id + b0] <= UNWIND_INFO as u8) & (w[id + b1] | w[id + b2] | w[id + b3] == 0);
        let bounded = (w[size + b3] < 0x10)
            & ((w[size + b0] & 0xe0) | w[size + b1] | w[size + b2] | w[size + b3] != 0);
        let has_pid = (w[pid + b3] <= 1) & (w[pid + b0] | w[pid + b1] | w[pid + b2] != 0);
        let magic = (w[id + b0] == m0) & (w[id + b1] == m1);
        hits[at] = ((known & bounded & (has_pid | (w[id + b0] != LOAD as u8))) | magic) as u8;
        at += 1;
    }
    u128::from_le_bytes(hits)
}
