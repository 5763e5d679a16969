//! Writes a small shared object, in which every address is its own file offset.

use std::borrow::Cow;
use std::io;

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};
use sha2::{Digest as _, Sha256};

use super::unwind::Tables;

/// Where the code starts, after the headers and the build id.
pub(super) const TEXT: u64 = 0x110;

pub(super) type BuildId = [u8; 20];

/// Makes a build id from all that a file says.
#[derive(Default)]
pub(super) struct Fingerprint(Sha256);

impl Fingerprint {
    pub(super) fn number(&mut self, number: u64) -> &mut Self {
        self.0.update(number.to_le_bytes());
        self
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).0.update(bytes);
        self
    }

    pub(super) fn finish(self) -> BuildId {
        let digest = self.0.finalize();
        std::array::from_fn(|position| digest[position])
    }
}

pub(super) struct ElfSymbol<'a> {
    /// Printable.
    pub name: Cow<'a, str>,
    /// From [`TEXT`].
    pub offset: u64,
    pub size: u64,
}

pub(super) struct Image<'a> {
    pub build_id: BuildId,
    pub machine: u16,
    pub code: &'a [u8],
    /// The size of the code after `code` whose bytes are not known.
    pub unread: u64,
    pub symbols: &'a [ElfSymbol<'a>],
    /// Only where no code is unread.
    pub unwind: Option<&'a Tables>,
    pub debug: &'a [(&'static str, Vec<u8>)],
}

struct Section<'a> {
    name: &'static str,
    kind: u32,
    flags: u32,
    align: usize,
    bytes: &'a [u8],
    size: u64,
}

impl<'a> Section<'a> {
    fn new(name: &'static str, flags: u32, align: usize, bytes: &'a [u8]) -> Self {
        let (kind, size) = (elf::SHT_PROGBITS, bytes.len() as u64);
        Self {
            name,
            kind,
            flags,
            align,
            bytes,
            size,
        }
    }
}

impl<'a> Image<'a> {
    fn sections(&self, note: &'a [u8]) -> Vec<Section<'a>> {
        let executable = elf::SHF_ALLOC | elf::SHF_EXECINSTR;
        let note = Section::new(".note.gnu.build-id", elf::SHF_ALLOC, 4, note);
        let mut sections = vec![Section {
            kind: elf::SHT_NOTE,
            ..note
        }];
        if !self.code.is_empty() || self.unread == 0 {
            sections.push(Section::new(".text", executable, 16, self.code));
        }
        // With no bytes in the file, no tool can show instructions that never ran.
        if self.unread > 0 {
            let (name, align) = if self.code.is_empty() {
                (".text", 16)
            } else {
                (".text.unread", 1)
            };
            let blank = Section::new(name, executable, align, &[]);
            sections.push(Section {
                kind: elf::SHT_NOBITS,
                size: self.unread,
                ..blank
            });
        }
        if let Some(Tables { frames, header }) = self.unwind {
            sections.push(Section::new(".eh_frame", elf::SHF_ALLOC, 8, frames));
            sections.push(Section::new(".eh_frame_hdr", elf::SHF_ALLOC, 1, header));
        }
        sections.extend(
            self.debug
                .iter()
                .map(|(name, bytes)| Section::new(name, 0, 1, bytes)),
        );
        sections
    }

    pub(super) fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let words = [4, self.build_id.len() as u32, elf::NT_GNU_BUILD_ID].map(u32::to_le_bytes);
        let note = [words.as_flattened(), b"GNU\0", &self.build_id].concat();
        let sections = self.sections(&note);
        let mut bytes = Vec::new();
        let mut out = Writer::new(Endianness::Little, true, &mut bytes);

        out.reserve_file_header();
        out.reserve_program_headers(2 + u32::from(self.unwind.is_some()));
        out.reserve_until(TEXT as usize - note.len());
        let (mut headers, mut code_sections) = (Vec::new(), Vec::new());
        for section in &sections {
            let offset = out.reserve(section.bytes.len(), section.align) as u64;
            let index = out.reserve_section_index();
            code_sections.extend((section.flags & elf::SHF_EXECINSTR != 0).then_some(index));
            headers.push(SectionHeader {
                name: Some(out.add_section_name(section.name.as_bytes())),
                sh_type: section.kind,
                sh_flags: section.flags.into(),
                sh_addr: if section.flags == 0 { 0 } else { offset },
                sh_offset: offset,
                sh_size: section.size,
                sh_link: 0,
                sh_info: 0,
                sh_addralign: section.align as u64,
                sh_entsize: 0,
            });
        }
        let symbols = self.symbols.iter().map(|symbol| {
            let is_read = symbol.offset < self.code.len() as u64;
            let section = if is_read {
                code_sections.first()
            } else {
                code_sections.last()
            }
            .copied();
            out.reserve_symbol_index(section);
            Sym {
                name: (!symbol.name.is_empty()).then(|| out.add_string(symbol.name.as_bytes())),
                section,
                st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
                st_other: elf::STV_DEFAULT,
                st_shndx: 0,
                st_value: TEXT + symbol.offset,
                st_size: symbol.size,
            }
        });
        let symbols: Vec<_> = symbols.collect();
        if symbols.is_empty() {
            out.reserve_null_symbol_index();
        }
        out.reserve_symtab_section_index();
        out.reserve_symtab();
        out.reserve_strtab_section_index();
        out.reserve_strtab();
        out.reserve_shstrtab_section_index();
        out.reserve_shstrtab();
        out.reserve_section_headers();

        out.write_file_header(&FileHeader {
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            e_type: elf::ET_DYN,
            e_machine: self.machine,
            e_entry: TEXT,
            e_flags: 0,
        })
        .map_err(io::Error::other)?;
        out.write_align_program_headers();
        self.segments(&headers)
            .for_each(|segment| out.write_program_header(&segment));
        for (section, header) in sections.iter().zip(&headers) {
            out.pad_until(header.sh_offset as usize);
            out.write(section.bytes);
        }
        out.write_null_symbol();
        symbols.iter().for_each(|symbol| out.write_symbol(symbol));
        out.write_strtab();
        out.write_shstrtab();
        out.write_null_section_header();
        headers
            .iter()
            .for_each(|header| out.write_section_header(header));
        out.write_symtab_section_header(1);
        out.write_strtab_section_header();
        out.write_shstrtab_section_header();
        Ok(bytes)
    }

    /// `sections` start with the note, and the last that is loaded is the unwind header, if any.
    fn segments(&self, sections: &[SectionHeader]) -> impl Iterator<Item = ProgramHeader> {
        let segment = |p_type, section: &SectionHeader| ProgramHeader {
            p_type,
            p_flags: elf::PF_R,
            p_offset: section.sh_offset,
            p_vaddr: section.sh_offset,
            p_paddr: section.sh_offset,
            p_filesz: section.sh_size,
            p_memsz: section.sh_size,
            p_align: section.sh_addralign,
        };
        let (note, last) = (
            &sections[0],
            &sections[sections.len() - self.debug.len() - 1],
        );
        let end = last.sh_offset + last.sh_size;
        let load = ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: elf::PF_R | elf::PF_X,
            p_offset: 0,
            p_vaddr: 0,
            p_paddr: 0,
            p_filesz: end - self.unread,
            p_memsz: end,
            p_align: 0x1000,
        };
        let unwind = self.unwind.map(|_| segment(elf::PT_GNU_EH_FRAME, last));
        [load, segment(elf::PT_NOTE, note)]
            .into_iter()
            .chain(unwind)
    }
}
