//! The binaries that a process ran, where this machine has the very same ones.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt as _;
use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use foldhash::HashMap;
use object::read::elf::ElfFile64;
use object::{
    Object as _, ObjectSegment as _, ObjectSymbol as _, ObjectSymbolTable as _, ReadCache,
    RelocationTarget, SymbolKind,
};

use super::files::{Found, unless_stalled};
use crate::binary::{Inspector, demangle};
use crate::profile::{CodeKind, Module, Selection, SourceLine};
use crate::units::{Address, ProcessId};

const MAX_VARIABLES: usize = 200_000;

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
    inspector: RefCell<Inspector>,
    variables: OnceCell<HashMap<u64, String>>,
    imports: OnceCell<HashMap<u64, Import>>,
}

impl Binary {
    fn open(module: &Module) -> anyhow::Result<Self> {
        ensure!(
            !module.build_id.is_empty(),
            "it had no build id to check the file by"
        );
        let path = PathBuf::from(&*module.path);
        let open = unless_stalled(move || Found::at(&path)?.open())?;
        let file = open.file.try_clone()?;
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
        let inspector = Inspector::new(open).context("/proc is not mounted")?;
        Ok(Self {
            file,
            segments,
            inspector: RefCell::new(inspector),
            variables: OnceCell::new(),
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

    pub(super) fn line(&self, address: u64) -> Option<SourceLine> {
        self.inspector.borrow_mut().line(self.file_offset(address)?)
    }

    /// The function, stub or variable at `address`, and how far into it that is.
    pub(super) fn symbol(&self, address: u64) -> Option<(String, u64)> {
        let function = self.file_offset(address).and_then(|at| {
            let function = self.inspector.borrow_mut().function(at)?;
            Some((function.name.to_string(), at - function.start))
        });
        function.or_else(|| {
            let variables = self
                .variables
                .get_or_init(|| self.read_variables().unwrap_or_default());
            Some((demangle(variables.get(&address)?), 0))
        })
    }

    fn read_variables(&self) -> Option<HashMap<u64, String>> {
        let cache = ReadCache::new(&self.file);
        let elf = ElfFile::parse(&cache).ok()?;
        let symbols = elf.symbols().chain(elf.dynamic_symbols());
        let variables = symbols.filter(|it| it.kind() == SymbolKind::Data && it.is_definition());
        let named = variables.filter_map(|it| Some((it.address(), it.name().ok()?.into())));
        Some(named.take(MAX_VARIABLES).collect())
    }

    /// What the slot at `address` is made to point to when the binary is loaded.
    pub(super) fn import(&self, address: u64) -> Option<String> {
        let imports = self
            .imports
            .get_or_init(|| self.read_imports().unwrap_or_default());
        match imports.get(&address)? {
            Import::Named(name) => Some(name.clone()),
            Import::Local(address) => {
                let (name, offset) = self.symbol(*address)?;
                (offset == 0).then_some(name)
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
