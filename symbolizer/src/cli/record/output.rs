//! Where a recording goes. It is checked before the run starts, and replaced only once it has.

use std::fs::File;
use std::io::{self, IsTerminal as _};
use std::os::fd::AsFd as _;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use rustix::fs::Access;
use rustix::io::Errno;
use tempfile::NamedTempFile;

use crate::agent::Target;
use crate::agent::sink::{Files, Policy};
use crate::host::output::{Destination, create_private, directory};
use crate::profile::Run;

pub(in crate::cli) enum Output {
    Stdout(File),
    /// A device or a pipe, which is written as it is.
    Stream(PathBuf, File),
    /// A new file, with mode 0600, that will take the path's place.
    File(PathBuf, NamedTempFile),
    /// Files that are named for the path.
    Series(PathBuf, Policy),
}

impl Output {
    /// If the recording takes standard output, a command that is the `target` gets standard error for it.
    pub(in crate::cli) fn prepare(
        path: &Path,
        policy: Option<Policy>,
        target: &mut Target,
    ) -> anyhow::Result<Self> {
        let output = Self::at(path).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::NotFound => "create its directory, or give another file with -o",
                _ => "give a writable file with -o",
            };
            anyhow!("cannot write {}: {error}; {remedy}", path.display())
        })?;
        if let Self::Stdout(_) = output {
            if io::stdout().is_terminal() {
                bail!("a recording is not text: redirect standard output, or give -o FILE");
            }
            if let Target::Command(launch) = target {
                launch.stdout = Some(io::stderr().as_fd().try_clone_to_owned()?.into());
            }
        }
        match (output, policy) {
            (output, None) => Ok(output),
            (Self::File(path, _), Some(policy)) => Ok(Self::Series(path, policy)),
            (output, Some(_)) => bail!(
                "{} cannot be split into files: give -o a file's name",
                output.name()
            ),
        }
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

    pub(in crate::cli) fn name(&self) -> String {
        match self {
            Self::Stdout(_) => "standard output".to_owned(),
            Self::Stream(path, _) | Self::File(path, _) | Self::Series(path, _) => {
                path.display().to_string()
            }
        }
    }

    pub(in crate::cli) fn begin(self, run: &Run) -> io::Result<Files> {
        match self {
            Self::Stdout(file) | Self::Stream(_, file) => Files::one(file, run),
            Self::File(path, file) => Files::one(file.persist(path)?, run),
            Self::Series(path, policy) => Files::series(&path, policy, run),
        }
    }
}
