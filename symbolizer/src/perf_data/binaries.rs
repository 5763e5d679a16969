//! Finds the programs and libraries that a perf.data names, if they are still the ones that ran.

use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::files::Files;
use super::history::{Change, History, Mapped};
use super::records::PerfData;
use crate::event::FileId;
use crate::host::open::{OpenFile, raise_open_files_limit};
use crate::host::proc;
use crate::index::{BinaryFile, Mapping};

type Slot = Arc<OnceLock<Option<Arc<BinaryFile>>>>;

pub(super) struct Binaries<'a> {
    files: &'a Files,
    /// From the header, for the paths at which there was only one file.
    build_ids: HashMap<&'a [u8], &'a [u8]>,
    /// When the perf.data was last written, in seconds since 1970.
    recorded: i64,
    slots: HashMap<(PathBuf, FileId), Slot>,
}

impl<'a> Binaries<'a> {
    pub(super) fn new(data: &'a PerfData, history: &History, files: &'a Files) -> Self {
        raise_open_files_limit();
        let entries = data.header.build_ids();
        let mut build_ids: HashMap<_, _> = entries.map(|entry| (entry.path, entry.id)).collect();
        let mut seen = HashMap::default();
        for step in &history.steps {
            if let Change::Mapped(_, mapped) = &step.change {
                let (path, inode) = (mapped.region.path.as_os_str(), mapped.region.file.inode);
                if *seen.entry(path).or_insert(inode) != inode {
                    build_ids.remove(path.as_bytes());
                }
            }
        }
        Self {
            files,
            build_ids,
            recorded: data.file.metadata().map_or(0, |metadata| metadata.mtime()),
            slots: HashMap::default(),
        }
    }

    pub(super) fn mapping(&mut self, mapped: &Mapped) -> Mapping {
        let mut mapping = Mapping::new(mapped.region.clone(), mapped.is_program);
        if mapping.may_be_binary() {
            let key = (mapped.region.path.clone(), mapped.region.file);
            if let Some(slot) = self.slots.get(&key) {
                mapping.binary = Arc::clone(slot);
                return mapping;
            }
            let path = proc::undeleted(&mapped.region.path);
            if let Some(found) = self.open(path, mapped) {
                let _ = mapping
                    .binary
                    .set(found.and_then(|open| binary(open, path)));
            }
            self.slots.insert(key, Arc::clone(&mapping.binary));
        }
        mapping
    }

    /// As for [`Mapping::binary`]: nothing if the file is gone, and `Some(None)` if it is no binary.
    fn open(&self, path: &Path, mapped: &Mapped) -> Option<Option<OpenFile>> {
        let listed = self
            .build_ids
            .get(mapped.region.path.as_os_str().as_bytes());
        let own = Some(&mapped.build_id[..]).filter(|id| !id.is_empty());
        if let Some(build_id) = own.or(listed.copied()) {
            return self.files.binary(path, build_id).map(Some);
        }
        // perf lists only the files that a sample's leaf is in, and none if it is killed.
        let Some(open) = self.files.elf(path).ok()? else {
            return Some(None);
        };
        let metadata = open.file.metadata().ok()?;
        let is_same = !mapped.has_inode || metadata.ino() == mapped.region.file.inode;
        (is_same && metadata.ctime() <= self.recorded).then_some(Some(open))
    }
}

fn binary(open: OpenFile, path: &Path) -> Option<Arc<BinaryFile>> {
    // It may have been found in a cache.
    let path = path.to_owned();
    BinaryFile::new(OpenFile { path, ..open }).map(Arc::new)
}
