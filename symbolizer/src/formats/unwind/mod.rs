//! Splits an unwind record into its `.eh_frame` and `.eh_frame_hdr`.
//!
//! The specification puts the header first, and LLVM ORC follows it. perf expects it last, and V8
//! and CPython follow perf.

use gimli::DwEhPe;
use gimli::constants::{DW_EH_PE_absptr, DW_EH_PE_sdata8, DW_EH_PE_udata8};

use super::jitdump::layout::Raw;
use super::jitdump::{Load, UnwindInfo};
use crate::profile::UnwindData;

const HEADER_VERSION: u8 = 1;

/// The start of the usual header: a pointer relative to itself, a count, and a table relative to
/// the header, all in 32 bits.
const RELATIVE_HEADER: [u8; 4] = [HEADER_VERSION, 0x1b, 0x03, 0x3b];

struct Parts<'a> {
    frames: Raw<'a>,
    header: Raw<'a>,
    header_first: bool,
}

/// The unwind data of `load`, or `None` if the record makes no sense in either order.
pub(crate) fn split(info: &UnwindInfo<'_>, load: &Load<'_>) -> Option<UnwindData> {
    let parts = parts(info)?;
    let after_code = i64::try_from(load.code_size.checked_next_multiple_of(8)?).ok()?;
    Some(UnwindData {
        eh_frame: parts.frames.bytes.to_vec(),
        eh_frame_hdr: parts.header.bytes.to_vec(),
        eh_frame_offset: match parts.header_first {
            true => stated_offset(parts.header, load)?,
            false => after_code,
        },
        mapped_size: info.mapped_size,
    })
}

/// Whether this is the `.eh_frame` of a whole object, which serves all the loads that follow.
pub(super) fn covers_batch(info: &UnwindInfo<'_>) -> bool {
    parts(info).is_some_and(|parts| parts.header_first && is_absolute(parts.header))
}

fn parts<'a>(info: &UnwindInfo<'a>) -> Option<Parts<'a>> {
    let data = Raw {
        bytes: info.data,
        big_endian: info.big_endian,
    };
    let header_size = usize::try_from(info.eh_frame_hdr_size).ok()?;
    let frames_size = info.data.len().checked_sub(header_size)?;
    let perf_order = Parts {
        frames: data.take(frames_size),
        header: data.skip(frames_size),
        header_first: false,
    };
    let specified_order = Parts {
        frames: data.skip(header_size),
        header: data.take(header_size),
        header_first: true,
    };
    [perf_order, specified_order].into_iter().find(|parts| {
        match (parts.frames.bytes, parts.header.bytes.first()) {
            // V8's way of saying that the code keeps a frame pointer.
            ([], Some(&HEADER_VERSION)) => true,
            (_, Some(&HEADER_VERSION) | None) => starts_with_cie(parts.frames),
            _ => false,
        }
    })
}

fn starts_with_cie(frames: Raw<'_>) -> bool {
    let fits = |length: u32| length > 4 && length as usize + 4 <= frames.bytes.len();
    frames.u32(0).is_some_and(fits) && frames.u32(4) == Some(0)
}

/// Whether the header holds the address of the `.eh_frame` in the process.
fn is_absolute(header: Raw<'_>) -> bool {
    let encoding = header.bytes.get(1).copied().map(DwEhPe);
    encoding.is_some_and(|it| [DW_EH_PE_absptr, DW_EH_PE_udata8, DW_EH_PE_sdata8].contains(&it))
}

/// Where the header says that the `.eh_frame` lies, from the start of the code.
fn stated_offset(header: Raw<'_>, load: &Load<'_>) -> Option<i64> {
    let signed = |at| Some(i64::from(header.u32(at)?.cast_signed()));
    if header.bytes.starts_with(&RELATIVE_HEADER) {
        // The table's first entry points at the code, which fixes the header's own place.
        return Some(4 + signed(4)? - signed(12)?);
    }
    if !is_absolute(header) {
        return None;
    }
    Some(match header.u64(4) {
        Some(address) => address.wrapping_sub(load.code_address).cast_signed(),
        // ORC of 2023 cut the address to its low half. Frames lie within 2 GiB of their code.
        None => header
            .u32(4)?
            .wrapping_sub(load.code_address as u32)
            .cast_signed()
            .into(),
    })
}

#[cfg(test)]
mod tests;
