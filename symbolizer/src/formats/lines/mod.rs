//! Turns a debug record into a line table, whichever runtime wrote it.

use std::sync::Arc;

use foldhash::HashMap;

use super::jitdump::layout::{Raw, is_zero};
use super::jitdump::{DebugEntry, DebugInfo, Header, Load};
use super::names::without_position;
use crate::profile::{LineRow, SourceLine};

/// What V8, LLVM and Dart add to each address, to make up for a fault that perf had until 2020.
pub(super) const SHIFT: i64 = 0x40;

/// What V8 and Dart put in the header's unused field.
const V8_FILLER: u32 = 0xdead_beef;

/// How far outside its code an entry may lie. Erlang's first is 48 bytes before it.
const MARGIN: i64 = 256;

/// The most that the allocator overwrites at the start of a freed string.
const OVERWRITTEN: usize = 32;

/// The lines of `load`, sorted by offset.
pub(crate) fn table(debug: &DebugInfo<'_>, load: &Load<'_>, header: &Header) -> Vec<LineRow> {
    if header.filler == V8_FILLER && counts_bytecode(load.name) {
        return Vec::new();
    }
    let mut entries = intact_entries(debug).unwrap_or_else(|| salvaged_entries(debug, load));
    entries.retain(|entry| is_near(entry.address, load));
    entries.sort_by_key(|entry| offset(entry.address, load));
    let shift = if is_shifted(&entries, load, header) {
        SHIFT
    } else {
        0
    };

    let mut files = HashMap::<&[u8], Option<Arc<str>>>::default();
    let mut rows = Vec::<LineRow>::new();
    for entry in entries {
        let offset = (offset(entry.address, load) - shift).max(0) as u64;
        if offset >= load.code_size {
            break;
        }
        let offset = offset as u32;
        let file = files
            .entry(entry.file)
            .or_insert_with(|| file_name(entry.file, load));
        let line = u32::try_from(entry.line).ok().filter(|&line| line > 0);
        let source = file
            .clone()
            .zip(line)
            .map(|(file, line)| SourceLine { file, line });
        rows.pop_if(|last| last.offset == offset);
        if rows.last().and_then(|last| last.source.as_ref()) != source.as_ref() {
            rows.push(LineRow { offset, source });
        }
    }
    rows
}

/// For interpreted and baseline functions V8 gives the table of the bytecode, whose offsets say
/// nothing of the machine code.
fn counts_bytecode(name: &[u8]) -> bool {
    let mark = memchr::memchr(b':', name).and_then(|colon| name.get(colon + 1));
    matches!(mark, Some(b'~' | b'^'))
}

fn offset(address: u64, load: &Load<'_>) -> i64 {
    address.wrapping_sub(load.code_address).cast_signed()
}

fn is_near(address: u64, load: &Load<'_>) -> bool {
    (-MARGIN..=load.code_size.cast_signed().saturating_add(MARGIN)).contains(&offset(address, load))
}

/// Whether the writer added [`SHIFT`] to these sorted entries. The file does not say.
fn is_shifted(entries: &[DebugEntry<'_>], load: &Load<'_>, header: &Header) -> bool {
    let (Some(first), Some(last)) = (entries.first(), entries.last()) else {
        return false;
    };
    let (start, end) = (offset(first.address, load), offset(last.address, load));
    // QEMU and Erlang, both exact, close each table like this.
    let is_closed = last.line == 0 && last.file.is_empty();
    if start < SHIFT || (is_closed && end.cast_unsigned() == load.code_size) {
        return false;
    }
    if end.cast_unsigned() > load.code_size {
        return true;
    }
    if header.filler == V8_FILLER {
        // V8 had neither the shift nor a vma in 2016.
        return load.vma != 0;
    }
    // LLVM's tables start at the first instruction, and its names are linker symbols. The exact
    // writers have names such as `Ion: f` and `LMain;f()V`.
    start == SHIFT && !load.name.iter().any(|byte| b" ;".contains(byte))
}

fn is_padding(bytes: &[u8]) -> bool {
    bytes.len() < 8 && is_zero(bytes)
}

/// The entries, if they fill the record as they should.
fn intact_entries<'a>(debug: &DebugInfo<'a>) -> Option<Vec<DebugEntry<'a>>> {
    let mut reader = debug.entries();
    let entries: Vec<_> = reader.by_ref().collect();
    (entries.len() as u64 == debug.entry_count && is_zero(reader.rest())).then_some(entries)
}

/// Node 20 to 24 copy file names from freed memory: the length is right, but the first bytes are the
/// allocator's, NULs included. So a name ends only where an address in this function follows.
fn salvaged_entries<'a>(debug: &DebugInfo<'a>, load: &Load<'_>) -> Vec<DebugEntry<'a>> {
    let is_end = |after: Raw<'_>, is_last| match is_last {
        true => is_padding(after.bytes),
        false => after.u64(0).is_some_and(|address| is_near(address, load)),
    };
    let mut reader = debug.entries();
    let mut entries: Vec<_> = std::iter::from_fn(|| reader.next_ending(is_end)).collect();
    if (entries.len() as u64) < debug.entry_count {
        // The next line starts here, whatever it is.
        let rest = Raw {
            bytes: reader.rest(),
            ..debug.table
        };
        entries.extend(rest.u64(0).map(|address| DebugEntry {
            address,
            line: 0,
            discriminator: 0,
            file: &[],
        }));
    } else if let [.., before, last] = &mut entries[..]
        && before.file.strip_prefix(last.file).is_some_and(is_zero)
    {
        // The last name's own NULs could not be told from the record's padding.
        last.file = before.file;
    }
    entries
}

/// The text of a file name. A damaged one is the function's own script if it can be, or else unknown.
fn file_name(written: &[u8], load: &Load<'_>) -> Option<Arc<str>> {
    let is_damaged = written
        .iter()
        .any(|byte| *byte < b' ' && !byte.is_ascii_whitespace());
    let name = if is_damaged {
        own_script(written, load)?
    } else {
        written
    };
    (!name.is_empty()).then(|| String::from_utf8_lossy(name).into())
}

/// The path in a name such as `JS:*f /srv/app.js:2:15`, if `damaged` is what is left of it.
fn own_script<'a>(damaged: &[u8], load: &Load<'a>) -> Option<&'a [u8]> {
    let name = without_position(load.name)?;
    let (function, path) = name.split_at(name.len().checked_sub(damaged.len())?);
    // Half of that is the usual loss, and the more that is compared the better.
    let lost = match damaged.get(OVERWRITTEN / 2..OVERWRITTEN) {
        Some(second_half) if second_half.contains(&0) => OVERWRITTEN,
        _ => OVERWRITTEN / 2,
    };
    (function.ends_with(b" ") && path.get(lost..) == damaged.get(lost..)).then_some(path)
}

#[cfg(test)]
mod tests;
