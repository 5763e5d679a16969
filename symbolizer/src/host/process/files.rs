//! Reaches files through a process, with no more rights than it has.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::{DIRECTORY, ProcessHandle, text_at};
use crate::event::{FileId, Region};
use crate::host::open::{Links, OpenError, OpenFile, Reference};
use crate::host::proc;

/// On btrfs and overlayfs, `stat` gives another device than the kernel's own.
const OWN_DEVICE_FILESYSTEMS: [i64; 2] = [0x9123_683e, 0x794c_7630];

impl ProcessHandle {
    /// Opens a path as the process would: inside its root, and with its rights.
    pub(crate) fn open_path(&self, path: &Path, links: Links) -> Result<OpenFile, OpenError> {
        let view = self.view().ok_or(OpenError::Missing)?;
        let reference = {
            let _assumed = view.credentials.assume();
            Reference::in_root(&view.root, path, links)
        };
        self.open_as_owner(&reference?)
    }

    /// What a path inside its root is now, without opening it.
    pub(crate) fn peek_path(&self, path: &Path) -> Result<Reference, OpenError> {
        Reference::in_root(
            &self.view().ok_or(OpenError::Missing)?.root,
            path,
            Links::Refuse,
        )
    }

    fn open_as_owner(&self, reference: &Reference) -> Result<OpenFile, OpenError> {
        let view = self.view().ok_or(OpenError::Missing)?;
        let refused = OpenError::NotReadable(view.credentials.uid());
        // Without the right to take on its credentials, the mode is all there is to go by.
        let assumed = view.credentials.assume();
        if assumed.is_err() && !view.credentials.mode_allows_reading(&reference.stat) {
            return Err(refused);
        }
        reference.open().map_err(|errno| {
            if errno == rustix::io::Errno::ACCESS {
                refused
            } else {
                errno.into()
            }
        })
    }

    /// Opens the file behind one of its descriptors, if the process could read that file.
    pub(crate) fn open_descriptor(&self, descriptor: u32) -> Result<OpenFile, OpenError> {
        let directory = self.directory().ok_or(OpenError::Missing)?;
        let reference = Reference::through_proc(directory, &format!("fd/{descriptor}"))?;
        self.open_as_owner(&reference).or_else(|refusal| {
            // It may have opened the file for reading before it gave up its rights. The flags, the
            // mount and the inode come from one read, so swapping the descriptor gains nothing.
            let info = text_at(directory, &format!("fdinfo/{descriptor}"));
            let number =
                |key, radix| u64::from_str_radix(proc::values(&info, key).next()?, radix).ok();
            let flags = number("flags", 8).map(|flags| OFlags::from_bits_retain(flags as u32));
            let reads = flags.is_some_and(|flags| !flags.intersects(OFlags::WRONLY | OFlags::PATH));
            let is_it = number("mnt_id", 10).zip(number("ino", 10))
                == Some((reference.mount_id()?, reference.stat.st_ino));
            if reads && is_it {
                Ok(reference.open()?)
            } else {
                Err(refusal)
            }
        })
    }

    /// Opens a file that it has mapped, and so can read, even one that is deleted or replaced.
    pub(crate) fn open_mapped(&self, region: &Region) -> Result<OpenFile, OpenError> {
        let is_it = |reference: &Reference| reference.stat.st_ino == region.file.inode;
        let links = [
            format!(
                "map_files/{:x}-{:x}",
                region.range.start.0, region.range.end.0
            ),
            "exe".to_owned(),
        ];
        let mut mapped = links
            .iter()
            .filter_map(|link| Reference::through_proc(self.directory()?, link).ok());
        if let Some(reference) = mapped.find(is_it) {
            return Ok(reference.open()?);
        }
        let view = self.view().ok_or(OpenError::Missing)?;
        let by_path =
            Reference::in_root(&view.root, proc::undeleted(&region.path), Links::Follow).ok();
        self.open_as_owner(&by_path.filter(is_it).ok_or(OpenError::Missing)?)
    }

    /// Runs `work` as the process's user, with the directory that `path` is inside its root.
    pub(crate) fn act_in<T: Send>(
        &self,
        path: &str,
        work: impl FnOnce(&OwnedFd) -> io::Result<T> + Send,
    ) -> io::Result<T> {
        let view = self.view().ok_or(io::ErrorKind::NotFound)?;
        view.credentials.act(|| {
            let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
            let directory =
                rustix::fs::openat2(&view.root, path, DIRECTORY, Mode::empty(), resolve);
            work(&directory?)
        })?
    }

    /// Checks that a file is its user's or root's.
    pub(crate) fn check_owner(&self, owner: u32) -> Result<(), OpenError> {
        let view = self.view().ok_or(OpenError::Missing)?;
        let user = view.credentials.uid();
        if view.credentials.trusts(owner) {
            Ok(())
        } else {
            Err(OpenError::ForeignOwner { owner, user })
        }
    }

    /// The id that events give to a file that was opened through this process.
    pub(crate) fn file_id(&self, file: &File) -> io::Result<FileId> {
        let stat = rustix::fs::fstat(file)?;
        let plain = FileId {
            major: rustix::fs::major(stat.st_dev),
            minor: rustix::fs::minor(stat.st_dev),
            inode: stat.st_ino,
        };
        if !OWN_DEVICE_FILESYSTEMS.contains(&rustix::fs::fstatfs(file)?.f_type) {
            return Ok(plain);
        }
        let info = std::fs::read_to_string(format!(
            "/proc/self/fdinfo/{}",
            std::os::fd::AsRawFd::as_raw_fd(file)
        ))?;
        let mounts =
            String::from_utf8_lossy(&self.read("mountinfo").unwrap_or_default()).into_owned();
        let device = proc::values(&info, "mnt_id")
            .next()
            .and_then(|id| proc::mount_device(&mounts, id));
        let inode = proc::values(&info, "ino")
            .next()
            .and_then(|inode| inode.parse().ok());
        Ok(device
            .zip(inode)
            .map_or(plain, |((major, minor), inode)| FileId {
                major,
                minor,
                inode,
            }))
    }
}
