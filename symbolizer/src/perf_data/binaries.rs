//! Finds the programs and libraries that a perf.data names, if they are still the ones that ran.

use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;

use foldhash::HashMap;

use super::files::Files;
use super::history::{Change, History, Mapped};
use super::records::PerfData;
use crate::binary::{self, own_root, store};
use crate::event::FileId;
use crate::host::open::raise_open_files_limit;
use crate::host::proc;
use crate::index::{Backing, Mapping};

const MAX_READ_AHEAD: usize = 16;

pub(super) struct Binaries<'a> {
    files: &'a Files,
    /// From the header, for the paths at which there was only one file.
    build_ids: HashMap<&'a [u8], &'a [u8]>,
    /// When the perf.data was last written, in seconds since 1970.
    recorded: i64,
    is_same_kernel: bool,
    opened: HashMap<(PathBuf, FileId, Vec<u8>), Backing>,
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
            is_same_kernel: history.kernel.is_same_build,
            opened: HashMap::default(),
        }
    }

    pub(super) fn mapping(&mut self, mapped: &Mapped) -> Mapping {
        let mut mapping = Mapping::new(mapped.region.clone(), mapped.is_program);
        if mapping.may_be_binary() {
            let key = (
                mapped.region.path.clone(),
                mapped.region.file,
                mapped.build_id.to_vec(),
            );
            let known = self.opened.get(&key).cloned();
            mapping.backing =
                known.unwrap_or_else(|| self.open(mapped).unwrap_or(Backing::Unreadable));
            self.opened.insert(key, mapping.backing.clone());
        }
        mapping
    }

    /// Starts to read the names of the sampled binaries, while the rest of the input is read.
    pub(super) fn read_ahead(&mut self, history: &History) {
        // perf lists the build ids of the files that have samples.
        let mut unread = self.build_ids.clone();
        let mappings = history.steps.iter().filter_map(|step| match &step.change {
            Change::Mapped(_, mapped) => Some(mapped),
            _ => None,
        });
        let sampled = mappings.filter(|it| {
            unread
                .remove(it.region.path.as_os_str().as_bytes())
                .is_some()
        });
        for mapped in sampled.take(MAX_READ_AHEAD) {
            if let Some(file) = self.mapping(mapped).binary() {
                file.read_ahead(own_root());
            }
        }
    }

    fn open(&self, mapped: &Mapped) -> Option<Backing> {
        let path = proc::undeleted(&mapped.region.path);
        let listed = self
            .build_ids
            .get(mapped.region.path.as_os_str().as_bytes());
        let own = Some(&mapped.build_id[..]).filter(|id| !id.is_empty());
        if path == "[vdso]"
            && let Some(vdso) = binary::vdso(mapped.region.range.start)
            && (own.or(listed.copied()))
                .map_or(self.is_same_kernel, |id| id == vdso.layout.build_id)
        {
            return Some(Backing::Binary(vdso));
        }
        if let Some(build_id) = own.or(listed.copied()) {
            let fetched = || {
                self.files
                    .elf(&store().executable(listed?)?.open().path, path)
                    .ok()?
            };
            return self
                .files
                .binary(path, build_id)
                .or_else(|| fetched().filter(|it| it.layout.build_id == build_id))
                .map(Backing::Binary);
        }
        // perf lists only the files that a sample's leaf is in, and none if it is killed.
        let Some(file) = self.files.elf(path, path).ok()? else {
            return Some(Backing::Other);
        };
        let is_same = !mapped.has_inode || file.state.inode == mapped.region.file.inode;
        (is_same && file.state.status_version.0 <= self.recorded).then_some(Backing::Binary(file))
    }
}
