//! What `statx` says of a file.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, StatxFlags, StatxTimestamp};
use serde::{Deserialize, Serialize};

use super::clock;
use crate::units::Timestamp;

/// Its times lag by up to [`clock::file_time_lag`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FileState {
    /// Unlike the device in events and in /proc, this tells btrfs subvolumes and overlay layers apart.
    pub device: u64,
    pub inode: u64,
    pub mount: u64,
    pub owner: u32,
    pub group: u32,
    pub mode: u32,
    pub size: u64,
    /// Changes whenever the content does. Unlike `modified`, it can be compared exactly.
    pub version: (i64, u32),
    /// The same for `changed`. No program can set it back.
    pub status_version: (i64, u32),
    pub modified: Timestamp,
    /// When its content, name or owner last changed.
    pub changed: Timestamp,
    pub created: Option<Timestamp>,
    /// How many names it has. None, once it is deleted.
    pub links: u32,
}

impl FileState {
    pub(crate) fn of(file: impl AsFd) -> io::Result<Self> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        let found = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, wanted)?;
        let time = |time: StatxTimestamp| clock::from_unix(time.tv_sec, time.tv_nsec);
        let has_birth =
            found.stx_mask & StatxFlags::BTIME.bits() != 0 && found.stx_btime.tv_sec != 0;
        Ok(Self {
            device: rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor),
            inode: found.stx_ino,
            mount: found.stx_mnt_id,
            owner: found.stx_uid,
            group: found.stx_gid,
            mode: found.stx_mode.into(),
            size: found.stx_size,
            version: (found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec),
            status_version: (found.stx_ctime.tv_sec, found.stx_ctime.tv_nsec),
            modified: time(found.stx_mtime),
            changed: time(found.stx_ctime),
            created: has_birth.then(|| time(found.stx_btime)),
            links: found.stx_nlink,
        })
    }
}
