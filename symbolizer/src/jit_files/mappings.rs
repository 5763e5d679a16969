//! Opens the programs and libraries that a process maps, while they can still be had.

use std::fs::File;
use std::io::Write as _;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::fs::MemfdFlags;

use crate::binary::{BinaryFile, store};
use crate::event::Region;
use crate::host::open::{FileState, OpenFile};
use crate::host::{Likeness, ProcessHandle};
use crate::index::{Backing, Mapping};
use crate::units::Timestamp;

/// The vDSO of a 32-bit process lies below this, and is another than jitsym's own.
const FOUR_GIB: u64 = 1 << 32;
/// Allows for the error in converting a file's time.
const CONVERSION_ERROR: Duration = Duration::from_millis(1);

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

/// How a mapping came to be known.
#[derive(Clone, Copy)]
pub(super) enum Sighting<'a> {
    /// /proc shows it now.
    Present,
    Reported {
        time: Timestamp,
        now: &'a dyn Fn() -> Timestamp,
        /// No later event is known to have put something else there.
        is_current: bool,
    },
}

impl Sighting<'_> {
    /// Whether a file may have been written since it was mapped, as by `cp new.so plugin.so`.
    fn is_outdated_by(self, state: &FileState) -> bool {
        let Self::Reported { time, now, .. } = self else {
            return false;
        };
        // `cp -p` sets the time of modification back, but not that of the change. That also moves when
        // a file is deleted, as a JVM's unpacked libraries are at once. A time still to come says nothing.
        let written = if state.links > 0 {
            state.changed
        } else {
            state.modified
        };
        time + CONVERSION_ERROR < written && written <= now() + CONVERSION_ERROR
    }
}

/// What is behind `mapping`. The file is opened and checked each time: one that was there before
/// may have had the same device, inode and address.
pub(super) fn open(process: &ProcessHandle, mapping: &Mapping, sighting: Sighting<'_>) -> Backing {
    let region = &mapping.region;
    if !mapping.may_be_binary() {
        return Backing::Other;
    }
    if mapping.is_vdso() {
        let vdso = VDSO.clone().filter(|_| region.range.start.0 >= FOUR_GIB);
        return vdso.map_or(Backing::Unreadable, Backing::Binary);
    }
    let is_current = !matches!(
        sighting,
        Sighting::Reported {
            is_current: false,
            ..
        }
    );
    let found = process.find_mapped(region, is_current, |open, likeness| {
        let is_certain = likeness == Likeness::Certain;
        let Some(file) = store().open(open).ok()? else {
            return is_certain.then_some(Backing::Other);
        };
        let is_outdated = !file.open().is_remote() && sighting.is_outdated_by(&file.state);
        (!is_outdated && (is_certain || is_text_of(&file, region))).then_some(Backing::Binary(file))
    });
    found.unwrap_or_else(|error| {
        log::debug!("cannot open {}: {error}", region.path.display());
        Backing::Unreadable
    })
}

/// Whether `region` is just what the loader maps for the code of `file`.
fn is_text_of(file: &BinaryFile, region: &Region) -> bool {
    file.layout
        .texts()
        .any(|text| text.pages() == region.file_range())
}
