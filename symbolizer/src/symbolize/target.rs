//! Shows the unwinder a process at the moment of one sample.

use std::ops::Range;
use std::sync::Arc;

use super::context::ResolveContext;
use crate::binary::{FrameEntry, span};
use crate::index::Resolution;
use crate::profile::Symbol;
use crate::units::{Address, ProcessId, Timestamp};
use crate::unwind::{BinaryPlace, CodeClass, FramePointers, Glimpse, Target, Unavailable};

pub(super) struct Moment<'a, 'index> {
    pub context: &'a mut ResolveContext<'index>,
    pub time: Timestamp,
}

impl<'index> Target for Moment<'_, 'index> {
    type Code = Resolution<'index>;

    fn frame_pointers(&self) -> FramePointers {
        self.context.frame_pointers
    }

    fn resolve(&mut self, address: Address) -> Self::Code {
        self.context.resolve(address, self.time)
    }

    fn class(code: Self::Code) -> CodeClass {
        match code {
            Resolution::Native(_) => CodeClass::Native,
            Resolution::Jit(_) | Resolution::PerhapsInherited(..) => CodeClass::Jit,
            Resolution::Unmapped => CodeClass::Unmapped,
            Resolution::Unannounced | Resolution::Uncertain | Resolution::OverLimit => {
                CodeClass::Unannounced
            }
        }
    }

    fn place(&mut self, native: Self::Code, address: Address) -> Result<BinaryPlace, Unavailable> {
        let Resolution::Native(entry) = native else {
            return Err(Unavailable::Never);
        };
        let layout = &entry.mapping.binary().ok_or(Unavailable::Never)?.layout;
        let file_offset = entry.mapping.file_offset(address);
        Ok(BinaryPlace {
            binary: self.context.ask(native, |binary| Ok(binary.serial()))?,
            file_offset,
            is_foreign: layout.is_foreign(),
        })
    }

    fn frame_entry(
        &mut self,
        native: Self::Code,
        file_offset: u64,
    ) -> Result<Option<(FrameEntry, u64)>, Unavailable> {
        self.context
            .ask(native, |binary| binary.frame_entry(file_offset))
    }

    fn function(
        &mut self,
        native: Self::Code,
        file_offset: u64,
    ) -> Result<Range<u64>, Unavailable> {
        let symbol = self
            .context
            .ask(native, |binary| binary.symbol(file_offset))?;
        let range = span(symbol.start, symbol.size);
        range
            .contains(&file_offset)
            .then_some(range)
            .ok_or(Unavailable::Never)
    }

    fn file_bytes(
        &mut self,
        native: Self::Code,
        range: Range<u64>,
    ) -> Result<Vec<u8>, Unavailable> {
        self.context.ask(native, |binary| binary.code(range))
    }

    fn jit_code(&mut self, jit: Self::Code, glimpse: Option<Glimpse<'_>>) -> Option<Arc<Symbol>> {
        let (Resolution::Jit(entry) | Resolution::PerhapsInherited(entry, _)) = jit else {
            return None;
        };
        Some(self.context.jit_symbol(entry, glimpse).0)
    }

    fn memory(&mut self, address: Address, length: usize) -> Option<Vec<u8>> {
        self.context.memory.read(address, length)
    }

    fn memory_version(&self) -> (ProcessId, u32) {
        (self.context.process, self.context.memory.age)
    }
}
