//! Finds the separate files that hold a binary's symbols and debug info.

use std::ffi::{OsStr, OsString};
use std::io::Read as _;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use object::Endian as _;

use super::debuginfod::{self, Artifact};
use super::file::BinaryFile;
use super::store::Store;
use super::worker::Wanted;
use crate::host::ProcessHandle;
use crate::host::open::{Cursor, Links, OpenFile};
use crate::text::{hex, until_nul};

const DEBUG_ROOT: &str = "/usr/lib/debug";
const MAX_LINK_BYTES: u64 = 512;
const MAX_CHECKSUMMED_BYTES: u64 = 2 << 30;

/// Opens a path as whoever runs the binary would.
pub(crate) type Root = Arc<dyn Fn(&Path) -> Option<OpenFile> + Send + Sync>;

pub(crate) fn root_of(process: Arc<ProcessHandle>) -> Root {
    Arc::new(move |path| process.open_path(path, Links::Follow).ok())
}

/// jitsym's own files, with its own rights.
pub(crate) fn own_root() -> &'static Root {
    static ROOT: LazyLock<Root> = LazyLock::new(|| match ProcessHandle::own() {
        Some(own) => root_of(Arc::new(own)),
        None => Arc::new(|_| None),
    });
    &ROOT
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{}.debug", hex(rest)).into())
}

impl Store {
    /// The debug file with this build id among jitsym's own files, or in debuginfod's cache.
    fn own_debug_file(&'static self, build_id: &[u8]) -> Option<Arc<BinaryFile>> {
        // Its names go to whoever reads the profile, so it must be no secret.
        let is_public = |file: &Arc<BinaryFile>| file.state.mode & libc::S_IROTH != 0;
        let installed = self
            .with_build_id(&by_build_id(build_id)?, build_id)
            .filter(is_public);
        installed.or_else(|| {
            self.with_build_id(
                &debuginfod::cached(build_id, Artifact::DebugInfo)?,
                build_id,
            )
        })
    }

    fn with_build_id(&'static self, path: &Path, build_id: &[u8]) -> Option<Arc<BinaryFile>> {
        let file = self.open(own_root()(path)?).ok()??;
        (file.layout.build_id == build_id).then_some(file)
    }

    /// The debug file of a binary that is not at hand. It waits for debuginfod, where that is set up.
    pub(crate) fn debug_file(&'static self, build_id: &[u8]) -> Option<Arc<BinaryFile>> {
        self.own_debug_file(build_id).or_else(|| {
            debuginfod::Request::new(build_id, Artifact::DebugInfo)?
                .fetch(self)
                .then(|| self.own_debug_file(build_id))?
        })
    }

    /// The binary itself, from debuginfod's cache or its servers.
    pub(crate) fn executable(&'static self, build_id: &[u8]) -> Option<Arc<BinaryFile>> {
        let cached = || {
            self.with_build_id(
                &debuginfod::cached(build_id, Artifact::Executable)?,
                build_id,
            )
        };
        cached().or_else(|| {
            debuginfod::Request::new(build_id, Artifact::Executable)?
                .fetch(self)
                .then(cached)?
        })
    }
}

impl BinaryFile {
    /// Whether a debug file for it is at hand.
    pub(crate) fn has_debug_file(&self, root: &Root) -> bool {
        find(self, root, &Wanted::DebugFile).is_some()
    }
}

/// Looks in `root`, and then among jitsym's own files. The worker checks that split DWARF fits.
pub(super) fn find(binary: &BinaryFile, root: &Root, wanted: &Wanted) -> Option<Arc<BinaryFile>> {
    let search = Search { binary, root };
    match wanted {
        Wanted::DebugFile => search.debug_file(),
        Wanted::Supplement { path, build_id } => search.supplement(path.as_ref(), build_id),
        Wanted::Package => search.paths().find_map(|path| {
            let mut package = OsString::from(path);
            package.push(".dwp");
            search.open(package.as_ref())
        }),
        Wanted::SplitUnit(path) => {
            let beside = || search.beside(Path::new(path).file_name()?.as_ref()).next();
            search.open(path.as_ref()).or_else(beside)
        }
    }
}

struct Search<'a> {
    binary: &'a BinaryFile,
    root: &'a Root,
}

impl Search<'_> {
    fn open(&self, path: &Path) -> Option<Arc<BinaryFile>> {
        let (open, own) = ((self.root)(path)?, self.binary.open());
        // Its names serve every process that maps the binary, so not just anyone may supply them.
        let is_trusted =
            [0, own.owner].contains(&open.owner) && (!open.is_remote() || own.is_remote());
        is_trusted.then(|| self.binary.store.open(open).ok()?)?
    }

    /// Where the binary may be in the root. For a process in a chroot, that is an end of its path.
    fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let parts: Vec<_> = self.binary.open().path.iter().skip(1).collect();
        (0..parts.len())
            .map(move |skipped| [OsStr::new("/")].iter().chain(&parts[skipped..]).collect())
    }

    fn beside(&self, name: &Path) -> impl Iterator<Item = Arc<BinaryFile>> {
        self.paths()
            .filter_map(move |path| self.open(&path.with_file_name(name)))
    }

    fn debug_file(&self) -> Option<Arc<BinaryFile>> {
        let (build_id, link) = (&self.binary.layout.build_id, self.link());
        let linked = link.iter().flat_map(|(name, _)| {
            self.paths().flat_map(move |path| {
                let relative = path.strip_prefix("/").unwrap_or(&path);
                let mirrored = Path::new(DEBUG_ROOT).join(relative).with_file_name(name);
                [
                    path.with_file_name(name),
                    path.with_file_name(".debug").join(name),
                    mirrored,
                ]
            })
        });
        let is_it = |found: &Arc<BinaryFile>| {
            // A link may bear the name of the stripped binary itself.
            (found.layout.has_symbols() || found.layout.has_dwarf())
                && found.fingerprint != self.binary.fingerprint
                && match build_id[..] {
                    [] => link
                        .as_ref()
                        .is_some_and(|link| checksum(found) == Some(link.1)),
                    _ => found.layout.build_id == *build_id,
                }
        };
        let paths = by_build_id(build_id).into_iter().chain(linked);
        let found = paths.filter_map(|path| self.open(&path)).find(is_it);
        found.or_else(|| self.binary.store.own_debug_file(build_id).filter(is_it))
    }

    /// The file name and the checksum in `.gnu_debuglink`.
    fn link(&self) -> Option<(PathBuf, u32)> {
        let bytes = self
            .binary
            .elf()
            .read_section(".gnu_debuglink", MAX_LINK_BYTES)?;
        let (name, checksum) = bytes.split_last_chunk()?;
        let (name, checksum) = (
            until_nul(name),
            self.binary.layout.endian.read_u32(*checksum),
        );
        (!name.contains(&b'/')).then(|| (OsStr::from_bytes(name).into(), checksum))
    }

    /// The file into which dwz has moved what several binaries share. A relative path starts from the
    /// file that has the link, which is the binary or its debug file.
    fn supplement(&self, path: &Path, build_id: &[u8]) -> Option<Arc<BinaryFile>> {
        let in_packages = path
            .file_name()
            .map(|name| Path::new(DEBUG_ROOT).join(".dwz").join(name));
        let from_debug_file = self
            .debug_file()
            .map(|it| it.open().path.with_file_name(path));
        let others = [by_build_id(build_id), from_debug_file, in_packages]
            .into_iter()
            .flatten();
        let mut candidates = self
            .beside(path)
            .chain(others.filter_map(|path| self.open(&path)));
        // DWARF 5's form has a checksum in place of a build id, and the worker compares that.
        let found =
            candidates.find(|found| build_id.is_empty() || found.layout.build_id == build_id);
        found.or_else(|| self.binary.store.own_debug_file(build_id))
    }
}

fn checksum(file: &BinaryFile) -> Option<u32> {
    let size = Some(file.layout.size).filter(|&size| size <= MAX_CHECKSUMMED_BYTES)?;
    let (mut content, mut buffer) = (Cursor(file.open(), 0).take(size), vec![0; 1 << 16]);
    let mut hasher = crc32fast::Hasher::new();
    loop {
        match content.read(&mut buffer).ok()? {
            0 => return Some(hasher.finalize()),
            length => hasher.update(&buffer[..length]),
        }
    }
}
