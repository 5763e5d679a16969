//! Opens the programs and libraries that processes map, each once, while they can still be had.

use std::fs::File;
use std::io::Write as _;
use std::os::unix::fs::FileExt as _;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use foldhash::HashMap;
use rustix::fs::MemfdFlags;

use crate::event::FileId;
use crate::host::ProcessHandle;
use crate::host::open::{FileState, OpenFile};
use crate::index::{BinaryFile, Mapping};

/// A larger binary on a remote filesystem goes unnamed.
const MAX_COPY_BYTES: u64 = 2 << 30;
/// The vDSO of a 32-bit process lies below this, and is another than jitsym's own.
const FOUR_GIB: u64 = 1 << 32;

/// Every 64-bit process has the same vDSO.
static VDSO: LazyLock<Option<Arc<BinaryFile>>> = LazyLock::new(|| {
    let range = ProcessHandle::own()?
        .maps()
        .into_iter()
        .find(|entry| entry.region.path.as_os_str() == "[vdso]")?
        .region
        .range;
    // SAFETY: the kernel maps all of the vDSO readable, for as long as the process lives.
    let image = unsafe {
        std::slice::from_raw_parts(
            range.start.0 as *const u8,
            range.end.offset_from(range.start) as usize,
        )
    };
    let mut file = memory_file()?;
    file.write_all(image).ok()?;
    BinaryFile::new(OpenFile {
        file,
        path: "[vdso]".into(),
        owner: 0,
        is_remote: false,
    })
    .map(Arc::new)
});

fn memory_file() -> Option<File> {
    rustix::fs::memfd_create("jitsym", MemfdFlags::CLOEXEC)
        .ok()
        .map(File::from)
}

/// The symbolizer serves every process, so it gets a local copy of what is on a remote filesystem.
fn made_local(open: OpenFile) -> Option<OpenFile> {
    if !open.is_remote {
        return Some(open);
    }
    let size = FileState::of(&open.file)
        .ok()
        .map(|state| state.size)
        .filter(|&size| size <= MAX_COPY_BYTES)?;
    let mut file = tempfile::tempfile().ok().or_else(memory_file)?;
    std::io::copy(&mut std::io::Read::take(&open.file, size), &mut file).ok()?;
    Some(OpenFile {
        file,
        is_remote: false,
        ..open
    })
}

#[derive(Default)]
pub(crate) struct Binaries {
    open: Mutex<HashMap<FileId, Weak<BinaryFile>>>,
}

impl Binaries {
    /// Fills in [`Mapping::binary`].
    pub(crate) fn open(&self, process: &ProcessHandle, mapping: &Mapping) {
        if !mapping.may_be_binary() || mapping.binary.get().is_some() {
            return;
        }
        let found = if mapping.is_vdso() {
            VDSO.clone()
                .filter(|_| mapping.region.range.start.0 >= FOUR_GIB)
                .map(Some)
        } else {
            self.already_open(mapping.region.file)
                .map(Some)
                .or_else(|| self.open_anew(process, mapping))
        };
        if let Some(found) = found {
            let _ = mapping.binary.set(found);
        }
    }

    fn already_open(&self, id: FileId) -> Option<Arc<BinaryFile>> {
        let binary = self
            .open
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&id)?
            .upgrade()?;
        binary.is_unchanged().then_some(binary)
    }

    fn open_anew(
        &self,
        process: &ProcessHandle,
        mapping: &Mapping,
    ) -> Option<Option<Arc<BinaryFile>>> {
        let opened = process.open_mapped(&mapping.region);
        let open = opened
            .inspect_err(|error| {
                log::debug!("cannot open {}: {error}", mapping.region.path.display())
            })
            .ok()?;
        let mut magic = [0; 4];
        if open.file.read_exact_at(&mut magic, 0).is_err() || magic != object::elf::ELFMAG {
            return Some(None);
        }
        let binary = Arc::new(BinaryFile::new(made_local(open)?)?);
        let mut known = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() == known.capacity() {
            known.retain(|_, binary| binary.strong_count() > 0);
        }
        known.insert(mapping.region.file, Arc::downgrade(&binary));
        Some(Some(binary))
    }
}
