//! Opens the files that a profile names. The profiled process chose those names, and root may be
//! the reader.

use std::cell::Cell;
use std::fs;
use std::io::{self, Read as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::Access;

use crate::host::open::{OpenError, OpenFile, Reference};
use crate::host::with_timeout;

pub(super) const MAX_SOURCE_SIZE: u64 = 16 << 20;
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
const REST: Duration = Duration::from_secs(60);
const OTHERS_READ: u32 = 0o004;
const OTHERS_ENTER: u32 = 0o001;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it is not on this machine")]
    Missing,
    #[error(transparent)]
    Odd(OpenError),
    #[error("a filesystem is not answering")]
    Stalled,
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

impl From<OpenError> for Refusal {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Missing => Self::Missing,
            OpenError::Other(error) => error.into(),
            odd => Self::Odd(odd),
        }
    }
}

/// The result of `work`, unless a filesystem stalls it. None is then tried for a while, since the
/// live view would wait again at each refresh.
pub(super) fn unless_stalled<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    thread_local!(static STALLED: Cell<Option<Instant>> = const { Cell::new(None) });
    if STALLED.get().is_some_and(|then| then.elapsed() < REST) {
        return Err(Refusal::Stalled);
    }
    with_timeout(OPEN_TIMEOUT, work).unwrap_or_else(|| {
        STALLED.set(Some(Instant::now()));
        Err(Refusal::Stalled)
    })
}

pub(super) struct Found {
    reference: Reference,
    path: PathBuf,
}

impl Found {
    pub(super) fn at(path: &Path) -> Result<Self, Refusal> {
        // Resolving by name keeps the links in /proc from leading into another process's files.
        let reference = Reference::at(&fs::canonicalize(path)?)?;
        let path = reference.path()?;
        Ok(Self { reference, path })
    }

    pub(super) fn open(&self) -> Result<OpenFile, Refusal> {
        Ok(self.reference.open()?)
    }

    /// When it was last written, as a time since 1970.
    pub(super) fn modified(&self) -> Duration {
        let (seconds, nanoseconds) = self.reference.state.version;
        Duration::new(seconds.try_into().unwrap_or(0), nanoseconds)
    }

    /// Its content, if that may be shown to this user.
    pub(super) fn read_source(&self) -> Result<Vec<u8>, Refusal> {
        if rustix::process::geteuid().is_root() {
            self.check_public()?;
        } else {
            // Unlike opening, this ignores any capabilities that jitsym was given.
            rustix::fs::access(&self.path, Access::READ_OK).map_err(io::Error::from)?;
        }
        let size = self.reference.state.size;
        if size > MAX_SOURCE_SIZE {
            return Err(Refusal::TooLarge);
        }
        let mut content = Vec::new();
        self.open()?.file.take(size).read_to_end(&mut content)?;
        Ok(content)
    }

    fn check_public(&self) -> Result<(), Refusal> {
        if self.reference.state.mode & OTHERS_READ == 0 {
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
    use std::fs::File;
    use std::os::unix::fs::PermissionsExt as _;

    use rustix::fs::Mode;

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
        for (odd, kind) in [
            (&*fifo, "a FIFO"),
            (dir.path(), "a directory"),
            (Path::new("/dev/zero"), "a device"),
            (&link, "a kernel interface"),
        ] {
            let refusal = read(odd).unwrap_err();
            assert!(
                matches!(refusal, Refusal::Odd(OpenError::NotRegular(found)) if found == kind),
                "{odd:?}: {refusal}"
            );
        }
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
