//! Names the code of a program that user-mode QEMU runs.
//!
//! QEMU maps the guest's files as data, at their guest addresses plus a constant, `guest_base`. No
//! event reports such mappings, so they are read from /proc.

use std::sync::Arc;
use std::time::{Duration, Instant};

use object::Endian as _;
use object::elf::ET_EXEC;

use super::super::memory::Memory;
use super::elf::{Elf, span};
use super::shelf::NativeNames;
use crate::event::Region;
use crate::fact::BinaryFile;
use crate::host::ProcessHandle;
use crate::model::SourceLine;
use crate::units::Address;

const PATIENCE: Duration = Duration::from_secs(2);
/// The pause between two looks at the mappings doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(2)];
const MAX_MAPPINGS: usize = 4096;
const MAX_FILES: usize = 256;
const PAGE: u64 = 4096;

/// A mapping of a guest's code.
struct Text {
    region: Region,
    file: Arc<BinaryFile>,
}

#[derive(Default)]
pub(in crate::stacks) struct Guest {
    texts: Vec<Text>,
    /// `guest_base`, once the process has shown it.
    base: Option<u64>,
    last_look: Option<(Instant, Duration)>,
}

impl Guest {
    /// The function at a guest address, and the line in it.
    pub(in crate::stacks) fn function(
        &mut self,
        address: u64,
        native: &mut NativeNames,
        process: &mut Memory,
    ) -> Option<(Box<str>, Option<SourceLine>)> {
        if self.text_at(address).is_none() {
            self.look(native, process);
        }
        let (text, file_offset) = self.text_at(address)?;
        let binary = native.open(&text.file, &text.region.path, process, true);
        let name = binary.symbol(file_offset).ok()?.name.clone();
        Some((name, binary.source(file_offset).and_then(|it| it.line)))
    }

    fn text_at(&self, address: u64) -> Option<(&Text, u64)> {
        // Unless it is told otherwise, QEMU gives a 64-bit guest the host's own addresses.
        let host = Address(address.checked_add(self.base.unwrap_or(0))?);
        let text = self
            .texts
            .iter()
            .find(|it| it.region.range.contains(&host))?;
        let inside = host.offset_from(text.region.range.start);
        Some((text, text.region.file_offset.checked_add(inside)?))
    }

    /// Takes hold of the guest's files early, since the process may end before its code is announced.
    pub(in crate::stacks) fn prepare(&mut self, native: &mut NativeNames, process: &mut Memory) {
        if self.texts.is_empty() || self.last_look.is_some_and(|(_, pause)| pause < PAUSES[1]) {
            self.look(native, process);
        }
    }

    fn look(&mut self, native: &mut NativeNames, process: &mut Memory) {
        let pause = match self.last_look {
            Some((then, pause)) if then.elapsed() < pause => return,
            Some((_, pause)) => (pause * 2).min(PAUSES[1]),
            None => PAUSES[0],
        };
        self.last_look = Some((Instant::now(), pause));
        let found = process.visit(PATIENCE, |process| {
            Some((mapped_files(process), stated_base(process)))
        });
        let Some((files, stated_base)) = found.filter(|(files, _)| !files.is_empty()) else {
            return;
        };
        self.texts.clear();
        for (file, regions) in files {
            let elf = Elf::open(native.share(file));
            for region in regions {
                let Some(bias) = bias_of_code(&elf, &region) else {
                    continue;
                };
                self.base = self.base.or_else(|| match elf.kind {
                    ET_EXEC => Some(bias),
                    _ => bias.checked_sub(guest_bias(&elf, bias, process)?),
                });
                let file = Arc::clone(&elf.file);
                self.texts.push(Text { region, file });
            }
        }
        self.base = self.base.or(stated_base);
    }
}

/// The files that the process maps privately and does not run, with those mappings.
fn mapped_files(process: &ProcessHandle) -> Vec<(BinaryFile, Vec<Region>)> {
    let mut maps = process.maps();
    maps.retain(|it| it.region.file.inode != 0 && !it.region.shared);
    maps.truncate(MAX_MAPPINGS);
    let files = maps.chunk_by(|one, next| one.region.file == next.region.file);
    let files = files.filter(|entries| !entries.iter().any(|entry| entry.executable));
    let opened = files.take(MAX_FILES).filter_map(|entries| {
        let open = process.open_mapped(&entries[0].region).ok()?;
        let file = BinaryFile::new(Some(open).filter(|open| !open.is_remote)?)?;
        let regions = entries.iter().map(|entry| entry.region.clone()).collect();
        Some((file, regions))
    });
    opened.collect()
}

/// If `region` maps the start of an executable segment, its host address less the file's own.
fn bias_of_code(elf: &Elf, region: &Region) -> Option<u64> {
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
fn guest_bias(elf: &Elf, host_bias: u64, process: &mut Memory) -> Option<u64> {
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
    let pointer = process.read(Address(host_bias.checked_add(place)?), width as usize)?;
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
