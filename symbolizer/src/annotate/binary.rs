//! The binaries that a process ran, where this machine has the very same ones.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Sym, Symbolizer};
use foldhash::HashMap;
use object::read::elf::ElfFile64;
use object::{
    Object as _, ObjectSection as _, ObjectSegment as _, ObjectSymbol as _, ObjectSymbolTable as _,
    ReadCache, RelocationTarget,
};

use super::files::Found;
use crate::host::open::own_link;
use crate::model::{CodeKind, Module, SourceLine};
use crate::profile::Selection;
use crate::units::{Address, ProcessId};

type ElfFile<'a> = ElfFile64<'a, object::Endianness, &'a ReadCache<&'a File>>;

/// The modules that one process was sampled in. Each is opened when it is first needed.
pub(super) struct Binaries<'a>(Vec<Mapped<'a>>);

struct Mapped<'a> {
    module: &'a Module,
    /// The sampled addresses of each mapping, by the distance from a file offset to its address.
    spans: BTreeMap<u64, RangeInclusive<u64>>,
    binary: OnceCell<anyhow::Result<Binary>>,
}

impl Mapped<'_> {
    fn binary(&self) -> Result<&Binary, &anyhow::Error> {
        self.binary
            .get_or_init(|| Binary::open(self.module))
            .as_ref()
    }

    fn at(&self, address: u64) -> Option<(&Binary, u64)> {
        let binary = self.binary().ok()?;
        // V8 maps a part of its binary a second time, with JIT code around it. So only the widest
        // mapping is taken to reach beyond its samples.
        let spans = self.spans.iter();
        let within = spans.clone().find(|(_, span)| span.contains(&address));
        let (bias, span) =
            within.or_else(|| spans.max_by_key(|(_, span)| span.end() - span.start()))?;
        let known = binary.link_address(span.start().wrapping_sub(*bias))?;
        let link_address = known.wrapping_add(address.wrapping_sub(*span.start()));
        binary
            .file_offset(link_address)
            .map(|_| (binary, link_address))
    }
}

impl<'a> Binaries<'a> {
    pub(super) fn of(selection: &Selection<'a>, process: ProcessId) -> Self {
        let (mut list, mut positions) = (Vec::new(), HashMap::default());
        for visit in selection.visits() {
            let frame = selection.frame(visit);
            let is_ours = selection.process(visit) == process && frame.kind() == CodeKind::Native;
            let Some(place) = frame.placement.as_ref().filter(|_| is_ours) else {
                continue;
            };
            let position = *positions.entry(&place.module).or_insert_with(|| {
                list.push(Mapped {
                    module: &place.module,
                    spans: BTreeMap::new(),
                    binary: OnceCell::new(),
                });
                list.len() - 1
            });
            let address = frame.address.0;
            let span = list[position]
                .spans
                .entry(address.wrapping_sub(place.file_offset));
            let span = span.or_insert(address..=address);
            *span = address.min(*span.start())..=address.max(*span.end());
        }
        Self(list)
    }

    /// The file of `module`, or why there is none.
    pub(super) fn get(&self, module: &Module) -> Result<&Binary, String> {
        let mapped = self.0.iter().find(|mapped| mapped.module == module);
        let binary = mapped.ok_or("it was not sampled")?.binary();
        binary.map_err(|why| format!("{why:#}"))
    }

    /// The binary that lay at `address`, and that address as the binary counts it.
    pub(super) fn at(&self, address: Address) -> Option<(&Binary, u64)> {
        self.0.iter().find_map(|mapped| mapped.at(address.0))
    }
}

struct Segment {
    offset: u64,
    address: u64,
    size: u64,
}

/// What the dynamic linker puts in a slot.
enum Import {
    Named(String),
    Local(u64),
}

/// Addresses here are those that the linker gave, before the binary was loaded anywhere.
pub(super) struct Binary {
    file: File,
    segments: Vec<Segment>,
    stubs: Vec<Range<u64>>,
    symbolizer: Symbolizer,
    /// Where symbols and lines come from.
    source: Source<'static>,
    imports: OnceCell<HashMap<u64, Import>>,
}

impl Binary {
    fn open(module: &Module) -> anyhow::Result<Self> {
        ensure!(
            !module.build_id.is_empty(),
            "it had no build id to check the file by"
        );
        let file = Found::at(Path::new(&*module.path))?.open()?;
        let cache = ReadCache::new(&file);
        let elf = ElfFile::parse(&cache)
            .ok()
            .context("it is not a 64-bit ELF file")?;
        let is_same = elf.build_id().ok().flatten() == Some(&module.build_id);
        ensure!(is_same, "the file there is another build");
        let segments = elf.segments().map(|segment| {
            let ((offset, size), address) = (segment.file_range(), segment.address());
            Segment {
                offset,
                address,
                size,
            }
        });
        let segments = segments.collect();
        let stubs = [".plt", ".plt.sec", ".plt.got"]
            .into_iter()
            .filter_map(|name| {
                let section = elf.section_by_name(name)?;
                Some(section.address()..section.address().checked_add(section.size())?)
            });
        let stubs = stubs.collect();
        // A debug link may name any file, a FIFO even, so only the system's own directory is used.
        let source = match installed_debug_file(module) {
            Some(path) => Elf::new(path),
            None => Elf {
                debug_syms: elf.section_by_name(".gnu_debuglink").is_none(),
                ..Elf::new(own_link(&file))
            },
        };
        Ok(Self {
            file,
            segments,
            stubs,
            symbolizer: Symbolizer::builder().enable_auto_reload(false).build(),
            source: Source::Elf(source),
            imports: OnceCell::new(),
        })
    }

    pub(super) fn link_address(&self, file_offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = file_offset
                .checked_sub(segment.offset)
                .filter(|&at| at < segment.size)?;
            segment.address.checked_add(within)
        })
    }

    fn file_offset(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = address
                .checked_sub(segment.address)
                .filter(|&at| at < segment.size)?;
            segment.offset.checked_add(within)
        })
    }

    pub(super) fn read(&self, file_offset: u64, size: usize) -> std::io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.file.read_exact_at(&mut bytes, file_offset)?;
        Ok(bytes)
    }

    fn lookup(&self, address: u64) -> Option<Sym<'_>> {
        let found = self
            .symbolizer
            .symbolize_single(&self.source, Input::VirtOffset(address));
        found.ok()?.into_sym()
    }

    /// The line of the innermost inlined call.
    pub(super) fn line(&self, address: u64) -> Option<SourceLine> {
        let symbol = self.lookup(address)?;
        let info = match symbol.inlined.last() {
            Some(call) => call.code_info.as_ref(),
            None => symbol.code_info.as_deref(),
        }?;
        Some(SourceLine {
            file: info.to_path().to_string_lossy().into(),
            line: info.line.filter(|&line| line > 0)?,
        })
    }

    /// The symbol or the linkage table's stub at `address`, and how far into it that is.
    pub(super) fn symbol(&self, address: u64) -> Option<(String, u64)> {
        if self.stubs.iter().any(|stubs| stubs.contains(&address)) {
            return Some((self.stub_import(address)? + "@plt", 0));
        }
        // A symbol with no size would claim everything up to the next one.
        let symbol = self.lookup(address)?;
        let is_inside = symbol.offset == 0 || symbol.size.is_some_and(|size| symbol.offset < size);
        is_inside.then(|| (symbol.name.into_owned(), symbol.offset as u64))
    }

    fn stub_import(&self, address: u64) -> Option<String> {
        // At most an `endbr64`, and then a jump through the slot.
        let bytes = self.read(self.file_offset(address)?, 16).ok()?;
        let decoder = iced_x86::Decoder::with_ip(64, &bytes, address, 0);
        let jump = decoder
            .into_iter()
            .take(2)
            .find(|step| step.is_jmp_near_indirect())?;
        self.import(jump.ip_rel_memory_address())
    }

    /// What the slot at `address` is made to point to when the binary is loaded.
    pub(super) fn import(&self, address: u64) -> Option<String> {
        let imports = self
            .imports
            .get_or_init(|| self.read_imports().unwrap_or_default());
        match imports.get(&address)? {
            Import::Named(name) => Some(name.clone()),
            Import::Local(address) => {
                let symbol = self.lookup(*address).filter(|symbol| symbol.offset == 0)?;
                Some(symbol.name.into_owned())
            }
        }
    }

    fn read_imports(&self) -> Option<HashMap<u64, Import>> {
        let cache = ReadCache::new(&self.file);
        let elf = ElfFile::parse(&cache).ok()?;
        let symbols = elf.dynamic_symbol_table();
        let imports = elf.dynamic_relocations()?.filter_map(|(slot, relocation)| {
            let import = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    let symbol = symbols.as_ref()?.symbol_by_index(index).ok()?;
                    Import::Named(symbol.name().ok()?.into())
                }
                _ => Import::Local(relocation.addend().try_into().ok()?),
            };
            Some((slot, import))
        });
        Some(imports.collect())
    }
}

fn installed_debug_file(module: &Module) -> Option<PathBuf> {
    let (directory, rest) = module.build_id.split_first()?;
    let name: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let path = PathBuf::from(format!(
        "/usr/lib/debug/.build-id/{directory:02x}/{name}.debug"
    ));
    path.is_file().then_some(path)
}
