//! Names frames in programs and libraries.

mod eh_frame;
mod elf;

use std::ops::Range;
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolized, Symbolizer};
use foldhash::HashMap;

use self::eh_frame::{FrameEntry, FrameIndex};
use self::elf::Elf as Image;
use crate::fact::{BinaryFile, Mapping};
use crate::host::open::own_link;
use crate::host::proc;
use crate::model::{CodeKind, Frame, Module, Placement, Reason, Symbol};
use crate::units::Address;

pub(super) struct Binary {
    pub id: u64,
    elf: Option<(Image, FrameIndex)>,
    pub start_up_calls: Vec<u64>,
    file: Arc<BinaryFile>,
    module: Arc<Module>,
    symbolizer: Symbolizer,
    /// By file offset.
    symbols: HashMap<u64, Arc<Symbol>>,
}

impl Binary {
    pub(super) fn is_foreign(&self) -> bool {
        self.elf
            .as_ref()
            .is_some_and(|(elf, _)| elf.machine != object::elf::EM_X86_64)
    }

    pub(super) fn frame_entry(&self, file_offset: u64) -> Option<(FrameEntry, u64)> {
        let (elf, index) = self.elf.as_ref()?;
        let address = elf.address_of(file_offset)?;
        Some((index.preceding(elf, address)?, address))
    }

    pub(super) fn function_at(&mut self, file_offset: u64) -> Option<Range<u64>> {
        let symbol = self.symbol(file_offset).ok()?;
        Some(elf::span(symbol.start, symbol.size)).filter(|range| range.contains(&file_offset))
    }

    pub(super) fn is_main(&mut self, file_offset: u64) -> bool {
        self.symbol(file_offset)
            .is_ok_and(|symbol| &*symbol.name == "main")
    }

    pub(super) fn code(&self, range: Range<u64>) -> Vec<u8> {
        let range = range.start..range.end.min(self.file.stamp.0);
        self.elf
            .as_ref()
            .and_then(|(elf, _)| elf.read(range, 1 << 18))
            .unwrap_or_default()
    }

    fn new(file: &Arc<BinaryFile>, id: u64) -> Self {
        let build_id = blazesym::helper::read_elf_build_id(&own_link(&file.open.file))
            .ok()
            .flatten();
        let module = Module {
            path: file.open.path.to_string_lossy().into(),
            build_id: build_id.map(Vec::from).unwrap_or_default(),
        };
        let symbolizer = Symbolizer::builder()
            .enable_auto_reload(false)
            .enable_code_info(false)
            .build();
        Self {
            id,
            start_up_calls: Vec::new(),
            elf: Image::open(file).map(|elf| {
                let index = FrameIndex::new(&elf);
                (elf, index)
            }),
            file: Arc::clone(file),
            module: Arc::new(module),
            symbolizer,
            symbols: HashMap::default(),
        }
    }

    fn symbol(&mut self, file_offset: u64) -> Result<Arc<Symbol>, Reason> {
        if !self.file.is_unchanged() {
            return Err(Reason::UnreadableBinary);
        }
        let source = Source::Elf(Elf {
            debug_syms: false,
            ..Elf::new(own_link(&self.file.open.file))
        });
        match self
            .symbolizer
            .symbolize_single(&source, Input::FileOffset(file_offset))
        {
            Ok(Symbolized::Sym(found)) => {
                let start = file_offset.wrapping_sub(found.offset as u64);
                let new = || {
                    Arc::new(Symbol::new(
                        CodeKind::Native,
                        &*found.name,
                        start,
                        found.size.unwrap_or(0) as u64,
                    ))
                };
                Ok(Arc::clone(self.symbols.entry(start).or_insert_with(new)))
            }
            Ok(Symbolized::Unknown(_)) => Err(Reason::NoSymbol),
            Err(_) => Err(Reason::UnreadableBinary),
        }
    }
}

#[derive(Default)]
pub(super) struct NativeNames {
    binaries: HashMap<*const BinaryFile, Binary>,
    opened: u64,
}

impl NativeNames {
    pub(super) fn binary(&mut self, mapping: &Mapping) -> Option<&mut Binary> {
        let file = mapping.binary.get()?.as_ref()?;
        Some(self.binaries.entry(Arc::as_ptr(file)).or_insert_with(|| {
            self.opened += 1;
            Binary::new(file, self.opened)
        }))
    }

    pub(super) fn frame(&mut self, address: Address, mapping: &Mapping) -> Frame {
        let file_offset = mapping.file_offset(address);
        let (module, symbol) = match self.binary(mapping) {
            Some(binary) => (Arc::clone(&binary.module), binary.symbol(file_offset)),
            None => {
                let path = proc::undeleted(&mapping.region.path)
                    .to_string_lossy()
                    .into();
                (
                    Arc::new(Module {
                        path,
                        build_id: Vec::new(),
                    }),
                    Err(Reason::UnreadableBinary),
                )
            }
        };
        Frame {
            placement: Some(Placement {
                module,
                file_offset,
            }),
            ..Frame::new(address, symbol)
        }
    }

    /// Lets go of the binaries that no process maps any more.
    pub(super) fn evict_unused(&mut self) {
        self.binaries.retain(|_, binary| {
            Arc::strong_count(&binary.file) > 1 + usize::from(binary.elf.is_some())
        });
    }
}
