//! What a perf.data says outside its records: the events, and the feature sections.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt as _;

use anyhow::{Context as _, bail, ensure};

use super::attr::Attr;
use super::layout::{self, Fields, MAX_BUILD_ID, feature, misc, record, u64_at};
use crate::text::until_nul;

/// How a little-endian and a big-endian file start.
pub(crate) const MAGICS: [&[u8; 8]; 2] = [b"PERFILE2", b"2ELIFREP"];
/// The header of a file that `perf record -o -` wrote.
const PIPE_HEADER_SIZE: u64 = 16;
/// The most that is kept of everything but records.
const MAX_METADATA: u64 = 256 << 20;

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

fn padded(text: &str) -> Vec<u8> {
    let length = (text.len() + 1).next_multiple_of(64);
    let mut bytes = [&(length as u32).to_le_bytes(), text.as_bytes()].concat();
    bytes.resize(4 + length, 0);
    bytes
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
        self.features.insert(bit, padded(text));
    }

    /// Makes `attr`, which has no ids, the file's one event.
    pub(crate) fn set_event(&mut self, attr: Attr, name: &str) {
        let [events, size, ids] = [1, attr.bytes.len() as u32, 0].map(u32::to_le_bytes);
        let description = [&events[..], &size, &attr.bytes, &ids, &padded(name)];
        self.features
            .insert(feature::EVENT_DESC, description.concat());
        self.attrs = vec![attr];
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
