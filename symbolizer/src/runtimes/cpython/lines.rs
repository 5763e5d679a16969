//! Decodes a code object's table of lines.

/// A stretch of bytecode: its length in bytes, and how far its line lies from the last one. Code that
/// has no source has no line.
type Stretch = (u32, Option<i32>);

/// In 3.10, pairs of bytes: a length, and a signed step.
fn pairs(table: &[u8]) -> impl Iterator<Item = Stretch> {
    let (pairs, _) = table.as_chunks();
    pairs.iter().map(|&[length, step]| {
        let step = Some(step.cast_signed()).filter(|&step| step != i8::MIN);
        (length.into(), step.map(i32::from))
    })
}

/// From 3.11, each entry starts with the only byte in it whose top bit is set. That has the entry's
/// kind in bits 3 to 6, and in the rest its number of two-byte code units, less one.
fn entries(table: &[u8]) -> impl Iterator<Item = Stretch> {
    let entries = table.chunk_by(|_, next| next & 0x80 == 0);
    entries.filter_map(<[u8]>::split_first).map(|(head, rest)| {
        let step = match head >> 3 & 15 {
            0..=10 => Some(0),
            11 => Some(1),
            12 => Some(2),
            13 | 14 => signed_varint(rest),
            _ => None,
        };
        (2 * (u32::from(head & 7) + 1), step)
    })
}

/// Groups of six bits, lowest first. Bit 6 says that another follows, and the lowest of all is the sign.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(6).position(|byte| byte & 64 == 0)?;
    let groups = bytes[..=last].iter().rev();
    let value = groups.fold(0, |value, byte| value << 6 | u64::from(byte & 63));
    let size = i32::try_from(value >> 1).ok()?;
    Some(if value & 1 == 0 { size } else { -size })
}

/// Each offset in the bytecode at which the line changes, and the offset at which the table ends.
pub(super) fn decode(table: &[u8], minor: u32, first_line: u32) -> (Vec<(u32, Option<u32>)>, u32) {
    let (mut rows, mut offset, mut line) = (Vec::new(), 0_u32, first_line);
    let mut add = |(length, step): Stretch| {
        line = line.wrapping_add_signed(step.unwrap_or(0));
        let source = step.map(|_| line).filter(|&line| line.cast_signed() > 0);
        if length > 0 && rows.last().is_none_or(|&(_, last)| last != source) {
            rows.push((offset, source));
        }
        offset = offset.saturating_add(length);
    };
    match minor {
        10 => pairs(table).for_each(&mut add),
        _ => entries(table).for_each(&mut add),
    }
    (rows, offset)
}
