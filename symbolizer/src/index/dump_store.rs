//! Reads a jitdump's records again, so that code bytes need not be held in memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt as _;
use std::sync::{Arc, Mutex, OnceLock};

use crate::formats::jitdump::Header;
use crate::formats::limits::MAX_RECORD;
use crate::host::open::ReadAt;

#[derive(Default)]
pub(crate) struct DumpStore {
    original: Option<Arc<dyn ReadAt + Send + Sync>>,
    /// Stands in for a dump that could not be opened, or whose filesystem may be slow.
    mirror: OnceLock<Option<File>>,
    /// Bytes seen in the writer's buffer, and the file offset where they belong.
    unflushed: Mutex<(u64, Vec<u8>)>,
    pub header: OnceLock<Header>,
}

impl std::fmt::Debug for DumpStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DumpStore").finish_non_exhaustive()
    }
}

impl DumpStore {
    /// `original` is read by the symbolizer, so it must not be on a filesystem that may be slow.
    pub(crate) fn new(original: Option<Arc<dyn ReadAt + Send + Sync>>) -> Self {
        Self {
            original,
            ..Self::default()
        }
    }

    /// Notes bytes that are in the dump.
    pub(crate) fn saw(&self, offset: u64, bytes: &[u8]) {
        if self.original.is_none()
            && let Some(mirror) = self.mirror.get_or_init(|| tempfile::tempfile().ok())
        {
            // A failure costs only code bytes and lines, and each record is checked when read.
            let _ = mirror.write_all_at(bytes, offset);
        }
    }

    pub(crate) fn saw_unflushed(&self, offset: u64, bytes: &[u8]) {
        if let Ok(mut unflushed) = self.unflushed.lock() {
            *unflushed = (offset, bytes.to_vec());
        }
    }

    /// The bytes that are there now. The file may have been rewritten, so the caller checks them.
    pub(crate) fn read(&self, span: &Range<u64>) -> Option<Vec<u8>> {
        let length = usize::try_from(span.end.checked_sub(span.start)?).ok();
        let mut bytes =
            vec![0; length.filter(|&length| length > 0 && length as u64 <= MAX_RECORD as u64)?];
        // The lock comes first: bytes leave the buffer only once they are in the file.
        let unflushed = self.unflushed.lock().ok()?;
        let on_disk = match (&self.original, self.mirror.get()) {
            (Some(original), _) => original.read_at(&mut bytes, span.start),
            (_, Some(Some(mirror))) => mirror.read_at(&mut bytes, span.start),
            _ => Ok(0),
        };
        let on_disk = on_disk.unwrap_or(0);
        let rest = &mut bytes[on_disk..];
        if !rest.is_empty() {
            let start =
                usize::try_from((span.start + on_disk as u64).checked_sub(unflushed.0)?).ok()?;
            rest.copy_from_slice(unflushed.1.get(start..)?.get(..rest.len())?);
        }
        Some(bytes)
    }
}
