//! The one ELF reader, for files of any class and byte order. A file is another user's and may change
//! at any time, so every read is bounded by a limit, and never by a size that the file claims.

use std::ops::{Deref, Range};

use object::elf::{self, FileHeader32, FileHeader64, Sym32, Sym64};
use object::read::elf::{
    Dyn as _, FileHeader, GnuHashTable, NoteIterator, ProgramHeader as _, SectionHeader as _, Sym,
};
use object::{Endian as _, Endianness, Pod, pod};

use super::ready_to_run::{self, ReadyToRun};
use crate::host::open::ReadAt;
use crate::text::until_nul;

const MAX_HEADERS: u64 = 1024;
/// Of a file with more sections than [`MAX_HEADERS`], the code and data that are not named so are left out.
const NEEDED_SECTIONS: [&str; 7] = [
    ".debug_",
    ".gnu_",
    ".plt",
    ".eh_frame",
    ".go",
    ".data.rel.ro.go",
    ".opd",
];
const MAX_SECTION_NAME_BYTES: u64 = 8 << 20;
const MAX_SMALL_BYTES: u64 = 1 << 18;
const MAX_HASH_BYTES: u64 = 4 << 20;
const MAX_NOTE_AREAS: usize = 16;
const MAX_NAME_BYTES: usize = 64;
const MAX_BUILD_ID_BYTES: usize = 64;
const PAGE: u64 = 4096;
/// A multiple of the size of a symbol, in either class.
const SYMBOL_CHUNK_BYTES: u64 = 48 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub kind: u32,
    pub is_executable: bool,
    pub is_writable: bool,
    pub address: u64,
    /// Its size in memory.
    pub size: u64,
    pub bytes: Range<u64>,
}

impl Segment {
    pub(super) fn offset_of(&self, address: u64) -> Option<u64> {
        let offset = self
            .bytes
            .start
            .checked_add(address.checked_sub(self.address)?)?;
        self.bytes.contains(&offset).then_some(offset)
    }

    /// The part of the file that the loader maps for it.
    pub(crate) fn pages(&self) -> Range<u64> {
        self.bytes.start / PAGE * PAGE..self.bytes.end.div_ceil(PAGE).saturating_mul(PAGE)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Section {
    pub name: Box<[u8]>,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub size: u64,
    /// Empty if the file does not hold its content.
    pub bytes: Range<u64>,
    /// The content of the section that it refers to, such as the names of its symbols.
    pub linked: Range<u64>,
    pub entry_size: u64,
}

/// What a file's headers say.
#[derive(Debug)]
pub(crate) struct Layout {
    /// The size of the file.
    pub size: u64,
    pub is_64: bool,
    pub endian: Endianness,
    /// `EM_NONE` if the header is damaged.
    pub machine: u16,
    pub kind: u16,
    /// The link address of its first instruction, or zero.
    pub entry: u64,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    /// The header points to a table of sections that is not there.
    pub has_lost_sections: bool,
    pub has_too_many_sections: bool,
    pub build_id: Vec<u8>,
    /// Only for the one kind of binary that is no ELF file.
    pub ready_to_run: Option<ReadyToRun>,
}

/// An entry of a symbol table of either class.
pub(super) struct RawSymbol {
    pub name: usize,
    pub value: u64,
    pub size: u64,
    pub kind: u8,
    pub is_defined: bool,
}

/// A layout, and the bytes that it describes.
#[derive(Clone, Copy)]
pub(crate) struct Elf<'a> {
    pub(super) layout: &'a Layout,
    pub(super) source: &'a dyn ReadAt,
}

pub(crate) fn span(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}

impl Layout {
    /// That of a damaged file.
    pub(super) fn empty(size: u64) -> Self {
        Self {
            size,
            is_64: false,
            endian: Endianness::Little,
            machine: elf::EM_NONE,
            kind: elf::ET_NONE,
            entry: 0,
            segments: Vec::new(),
            sections: Vec::new(),
            has_lost_sections: false,
            has_too_many_sections: false,
            build_id: Vec::new(),
            ready_to_run: None,
        }
    }

    /// `None` if it does not begin as an ELF file does, and is no ReadyToRun image.
    pub(super) fn parse(source: &dyn ReadAt, size: u64) -> Option<Self> {
        let mut start = [0; 5];
        source.read_exact_at(&mut start, 0).ok()?;
        let Some(class) = start.strip_prefix(&elf::ELFMAG) else {
            return ready_to_run::layout(source, size);
        };
        let mut layout = Self {
            is_64: class == [elf::ELFCLASS64],
            ..Self::empty(size)
        };
        match layout.is_64 {
            true => layout.fill::<FileHeader64<Endianness>>(source),
            false => layout.fill::<FileHeader32<Endianness>>(source),
        };
        Some(layout)
    }

    pub(super) fn over<'a>(&'a self, source: &'a dyn ReadAt) -> Elf<'a> {
        Elf {
            layout: self,
            source,
        }
    }

    fn fill<Header: FileHeader<Endian = Endianness>>(&mut self, source: &dyn ReadAt) -> Option<()> {
        let bytes = self
            .over(source)
            .read(0..size_of::<Header>() as u64, MAX_SMALL_BYTES)?;
        let header = Header::parse(&*bytes).ok()?;
        let endian = header.endian().ok()?;
        (self.endian, self.machine, self.kind) =
            (endian, header.e_machine(endian), header.e_type(endian));
        self.entry = header.e_entry(endian).into();
        self.segments = self.over(source).parse_segments(header);
        // A program runs without sections, so damage to them costs only its names.
        self.sections = self.over(source).parse_sections(header);
        // A count that does not fit in the header is given as 0.
        let is_uncounted = header.e_shnum(endian) == 0 && header.e_shoff(endian).into() != 0;
        self.has_too_many_sections = is_uncounted || self.sections.len() > MAX_HEADERS as usize;
        self.sections.truncate(MAX_HEADERS as usize);
        self.sections.shrink_to_fit();
        if self.sections.is_empty() {
            self.has_lost_sections = header.e_shnum(endian) > 0;
            self.sections = self
                .over(source)
                .dynamic_sections::<Header>()
                .unwrap_or_default();
        }
        self.build_id = self
            .over(source)
            .parse_build_id::<Header>()
            .unwrap_or_default();
        Some(())
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        let mut sections = self.sections.iter();
        sections.find(|section| *section.name == *name.as_bytes() && !section.bytes.is_empty())
    }

    pub(super) fn section_of_kind(&self, kind: u32) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind)
    }

    /// Whether it lists its local functions too.
    pub(crate) fn has_symbols(&self) -> bool {
        self.section_of_kind(elf::SHT_SYMTAB).is_some()
    }

    pub(super) fn has_dwarf(&self) -> bool {
        self.section(".debug_info").is_some() && self.section(".debug_line").is_some()
    }

    /// Whether its code is for another instruction set than x86-64, such as i386.
    pub(crate) fn is_foreign(&self) -> bool {
        ![elf::EM_NONE, elf::EM_X86_64].contains(&self.machine)
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|it| it.kind == elf::PT_LOAD)
    }

    /// The segments that hold code.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &Segment> {
        self.loads().filter(|it| it.is_executable)
    }

    /// The address that the file gives to the byte at `offset`.
    pub(crate) fn address_of(&self, offset: u64) -> Option<u64> {
        let holders = self.loads().filter(|it| it.bytes.contains(&offset));
        let segment = holders.max_by_key(|it| it.is_executable)?;
        segment.address.checked_add(offset - segment.bytes.start)
    }

    pub(crate) fn offset_of(&self, address: u64) -> Option<u64> {
        self.loads().find_map(|segment| segment.offset_of(address))
    }
}

impl Deref for Elf<'_> {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        self.layout
    }
}

impl Elf<'_> {
    /// All of `range`, unless it is longer than `limit`.
    pub(crate) fn read(&self, range: Range<u64>, limit: u64) -> Option<Vec<u8>> {
        let length = range.end.checked_sub(range.start)?;
        if length > limit || range.end > self.size {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        self.source.read_exact_at(&mut bytes, range.start).ok()?;
        Some(bytes)
    }

    /// The `length` bytes that are loaded at `address`.
    pub(crate) fn read_loaded(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.read(span(self.offset_of(address)?, length), MAX_SMALL_BYTES)
    }

    pub(super) fn read_section(&self, name: &str, limit: u64) -> Option<Vec<u8>> {
        self.read(self.section(name)?.bytes.clone(), limit)
    }

    /// The names that the symbols of `table` point into.
    pub(super) fn strings(&self, table: &Section, limit: u64) -> Option<Vec<u8>> {
        self.read(table.linked.clone(), limit)
    }

    /// Visits the symbols of `table`, unless it is longer than `limit`. Few are in memory at a time.
    pub(super) fn symbols(
        &self,
        table: &Section,
        limit: u64,
        mut visit: impl FnMut(RawSymbol),
    ) -> Option<()> {
        fn each<S: Sym<Endian = Endianness>>(
            bytes: &[u8],
            endian: Endianness,
            visit: &mut impl FnMut(RawSymbol),
        ) -> Option<()> {
            for symbol in pod::slice_from_all_bytes::<S>(bytes).ok()? {
                visit(RawSymbol {
                    name: symbol.st_name(endian) as usize,
                    value: symbol.st_value(endian).into(),
                    size: symbol.st_size(endian).into(),
                    kind: symbol.st_type(),
                    is_defined: !symbol.is_undefined(endian),
                });
            }
            Some(())
        }
        let Range { start, end } = Some(&table.bytes)
            .filter(|it| it.end - it.start <= limit)?
            .clone();
        for at in (start..end).step_by(SYMBOL_CHUNK_BYTES as usize) {
            let bytes = self.read(
                at..span(at, SYMBOL_CHUNK_BYTES).end.min(end),
                SYMBOL_CHUNK_BYTES,
            )?;
            match self.is_64 {
                true => each::<Sym64<_>>(&bytes, self.endian, &mut visit)?,
                false => each::<Sym32<_>>(&bytes, self.endian, &mut visit)?,
            }
        }
        Some(())
    }

    fn table<T: Pod>(&self, start: u64, count: u64) -> Vec<T> {
        let length = count * size_of::<T>() as u64;
        let bytes = self.read(span(start, length), length).unwrap_or_default();
        pod::slice_from_all_bytes(&bytes).map_or_else(|()| Vec::new(), <[T]>::to_vec)
    }

    fn parse_segments<Header: FileHeader<Endian = Endianness>>(
        &self,
        header: &Header,
    ) -> Vec<Segment> {
        let endian = self.endian;
        let segments: Vec<Header::ProgramHeader> = self.table(
            header.e_phoff(endian).into(),
            MAX_HEADERS.min(header.e_phnum(endian).into()),
        );
        Vec::from_iter(segments.iter().map(|segment| Segment {
            kind: segment.p_type(endian),
            is_executable: segment.p_flags(endian) & elf::PF_X != 0,
            is_writable: segment.p_flags(endian) & elf::PF_W != 0,
            address: segment.p_vaddr(endian).into(),
            size: segment.p_memsz(endian).into(),
            bytes: span(
                segment.p_offset(endian).into(),
                segment.p_filesz(endian).into(),
            ),
        }))
    }

    fn parse_sections<Header: FileHeader<Endian = Endianness>>(
        &self,
        header: &Header,
    ) -> Vec<Section> {
        let endian = self.endian;
        let sections: Vec<Header::SectionHeader> =
            self.table(header.e_shoff(endian).into(), header.e_shnum(endian).into());
        let content = |section: &Header::SectionHeader| {
            let range = section.file_range(endian);
            range.map_or(0..0, |(start, length)| span(start, length))
        };
        let names = sections.get(usize::from(header.e_shstrndx(endian)));
        let names = names.and_then(|names| self.read(content(names), MAX_SECTION_NAME_BYTES));
        let names = names.unwrap_or_default();
        let parsed = sections.iter().map(|section| {
            let name = names.get(section.sh_name(endian) as usize..);
            let name = name.unwrap_or_default();
            Section {
                name: until_nul(&name[..name.len().min(MAX_NAME_BYTES)]).into(),
                kind: section.sh_type(endian),
                flags: section.sh_flags(endian).into(),
                address: section.sh_addr(endian).into(),
                size: section.sh_size(endian).into(),
                bytes: content(section),
                linked: sections
                    .get(section.sh_link(endian) as usize)
                    .map_or(0..0, content),
                entry_size: section.sh_entsize(endian).into(),
            }
        });
        let is_needed = |section: &Section| {
            let is_named = |start: &&str| section.name.starts_with(start.as_bytes());
            !matches!(section.kind, elf::SHT_PROGBITS | elf::SHT_NOBITS)
                || *section.name == *b".text"
                || NEEDED_SECTIONS.iter().any(is_named)
        };
        parsed
            .filter(|it| sections.len() <= MAX_HEADERS as usize || is_needed(it))
            .collect()
    }

    /// `sstrip` removes every section, but the loader still needs the exported symbols.
    fn dynamic_sections<Header: FileHeader<Endian = Endianness>>(&self) -> Option<Vec<Section>> {
        let (endian, mut segments) = (self.endian, self.segments.iter());
        let bytes = &segments.find(|it| it.kind == elf::PT_DYNAMIC)?.bytes;
        let count = (bytes.end - bytes.start) / size_of::<Header::Dyn>() as u64;
        let tags: Vec<Header::Dyn> = self.table(bytes.start, count.min(MAX_HEADERS));
        let value = |wanted: i64| {
            let tag = tags.iter().find(|tag| tag.tag(endian) == wanted)?;
            Some(tag.val(endian))
        };
        let from_gnu_hash = || {
            let start = self.offset_of(value(elf::DT_GNU_HASH)?)?;
            let bytes = self.read(
                start..span(start, MAX_HASH_BYTES).end.min(self.size),
                MAX_HASH_BYTES,
            )?;
            GnuHashTable::<Header>::parse(endian, &bytes)
                .ok()?
                .symbol_table_length(endian)
        };
        let from_hash =
            || Some(endian.read_u32(*self.read_loaded(value(elf::DT_HASH)?, 8)?.last_chunk()?));
        let symbol_bytes =
            u64::from(from_hash().or_else(from_gnu_hash)?) * size_of::<Header::Sym>() as u64;
        let place = |tag, size| Some(span(self.offset_of(value(tag)?)?, size));
        Some(vec![Section {
            kind: elf::SHT_DYNSYM,
            bytes: place(elf::DT_SYMTAB, symbol_bytes)?,
            linked: place(elf::DT_STRTAB, value(elf::DT_STRSZ)?)?,
            ..Section::default()
        }])
    }

    fn parse_build_id<Header: FileHeader<Endian = Endianness>>(&self) -> Option<Vec<u8>> {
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
}
