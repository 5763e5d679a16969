//! A file of code, read without any of jitsym's own readers.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection as _};
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{
    Object as _, ObjectSection as _, ObjectSegment as _, ObjectSymbol as _, ObjectSymbolTable as _,
    RelocationFlags, RelocationTarget, SectionKind, SymbolKind, elf,
};

type Elf<'a> = ElfFile64<'a, object::Endianness>;

/// Addresses here are those that the linker gave.
#[derive(Default)]
pub(super) struct Binary {
    pub name: String,
    pub entry: u64,
    /// Whether its local functions have names too.
    pub has_symbol_table: bool,
    bytes: Option<Mmap>,
    /// Each segment's address, and its place in the file.
    segments: Vec<(u64, Range<u64>)>,
    /// The same for the sections of code that take room in the file.
    code: Vec<(u64, Range<u64>)>,
    /// Each function's end, by its start.
    functions: BTreeMap<u64, u64>,
    /// Each symbol's end and name, by its start. A symbol can span several ranges of unwind data.
    names: BTreeMap<u64, (u64, String)>,
    /// The symbol that the dynamic linker puts in each slot of the global offset table.
    pub imports: HashMap<u64, String>,
    /// The addresses of each exported name's versions. `None` is one that is chosen at run time.
    pub exports: HashMap<String, Vec<Option<u64>>>,
}

fn map(path: &Path) -> Option<Mmap> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    // SAFETY: nothing writes to the installed programs or to a finished export.
    unsafe { Mmap::map(&file) }.ok()
}

/// Where Debian puts a binary's detached symbols.
fn debug_file(file: &Elf<'_>) -> Option<PathBuf> {
    let id = file.build_id().ok()??.iter();
    let id: String = id.map(|byte| format!("{byte:02x}")).collect();
    let (folder, rest) = id.split_at_checked(2)?;
    Some(format!("/usr/lib/debug/.build-id/{folder}/{rest}.debug").into())
}

impl Binary {
    /// Gives nothing for what is not an ELF file.
    pub(super) fn open(path: &Path) -> Option<Self> {
        let bytes = map(path)?;
        let file = Elf::parse(&*bytes).ok()?;
        let place = |address, (offset, size)| (address, offset..offset + size);
        let code = file.sections().filter(|it| it.kind() == SectionKind::Text);
        let code = code.filter_map(|it| Some(place(it.address(), it.file_range()?)));
        let segments = file.segments();
        let segments = segments.map(|it| place(it.address(), it.file_range()));
        let mut binary = Self {
            name: path.file_name()?.to_string_lossy().into_owned(),
            entry: file.entry(),
            segments: segments.collect(),
            code: code.collect(),
            ..Self::default()
        };
        binary.read_unwind_ranges(&file);
        binary.read_symbols(&file);
        if let Some(debug) = debug_file(&file).and_then(|path| map(&path)) {
            binary.read_symbols(&Elf::parse(&*debug).ok()?);
        }
        binary.read_linkage(&file);
        binary.bytes = Some(bytes);
        Some(binary)
    }

    /// A stripped binary has its functions' bounds only here.
    fn read_unwind_ranges(&mut self, file: &Elf<'_>) {
        let Some(section) = file.section_by_name(".eh_frame") else {
            return;
        };
        let table = EhFrame::new(section.data().unwrap_or_default(), LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let mut entries = table.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
            {
                let (start, end) = (entry.initial_address(), entry.end_address());
                self.functions.insert(start, end);
            }
        }
    }

    fn read_symbols(&mut self, file: &Elf<'_>) {
        self.has_symbol_table |= file.symbol_table().is_some();
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            let (start, end) = (symbol.address(), symbol.address() + symbol.size());
            if symbol.kind() == SymbolKind::Text && symbol.size() > 0 {
                if self.function_at(start).is_none() {
                    self.functions.insert(start, end);
                }
                let name = symbol.name().unwrap_or_default().to_owned();
                self.names.entry(start).or_insert((end, name));
            }
        }
    }

    fn read_linkage(&mut self, file: &Elf<'_>) {
        for symbol in file.dynamic_symbols().filter(|it| !it.is_undefined()) {
            let is_fixed = symbol.elf_symbol().st_type() == elf::STT_FUNC;
            let name = symbol.name().unwrap_or_default().to_owned();
            let versions = self.exports.entry(name).or_default();
            versions.push(is_fixed.then_some(symbol.address()));
        }
        let symbols = file.dynamic_symbol_table();
        for (slot, relocation) in file.dynamic_relocations().into_iter().flatten() {
            if let RelocationFlags::Elf { r_type } = relocation.flags()
                && [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT].contains(&r_type)
                && let RelocationTarget::Symbol(index) = relocation.target()
                && let Some(Ok(symbol)) = symbols.map(|it| it.symbol_by_index(index))
            {
                let name = symbol.name().unwrap_or_default();
                self.imports.insert(slot, name.to_owned());
            }
        }
    }

    pub(super) fn address_of(&self, file_offset: u64) -> Option<u64> {
        let mut segments = self.segments.iter().chain(&self.code);
        let (address, range) = segments.find(|(_, range)| range.contains(&file_offset))?;
        Some(address + file_offset - range.start)
    }

    /// The section of code that holds `address`: where it starts, and its bytes.
    pub(super) fn code_around(&self, address: u64) -> Option<(u64, &[u8])> {
        let holds = |(start, range): &&(u64, Range<u64>)| {
            (*start..start + range.end - range.start).contains(&address)
        };
        let (start, range) = self.code.iter().find(holds)?;
        let range = range.start as usize..range.end as usize;
        Some((*start, self.bytes.as_ref()?.get(range)?))
    }

    /// The code from `address` to the end of its section.
    pub(super) fn code_at(&self, address: u64) -> &[u8] {
        let section = self.code_around(address);
        section.map_or(&[], |(start, code)| &code[(address - start) as usize..])
    }

    pub(super) fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.functions.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }

    /// The start of the first function at or after `address`.
    pub(super) fn next_function(&self, address: u64) -> Option<u64> {
        let next = self.functions.range(address..).next();
        next.map(|(&start, _)| start)
    }

    /// The raw symbol of the function that holds `address`, or an empty string.
    pub(super) fn name_at(&self, address: u64) -> &str {
        match self.names.range(..=address).next_back() {
            Some((_, (end, name))) if address < *end => name,
            _ => "",
        }
    }
}
