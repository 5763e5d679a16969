//! Finds the separate file that holds a binary's symbols and debug info.

use std::ffi::OsStr;
use std::io::Read as _;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use object::Endian as _;

use crate::binary::elf::{Elf, Part};
use crate::host::ProcessHandle;
use crate::host::open::Links;
use crate::index::BinaryFile;
use crate::symbolize::memory::Memory;
use crate::text::{hex, until_nul};

const DEBUG_ROOT: &str = "/usr/lib/debug";
const SEARCH_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LINK_BYTES: u64 = 512;
const MAX_CHECKSUMMED_BYTES: u64 = 2 << 30;

static JITSYM: LazyLock<Option<ProcessHandle>> = LazyLock::new(ProcessHandle::own);

/// What a binary says of its debug file.
struct Wanted {
    build_id: Vec<u8>,
    /// A file name and a checksum.
    link: Option<(PathBuf, u32)>,
    /// Where the binary is. The kernel and /proc disagree for a process in a chroot.
    directories: Vec<PathBuf>,
    owner: u32,
}

/// Looks in the root of the process that maps `binary` at `path`, and then in jitsym's own.
pub(super) fn find(binary: &Elf, path: &Path, process: &mut Memory) -> Option<Elf> {
    let paths = [path, &binary.file.open.path].map(Path::parent);
    let mut directories: Vec<_> = paths.into_iter().flatten().map(Path::to_owned).collect();
    directories.dedup();
    let wanted = Wanted {
        build_id: binary.build_id.clone(),
        link: link(binary),
        directories,
        owner: binary.file.open.owner,
    };
    if wanted.by_build_id().is_none() && wanted.link.is_none() {
        return None;
    }
    process.visit(SEARCH_TIMEOUT, move |process| {
        let mut paths = wanted.by_build_id().into_iter().chain(wanted.by_link());
        paths
            .find_map(|path| wanted.open(process, &path))
            .or_else(|| {
                let own = wanted.open(JITSYM.as_ref()?, &wanted.by_build_id()?)?;
                let is_public = own.file.open.file.metadata().ok()?.mode() & libc::S_IROTH != 0;
                is_public.then_some(own)
            })
    })
}

fn link(binary: &Elf) -> Option<(PathBuf, u32)> {
    let section = binary.section(".gnu_debuglink")?;
    let bytes = binary.read(section.bytes.clone(), MAX_LINK_BYTES)?;
    let (name, checksum) = bytes.split_last_chunk()?;
    let name = until_nul(name);
    let checksum = binary.endian.read_u32(*checksum);
    (!name.contains(&b'/')).then(|| (OsStr::from_bytes(name).into(), checksum))
}

impl Wanted {
    fn by_build_id(&self) -> Option<PathBuf> {
        let (first, rest) = self.build_id.split_first()?;
        let rest = hex(rest);
        Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into())
    }

    fn by_link(&self) -> Vec<PathBuf> {
        let Some((name, _)) = &self.link else {
            return Vec::new();
        };
        let places = self.directories.iter().flat_map(|directory| {
            let relative = directory.strip_prefix("/").unwrap_or(directory);
            let mirrored = Path::new(DEBUG_ROOT).join(relative);
            [directory.clone(), directory.join(".debug"), mirrored]
        });
        places.map(|place| place.join(name)).collect()
    }

    fn open(&self, process: &ProcessHandle, path: &Path) -> Option<Elf> {
        let open = process.open_path(path, Links::Follow).ok()?;
        // Its names serve every process that maps the binary, so not just anyone may supply them.
        if open.is_remote || ![0, self.owner].contains(&open.owner) {
            return None;
        }
        let found = Elf::open(Arc::new(BinaryFile::new(open)?));
        let is_it = match self.build_id[..] {
            [] => checksum(&found.file)? == self.link.as_ref()?.1,
            _ => found.build_id == self.build_id,
        };
        // A link may bear the name of the stripped binary itself.
        (is_it && (found.has_symbols() || found.has_lines())).then_some(found)
    }
}

fn checksum(file: &BinaryFile) -> Option<u32> {
    let size = Some(file.stamp.0).filter(|&size| size <= MAX_CHECKSUMMED_BYTES)?;
    let (mut content, mut buffer) = (Part(file, 0..size), vec![0; 1 << 16]);
    let mut hasher = crc32fast::Hasher::new();
    loop {
        match content.read(&mut buffer).ok()? {
            0 => return Some(hasher.finalize()),
            length => hasher.update(&buffer[..length]),
        }
    }
}
