//! From bytes to one header or record. Every length in a record must agree with the others.

use super::debug::{DebugInfo, SHORT_ENTRY_SIZE};
use super::layout::{
    CLOSE, DEBUG_INFO, HEADER_SIZE, LOAD, MAGIC, MAX_PADDING, MOVE, Prefix, Raw, UNWIND_INFO,
    fixed_size, is_zero,
};
use super::record::{Body, Header, Load, Move, Record, UnwindInfo};
use crate::formats::DamageKind;
use crate::formats::limits::{MAX_NAME, MAX_RECORD};

/// Why bytes give no record.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    NotYet,
    Bad(DamageKind),
}

pub(super) fn require(holds: bool, kind: DamageKind) -> Result<(), Stop> {
    if holds { Ok(()) } else { Err(Stop::Bad(kind)) }
}

/// The byte order of the header that starts here, if one does.
pub(super) fn header_is_big_endian(bytes: &[u8]) -> Option<bool> {
    let magic = *bytes.first_chunk()?;
    let big_endian = magic == MAGIC.to_be_bytes();
    (big_endian || magic == MAGIC.to_le_bytes()).then_some(big_endian)
}

/// A header and the length that it claims.
pub(super) fn header(raw: Raw<'_>) -> Option<(Header, usize)> {
    let header = Header {
        version: raw.u32(4)?,
        elf_machine: raw.u32(12)?,
        filler: raw.u32(16)?,
        pid: raw.u32(20)?,
        timestamp: raw.u64(24)?,
        flags: raw.u64(32)?,
        big_endian: raw.big_endian,
    };
    // Mono gives the size of a pointer to the header.
    Some((header, HEADER_SIZE.max(raw.u32(8)? as usize)))
}

/// Decodes the record that `raw` starts with, from as few bytes as show that its length is right.
/// The slices in the result are short until all of the record is there.
#[inline]
pub(super) fn body(raw: Raw<'_>, prefix: Prefix) -> Result<Body<'_>, Stop> {
    let fixed = fixed_size(prefix.id);
    require(
        prefix.id != 0 || prefix.size != 0 || prefix.timestamp != 0,
        DamageKind::Hole,
    )?;
    require(prefix.size >= fixed, DamageKind::BadRecord)?;
    if prefix.size > MAX_RECORD {
        // With an unknown id as well, these are stray bytes, not a large record.
        require(prefix.id <= UNWIND_INFO, DamageKind::BadRecord)?;
        return Err(Stop::Bad(DamageKind::RecordTooLong));
    }
    let raw = raw.take(prefix.size);
    let u32_at = |at| raw.u32(at).ok_or(Stop::NotYet);
    let u64_at = |at| raw.u64(at).ok_or(Stop::NotYet);
    let (rest, room) = (raw.skip(fixed), prefix.size - fixed);
    let fills = |least: u64, most: u64| {
        let range = least..=most.saturating_add(MAX_PADDING as u64);
        require(range.contains(&(room as u64)), DamageKind::BadRecord)
    };
    Ok(match prefix.id {
        LOAD => {
            let (code_address, code_size, code_index) = (u64_at(32)?, u64_at(40)?, u64_at(48)?);
            check_range(code_address, code_size)?;
            let (name, code) = name_and_code(rest.bytes, room, code_size as usize)?;
            Body::Load(Load {
                pid: u32_at(16)?,
                tid: u32_at(20)?,
                vma: u64_at(24)?,
                code_address,
                code_size,
                code_index,
                name,
                code,
            })
        }
        MOVE => {
            fills(0, 0)?;
            let (new_address, code_size) = (u64_at(40)?, u64_at(48)?);
            check_range(new_address, code_size)?;
            Body::Move(Move {
                pid: u32_at(16)?,
                tid: u32_at(20)?,
                vma: u64_at(24)?,
                old_address: u64_at(32)?,
                new_address,
                code_size,
                code_index: u64_at(56)?,
            })
        }
        DEBUG_INFO => {
            let entry_count = u64_at(24)?;
            let entries_of = |size: usize| entry_count.saturating_mul(size as u64);
            fills(entries_of(SHORT_ENTRY_SIZE + 1), entries_of(MAX_NAME))?;
            Body::DebugInfo(DebugInfo {
                code_address: u64_at(16)?,
                entry_count,
                table: rest,
            })
        }
        CLOSE => fills(0, 0).map(|()| Body::Close)?,
        UNWIND_INFO => {
            let (size, eh_frame_hdr_size, mapped_size) = (u64_at(16)?, u64_at(24)?, u64_at(32)?);
            fills(size, size)?;
            require(eh_frame_hdr_size <= size, DamageKind::BadRecord)?;
            Body::UnwindInfo(UnwindInfo {
                data: rest.take(size as usize).bytes,
                eh_frame_hdr_size,
                mapped_size,
                big_endian: raw.big_endian,
            })
        }
        id => Body::Unknown(id),
    })
}

fn check_range(address: u64, size: u64) -> Result<(), Stop> {
    let possible = size <= u64::from(u32::MAX) && address.checked_add(size).is_some();
    require(possible, DamageKind::BadRange)
}

/// Splits the variable part of a load, which is `room` bytes long and starts with `bytes`.
#[inline]
fn name_and_code(bytes: &[u8], room: usize, code_size: usize) -> Result<(&[u8], &[u8]), Stop> {
    let Some(end) = memchr::memchr(0, &bytes[..bytes.len().min(MAX_NAME + 1)]) else {
        require(bytes.len() <= MAX_NAME, DamageKind::NameTooLong)?;
        require(bytes.len() < room, DamageKind::BadRecord)?;
        return Err(Stop::NotYet);
    };
    let (name, after, room) = (&bytes[..end], &bytes[end + 1..], room - end - 1);
    // The JVMTI agent and .NET can give a size and leave the code out.
    let code_size = if code_size <= room { code_size } else { 0 };
    let padding = room - code_size;
    require(padding <= MAX_PADDING, DamageKind::BadRecord)?;
    if after.len() < room {
        return Ok((name, &[]));
    }
    // The format puts padding before the code, but a writer that aligns records puts it after.
    if is_zero(&after[..padding]) {
        return Ok((name, &after[padding..]));
    }
    require(is_zero(&after[code_size..]), DamageKind::BadRecord)?;
    Ok((name, &after[..code_size]))
}

impl<'a> Record<'a> {
    /// The whole record that `bytes` start with. Its span counts from the start of `bytes`.
    pub(crate) fn decode(bytes: &'a [u8], big_endian: bool) -> Option<Self> {
        let raw = Raw { bytes, big_endian };
        let prefix = raw.prefix().filter(|prefix| prefix.size <= bytes.len())?;
        Some(Self {
            timestamp: prefix.timestamp,
            span: 0..prefix.size as u64,
            body: body(raw, prefix).ok()?,
        })
    }
}
