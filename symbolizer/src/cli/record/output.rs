//! Where a recording goes. It is checked before the run starts, and replaced only once it has.

use std::fs::File;
use std::io::{self, IsTerminal as _};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use rustix::fs::Access;
use rustix::io::Errno;
use tempfile::NamedTempFile;

use crate::host::output::{Destination, create_private, directory};

pub(super) enum Output {
    Stdout(File),
    /// A device or a pipe, which is written as it is.
    Stream(PathBuf, File),
    /// A new file, with mode 0600, that will take the path's place.
    File(PathBuf, NamedTempFile),
}

impl Output {
    pub(super) fn prepare(path: &Path) -> anyhow::Result<Self> {
        let output = Self::at(path).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::NotFound => "create its directory, or give another file with -o",
                _ => "give a writable file with -o",
            };
            anyhow!("cannot write {}: {error}; {remedy}", path.display())
        })?;
        if output.is_stdout() && io::stdout().is_terminal() {
            bail!("a recording is not text: redirect standard output, or give -o FILE");
        }
        Ok(output)
    }

    fn at(path: &Path) -> io::Result<Self> {
        let path = match Destination::of(path)? {
            Destination::Stdout(file) => return Ok(Self::Stdout(file)),
            Destination::Stream(file) => return Ok(Self::Stream(path.to_owned(), file)),
            Destination::File(path) => path,
        };
        match rustix::fs::access(&path, Access::WRITE_OK) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut builder = tempfile::Builder::new();
        let file = builder
            .prefix(".jitsym")
            .make_in(directory(&path), create_private)?;
        Ok(Self::File(path, file))
    }

    pub(super) fn is_stdout(&self) -> bool {
        matches!(self, Self::Stdout(_))
    }

    pub(super) fn name(&self) -> String {
        match self {
            Self::Stdout(_) => "standard output".to_owned(),
            Self::Stream(path, _) | Self::File(path, _) => path.display().to_string(),
        }
    }

    pub(super) fn begin(self) -> io::Result<File> {
        match self {
            Self::Stdout(file) | Self::Stream(_, file) => Ok(file),
            Self::File(path, file) => Ok(file.persist(path)?),
        }
    }
}
