//! A private, unpacked copy of a binary's debug sections.

use std::io::{self, Read as _};
use std::ops::Range;

use gimli::{EndianSlice, RunTimeEndian, SectionId};
use memmap2::Mmap;
use object::Endian as _;
use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD, SHF_COMPRESSED};

use super::super::private::private_file;
use crate::binary::elf::{Elf, Part, Section, span};

pub(super) type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

const WANTED: [SectionId; 9] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];
/// Abbreviations are parsed whole, into many times their size.
const MAX_ABBREVIATION_BYTES: u64 = 16 << 20;
/// Real debug info packs to about a quarter.
const MAX_EXPANSION: u64 = 64;

pub(super) struct Sections {
    copy: Mmap,
    places: Vec<(SectionId, Range<usize>)>,
    endian: RunTimeEndian,
}

/// The section's content, unpacked.
fn content<'a>(elf: &'a Elf, section: &Section) -> Option<Box<dyn io::Read + 'a>> {
    let Range { start, end } = section.bytes;
    if section.flags & u64::from(SHF_COMPRESSED) == 0 {
        return Some(Box::new(Part(&elf.file, start..end)));
    }
    let header = span(start, if elf.is_64 { 24 } else { 12 });
    let packed = Part(&elf.file, header.end..end);
    let method = *elf.read(header, 24)?.first_chunk()?;
    let unpacked: Box<dyn io::Read> = match elf.endian.read_u32(method) {
        ELFCOMPRESS_ZLIB => Box::new(flate2::read::ZlibDecoder::new(packed)),
        ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::new(packed).ok()?),
        _ => return None,
    };
    let limit = (end - start).saturating_mul(MAX_EXPANSION);
    Some(Box::new(unpacked.take(limit)))
}

impl Sections {
    /// What does not fit in `limit` bytes is left out.
    pub(super) fn copy(elf: &Elf, limit: u64) -> Option<Self> {
        let (file, places) = private_file(|out| {
            let (mut places, mut used) = (Vec::new(), 0);
            for id in WANTED {
                let section = elf.section(id.name());
                let Some(content) = section.and_then(|section| content(elf, section)) else {
                    continue;
                };
                let room = match id {
                    SectionId::DebugAbbrev => MAX_ABBREVIATION_BYTES.min(limit - used),
                    _ => limit - used,
                };
                let length = io::copy(&mut content.take(room), out)?;
                places.push((id, used as usize..(used + length) as usize));
                used += length;
            }
            Ok(places)
        })?;
        // SAFETY: the file has no name, and nothing writes to it again.
        let copy = unsafe { Mmap::map(&file) }.ok()?;
        let endian = match elf.endian.is_big_endian() {
            true => RunTimeEndian::Big,
            false => RunTimeEndian::Little,
        };
        elf.file.is_unchanged().then_some(Self {
            copy,
            places,
            endian,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.copy.len()
    }

    pub(super) fn dwarf(&self) -> gimli::Dwarf<Slice<'_>> {
        let Ok(dwarf) = gimli::Dwarf::load::<_, std::convert::Infallible>(|id| {
            let place = self.places.iter().find(|place| place.0 == id);
            let bytes = place.and_then(|place| self.copy.get(place.1.clone()));
            Ok(Slice::new(bytes.unwrap_or_default(), self.endian))
        });
        dwarf
    }
}
