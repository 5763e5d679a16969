//! The library that the running kernel maps into every process.

use std::fs::File;
use std::io::Write as _;
use std::sync::{Arc, LazyLock};

use rustix::fs::MemfdFlags;

use super::{BinaryFile, store};
use crate::host::ProcessHandle;
use crate::host::open::OpenFile;
use crate::units::Address;

/// The vDSO of a 32-bit process lies below this, and is another than jitsym's own.
const FOUR_GIB: u64 = 1 << 32;

/// Every 64-bit process has the same vDSO.
static VDSO: LazyLock<Option<Arc<BinaryFile>>> = LazyLock::new(|| {
    let mut regions = ProcessHandle::own()?
        .maps()
        .into_iter()
        .map(|entry| entry.region);
    let range = regions
        .find(|region| region.path.as_os_str() == "[vdso]")?
        .range;
    // SAFETY: the kernel maps all of the vDSO readable, for as long as the process lives.
    let image = unsafe {
        std::slice::from_raw_parts(
            range.start.0 as *const u8,
            range.end.offset_from(range.start) as usize,
        )
    };
    let mut file = File::from(rustix::fs::memfd_create("jitsym", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(image).ok()?;
    store().open(OpenFile::own(file, "[vdso]")).ok()?
});

/// That of a process which has it at `start`.
pub(crate) fn vdso(start: Address) -> Option<Arc<BinaryFile>> {
    VDSO.clone().filter(|_| start.0 >= FOUR_GIB)
}
