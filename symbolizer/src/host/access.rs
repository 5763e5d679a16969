//! The few calls by which jitsym reaches another user's file, made by itself or by a proxy.

use std::io;
use std::os::fd::{AsFd, AsRawFd as _, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use serde::{Deserialize, Serialize};

use super::file_state::FileState;

/// Whether a link in a path's last place is followed. None is ever followed out of the root.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Links {
    Follow,
    Refuse,
}

#[derive(Clone, Debug)]
pub(super) enum Access {
    Direct,
    Proxy(Arc<super::proxy::Proxy>),
}

/// A path that leads to an open file, even one that has been unlinked.
pub(crate) fn own_link(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

impl Access {
    /// A bare reference to what is at `path` inside `root`.
    pub(super) fn resolve(
        &self,
        root: BorrowedFd<'_>,
        path: &Path,
        links: Links,
    ) -> io::Result<OwnedFd> {
        if let Self::Proxy(proxy) = self {
            return proxy.resolve(root, path, links);
        }
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, links == Links::Refuse);
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(rustix::fs::openat2(
            root,
            path,
            flags,
            Mode::empty(),
            resolve,
        )?)
    }

    pub(super) fn state(&self, file: BorrowedFd<'_>) -> io::Result<FileState> {
        match self {
            Self::Direct => FileState::of(file),
            Self::Proxy(proxy) => proxy.state(file),
        }
    }

    /// Opens a bare reference for reading.
    pub(super) fn open(&self, reference: BorrowedFd<'_>) -> io::Result<OwnedFd> {
        if let Self::Proxy(proxy) = self {
            return proxy.open(reference);
        }
        // Without NONBLOCK, a lease on the file would make this wait.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        Ok(rustix::fs::open(
            own_link(&reference),
            flags,
            Mode::empty(),
        )?)
    }

    pub(super) fn read_at(
        &self,
        file: BorrowedFd<'_>,
        buffer: &mut [u8],
        offset: u64,
    ) -> io::Result<usize> {
        match self {
            Self::Direct => Ok(rustix::io::retry_on_intr(|| {
                rustix::io::pread(file, &mut *buffer, offset)
            })?),
            Self::Proxy(proxy) => proxy.read_at(file, buffer, offset),
        }
    }
}
