//! Names places in a binary that no process is being sampled in.

use std::sync::Arc;

use super::binary::Binary;
use crate::host::ProcessHandle;
use crate::host::open::OpenFile;
use crate::index::BinaryFile;
use crate::profile::{SourceLine, Symbol};
use crate::symbolize::memory::Memory;

pub(crate) struct Inspector(Binary);

impl Inspector {
    /// Its debug file is looked for among jitsym's own files.
    pub(crate) fn new(open: OpenFile) -> Option<Self> {
        let mut own = Memory::new(Arc::new(ProcessHandle::own()?), false);
        let file = Arc::new(BinaryFile::new(open)?);
        Some(Self(Binary::open(
            0,
            &file,
            &file.open.path,
            &mut own,
            true,
        )))
    }

    /// The function that holds `file_offset`. Its start is a file offset too.
    pub(crate) fn function(&mut self, file_offset: u64) -> Option<Arc<Symbol>> {
        self.0.symbol(file_offset).ok()
    }

    /// The line of the innermost inlined call.
    pub(crate) fn line(&mut self, file_offset: u64) -> Option<SourceLine> {
        let mut source = self.0.source(file_offset)?;
        source.inlined.pop().map_or(source.line, |call| call.line)
    }
}
