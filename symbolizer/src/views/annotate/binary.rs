//! The binaries that a process ran, where this machine has the very same ones.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use foldhash::HashMap;

use super::files::{Found, unless_stalled};
use crate::binary::{BinaryFile, Import, demangle, own_root, store, wait_for};
use crate::host::open::ReadAt as _;
use crate::profile::{CodeKind, Module, Selection, SourceLine};
use crate::units::{Address, ProcessId};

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

/// Addresses here are those that the linker gave, before the binary was loaded anywhere.
pub(super) struct Binary {
    file: Arc<BinaryFile>,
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
        let file = unless_stalled(move || Ok(store().open(Found::at(&path)?.open()?)?))?;
        let file = file
            .filter(|file| file.layout.is_64)
            .context("it is not a 64-bit ELF file")?;
        ensure!(
            file.layout.build_id == module.build_id,
            "the file there is another build"
        );
        Ok(Self {
            file,
            variables: OnceCell::new(),
            imports: OnceCell::new(),
        })
    }

    pub(super) fn link_address(&self, file_offset: u64) -> Option<u64> {
        self.file.layout.address_of(file_offset)
    }

    fn file_offset(&self, address: u64) -> Option<u64> {
        self.file.layout.offset_of(address)
    }

    pub(super) fn read(&self, file_offset: u64, size: usize) -> std::io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.file.open().read_exact_at(&mut bytes, file_offset)?;
        Ok(bytes)
    }

    /// The line of the innermost inlined call.
    pub(super) fn line(&self, address: u64) -> Option<SourceLine> {
        let (line, mut inlined) =
            wait_for(|| self.file.lookup(own_root())?.source(address)).ok()?;
        inlined.pop().map_or(line, |call| call.line)
    }

    /// The function, stub or variable at `address`, and how far into it that is.
    pub(super) fn symbol(&self, address: u64) -> Option<(String, u64)> {
        let function = self.file_offset(address).and_then(|at| {
            let function = wait_for(|| self.file.lookup(own_root())?.symbol(at)).ok()?;
            Some((function.name.to_string(), at - function.start))
        });
        function.or_else(|| {
            let variables = self.variables.get_or_init(|| self.file.elf().variables());
            Some((demangle(variables.get(&address)?)?, 0))
        })
    }

    /// What the slot at `address` is made to point to when the binary is loaded.
    pub(super) fn import(&self, address: u64) -> Option<String> {
        let imports = self
            .imports
            .get_or_init(|| self.file.elf().imports(|_| true));
        match imports.get(&address)? {
            Import::Named(name) => Some(name.clone()),
            Import::Local(address) | Import::Indirect(address) => {
                let (name, offset) = self.symbol(*address)?;
                (offset == 0).then_some(name)
            }
        }
    }
}
