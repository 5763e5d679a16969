//! Opens the files that a profile names. The profiled process chose those names, and root may be
//! the reader.

use std::fs::{self, File};
use std::io::{self, Read as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, Mode, OFlags};

use crate::host::open::own_link;

pub(super) const MAX_SOURCE_SIZE: u64 = 16 << 20;
const OTHERS_READ: u32 = 0o004;
const OTHERS_ENTER: u32 = 0o001;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it is not on this machine")]
    Missing,
    #[error("it is not a regular file")]
    NotRegular,
    #[error("it is in /proc or /sys")]
    KernelInterface,
    #[error("it is larger than {} MiB", MAX_SOURCE_SIZE >> 20)]
    TooLarge,
    #[error("{} is closed to other users, and as root jitsym shows only what anyone may read; run annotate as a user who may read it", .0.display())]
    Private(PathBuf),
    #[error(transparent)]
    Other(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
        match error.kind() {
            NotFound | NotADirectory | InvalidFilename | InvalidInput => Self::Missing,
            _ => Self::Other(error),
        }
    }
}

/// A regular file, held in a way that has run no driver and waited for no writer.
pub(super) struct Found {
    reference: File,
    /// With no link in it.
    path: PathBuf,
    pub metadata: fs::Metadata,
}

impl Found {
    pub(super) fn at(path: &Path) -> Result<Self, Refusal> {
        // Resolving by name keeps the links in /proc from leading into another process's files.
        let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let reference = rustix::fs::open(fs::canonicalize(path)?, flags, Mode::empty());
        let reference = File::from(reference.map_err(io::Error::from)?);
        let (path, metadata) = (fs::read_link(own_link(&reference))?, reference.metadata()?);
        let filesystem = rustix::fs::fstatfs(&reference)
            .map_err(io::Error::from)?
            .f_type;
        let is_kernel = [libc::PROC_SUPER_MAGIC, libc::SYSFS_MAGIC].contains(&filesystem);
        if is_kernel || path.starts_with("/proc") || path.starts_with("/sys") {
            return Err(Refusal::KernelInterface);
        }
        if !metadata.is_file() {
            return Err(Refusal::NotRegular);
        }
        Ok(Self {
            reference,
            path,
            metadata,
        })
    }

    pub(super) fn open(&self) -> Result<File, Refusal> {
        // Without NONBLOCK, a lease on the file would make this wait.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let file = rustix::fs::open(own_link(&self.reference), flags, Mode::empty());
        Ok(file.map_err(io::Error::from)?.into())
    }

    /// Its content, if that may be shown to this user.
    pub(super) fn read_source(&self) -> Result<Vec<u8>, Refusal> {
        if rustix::process::geteuid().is_root() {
            self.check_public()?;
        } else {
            // Unlike opening, this ignores any capabilities that jitsym was given.
            rustix::fs::access(&self.path, Access::READ_OK).map_err(io::Error::from)?;
        }
        if self.metadata.len() > MAX_SOURCE_SIZE {
            return Err(Refusal::TooLarge);
        }
        let mut content = Vec::new();
        self.open()?
            .take(self.metadata.len())
            .read_to_end(&mut content)?;
        Ok(content)
    }

    fn check_public(&self) -> Result<(), Refusal> {
        if self.metadata.mode() & OTHERS_READ == 0 {
            return Err(Refusal::Private(self.path.clone()));
        }
        for directory in self.path.ancestors().skip(1) {
            if fs::symlink_metadata(directory)?.mode() & OTHERS_ENTER == 0 {
                return Err(Refusal::Private(directory.into()));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt as _;

    use super::*;

    fn read(path: impl AsRef<Path>) -> Result<Vec<u8>, Refusal> {
        Found::at(path.as_ref())?.read_source()
    }

    fn chmod(path: impl AsRef<Path>, mode: u32) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn only_a_regular_file_of_bounded_size_is_read() {
        let dir = tempfile::tempdir().unwrap();
        let [fifo, link, huge] = ["fifo", "link", "huge"].map(|name| dir.path().join(name));
        chmod(&dir, 0o755);
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, Mode::from(0o666)).unwrap();
        std::os::unix::fs::symlink("/proc/self/status", &link).unwrap();
        File::create(&huge)
            .unwrap()
            .set_len(MAX_SOURCE_SIZE + 1)
            .unwrap();
        chmod(&huge, 0o644);
        for odd in [&fifo, dir.path(), Path::new("/dev/zero")] {
            assert!(matches!(read(odd), Err(Refusal::NotRegular)), "{odd:?}");
        }
        assert!(matches!(read(link), Err(Refusal::KernelInterface)));
        assert!(matches!(read(huge), Err(Refusal::TooLarge)));
        assert!(matches!(read("no\0file"), Err(Refusal::Missing)));
    }

    #[test]
    fn a_file_is_public_only_if_its_directories_are() {
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        let file = dir.path().join("file");
        fs::write(&file, "text").unwrap();
        for (directory_mode, mode, closed) in [
            (0o711, 0o644, None),
            (0o755, 0o640, Some(&*file)),
            (0o750, 0o644, Some(dir.path())),
        ] {
            chmod(&dir, directory_mode);
            chmod(&file, mode);
            let refusal = Found::at(&file).unwrap().check_public().err();
            let expected = closed.map(|path| Refusal::Private(path.canonicalize().unwrap()));
            assert_eq!(format!("{refusal:?}"), format!("{expected:?}"));
        }
    }
}
