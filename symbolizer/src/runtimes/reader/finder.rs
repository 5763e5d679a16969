//! Recognises a runtime that has a reader, by what its binary exports.

use std::ops::Range;
use std::sync::Arc;

use super::Reader;
use crate::binary::{self, BinaryFile, span};
use crate::event::Region;
use crate::host::{ProcessHandle, proc};
use crate::runtimes::RUNTIMES;

/// Makes a runtime's reader, if the image is that runtime's.
pub(crate) type Attach = fn(Image<'_>) -> Option<Box<dyn Reader>>;

/// A binary, and the distance from its link addresses to where a process has it.
#[derive(Clone)]
struct Loaded {
    file: Arc<BinaryFile>,
    bias: u64,
}

impl Loaded {
    fn new(file: &Arc<BinaryFile>, region: &Region) -> Option<Self> {
        let mut texts = file.layout.texts();
        let text = texts.find(|text| text.pages().contains(&region.file_offset))?;
        let start = region.bias().wrapping_add(text.bytes.start);
        Some(Self {
            file: Arc::clone(file),
            bias: start.wrapping_sub(text.address),
        })
    }

    fn export(&self, name: &str) -> Option<Range<u64>> {
        let linked = self.file.elf().export(name)?;
        let start = linked.start.wrapping_add(self.bias);
        Some(span(start, linked.end - linked.start))
    }
}

/// A binary that may be a runtime, as one process has loaded it. Its questions read the file.
#[derive(Clone, Copy)]
pub(crate) struct Image<'a> {
    binary: &'a Loaded,
    program: Option<&'a Loaded>,
}

impl Image<'_> {
    /// Opens the binary whose code `process` has at `region`, for one question.
    pub(crate) fn examine<T>(
        process: &ProcessHandle,
        region: &Region,
        question: impl FnOnce(Image<'_>) -> Option<T>,
    ) -> Option<T> {
        let file = binary::store().open(process.open_mapped(region).ok()?);
        question(Image {
            binary: &Loaded::new(&file.ok()??, region)?,
            program: None,
        })
    }

    pub(crate) fn is_x86_64(self) -> bool {
        let layout = &self.binary.file.layout;
        layout.is_64 && !layout.is_foreign()
    }

    /// Where the process has something that the binary exports.
    pub(crate) fn export(self, name: &str) -> Option<Range<u64>> {
        self.binary.export(name)
    }

    /// The address of a variable. A program that uses a library's variable may hold the copy that counts.
    pub(crate) fn variable(self, name: &str) -> Option<u64> {
        let copy = self.program.and_then(|program| program.export(name));
        Some(copy.or_else(|| self.export(name))?.start)
    }

    /// The first bytes of a variable, as the file has them.
    pub(crate) fn initial_value(self, name: &str, length: u64) -> Option<Vec<u8>> {
        let elf = self.binary.file.elf();
        elf.read_loaded(elf.export(name)?.start, length)
    }
}

/// Looks for a runtime among one process's binaries, as they become known.
#[derive(Default)]
pub(crate) struct Finder {
    program: Option<Loaded>,
    has_found: bool,
}

impl Finder {
    /// Whether a library with this mapping is worth opening. Any program is, whatever its name.
    pub(crate) fn wants_library(region: &Region) -> bool {
        let name = proc::file_name(&region.path);
        let readable = RUNTIMES.iter().filter(|runtime| runtime.attach.is_some());
        let mut starts = readable.flat_map(|runtime| runtime.libraries);
        starts.any(|start| name.starts_with(start.as_bytes()))
    }

    /// The process's reader, if `region` maps the code of its runtime. The program must come first.
    pub(crate) fn consider(
        &mut self,
        file: &Arc<BinaryFile>,
        region: &Region,
        is_program: bool,
    ) -> Option<Box<dyn Reader>> {
        let is_new = match is_program {
            true => self.program.is_none(),
            false => Self::wants_library(region),
        };
        if self.has_found || !is_new {
            return None;
        }
        let binary = Loaded::new(file, region)?;
        let image = Image {
            binary: &binary,
            program: self.program.as_ref(),
        };
        let reader = RUNTIMES.iter().find_map(|runtime| runtime.attach?(image));
        self.has_found = reader.is_some();
        if is_program {
            self.program = Some(binary);
        }
        reader
    }
}
