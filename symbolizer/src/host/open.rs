//! Opens files that another user controls.
//!
//! A file is first taken as a bare reference, which runs no driver and waits for no writer. Only a
//! regular file outside the kernel's own filesystems is then opened for reading.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd as _, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, StatxFlags, StatxTimestamp};
use rustix::process::{Resource, Rlimit};

use super::clock;
use crate::units::Timestamp;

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

impl From<rustix::io::Errno> for OpenError {
    fn from(errno: rustix::io::Errno) -> Self {
        use rustix::io::Errno;
        match errno {
            Errno::NOENT | Errno::SRCH | Errno::NOTDIR => Self::Missing,
            _ => Self::Other(errno.into()),
        }
    }
}

/// Whether a link in a path's last place is followed. None is ever followed out of the root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Links {
    Follow,
    Refuse,
}

/// A regular file that is not yet open for reading.
pub(crate) struct Reference {
    descriptor: OwnedFd,
    pub stat: Stat,
    is_remote: bool,
}

impl Reference {
    /// What a link in a /proc directory leads to, such as `fd/3`.
    pub(super) fn through_proc(directory: impl AsFd, link: &str) -> Result<Self, OpenError> {
        Self::check(rustix::fs::openat(
            directory,
            link,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    /// What is at one of jitsym's own paths, unless that is a link.
    pub(crate) fn at(path: &Path) -> Result<Self, OpenError> {
        let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        Self::check(rustix::fs::open(path, flags, Mode::empty())?)
    }

    /// Where it is now, with no link on the way.
    pub(crate) fn path(&self) -> io::Result<PathBuf> {
        std::fs::read_link(own_link(&self.descriptor))
    }

    pub(super) fn in_root(root: impl AsFd, path: &Path, links: Links) -> Result<Self, OpenError> {
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, links == Links::Refuse);
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Self::check(rustix::fs::openat2(
            root,
            path,
            flags,
            Mode::empty(),
            resolve,
        )?)
    }

    fn check(descriptor: OwnedFd) -> Result<Self, OpenError> {
        let stat = rustix::fs::fstat(&descriptor)?;
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => {
                let filesystem = rustix::fs::fstatfs(&descriptor)?.f_type;
                if !KERNEL_FILESYSTEMS.contains(&filesystem) {
                    return Ok(Self {
                        descriptor,
                        stat,
                        is_remote: REMOTE_FILESYSTEMS.contains(&filesystem),
                    });
                }
                "a kernel interface"
            }
            FileType::Symlink => "a symbolic link",
            FileType::Fifo => "a FIFO",
            FileType::Directory => "a directory",
            FileType::Socket => "a socket",
            _ => "a device",
        };
        Err(OpenError::NotRegular(kind))
    }

    pub(super) fn mount_id(&self) -> rustix::io::Result<u64> {
        Ok(rustix::fs::statx(
            &self.descriptor,
            "",
            AtFlags::EMPTY_PATH,
            StatxFlags::MNT_ID,
        )?
        .stx_mnt_id)
    }

    /// Opens it with this thread's current rights.
    pub(crate) fn open(&self) -> rustix::io::Result<OpenFile> {
        let link = own_link(&self.descriptor);
        // Without NONBLOCK, a lease on the file would make this wait.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(rustix::fs::open(&link, flags, Mode::empty())?);
        let path = std::fs::read_link(&link).unwrap_or_default();
        Ok(OpenFile {
            file,
            path: super::proc::undeleted(&path).to_owned(),
            owner: self.stat.st_uid,
            is_remote: self.is_remote,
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

/// A path that leads to an open file, even one that has been unlinked.
pub(crate) fn own_link(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

#[derive(Debug)]
pub(crate) struct OpenFile {
    pub file: File,
    /// Within its mount namespace.
    pub path: PathBuf,
    pub owner: u32,
    /// Only a thread that serves one fork group of processes may read such a file.
    pub is_remote: bool,
}

/// A file's size and times. The times lag by up to [`clock::file_time_lag`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct FileState {
    pub size: u64,
    /// Changes whenever the content does. Unlike `modified`, it can be compared exactly.
    pub version: (i64, u32),
    pub modified: Timestamp,
    /// When its content, name or owner last changed.
    pub changed: Timestamp,
    pub created: Option<Timestamp>,
    pub is_linked: bool,
}

impl FileState {
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        let found = rustix::fs::statx(
            file,
            "",
            AtFlags::EMPTY_PATH,
            StatxFlags::BASIC_STATS | StatxFlags::BTIME,
        )?;
        let time = |time: StatxTimestamp| clock::from_unix(time.tv_sec, time.tv_nsec);
        let has_birth =
            found.stx_mask & StatxFlags::BTIME.bits() != 0 && found.stx_btime.tv_sec != 0;
        Ok(Self {
            size: found.stx_size,
            version: (found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec),
            modified: time(found.stx_mtime),
            changed: time(found.stx_ctime),
            created: has_birth.then(|| time(found.stx_btime)),
            is_linked: found.stx_nlink > 0,
        })
    }
}
