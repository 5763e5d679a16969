//! Reaches files through a process, with no more rights than it has.

use std::io;
use std::os::fd::{AsFd as _, AsRawFd as _, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::{DIRECTORY, ProcessHandle, text_at};
use crate::event::FileId;
use crate::host::access::Access;
use crate::host::open::{Filesystem, Links, OpenError, OpenFile, Reference};
use crate::host::proc;
use crate::host::proxy::Proxy;
use crate::mutex::lock;

impl ProcessHandle {
    /// Tries `find` directly, and then by proxy if the filesystem refuses jitsym.
    fn reach(
        &self,
        find: impl Fn(Access) -> Result<Reference, OpenError>,
    ) -> Result<Reference, OpenError> {
        find(Access::Direct).or_else(|error| match error.is_denial() {
            true => find(self.proxy_access().ok_or(error)?),
            false => Err(error),
        })
    }

    fn proxy_access(&self) -> Option<Access> {
        let view = self.view()?;
        let namespaces = [&view.user_namespace, &view.mount_namespace].map(|namespace| {
            let stat = namespace.as_ref().and_then(|it| rustix::fs::fstat(it).ok());
            stat.map_or(0, |stat| stat.st_ino)
        });
        let user_namespace = view.user_namespace.as_ref().map(OwnedFd::as_fd);
        let proxy = Proxy::of(view.credentials.principal(namespaces), user_namespace).ok()?;
        *lock(&self.proxy) = Some(Arc::clone(&proxy));
        Some(Access::Proxy(proxy))
    }

    /// What a link in its /proc directory leads to, such as `exe`.
    pub(super) fn follow(&self, link: &str) -> Result<Reference, OpenError> {
        let directory = self.directory().ok_or(OpenError::Missing)?;
        self.reach(|access| Reference::through_proc(directory, link, access))
    }

    pub(super) fn find_path(&self, path: &Path, links: Links) -> Result<Reference, OpenError> {
        let view = self.view().ok_or(OpenError::Missing)?;
        self.reach(|access| Reference::in_root(&view.root, path, links, access))
    }

    /// Opens a path as the process would: inside its root, and with its rights.
    pub(crate) fn open_path(&self, path: &Path, links: Links) -> Result<OpenFile, OpenError> {
        let view = self.view().ok_or(OpenError::Missing)?;
        self.open_as_owner(&self.reach(|access| {
            let _assumed = view.credentials.assume();
            Reference::in_root(&view.root, path, links, access)
        })?)
    }

    /// What a path inside its root is now, without opening it.
    pub(crate) fn peek_path(&self, path: &Path) -> Result<Reference, OpenError> {
        self.find_path(path, Links::Refuse)
    }

    pub(super) fn open_as_owner(&self, reference: &Reference) -> Result<OpenFile, OpenError> {
        let view = self.view().ok_or(OpenError::Missing)?;
        let refused = OpenError::NotReadable(view.credentials.uid());
        // Without the right to take on its credentials, the mode is all there is to go by.
        let assumed = view.credentials.assume();
        let is_direct = matches!(reference.access, Access::Direct);
        if is_direct && assumed.is_err() && !view.credentials.mode_allows_reading(&reference.state)
        {
            return Err(refused);
        }
        reference
            .open()
            .map_err(|error| match error.raw_os_error() {
                Some(libc::EACCES) => refused,
                _ => error.into(),
            })
    }

    /// Opens the file behind one of its descriptors, if the process could read that file.
    pub(crate) fn open_descriptor(&self, descriptor: u32) -> Result<OpenFile, OpenError> {
        let directory = self.directory().ok_or(OpenError::Missing)?;
        let reference = self.follow(&format!("fd/{descriptor}"))?;
        self.open_as_owner(&reference).or_else(|refusal| {
            // It may have opened the file for reading before it gave up its rights. The flags, the
            // mount and the inode come from one read, so swapping the descriptor gains nothing.
            let info = text_at(directory, &format!("fdinfo/{descriptor}"));
            let number =
                |key, radix| u64::from_str_radix(proc::values(&info, key).next()?, radix).ok();
            let flags = number("flags", 8).map(|flags| OFlags::from_bits_retain(flags as u32));
            let reads = flags.is_some_and(|flags| !flags.intersects(OFlags::WRONLY | OFlags::PATH));
            let is_it = number("mnt_id", 10).zip(number("ino", 10))
                == Some((reference.state.mount, reference.state.inode));
            if reads && is_it {
                Ok(reference.open()?)
            } else {
                Err(refusal)
            }
        })
    }

    /// Runs `work` as the process's user, with the directory that `path` is inside its root.
    pub(crate) fn act_in<T: Send>(
        &self,
        path: impl AsRef<Path>,
        work: impl FnOnce(&OwnedFd) -> io::Result<T> + Send,
    ) -> io::Result<T> {
        let (view, path) = (self.view().ok_or(io::ErrorKind::NotFound)?, path.as_ref());
        view.credentials.act(|| work(&self.find_directory(path)?))?
    }

    /// A bare reference to the directory that `path` is inside its root.
    pub(crate) fn find_directory(&self, path: &Path) -> io::Result<OwnedFd> {
        let root = &self.view().ok_or(io::ErrorKind::NotFound)?.root;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(rustix::fs::openat2(
            root,
            path,
            DIRECTORY,
            Mode::empty(),
            resolve,
        )?)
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

    /// The id that events give to a file that was opened through this process, and its volume.
    pub(crate) fn file_id(&self, open: &OpenFile) -> io::Result<FileId> {
        let state = open.state()?;
        let plain = FileId {
            major: rustix::fs::major(state.device),
            minor: rustix::fs::minor(state.device),
            inode: state.inode,
            volume: 0,
        };
        if !matches!(open.filesystem, Filesystem::Btrfs | Filesystem::Overlay) {
            return Ok(plain);
        }
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", open.file.as_raw_fd()))?;
        let mounts = self.read("mountinfo").unwrap_or_default();
        let device =
            proc::mount_device(&String::from_utf8_lossy(&mounts), &state.mount.to_string());
        let (major, minor) = device.unwrap_or((plain.major, plain.minor));
        let inode = proc::values(&info, "ino")
            .next()
            .and_then(|inode| inode.parse().ok());
        Ok(FileId {
            major,
            minor,
            inode: inode.unwrap_or(plain.inode),
            volume: state.device,
        })
    }
}
