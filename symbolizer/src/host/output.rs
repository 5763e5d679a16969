//! Where jitsym's own output goes. Root may be writing in a directory that others can write to.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd as _;
use std::os::unix::fs::{FileTypeExt as _, MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use super::user::{self, InvokingUser};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

pub(crate) enum Destination {
    Stdout(File),
    /// A device, a pipe or an open descriptor, which is written as it is.
    Stream(File),
    /// A regular file or nothing yet, to be replaced by a rename. The path ends in no link.
    File(PathBuf),
}

impl Destination {
    /// Where `path` leads. `-` is standard output.
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        if path == "-" || path == "/dev/stdout" {
            return Ok(Self::Stdout(
                io::stdout().as_fd().try_clone_to_owned()?.into(),
            ));
        }
        let stream = |path| File::options().append(true).open(path).map(Self::Stream);
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let found = match fs::symlink_metadata(&path) {
                Ok(found) if !found.is_file() => found,
                _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                    return Err(io::ErrorKind::IsADirectory.into());
                }
                _ => return Ok(Self::File(path)),
            };
            if rustix::fs::statfs(directory(&path))?.f_type == rustix::fs::PROC_SUPER_MAGIC {
                return stream(path);
            }
            check_not_planted(&path, &found)?;
            if !found.is_symlink() {
                return stream(path);
            }
            path = directory(&path).join(fs::read_link(&path)?);
        }
        Err(rustix::io::Errno::LOOP.into())
    }
}

/// Another user's link could have any file replaced, and their FIFO would hand them the output.
fn check_not_planted(path: &Path, found: &Metadata) -> io::Result<()> {
    let kind = match found.file_type() {
        kind if kind.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        kind if kind.is_char_device() || user::is_trusted(found.uid()) => return Ok(()),
        kind if kind.is_symlink() => "link",
        _ => "special file",
    };
    let is_public = fs::metadata(directory(path))?.mode() & libc::S_IWOTH != 0;
    if !is_public && !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let text = format!("it is a {kind} that belongs to uid {}", found.uid());
    Err(io::Error::new(io::ErrorKind::PermissionDenied, text))
}

pub(crate) fn directory(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| *parent != "")
        .unwrap_or(Path::new("."))
}

/// A new file with mode 0600, for whoever ran sudo. It fails if the path is taken, even by a link.
pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    if let Some(user) = InvokingUser::find() {
        // Some filesystems have no owners, and the file is still of use.
        let _ = std::os::unix::fs::fchown(&file, Some(user.uid), Some(user.gid));
    }
    Ok(file)
}
