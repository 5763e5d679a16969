//! Opens the files that a profile names, long after their processes. Any path may lead to anything
//! by now, so only regular files are opened.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout::MAX_BUILD_ID;
use crate::binary::{BinaryFile, store};
use crate::host::ProcessHandle;
use crate::host::open::{Links, OpenError, OpenFile};
use crate::text;

pub(crate) struct Files {
    own_process: Option<ProcessHandle>,
    /// Where the profile is.
    directory: Option<PathBuf>,
}

impl Files {
    pub(crate) fn new(directory: Option<&Path>) -> Self {
        Self {
            own_process: ProcessHandle::own(),
            directory: directory.map(Path::to_owned),
        }
    }

    pub(crate) fn open(&self, path: &Path, links: Links) -> Result<OpenFile, OpenError> {
        let no_proc = || OpenError::Other(io::Error::other("/proc is not mounted"));
        self.own_process
            .as_ref()
            .ok_or_else(no_proc)?
            .open_path(path, links)
    }

    /// Where a JIT file may be: beside the profile, and then where it was written.
    pub(crate) fn places(&self, original: &Path) -> Vec<PathBuf> {
        let moved = self.directory.as_ref().zip(original.file_name());
        let moved = moved.map(|(directory, name)| directory.join(name));
        let mut places: Vec<_> = moved.into_iter().chain([original.to_owned()]).collect();
        places.dedup();
        places
    }

    /// The binary at `place`, under the name `path`. `None` if it is no ELF file.
    pub(super) fn elf(
        &self,
        place: &Path,
        path: &Path,
    ) -> Result<Option<Arc<BinaryFile>>, OpenError> {
        let mut open = self.open(place, Links::Follow)?;
        open.path = path.to_owned();
        Ok(store().open(open)?)
    }

    /// The binary with this build id: at `path`, or in a cache of perf's.
    pub(crate) fn binary(&self, path: &Path, build_id: &[u8]) -> Option<Arc<BinaryFile>> {
        let entry = Self::cache_entry(build_id)?;
        let homes = self.directory.iter().cloned().chain(std::env::home_dir());
        let cached = homes.flat_map(|home| {
            let entry = home.join(&entry);
            [entry.join("elf"), entry.join("vdso"), entry]
        });
        let places = std::iter::once(path.to_owned()).chain(cached);
        let mut files = places.filter_map(|place| self.elf(&place, path).ok()?);
        files.find(|file| as_perf_has_it(&file.layout.build_id) == as_perf_has_it(build_id))
    }

    /// Where perf looks for a build id, from the directory that holds its cache.
    pub(crate) fn cache_entry(build_id: &[u8]) -> Option<String> {
        let digits = Self::hex(build_id);
        let (first, rest) = digits
            .split_at_checked(2)
            .filter(|(_, rest)| !rest.is_empty())?;
        Some(format!(".debug/.build-id/{first}/{rest}"))
    }

    /// A build id as perf spells it.
    pub(crate) fn hex(build_id: &[u8]) -> String {
        text::hex(&build_id[..build_id.len().min(MAX_BUILD_ID)])
    }
}

/// Old versions of perf pad a short id with zeros, and all cut a long one.
pub(super) fn as_perf_has_it(build_id: &[u8]) -> [u8; MAX_BUILD_ID] {
    std::array::from_fn(|position| build_id.get(position).copied().unwrap_or(0))
}
