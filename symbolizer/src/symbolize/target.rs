//! Shows the unwinder a process at the moment of one sample.

use std::ops::Range;
use std::sync::Arc;

use super::context::ResolveContext;
use crate::binary::{FrameEntry, span};
use crate::host::proc;
use crate::index::{Backing, Resolution};
use crate::profile::{Symbol, is_c_library};
use crate::runtimes::{self, Reader, Sampled};
use crate::units::{Address, ProcessId, Timestamp};
use crate::unwind::{
    BinaryPlace, CodeClass, CodeRecord, Conventions, Glimpse, Role, Target, Unavailable,
};

/// How far the code reaches that starts a program, from its entry point.
const ENTRY_BYTES: u64 = 96;

pub(super) struct Moment<'a, 'index> {
    pub context: &'a mut ResolveContext<'index>,
    pub time: Timestamp,
    pub reader: Option<(&'a mut Box<dyn Reader>, Sampled<'a>)>,
}

impl<'index> Target for Moment<'_, 'index> {
    type Code = Resolution<'index>;

    fn conventions(&self) -> Conventions {
        self.context.conventions
    }

    fn role(name: &str) -> Option<Role> {
        runtimes::role(name)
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

    fn is_executable(&self, address: Address) -> bool {
        let ResolveContext { index, process, .. } = *self.context;
        index.is_executable(process, address, self.time)
    }

    fn binary_under(&self, address: Address) -> Option<Self::Code> {
        let ResolveContext { index, process, .. } = *self.context;
        index.binary_at(process, address, self.time)
    }

    fn place(&mut self, native: Self::Code, address: Address) -> Result<BinaryPlace, Unavailable> {
        let Resolution::Native(entry) = native else {
            return Err(Unavailable::Never);
        };
        let layout = match &entry.mapping.backing {
            Backing::Binary(file) => &file.layout,
            Backing::Unopened => return Err(Unavailable::NotYet),
            Backing::Other | Backing::Unreadable => return Err(Unavailable::Never),
        };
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
    ) -> Result<(Range<u64>, Option<Role>), Unavailable> {
        let symbol = self
            .context
            .ask(native, |binary| binary.symbol(file_offset))?;
        let range = span(symbol.start, symbol.size);
        range
            .contains(&file_offset)
            .then(|| (range, runtimes::role(&symbol.name)))
            .ok_or(Unavailable::Never)
    }

    fn is_start_up(&mut self, code: Self::Code, address: Address) -> bool {
        let Resolution::Native(entry) = code else {
            return false;
        };
        let name = proc::file_name(&entry.mapping.region.path);
        let is_at_entry = entry.mapping.binary().is_some_and(|file| {
            let linked = file.layout.address_of(entry.mapping.file_offset(address));
            linked.is_some_and(|it| span(file.layout.entry, ENTRY_BYTES).contains(&it))
        });
        is_at_entry || is_c_library(name)
    }

    fn is_main(&mut self, code: Self::Code, address: Address) -> bool {
        let Resolution::Native(entry) = code else {
            return false;
        };
        let offset = entry.mapping.file_offset(address);
        let mut symbol = || self.context.ask(code, |binary| binary.symbol(offset));
        entry.mapping.is_program && symbol().is_ok_and(|symbol| &*symbol.name == "main")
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

    fn code_record(&mut self, ip: u64) -> Option<CodeRecord> {
        let (reader, sample) = self.reader.as_mut()?;
        reader.code(ip, *sample, self.context.memory)
    }

    fn memory(&mut self, address: Address, length: usize) -> Option<Vec<u8>> {
        self.context.memory.read(address, length)
    }

    fn memory_version(&self) -> (ProcessId, u32) {
        (self.context.process, self.context.memory.age)
    }

    fn round(&self) -> Timestamp {
        self.context.round
    }
}
