//! Names frames in programs and libraries.

use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolized, Symbolizer};
use foldhash::HashMap;

use crate::fact::{BinaryFile, Mapping};
use crate::host::open::own_link;
use crate::host::proc;
use crate::model::{CodeKind, Frame, Module, Placement, Reason, Symbol};
use crate::units::Address;

struct Binary {
    file: Arc<BinaryFile>,
    module: Arc<Module>,
    symbolizer: Symbolizer,
    /// By file offset.
    symbols: HashMap<u64, Arc<Symbol>>,
}

impl Binary {
    fn new(file: &Arc<BinaryFile>) -> Self {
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
}

impl NativeNames {
    pub(super) fn frame(&mut self, address: Address, mapping: &Mapping) -> Frame {
        let file_offset = mapping.file_offset(address);
        let (module, symbol) = match mapping.binary.get().and_then(Option::as_ref) {
            Some(file) => {
                let binary = self
                    .binaries
                    .entry(Arc::as_ptr(file))
                    .or_insert_with(|| Binary::new(file));
                (Arc::clone(&binary.module), binary.symbol(file_offset))
            }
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
        self.binaries
            .retain(|_, binary| Arc::strong_count(&binary.file) > 1);
    }
}
