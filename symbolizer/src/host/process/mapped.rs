//! Finds the file behind one of a process's mappings.
//!
//! No one number settles which file that is. Inode numbers repeat across btrfs subvolumes, and on
//! overlayfs a mapping may bear the number of the file in a layer, which `statx` does not show. So a
//! candidate is judged by two clues: its inode, and its name.

use std::ops::Range;

use super::ProcessHandle;
use crate::event::Region;
use crate::host::open::{Filesystem, Links, OpenError, OpenFile, Reference};
use crate::host::proc;
use crate::units::Address;

/// How well a file fits a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Likeness {
    /// Both clues fit.
    Certain,
    /// One does, so the file's content must decide.
    Possible,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// The mapping's own link in /proc. It leads even to a file that is deleted or replaced.
    Link,
    Program,
    Path,
    /// The link of the mapping that it has since been merged into, or split from.
    OtherLink,
}

impl ProcessHandle {
    /// Opens the file of a mapping that /proc has just shown.
    pub(crate) fn open_mapped(&self, region: &Region) -> Result<OpenFile, OpenError> {
        self.find_mapped(region, true, |open, likeness| {
            (likeness == Likeness::Certain).then_some(open)
        })
    }

    /// Offers each file that may be the one behind `region`, until one is accepted. `is_current` is
    /// false if something else is known to have been mapped there since.
    pub(crate) fn find_mapped<T>(
        &self,
        region: &Region,
        is_current: bool,
        mut accept: impl FnMut(OpenFile, Likeness) -> Option<T>,
    ) -> Result<T, OpenError> {
        let mut failure = OpenError::Missing;
        for way in [Way::Link, Way::Program, Way::Path, Way::OtherLink] {
            let is_link = matches!(way, Way::Link | Way::OtherLink);
            let reference = (is_current || !is_link)
                .then(|| self.candidate(way, region))
                .flatten();
            let Some((likeness, reference)) =
                reference.and_then(|it| Some((likeness(&it, region, is_link)?, it)))
            else {
                continue;
            };
            // A process can read what it has mapped, but a path may lead to anything by now.
            let opened = match way {
                Way::Path => self.open_as_owner(&reference),
                _ => reference.open().map_err(OpenError::from),
            };
            match opened.map(|open| accept(open, likeness)) {
                Ok(Some(accepted)) => return Ok(accepted),
                Ok(None) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn candidate(&self, way: Way, region: &Region) -> Option<Reference> {
        let link = |range: &Range<Address>| {
            self.follow(&format!("map_files/{:x}-{:x}", range.start.0, range.end.0))
        };
        match way {
            Way::Link => link(&region.range),
            Way::Program => self.follow("exe"),
            Way::Path => self.find_path(proc::undeleted(&region.path), Links::Follow),
            Way::OtherLink => {
                let mut now = self.maps().into_iter().map(|entry| entry.region);
                let now = now.find(|now| now.range.contains(&region.range.start))?;
                link(&Some(now).filter(|now| now.bias() == region.bias())?.range)
            }
        }
        .ok()
    }
}

fn likeness(reference: &Reference, region: &Region, is_link: bool) -> Option<Likeness> {
    let is_overlay = reference.filesystem == Filesystem::Overlay;
    // On overlayfs, being mapped at the very place has to stand in for the inode.
    let has_inode = reference.state.inode == region.file.inode || is_overlay && is_link;
    let has_name = proc::file_name(&reference.path().ok()?) == proc::file_name(&region.path);
    match (has_inode, has_name) {
        (true, true) => Some(Likeness::Certain),
        (true, false) => Some(Likeness::Possible),
        (false, true) => is_overlay.then_some(Likeness::Possible),
        (false, false) => None,
    }
}
