//! The inotify watches that make the kernel run the `fsnotify` hook. Their own events are never read.
//!
//! A watch on a process's /tmp reports its perf map from the first write. Any other JIT file is watched once
//! it has been found.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::host::clock;
use crate::host::open::own_link;
use crate::mutex::lock;
use crate::units::Timestamp;

pub(crate) struct Watches {
    inotify: OwnedFd,
    /// By number: since when it has been there, and how many hold it.
    held: Mutex<HashMap<i32, (Timestamp, usize)>>,
}

/// A file or a directory is watched until the last of these for it is dropped.
pub(crate) struct Watch {
    watches: Arc<Watches>,
    number: i32,
    pub since: Timestamp,
}

impl Watches {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC)?,
            held: Mutex::default(),
        }))
    }

    pub(crate) fn add(self: &Arc<Self>, file: &impl AsFd) -> io::Result<Watch> {
        // It may block on the file's filesystem, so no lock is held.
        let add = || inotify::add_watch(&self.inotify, own_link(file), WatchFlags::MODIFY);
        loop {
            let watch = self.hold(add()?);
            // Its last holder may have removed it in between.
            if add()? == watch.number {
                return Ok(watch);
            }
        }
    }

    fn hold(self: &Arc<Self>, number: i32) -> Watch {
        let mut held = lock(&self.held);
        let (since, holders) = held.entry(number).or_insert((clock::now(), 0));
        *holders += 1;
        Watch {
            watches: Arc::clone(self),
            number,
            since: *since,
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut held = lock(&self.watches.held);
        if let Some((_, holders)) = held.get_mut(&self.number) {
            *holders -= 1;
            if *holders == 0 {
                held.remove(&self.number);
                let _ = inotify::remove_watch(&self.watches.inotify, self.number);
            }
        }
    }
}
