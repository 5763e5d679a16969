//! What a perf.data says outside its records: the events, and the feature sections.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt as _;

use anyhow::{Context as _, bail, ensure};

use super::layout::{self, Fields, MAX_BUILD_ID, feature, field, misc, record, u64_at};
use crate::text::until_nul;

/// How a little-endian and a big-endian file start.
pub(crate) const MAGICS: [&[u8; 8]; 2] = [b"PERFILE2", b"2ELIFREP"];
/// The header of a file that `perf record -o -` wrote.
const PIPE_HEADER_SIZE: u64 = 16;
/// The most that is kept of everything but records.
const MAX_METADATA: u64 = 256 << 20;
const MIN_ATTR_SIZE: usize = 64;

const SOFTWARE: u32 = 1;
const DUMMY: u64 = 9;
const USES_FREQUENCY: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USES_CLOCK: u64 = 1 << 25;
const SECOND: u64 = 1_000_000_000;

/// One event that was recorded: a `perf_event_attr`, and the ids that its records carry.
#[derive(Clone, Debug)]
pub(crate) struct Attr {
    pub(super) bytes: Vec<u8>,
    pub(super) ids: Vec<u64>,
}

impl Attr {
    /// `cpu-clock` on `CLOCK_MONOTONIC`, whose samples have a call chain.
    pub(crate) fn cpu_clock(frequency: u32) -> Self {
        let mut words = [0; 14];
        words[0] = u64::from(SOFTWARE) | (size_of_val(&words) as u64) << 32;
        words[2] = frequency.max(1).into();
        words[3] = field::IP | field::TID | field::TIME | field::PERIOD | field::CALLCHAIN;
        words[5] = USES_FREQUENCY | SAMPLE_ID_ALL | USES_CLOCK;
        words[11] = (libc::CLOCK_MONOTONIC as u64) << 32;
        Self {
            bytes: words.map(u64::to_le_bytes).concat(),
            ids: Vec::new(),
        }
    }

    fn new(bytes: &[u8], ids: &[u8]) -> Option<Self> {
        let ids = ids.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        (bytes.len() >= MIN_ATTR_SIZE).then(|| Self {
            bytes: bytes.to_vec(),
            ids: ids.collect(),
        })
    }

    /// Zero for a field that this version of the struct lacks.
    fn word(&self, position: usize) -> u64 {
        u64_at(&self.bytes, position * 8).unwrap_or(0)
    }

    /// What is counted. On a CPU with two kinds of core, two events count each thing.
    pub(super) fn subject(&self) -> (u32, u32) {
        (self.word(0) as u32, self.word(1) as u32)
    }

    pub(super) fn is_dummy(&self) -> bool {
        self.subject() == (SOFTWARE, DUMMY as u32)
    }

    pub(crate) fn has(&self, fields: u64) -> bool {
        self.word(3) & fields != 0
    }

    /// How many of these fields a sample has.
    pub(super) fn count(&self, fields: u64) -> usize {
        (self.word(3) & fields).count_ones() as usize
    }

    /// Whether records other than samples end in some of a sample's fields.
    pub(super) fn has_trailer(&self) -> bool {
        self.word(5) & SAMPLE_ID_ALL != 0
    }

    pub(super) fn read_format(&self) -> u64 {
        self.word(4)
    }

    pub(super) fn branch_format(&self) -> u64 {
        self.word(9)
    }

    pub(super) fn user_registers(&self) -> u64 {
        self.word(10)
    }

    /// `None` for perf's own clock.
    pub(super) fn clock(&self) -> Option<i32> {
        (self.word(5) & USES_CLOCK != 0).then(|| (self.word(11) >> 32) as i32)
    }

    /// Samples a second, or 0 for an event that is sampled by count.
    pub(super) fn frequency(&self) -> u32 {
        let frequency = match self.subject() {
            _ if self.word(5) & USES_FREQUENCY != 0 => self.word(2),
            // The two clocks count nanoseconds.
            (SOFTWARE, 0 | 1) => SECOND.checked_div(self.word(2)).unwrap_or(0),
            _ => 0,
        };
        frequency.try_into().unwrap_or(0)
    }
}

/// An entry of the table in which perf notes what was at each path.
pub(crate) struct BuildId<'a> {
    pub path: &'a [u8],
    pub id: &'a [u8],
    pub is_kernel: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Header {
    /// Never empty in a file that was read.
    pub attrs: Vec<Attr>,
    pub features: BTreeMap<u8, Vec<u8>>,
}

/// Where a file's records are.
pub(super) struct Extent {
    pub records: Range<u64>,
    /// The file should go on.
    pub is_cut: bool,
}

/// Reads the parts that a header points to.
struct Sections<'a> {
    file: &'a File,
    length: u64,
    budget: u64,
}

impl Sections<'_> {
    fn read(&mut self, offset: u64, size: u64) -> Option<Vec<u8>> {
        offset.checked_add(size).filter(|&end| end <= self.length)?;
        self.budget = self.budget.checked_sub(size)?;
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    /// The section whose offset and size are `pointer`.
    fn follow(&mut self, pointer: &[u8]) -> Option<Vec<u8>> {
        self.read(u64_at(pointer, 0)?, u64_at(pointer, 8)?)
    }
}

impl Header {
    pub(super) fn read(file: &File) -> anyhow::Result<(Self, Extent)> {
        const BAD: &str = "the perf.data header is cut short or damaged; record it again";
        let mut sections = Sections {
            file,
            length: file.metadata()?.len(),
            budget: MAX_METADATA,
        };
        let start = sections.read(0, PIPE_HEADER_SIZE).context(BAD)?;
        ensure!(
            start.starts_with(MAGICS[0]),
            "this perf.data is from a big-endian machine; jitsym reads those of x86-64"
        );
        let mut header = Self::default();
        let extent = match u64_at(&start, 8) {
            Some(PIPE_HEADER_SIZE) => Some(header.read_preamble(&mut sections)),
            _ => header.read_sections(&mut sections),
        };
        let extent = extent.filter(|_| !header.attrs.is_empty()).context(BAD)?;
        if header.features.contains_key(&feature::DIR_FORMAT) {
            bail!("this is one part of a perf.data directory; record without --threads");
        }
        if let Some(arch) = header.text(feature::ARCH).filter(|arch| arch != "x86_64") {
            bail!("this perf.data is from {arch}; jitsym reads those of x86-64");
        }
        Ok((header, extent))
    }

    fn read_sections(&mut self, sections: &mut Sections<'_>) -> Option<Extent> {
        let fixed = sections.read(0, layout::FILE_HEADER_SIZE)?;
        let attr_size = usize::try_from(u64_at(&fixed, 16)?.checked_sub(16)?).ok()?;
        for entry in sections.follow(&fixed[24..])?.chunks_exact(attr_size + 16) {
            let (attr, ids) = entry.split_at(attr_size);
            self.attrs.push(Attr::new(attr, &sections.follow(ids)?)?);
        }
        let (start, size) = (u64_at(&fixed, 40)?, u64_at(&fixed, 48)?);
        // perf fills in the size last, so a killed one leaves it at zero.
        let end = start.saturating_add(size);
        if size == 0 || end > sections.length {
            return Some(Extent {
                records: start.min(sections.length)..sections.length,
                is_cut: true,
            });
        }
        let mut is_cut = false;
        let present =
            (0..=u8::MAX).filter(|bit| fixed[72 + usize::from(bit / 8)] >> (bit % 8) & 1 == 1);
        for (bit, at) in present.zip((end..).step_by(16)) {
            match sections.read(at, 16).and_then(|to| sections.follow(&to)) {
                Some(bytes) => drop(self.features.insert(bit, bytes)),
                None => is_cut = true,
            }
        }
        let records = start..end;
        Some(Extent { records, is_cut })
    }

    /// In a pipe, the first records do the header's job.
    fn read_preamble(&mut self, sections: &mut Sections<'_>) -> Extent {
        let mut start = PIPE_HEADER_SIZE;
        while let Some(size) = self.read_preamble_record(sections, start) {
            start += size;
        }
        Extent {
            records: start..sections.length,
            is_cut: false,
        }
    }

    fn read_preamble_record(&mut self, sections: &mut Sections<'_>, at: u64) -> Option<u64> {
        let (kind, _, size) = Fields(&sections.read(at, 8)?).record_header()?;
        let mut size = size as u64;
        let body = sections.read(at + 8, size - 8)?;
        match kind {
            record::ATTR => {
                let (attr, ids) = body.split_at_checked((u64_at(&body, 0)? >> 32) as usize)?;
                self.attrs.push(Attr::new(attr, ids)?);
            }
            // An empty feature ends the list.
            record::FEATURE if body.len() == 8 => {}
            record::FEATURE => {
                let bit = u64_at(&body, 0)?.try_into().ok()?;
                self.features.insert(bit, body[8..].to_vec());
            }
            record::TRACING_DATA => {
                let payload = sections.read(at + size, Fields(&body).u32()?.into())?;
                size += payload.len() as u64;
                self.features.insert(feature::TRACING_DATA, payload);
            }
            _ => return None,
        }
        Some(size)
    }

    pub(super) fn feature(&self, bit: u8) -> Fields<'_> {
        Fields(self.features.get(&bit).map_or(&[], Vec::as_slice))
    }

    pub(super) fn text(&self, bit: u8) -> Option<String> {
        Some(String::from_utf8_lossy(self.feature(bit).string()?).into_owned())
    }

    pub(crate) fn set_text(&mut self, bit: u8, text: &str) {
        let padded = (text.len() + 1).next_multiple_of(64);
        let mut bytes = [&(padded as u32).to_le_bytes(), text.as_bytes()].concat();
        bytes.resize(4 + padded, 0);
        self.features.insert(bit, bytes);
    }

    /// The command that made the file.
    pub(super) fn command(&self) -> Option<String> {
        let mut fields = self.feature(feature::CMDLINE);
        let words = (0..fields.u32()?).map_while(|_| fields.string());
        let words: Vec<_> = words.skip(1).map(String::from_utf8_lossy).collect();
        Some(format!("perf {}", words.join(" ")))
    }

    /// The time since 1970 at which the samples' clock read zero, in nanoseconds.
    pub(super) fn clock_origin(&self) -> Option<u64> {
        let mut fields = self.feature(feature::CLOCK_DATA);
        let (_version_and_clock, wall, clock) = (fields.u64()?, fields.u64()?, fields.u64()?);
        wall.checked_sub(clock)
    }

    pub(crate) fn build_ids(&self) -> impl Iterator<Item = BuildId<'_>> {
        let mut table = self.feature(feature::BUILD_ID);
        std::iter::from_fn(move || {
            let (_, flags, size) = table.record_header()?;
            let mut entry = Fields(table.bytes((size - layout::RECORD_HEADER_SIZE) as u64)?);
            let (_pid, id) = (entry.u32()?, entry.bytes(24)?);
            let length = match flags & misc::BUILD_ID_SIZE {
                0 => MAX_BUILD_ID,
                _ => usize::from(id[MAX_BUILD_ID]).min(MAX_BUILD_ID),
            };
            Some(BuildId {
                path: until_nul(entry.0),
                id: &id[..length],
                is_kernel: flags & misc::MODE == misc::KERNEL,
            })
        })
    }

    pub(crate) fn add_build_id(&mut self, entry: &BuildId<'_>) {
        let size = 36 + (entry.path.len() + 1).next_multiple_of(64);
        let Ok(short_size) = u16::try_from(size) else {
            return;
        };
        let mode = if entry.is_kernel {
            misc::KERNEL
        } else {
            misc::USER
        };
        let (mut id, length) = ([0; 24], entry.id.len().min(MAX_BUILD_ID));
        id[..length].copy_from_slice(&entry.id[..length]);
        id[MAX_BUILD_ID] = length as u8;
        let table = self.features.entry(feature::BUILD_ID).or_default();
        let end = table.len() + size;
        table.extend(0_u32.to_le_bytes());
        table.extend((mode | misc::BUILD_ID_SIZE).to_le_bytes());
        table.extend(short_size.to_le_bytes());
        // The host, as opposed to a guest.
        table.extend((-1_i32).to_le_bytes());
        table.extend(id);
        table.extend(entry.path);
        table.resize(end, 0);
    }
}
