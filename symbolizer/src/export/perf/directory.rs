//! A directory that appears whole or not at all, and takes the place of nothing but an export.

use std::fs::{self, File, Permissions};
use std::io::{self, Read as _, Write as _};
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use rustix::fs::{CWD, RenameFlags};
use tempfile::TempDir;

use super::{DATA_FILE, interrupt};
use crate::perf_data::Files;

/// Lists an export's files, which tells it from a directory that `perf inject` has filled.
const MANIFEST: &str = ".jitsym-export";
/// Takes the place of the size, in the manifest's line for a directory.
const NO_SIZE: &str = "-";

const COPY_STEP: u64 = 64 << 20;

pub(crate) struct Directory {
    /// Absolute, and free of links.
    target: PathBuf,
    staging: TempDir,
    manifest: String,
    subdirectories: HashSet<String>,
    _signals: interrupt::Guard,
}

impl Directory {
    /// Fails if an export could not take this path.
    pub(crate) fn check(path: &Path) -> io::Result<()> {
        check_replaceable(&resolve(path)?, None)
    }

    pub(super) fn stage(path: &Path) -> io::Result<Self> {
        let (target, signals) = (resolve(path)?, interrupt::Guard::new());
        let mut builder = tempfile::Builder::new();
        // It holds code from other processes' memory, and kernel addresses.
        builder
            .prefix(".jitsym-")
            .permissions(Permissions::from_mode(0o700));
        let beside = target.parent().filter(|parent| can_swap(&target, parent));
        let staging = match beside.map(|parent| builder.tempdir_in(parent)) {
            Some(Ok(staging)) => staging,
            Some(Err(error)) if !target.is_dir() => return Err(error.kind().into()),
            _ => builder.tempdir_in(&target)?,
        };
        Ok(Self {
            target,
            staging,
            manifest: String::new(),
            subdirectories: HashSet::default(),
            _signals: signals,
        })
    }

    /// What perf should call a file of the finished directory.
    pub(super) fn final_path(&self, name: &str) -> Vec<u8> {
        let path = self.target.join(name);
        match path.as_os_str().as_bytes().strip_prefix(b"/tmp/perf-") {
            // perf takes anything that starts like this for a perf map.
            Some(rest) => [b"/tmp/./perf-", rest].concat(),
            None => path.as_os_str().as_bytes().to_vec(),
        }
    }

    fn list(&mut self, size: impl ToString, name: &str) {
        self.manifest.extend([&size.to_string(), " ", name, "\n"]);
    }

    /// Makes the directories that `name` is in.
    fn prepare(&mut self, name: &str) -> io::Result<PathBuf> {
        interrupt::check()?;
        for (end, _) in name.match_indices('/') {
            let parent = &name[..end];
            if !self.subdirectories.contains(parent) {
                fs::create_dir(self.staging.path().join(parent))?;
                self.subdirectories.insert(parent.to_owned());
                self.list(NO_SIZE, parent);
            }
        }
        Ok(self.staging.path().join(name))
    }

    pub(super) fn create(&mut self, name: &str) -> io::Result<File> {
        File::create_new(self.prepare(name)?)
    }

    pub(super) fn put(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.list(bytes.len(), name);
        self.create(name)?.write_all(bytes)
    }

    pub(super) fn copy(&mut self, name: &str, source: &File) -> io::Result<()> {
        let (mut out, mut size) = (self.create(name)?, 0);
        while let length @ 1.. = io::copy(&mut source.take(COPY_STEP), &mut out)? {
            size += length;
            interrupt::check()?;
        }
        self.list(size, name);
        Ok(())
    }

    /// Enters a file in the build-id cache, through which perf finds it wherever the directory is.
    pub(super) fn cache(&mut self, name: &str, build_id: &[u8]) -> io::Result<()> {
        let Some(entry) = Files::cache_entry(build_id) else {
            return Ok(());
        };
        // perf annotate passes over an entry that is not a symbolic link.
        let relative = "../".repeat(entry.matches('/').count()) + name;
        match std::os::unix::fs::symlink(&relative, self.prepare(&entry)?) {
            Ok(()) => self.list(relative.len(), &entry),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(_) => self.copy(&entry, &File::open(self.staging.path().join(name))?)?,
        }
        Ok(())
    }

    pub(super) fn commit(mut self) -> io::Result<()> {
        if let Ok(data) = fs::metadata(self.staging.path().join(DATA_FILE)) {
            self.list(data.len(), DATA_FILE);
        }
        self.create(MANIFEST)?.write_all(self.manifest.as_bytes())?;
        let (staging, target) = (self.staging.path(), &self.target);
        check_replaceable(target, Some(staging))?;
        if staging.parent() == Some(target) {
            return move_contents(staging, target);
        }
        let Ok(old) = fs::metadata(target) else {
            return fs::rename(staging, target).map(|()| self.staging.disable_cleanup(true));
        };
        fs::set_permissions(staging, old.permissions())?;
        // What was there is then removed with the staging directory.
        match rustix::fs::renameat_with(CWD, staging, CWD, target, RenameFlags::EXCHANGE) {
            Ok(()) => Ok(()),
            Err(_) => move_contents(staging, target),
        }
    }
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let path = std::path::absolute(path)?;
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(error)?;
        Ok(parent.canonicalize()?.join(name))
    })
}

/// A mount point cannot be replaced, and a shell would be left behind in its working directory.
fn can_swap(target: &Path, parent: &Path) -> bool {
    let device = |path| fs::metadata(path).map(|metadata| metadata.dev()).ok();
    device(target).is_none_or(|own| Some(own) == device(parent))
        && !std::env::current_dir().is_ok_and(|current| current == target)
}

/// Fails unless `target` is absent, or has only what an export put there.
fn check_replaceable(target: &Path, staging: Option<&Path>) -> io::Result<()> {
    match fs::symlink_metadata(target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(metadata) if !metadata.is_dir() => {
            return Err(io::Error::other("it is not a directory"));
        }
        outcome => outcome?,
    };
    let manifest = Some(target.join(MANIFEST)).filter(|manifest| manifest.is_file());
    let text = manifest
        .as_ref()
        .map(fs::read_to_string)
        .and_then(Result::ok)
        .unwrap_or_default();
    let listed: HashSet<_> = text.lines().collect();
    let mut unread = vec![target.to_owned()];
    while let Some(directory) = unread.pop() {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let (path, metadata) = (entry.path(), entry.metadata()?);
            if [staging, manifest.as_deref()].contains(&Some(&path)) {
                continue;
            }
            let name = path.strip_prefix(target).unwrap_or(&path).display();
            let size = if metadata.is_dir() {
                NO_SIZE.into()
            } else {
                metadata.len().to_string()
            };
            if !listed.contains(format!("{size} {name}").as_str()) {
                return Err(io::Error::other(format!(
                    "it holds other files, such as {name}"
                )));
            }
            unread.extend(metadata.is_dir().then_some(path));
        }
    }
    Ok(())
}

/// Does without a swap. perf.data goes first and comes last, so it is there only with all it needs.
fn move_contents(staging: &Path, target: &Path) -> io::Result<()> {
    let names = |directory: &Path| {
        let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort_by_key(|name| (name == DATA_FILE, name != MANIFEST));
        io::Result::Ok(names)
    };
    for old in names(target)?.iter().rev().map(|name| target.join(name)) {
        match old.is_dir() {
            true if old == staging => {}
            true => fs::remove_dir_all(old)?,
            false => fs::remove_file(old)?,
        }
    }
    names(staging)?
        .iter()
        .try_for_each(|name| fs::rename(staging.join(name), target.join(name)))
}
