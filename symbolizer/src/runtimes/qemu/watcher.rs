//! Finds the files of a program that user-mode QEMU runs, while the process is still there.
//!
//! QEMU maps the guest's files as data, at their guest addresses plus a constant, `guest_base`. No
//! event reports such mappings, so they are read from /proc.

use std::sync::Arc;
use std::time::Duration;

use object::Endian as _;
use object::elf::ET_EXEC;

use super::Guest;
use crate::binary::{Elf, span, store};
use crate::event::Region;
use crate::host::{ProcessHandle, clock};
use crate::units::Timestamp;

/// After so many rescans, the pause between two is this many times what it takes to list the mappings.
const FREE_RESCANS: u32 = 16;
const PAUSE_PER_COST: u32 = 100;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const MAX_MAPPINGS: usize = 4096;
const MAX_FILES: usize = 256;
const PAGE: u64 = 4096;

#[derive(Default)]
pub(crate) struct GuestWatcher {
    guest: Arc<Guest>,
    /// The mappings that it was made from.
    regions: Vec<Region>,
    rescans: u32,
    next_rescan: Timestamp,
}

impl GuestWatcher {
    /// Returns what the process now runs, if that has changed.
    pub(crate) fn rescan(
        &mut self,
        process: &ProcessHandle,
        read_memory: bool,
    ) -> Option<Arc<Guest>> {
        let started = clock::now();
        if started < self.next_rescan {
            return None;
        }
        let regions = data_regions(process);
        self.rescans = self.rescans.saturating_add(1);
        if self.rescans >= FREE_RESCANS {
            let pause = clock::now().since(started) * PAUSE_PER_COST;
            self.next_rescan = started + pause.min(LONGEST_PAUSE);
        }
        if regions != self.regions || self.guest.base.is_none() {
            let mut guest = Guest::clone(&self.guest);
            let known = guest.texts.len();
            let found = update(&mut guest, &regions, process, read_memory);
            // A process that has just gone shows less than it had.
            if found >= known.max(1) || !process.maps().is_empty() {
                (self.guest, self.regions) = (Arc::new(guest), regions);
                return Some(Arc::clone(&self.guest));
            }
        }
        None
    }
}

/// The mappings of the files that the process maps privately and does not run.
fn data_regions(process: &ProcessHandle) -> Vec<Region> {
    let mut maps = process.maps();
    maps.retain(|it| it.region.file.inode != 0 && !it.region.shared);
    maps.truncate(MAX_MAPPINGS);
    let files = maps.chunk_by(|one, next| one.region.file == next.region.file);
    let files = files.filter(|entries| !entries.iter().any(|entry| entry.executable));
    let entries = files.take(MAX_FILES).flatten();
    entries.map(|entry| entry.region.clone()).collect()
}

/// Gives `guest` those of `regions` that hold code, and returns their number.
fn update(
    guest: &mut Guest,
    regions: &[Region],
    process: &ProcessHandle,
    read_memory: bool,
) -> usize {
    guest.texts.clear();
    for regions in regions.chunk_by(|one, next| one.file == next.file) {
        let open = process.open_mapped(&regions[0]).ok();
        let Some(file) = open.and_then(|open| store().open(open).ok()?) else {
            continue;
        };
        let elf = file.elf();
        for region in regions {
            let Some(bias) = bias_of_code(elf, region) else {
                continue;
            };
            guest.base = guest.base.or_else(|| match elf.kind {
                ET_EXEC => Some(bias),
                _ if !read_memory => None,
                _ => bias.checked_sub(guest_bias(elf, bias, process)?),
            });
            guest.texts.push((region.clone(), Arc::clone(&file)));
        }
    }
    guest.base = guest.base.or_else(|| stated_base(process));
    guest.texts.len()
}

/// If `region` maps the start of an executable segment, its host address less the file's own.
fn bias_of_code(elf: Elf<'_>, region: &Region) -> Option<u64> {
    let length = region.range.end.offset_from(region.range.start);
    let mapped = span(region.file_offset, length);
    let segment = elf
        .loads()
        .find(|it| it.is_executable && mapped.contains(&it.bytes.start))?;
    let host = region
        .range
        .start
        .0
        .checked_add(segment.bytes.start - mapped.start)?;
    host.checked_sub(segment.address)
}

/// Where the guest thinks that a position-independent file lies, from a pointer that it has relocated.
fn guest_bias(elf: Elf<'_>, host_bias: u64, process: &ProcessHandle) -> Option<u64> {
    let width = if elf.is_64 { 8 } else { 4 };
    let number = |bytes: &[u8]| {
        let digit = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        match elf.endian.is_big_endian() {
            true => bytes.iter().fold(0, digit),
            false => bytes.iter().rev().fold(0, digit),
        }
    };
    // Linkers put the relocations that only add the bias first: a place, a type, perhaps an addend.
    let with_addends = elf.section(".rela.dyn");
    let table = with_addends.or(elf.section(".rel.dyn"))?;
    let first = elf.read(span(table.bytes.start, 3 * width), 3 * width)?;
    let mut fields = first.chunks(width as usize).map(number);
    let (place, info, addend) = (fields.next()?, fields.next()?, fields.next()?);
    let addend = match with_addends {
        Some(_) => addend,
        None => number(&elf.read_loaded(place, width)?),
    };
    let symbol = info >> if elf.is_64 { 32 } else { 8 };
    let pointer = process.memory(host_bias.checked_add(place)?, width as usize)?;
    let bias = number(&pointer).checked_sub(addend)?;
    (symbol == 0 && bias != 0 && bias % PAGE == 0).then_some(bias)
}

/// What `-B` or `QEMU_GUEST_BASE` asks for.
fn stated_base(process: &ProcessHandle) -> Option<u64> {
    let [arguments, environment] = ["cmdline", "environ"]
        .map(|name| String::from_utf8_lossy(&process.read(name).unwrap_or_default()).into_owned());
    let mut variables = environment.split('\0');
    let text = arguments.split('\0').skip_while(|&it| it != "-B").nth(1);
    let text = text.or_else(|| variables.find_map(|it| it.strip_prefix("QEMU_GUEST_BASE=")))?;
    let base = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    // A `-B` among the guest's own arguments is unlikely to be followed by such a number.
    base.ok().filter(|base| base % PAGE == 0)
}
