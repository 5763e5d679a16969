//! Looks up a binary's functions with blazesym.
//!
//! blazesym maps the file that it is given, trusts it, and follows its links to others. So it is given
//! a private file with one checked symbol table and nothing else.

use std::fs::File;
use std::io;

use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{Input, Symbolizer};
use object::elf::{self, FileHeader64, Ident, SectionHeader64, Sym64};
use object::{LittleEndian as Le, U16, U32, U64, pod};

use super::functions::Functions;
use super::plt;
use super::private::private_file;
use crate::binary::elf::Elf;
use crate::host::open::own_link;

const TEXT_SECTION: u16 = 1;
const NAMES_SECTION: u16 = 2;
const SECTION_NAMES: &[u8] = b"\0.text\0.strtab\0.symtab\0.shstrtab\0";

pub(super) struct Found {
    pub name: String,
    pub address: u64,
    pub size: Option<u64>,
}

pub(super) struct SymbolTable {
    symbolizer: Symbolizer,
    source: Source<'static>,
    _file: File,
    /// It lists local functions too, so that the gap after a symbol is likely to be its code.
    pub is_complete: bool,
    pub bytes: usize,
}

impl SymbolTable {
    pub(super) fn new(binary: &Elf, debug: Option<&Elf>) -> Option<Self> {
        let mut functions = Functions::new();
        let mut files = [binary].into_iter().chain(debug);
        let is_complete = files.any(|file| functions.add_table(file, elf::SHT_SYMTAB));
        if !is_complete {
            functions.add_table(binary, elf::SHT_DYNSYM);
        }
        functions.tidy();
        plt::add_stubs(binary, &mut functions);
        let mut files = [binary].into_iter().chain(debug);
        if !files.all(|elf| elf.file.is_unchanged()) {
            return None;
        }
        functions.tidy();
        let (file, bytes) = private_file(|out| write(&functions, out))?;
        let symbolizer = Symbolizer::builder()
            .enable_auto_reload(false)
            .enable_code_info(false)
            .enable_demangling(false);
        Some(Self {
            symbolizer: symbolizer.build(),
            source: Source::Elf(source::Elf {
                debug_syms: false,
                ..source::Elf::new(own_link(&file))
            }),
            _file: file,
            is_complete,
            bytes,
        })
    }

    /// The function that holds `address`, or a symbol with no size that comes before it.
    pub(super) fn find(&self, address: u64) -> Option<Found> {
        let input = Input::VirtOffset(address);
        let found = self.symbolizer.symbolize_single(&self.source, input);
        let found = found.ok()?.into_sym()?;
        Some(Found {
            name: found.name.into_owned(),
            address: found.addr,
            size: found.size.map(|size| size as u64),
        })
    }
}

/// Writes the headers, the symbols and the names, and returns their length.
fn write(functions: &Functions, out: &mut dyn io::Write) -> io::Result<usize> {
    let [header_size, section_size, symbol_size] = [
        size_of::<FileHeader64<Le>>(),
        size_of::<SectionHeader64<Le>>(),
        size_of::<Sym64<Le>>(),
    ];
    let symbols = header_size + 5 * section_size;
    let names = symbols + (functions.list.len() + 1) * symbol_size;
    let section_names = names + functions.names.len();
    let end = section_names + SECTION_NAMES.len();
    let section = |name, kind, bytes: std::ops::Range<usize>| {
        let is_table = kind == elf::SHT_SYMTAB;
        SectionHeader64 {
            sh_name: U32::new(Le, name),
            sh_type: U32::new(Le, kind),
            sh_flags: U64::default(),
            sh_addr: U64::default(),
            sh_offset: U64::new(Le, bytes.start as u64),
            sh_size: U64::new(Le, bytes.len() as u64),
            sh_link: U32::new(Le, if is_table { NAMES_SECTION.into() } else { 0 }),
            sh_info: U32::default(),
            sh_addralign: U64::default(),
            sh_entsize: U64::new(Le, if is_table { symbol_size as u64 } else { 0 }),
        }
    };
    let sections = [
        section(0, elf::SHT_NULL, 0..0),
        section(1, elf::SHT_NOBITS, 0..0),
        section(7, elf::SHT_STRTAB, names..section_names),
        section(15, elf::SHT_SYMTAB, symbols..names),
        section(23, elf::SHT_STRTAB, section_names..end),
    ];
    out.write_all(pod::bytes_of(&FileHeader64 {
        e_ident: Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: 0,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(Le, elf::ET_DYN),
        e_machine: U16::new(Le, elf::EM_X86_64),
        e_version: U32::new(Le, elf::EV_CURRENT.into()),
        e_entry: U64::default(),
        e_phoff: U64::default(),
        e_shoff: U64::new(Le, header_size as u64),
        e_flags: U32::default(),
        e_ehsize: U16::new(Le, header_size as u16),
        e_phentsize: U16::default(),
        e_phnum: U16::default(),
        e_shentsize: U16::new(Le, section_size as u16),
        e_shnum: U16::new(Le, sections.len() as u16),
        e_shstrndx: U16::new(Le, sections.len() as u16 - 1),
    }))?;
    out.write_all(pod::bytes_of_slice(&sections))?;
    out.write_all(pod::bytes_of(&Sym64::<Le>::default()))?;
    for function in &functions.list {
        out.write_all(pod::bytes_of(&Sym64 {
            st_name: U32::new(Le, function.name),
            st_info: elf::STT_FUNC,
            st_other: 0,
            st_shndx: U16::new(Le, TEXT_SECTION),
            st_value: U64::new(Le, function.address),
            st_size: U64::new(Le, function.size.into()),
        }))?;
    }
    out.write_all(&functions.names)?;
    out.write_all(SECTION_NAMES)?;
    Ok(end)
}
