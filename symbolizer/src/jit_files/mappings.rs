//! Opens the programs and libraries that a process maps, while they can still be had.

use crate::binary::{self, BinaryFile, store};
use crate::event::Region;
use crate::host::clock::CONVERSION_ERROR;
use crate::host::open::FileState;
use crate::host::{Likeness, ProcessHandle};
use crate::index::{Backing, Mapping};
use crate::units::Timestamp;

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
        let vdso = binary::vdso(region.range.start);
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
