//! Where jitsym's own output goes. Root may be writing in a directory that others can write to.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::AsFd as _;
use std::os::unix::fs::{
    FileTypeExt as _, MetadataExt as _, OpenOptionsExt as _, PermissionsExt as _,
};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::open::own_link;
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

/// Puts what `stream` writes at `path`, whole or not at all.
pub(crate) fn replace(path: &Path, stream: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let fill = |file: &File| {
        if let Ok(old) = fs::metadata(path) {
            file.set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
        }
        stream(file)?;
        // Some filesystems report a full disk only now.
        file.sync_data()
    };
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(".jitsym-")
        .permissions(Permissions::from_mode(0o666));
    // A file with no name leaves nothing behind if jitsym is killed. Not every filesystem has them.
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let nameless = rustix::fs::open(directory(path), flags, Mode::from(0o666)).map(File::from);
    let temporary = match nameless {
        Ok(file) if Path::new("/proc/self/fd").exists() => {
            fill(&file)?;
            let link = own_link(&file);
            let name = |name: &Path| {
                Ok(rustix::fs::linkat(
                    CWD,
                    &link,
                    CWD,
                    name,
                    AtFlags::SYMLINK_FOLLOW,
                )?)
            };
            builder.make_in(directory(path), name)?.into_temp_path()
        }
        Err(
            error @ (rustix::io::Errno::NOENT
            | rustix::io::Errno::ACCESS
            | rustix::io::Errno::ROFS
            | rustix::io::Errno::NOTDIR),
        ) => return Err(error.into()),
        _ => {
            let file = builder.tempfile_in(directory(path))?;
            fill(file.as_file())?;
            file.into_temp_path()
        }
    };
    Ok(temporary.persist(path)?)
}
