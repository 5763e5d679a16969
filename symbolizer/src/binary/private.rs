//! Files that only jitsym can change, which are therefore safe to map.

use std::fs::File;
use std::io::{self, BufWriter, Write as _};

use rustix::fs::{MemfdFlags, memfd_create};

/// A file that `fill` has written. It is on disk if there is room, so that its pages can be dropped.
pub(super) fn private_file<T>(
    mut fill: impl FnMut(&mut dyn io::Write) -> io::Result<T>,
) -> Option<(File, T)> {
    let mut attempt = |file: File| {
        let mut writer = BufWriter::with_capacity(1 << 16, &file);
        let result = fill(&mut writer).ok()?;
        writer.flush().ok()?;
        drop(writer);
        Some((file, result))
    };
    let on_disk = tempfile::tempfile().ok().and_then(&mut attempt);
    on_disk.or_else(|| attempt(memfd_create("jitsym", MemfdFlags::CLOEXEC).ok()?.into()))
}
