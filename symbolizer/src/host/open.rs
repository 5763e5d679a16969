//! Opens files that another user controls.
//!
//! A file is first taken as a bare reference, which runs no driver and waits for no writer. Only a
//! regular file outside the kernel's own filesystems is then opened for reading.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, SeekFrom};
use rustix::process::{Resource, Rlimit};

use super::access::Access;
pub(crate) use super::access::{Links, own_link};
pub(crate) use super::file_state::FileState;

const BTRFS: i64 = 0x9123_683e;
const OVERLAYFS: i64 = 0x794c_7630;
/// proc, sysfs, debugfs, tracefs, securityfs, cgroup, cgroup2, bpf, configfs, efivarfs and pstore:
/// reading there can block, or change things.
const KERNEL_FILESYSTEMS: [i64; 11] = [
    0x9fa0,
    0x6265_6572,
    0x6462_6720,
    0x7472_6163,
    0x7363_6673,
    0x27_e0eb,
    0x6367_7270,
    0xcafe_4a11,
    0x6265_6570,
    0xde5e_81e4,
    0x6165_676c,
];
/// FUSE, NFS, SMB, CIFS, SMB2, Ceph, 9p, AFS and Lustre: a read there can take any time.
const REMOTE_FILESYSTEMS: [i64; 9] = [
    0x6573_5546,
    0x6969,
    0x517b,
    0xff53_4d42,
    0xfe53_4d42,
    0xc3_6400,
    0x102_1997,
    0x5346_414f,
    0xbd0_0bd0,
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error("it is not there")]
    Missing,
    #[error("it is {0}, not a regular file")]
    NotRegular(&'static str),
    #[error("the process's own user, uid {0}, may not read it")]
    NotReadable(u32),
    #[error("it belongs to uid {owner}, but the process runs as uid {user}")]
    ForeignOwner { owner: u32, user: u32 },
    #[error(transparent)]
    Other(io::Error),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ESRCH | libc::ENOTDIR) => Self::Missing,
            _ => Self::Other(error),
        }
    }
}

impl OpenError {
    pub(super) fn is_denial(&self) -> bool {
        matches!(self, Self::Other(error) if error.raw_os_error() == Some(libc::EACCES))
    }
}

/// What must be known of a file's filesystem.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Filesystem {
    #[default]
    Plain,
    /// Its subvolumes share one device in events and in /proc, and each numbers its own inodes.
    Btrfs,
    /// Events, /proc and `statx` may each give another inode number for one file.
    Overlay,
    /// A read can take any time, and its times come from another clock.
    Remote,
}

/// A regular file that is not yet open for reading.
pub(crate) struct Reference {
    descriptor: OwnedFd,
    pub state: FileState,
    pub(super) filesystem: Filesystem,
    pub(super) access: Access,
}

impl Reference {
    /// What a link in a /proc directory leads to, such as `fd/3`.
    pub(super) fn through_proc(
        directory: impl AsFd,
        link: &str,
        access: Access,
    ) -> Result<Self, OpenError> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let descriptor = rustix::fs::openat(directory, link, flags, Mode::empty());
        Self::check(descriptor.map_err(io::Error::from)?, access)
    }

    /// What is at one of jitsym's own paths, unless that is a link.
    pub(crate) fn at(path: &Path) -> Result<Self, OpenError> {
        let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let descriptor = rustix::fs::open(path, flags, Mode::empty());
        Self::check(descriptor.map_err(io::Error::from)?, Access::Direct)
    }

    /// Where it is now, with no link on the way.
    pub(crate) fn path(&self) -> io::Result<PathBuf> {
        std::fs::read_link(own_link(&self.descriptor))
    }

    pub(super) fn in_root(
        root: impl AsFd,
        path: &Path,
        links: Links,
        access: Access,
    ) -> Result<Self, OpenError> {
        Self::check(access.resolve(root.as_fd(), path, links)?, access)
    }

    fn check(descriptor: OwnedFd, access: Access) -> Result<Self, OpenError> {
        let state = access.state(descriptor.as_fd())?;
        let kind = match FileType::from_raw_mode(state.mode) {
            FileType::RegularFile => return Self::check_filesystem(descriptor, state, access),
            FileType::Symlink => "a symbolic link",
            FileType::Fifo => "a FIFO",
            FileType::Directory => "a directory",
            FileType::Socket => "a socket",
            _ => "a device",
        };
        Err(OpenError::NotRegular(kind))
    }

    fn check_filesystem(
        descriptor: OwnedFd,
        state: FileState,
        access: Access,
    ) -> Result<Self, OpenError> {
        let filesystem = match rustix::fs::fstatfs(&descriptor)
            .map_err(io::Error::from)?
            .f_type
        {
            magic if KERNEL_FILESYSTEMS.contains(&magic) => {
                return Err(OpenError::NotRegular("a kernel interface"));
            }
            magic if REMOTE_FILESYSTEMS.contains(&magic) => Filesystem::Remote,
            BTRFS => Filesystem::Btrfs,
            OVERLAYFS => Filesystem::Overlay,
            _ => Filesystem::Plain,
        };
        Ok(Self {
            descriptor,
            state,
            filesystem,
            access,
        })
    }

    /// Opens it with this thread's current rights.
    pub(crate) fn open(&self) -> io::Result<OpenFile> {
        Ok(OpenFile {
            file: self.access.open(self.descriptor.as_fd())?.into(),
            path: super::proc::undeleted(&self.path().unwrap_or_default()).to_owned(),
            owner: self.state.owner,
            filesystem: self.filesystem,
            access: self.access.clone(),
        })
    }
}

/// Each profiled process and binary takes descriptors. Returns the limit as it was.
pub(crate) fn raise_open_files_limit() -> Rlimit {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
    limit
}

/// Bytes that can be read at any offset.
pub(crate) trait ReadAt {
    /// It returns how many there were, which is 0 at the end.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let length @ 1.. = self.read_at(buffer, offset)? else {
                return Err(io::ErrorKind::UnexpectedEof.into());
            };
            (buffer, offset) = (&mut buffer[length..], offset + length as u64);
        }
        Ok(())
    }
}

impl ReadAt for &[u8] {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

/// Streams a file from an offset on.
pub(crate) struct Cursor<'a>(pub &'a dyn ReadAt, pub u64);

impl io::Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read_at(buffer, self.1)?;
        self.1 += length as u64;
        Ok(length)
    }
}

#[derive(Debug)]
pub(crate) struct OpenFile {
    /// Only [`Self::state`] and [`ReadAt`] work on a file that a proxy has opened.
    pub file: File,
    /// Within its mount namespace.
    pub path: PathBuf,
    pub owner: u32,
    pub filesystem: Filesystem,
    access: Access,
}

impl OpenFile {
    /// A file that jitsym has made itself.
    pub(crate) fn own(file: File, path: impl Into<PathBuf>) -> Self {
        Self {
            file,
            path: path.into(),
            owner: 0,
            filesystem: Filesystem::Plain,
            access: Access::Direct,
        }
    }

    /// The symbolizer serves every process, so it must not read such a file.
    pub(crate) fn is_remote(&self) -> bool {
        self.filesystem == Filesystem::Remote
    }

    pub(crate) fn is_proxied(&self) -> bool {
        matches!(self.access, Access::Proxy(..))
    }

    pub(crate) fn state(&self) -> io::Result<FileState> {
        self.access.state(self.file.as_fd())
    }

    /// Where the hole at `offset` ends, if anything follows it.
    pub(crate) fn next_data(&self, offset: u64) -> Option<u64> {
        match rustix::fs::seek(&self.file, SeekFrom::Data(offset)) {
            Err(_) if self.is_proxied() => Some(offset),
            found => found.ok(),
        }
    }
}

impl ReadAt for OpenFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.access.read_at(self.file.as_fd(), buffer, offset)
    }
}
