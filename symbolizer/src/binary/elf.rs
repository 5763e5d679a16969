//! Reads parts of an ELF file of any class and byte order. The file is another user's and may change
//! at any time, so it is never mapped, and every read is bounded.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt as _;
use std::sync::Arc;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader as _, SectionHeader as _};
use object::{Endianness, Pod, pod};

use crate::index::BinaryFile;
use crate::text::until_nul;

const MAX_HEADERS: u64 = 1024;
const MAX_SMALL_BYTES: u64 = 1 << 18;
const MAX_NOTE_AREAS: usize = 16;
const MAX_NAME_BYTES: usize = 64;
const MAX_BUILD_ID_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub kind: u32,
    pub is_executable: bool,
    pub address: u64,
    pub bytes: Range<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Section {
    pub name: Box<[u8]>,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub size: u64,
    /// Empty if the file does not hold its content.
    pub bytes: Range<u64>,
    pub link: u32,
    pub entry_size: u64,
}

#[derive(Debug)]
pub(crate) struct Elf {
    pub file: Arc<BinaryFile>,
    pub is_64: bool,
    pub endian: Endianness,
    pub machine: u16,
    pub kind: u16,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    pub build_id: Vec<u8>,
}

pub(crate) fn span(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}

/// Streams part of a file.
pub(crate) struct Part<'a>(pub &'a BinaryFile, pub Range<u64>);

impl Read for Part<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.1.end.saturating_sub(self.1.start);
        let length = buffer.len().min(length as usize);
        let read = self
            .0
            .open
            .file
            .read_at(&mut buffer[..length], self.1.start)?;
        self.1.start += read as u64;
        Ok(read)
    }
}

impl Elf {
    /// A file that cannot be read has no machine, segments or sections.
    pub(crate) fn open(file: Arc<BinaryFile>) -> Self {
        let mut elf = Self {
            file,
            kind: elf::ET_NONE,
            is_64: true,
            endian: Endianness::Little,
            machine: elf::EM_NONE,
            segments: Vec::new(),
            sections: Vec::new(),
            build_id: Vec::new(),
        };
        if elf.file.is_unchanged() && elf.parse::<FileHeader64<Endianness>>().is_none() {
            elf.parse::<FileHeader32<Endianness>>();
        }
        elf
    }

    fn parse<Header: FileHeader<Endian = Endianness>>(&mut self) -> Option<()> {
        let bytes = self.read(0..size_of::<Header>() as u64, MAX_SMALL_BYTES)?;
        let header = Header::parse(&*bytes).ok()?;
        let endian = header.endian().ok()?;
        (self.is_64, self.endian) = (header.is_type_64(), endian);
        (self.machine, self.kind) = (header.e_machine(endian), header.e_type(endian));

        let segments: Vec<Header::ProgramHeader> =
            self.table(header.e_phoff(endian).into(), header.e_phnum(endian));
        self.segments = Vec::from_iter(segments.iter().map(|segment| Segment {
            kind: segment.p_type(endian),
            is_executable: segment.p_flags(endian) & elf::PF_X != 0,
            address: segment.p_vaddr(endian).into(),
            bytes: span(
                segment.p_offset(endian).into(),
                segment.p_filesz(endian).into(),
            ),
        }));

        // A program runs without sections, so damage to them costs only its names.
        let sections: Vec<Header::SectionHeader> =
            self.table(header.e_shoff(endian).into(), header.e_shnum(endian));
        let content = |section: &Header::SectionHeader| {
            let range = section.file_range(endian);
            range.map_or(0..0, |(start, length)| span(start, length))
        };
        let names = sections.get(usize::from(header.e_shstrndx(endian)));
        let names = names.and_then(|names| self.read(content(names), MAX_SMALL_BYTES));
        let names = names.unwrap_or_default();
        self.sections = Vec::from_iter(sections.iter().map(|section| {
            let name = names.get(section.sh_name(endian) as usize..);
            let name = name.unwrap_or_default();
            Section {
                name: until_nul(&name[..name.len().min(MAX_NAME_BYTES)]).into(),
                kind: section.sh_type(endian),
                flags: section.sh_flags(endian).into(),
                address: section.sh_addr(endian).into(),
                size: section.sh_size(endian).into(),
                bytes: content(section),
                link: section.sh_link(endian),
                entry_size: section.sh_entsize(endian).into(),
            }
        }));
        self.build_id = self.find_build_id::<Header>().unwrap_or_default();
        Some(())
    }

    fn table<T: Pod>(&self, start: u64, count: u16) -> Vec<T> {
        let length = u64::from(count).min(MAX_HEADERS) * size_of::<T>() as u64;
        let bytes = self.read(span(start, length), length).unwrap_or_default();
        pod::slice_from_all_bytes(&bytes).map_or_else(|()| Vec::new(), <[T]>::to_vec)
    }

    fn find_build_id<Header: FileHeader<Endian = Endianness>>(&self) -> Option<Vec<u8>> {
        let section = self.section(".note.gnu.build-id");
        let segments = self.segments.iter().filter(|it| it.kind == elf::PT_NOTE);
        let areas = section.map(|it| &it.bytes).into_iter();
        let areas = areas.chain(segments.map(|it| &it.bytes));
        areas.take(MAX_NOTE_AREAS).find_map(|area| {
            let bytes = self.read(area.clone(), MAX_SMALL_BYTES)?;
            let notes =
                NoteIterator::<Header>::new(self.endian, Default::default(), &bytes).ok()?;
            let note = notes.map_while(Result::ok).find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(self.endian) == elf::NT_GNU_BUILD_ID
            })?;
            (note.desc().len() <= MAX_BUILD_ID_BYTES).then(|| note.desc().to_vec())
        })
    }

    /// All of `range`, unless it is longer than `limit`.
    pub(crate) fn read(&self, range: Range<u64>, limit: u64) -> Option<Vec<u8>> {
        let length = range.end.checked_sub(range.start)?;
        if length > limit || range.end > self.file.stamp.0 {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        let file = &self.file.open.file;
        file.read_exact_at(&mut bytes, range.start).ok()?;
        Some(bytes)
    }

    /// The `length` bytes that are loaded at `address`.
    pub(crate) fn read_loaded(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.read(span(self.offset_of(address)?, length), MAX_SMALL_BYTES)
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        let mut sections = self.sections.iter();
        sections.find(|section| *section.name == *name.as_bytes() && !section.bytes.is_empty())
    }

    pub(crate) fn section_of_kind(&self, kind: u32) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind)
    }

    pub(crate) fn has_symbols(&self) -> bool {
        self.section_of_kind(elf::SHT_SYMTAB).is_some()
    }

    pub(crate) fn has_lines(&self) -> bool {
        self.section(".debug_info").is_some() && self.section(".debug_line").is_some()
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|it| it.kind == elf::PT_LOAD)
    }

    /// The address that the file gives to the byte at `offset`.
    pub(crate) fn address_of(&self, offset: u64) -> Option<u64> {
        let holders = self.loads().filter(|it| it.bytes.contains(&offset));
        let segment = holders.max_by_key(|it| it.is_executable)?;
        segment.address.checked_add(offset - segment.bytes.start)
    }

    pub(crate) fn offset_of(&self, address: u64) -> Option<u64> {
        self.loads().find_map(|segment| {
            let inside = address.checked_sub(segment.address)?;
            let offset = segment.bytes.start.checked_add(inside)?;
            segment.bytes.contains(&offset).then_some(offset)
        })
    }
}
