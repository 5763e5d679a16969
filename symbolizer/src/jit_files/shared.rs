//! What all the fork groups' workers have in common, and the way that their findings leave.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tokio::sync::Semaphore;

use super::watches::Watches;
use crate::event::ProgramKey;
use crate::index::Announcement;
use crate::profile::Notice;
use crate::runtimes::DotnetRequests;
use crate::symbolize::Update;
use crate::symbolize::{Batch, Sampler, Sender, Senders};
use crate::units::{ForkGroupId, Pid, ProcessId, Timestamp};

/// So many announcements make a batch large.
const LARGE: usize = 1024;
/// How many large batches may wait for the symbolizer. A flood then slows its own worker and no other.
const LARGE_IN_FLIGHT: usize = 4;

/// The runtimes that may be asked to write their maps, which changes their processes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ask {
    pub jvm: bool,
    pub dotnet: bool,
}

pub(crate) struct Settings {
    /// When events began.
    pub started: Timestamp,
    /// Tells the time. Tests give one that they set themselves.
    pub clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    /// Whether other processes' memory may be read.
    pub read_memory: bool,
    pub ask: Ask,
    /// Makes a process's samples carry the words at the given addresses.
    pub watch_pointers: Box<dyn Fn(Pid, [u64; 2]) + Send + Sync>,
    pub sampler: Sampler,
    /// Has the kernel report each further exec of a program at once.
    pub mark_runtime: Box<dyn Fn(ProgramKey) + Send + Sync>,
    /// For the hooks that report writes only to files that are watched.
    pub watches: Option<Arc<Watches>>,
}

impl Settings {
    /// For events that no kernel is sending.
    #[cfg(any(test, feature = "internals"))]
    pub(crate) fn for_replay(started: Timestamp) -> Self {
        Self {
            started,
            clock: Box::new(crate::host::clock::now),
            read_memory: true,
            ask: Ask::default(),
            watch_pointers: Box::new(|_, _| {}),
            sampler: Arc::new(|_, _| Ok(())),
            mark_runtime: Box::new(drop),
            watches: None,
        }
    }
}

pub(super) struct Shared {
    pub settings: Settings,
    pub backlog_bytes: AtomicU64,
    /// Nobody waits for the rest.
    pub is_abandoned: AtomicBool,
    /// Some file has changed with no event, as by a rename, and may again.
    pub has_unreported_changes: AtomicBool,
    /// The user has been told that jitsym may not look at some process.
    pub has_met_closed_process: AtomicBool,
    pub dotnet_requests: DotnetRequests,
    senders: Senders,
    room: Arc<Semaphore>,
}

impl Shared {
    pub(super) fn new(settings: Settings, senders: Senders) -> Self {
        Self {
            settings,
            backlog_bytes: AtomicU64::new(0),
            is_abandoned: AtomicBool::new(false),
            has_unreported_changes: AtomicBool::new(false),
            has_met_closed_process: AtomicBool::new(false),
            dotnet_requests: DotnetRequests::default(),
            senders,
            room: Arc::new(Semaphore::new(LARGE_IN_FLIGHT)),
        }
    }
}

/// One worker's findings, sent in order when it is dropped or has many.
pub(super) struct Outbox<'a> {
    pub shared: &'a Shared,
    sender: &'a Sender,
    updates: Vec<Update>,
    announcements: Vec<Announcement>,
    announced: usize,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(shared: &'a Shared, fork_group: ForkGroupId) -> Self {
        Self {
            shared,
            sender: shared.senders.of(fork_group),
            updates: Vec::new(),
            announcements: Vec::new(),
            announced: 0,
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        (self.shared.settings.clock)()
    }

    pub(super) fn announce(&mut self, announcement: Announcement) {
        self.announcements.push(announcement);
        self.announced += 1;
        if self.announced >= 4 * LARGE {
            self.send();
        }
    }

    pub(super) fn push(&mut self, update: Update) {
        self.close_announcements();
        self.updates.push(update);
    }

    pub(super) fn warn(&mut self, process: ProcessId, text: String) {
        self.push(Update::Notice(Notice {
            process: Some(process),
            text,
        }));
    }

    fn close_announcements(&mut self) {
        if !self.announcements.is_empty() {
            self.updates
                .push(Update::Announced(std::mem::take(&mut self.announcements)));
        }
    }

    pub(super) fn send(&mut self) {
        self.close_announcements();
        if self.updates.is_empty() {
            return;
        }
        let runtime = tokio::runtime::Handle::try_current()
            .ok()
            .filter(|_| self.announced >= LARGE);
        let permit = runtime.and_then(|runtime| {
            runtime
                .block_on(Arc::clone(&self.shared.room).acquire_owned())
                .ok()
        });
        self.announced = 0;
        self.sender.send(Batch {
            updates: std::mem::take(&mut self.updates),
            is_last: false,
            _permits: permit.map(|it| Arc::new([Some(it), None])),
        });
    }
}

impl Drop for Outbox<'_> {
    fn drop(&mut self) {
        self.send();
    }
}
