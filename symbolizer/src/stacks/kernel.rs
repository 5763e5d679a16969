//! Names kernel frames.

use std::sync::Arc;

use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Kernel, Source};
use blazesym::symbolize::{Input, Symbolized, Symbolizer};
use foldhash::HashMap;

use crate::model::{CodeKind, Frame, Reason, Symbol};
use crate::units::Address;

#[derive(Default)]
pub(super) struct KernelNames {
    symbolizer: Option<Symbolizer>,
    frames: HashMap<Address, Arc<Frame>>,
    symbols: HashMap<u64, Arc<Symbol>>,
}

impl KernelNames {
    pub(super) fn frame(&mut self, address: Address) -> Arc<Frame> {
        if let Some(frame) = self.frames.get(&address) {
            return Arc::clone(frame);
        }
        let frame = Arc::new(Frame::new(address, self.symbol(address)));
        self.frames.insert(address, Arc::clone(&frame));
        frame
    }

    fn symbol(&mut self, address: Address) -> Result<Arc<Symbol>, Reason> {
        let symbolizer = self.symbolizer.get_or_insert_with(|| {
            Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_code_info(false)
                .build()
        });
        let source = Source::Kernel(Kernel {
            vmlinux: MaybeDefault::None,
            kaslr_offset: Some(0),
            debug_syms: false,
            ..Kernel::default()
        });
        match symbolizer.symbolize_single(&source, Input::AbsAddr(address.0)) {
            Ok(Symbolized::Sym(found)) => {
                let new = || {
                    Arc::new(Symbol::new(
                        CodeKind::Kernel,
                        &*found.name,
                        found.addr,
                        found.size.unwrap_or(0) as u64,
                    ))
                };
                Ok(Arc::clone(
                    self.symbols.entry(found.addr).or_insert_with(new),
                ))
            }
            Ok(Symbolized::Unknown(blazesym::symbolize::Reason::UnknownAddr)) => {
                Err(Reason::NoKernelSymbol)
            }
            _ => Err(Reason::KernelSymbolsHidden),
        }
    }
}
