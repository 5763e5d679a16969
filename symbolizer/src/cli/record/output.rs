//! Where a recording goes. It is checked before the run starts, and replaced only once it has.

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal as _};
use std::os::fd::AsFd as _;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use tempfile::NamedTempFile;

use crate::agent::InvokingUser;

pub(super) enum Output {
    Stdout(File),
    /// A device or a pipe, which is written as it is.
    Stream(PathBuf, File),
    /// A new file, with mode 0600, that will take the path's place.
    File(PathBuf, NamedTempFile),
}

impl Output {
    pub(super) fn prepare(path: &Path) -> anyhow::Result<Self> {
        if path == Path::new("-") {
            if io::stdout().is_terminal() {
                bail!("a recording is not text: redirect standard output, or give -o FILE");
            }
            return Ok(Self::Stdout(
                io::stdout().as_fd().try_clone_to_owned()?.into(),
            ));
        }
        Self::at(path).with_context(|| {
            format!(
                "cannot write {}; give a writable file with -o",
                path.display()
            )
        })
    }

    fn at(path: &Path) -> io::Result<Self> {
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Ok(Self::Stream(
                path.to_owned(),
                OpenOptions::new().write(true).open(path)?,
            ));
        }
        if path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        // Opening a link first lets the kernel refuse one that another user has planted.
        let path = match OpenOptions::new().write(true).open(path) {
            Ok(_) if path.is_symlink() => path.canonicalize()?,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => path.to_owned(),
        };
        let directory = path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        // tempfile would put its own file's name in the message.
        let file = tempfile::Builder::new()
            .prefix(".jitsym")
            .tempfile_in(directory)
            .map_err(|error| io::Error::from(error.kind()))?;
        hand_over(file.as_file());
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

/// A new file with mode 0600. It fails if the path is taken, even by a link.
pub(super) fn create(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    let file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    hand_over(&file);
    Ok(file)
}

/// Gives a file to whoever ran sudo.
fn hand_over(file: &File) {
    if let Some(user) = InvokingUser::find() {
        // Some filesystems have no owners, and the recording is still of use.
        let _ = std::os::unix::fs::fchown(file, Some(user.uid), Some(user.gid));
    }
}
