//! Reports the waits that still go on. The kernel samples a wait when it ends, and some never do.
//!
//! Once a second, an iterator lists the threads that have been off the CPU for long. A thread is read the
//! first time that it is listed in a wait. After that, it is only said to be unchanged.

use std::io::Read as _;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context as _;
use aya::maps::{Array, HashMap, MapData};

use super::capturers::Capturers;
use super::error::{Attempt as _, ProbeError};
use super::programs::Programs;
use super::wakeup::Wakeup;
use super::{Config, abi, decode, sampling};
use crate::event::{Event, EventKind, Stage};
use crate::host::with_timeout;
use crate::mutex::lock;
use crate::units::{Pid, Timestamp};

const LIST_EVERY: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_WAITING_EVENTS: usize = 4096;
const WAKE_EVERY: usize = 64;

// SAFETY: it is `repr(C)`, and holds only integers with no padding.
unsafe impl aya::Pod for abi::Wait {}

/// The handle of the thread that does this.
pub(super) struct Blocked {
    pub events: Receiver<Event>,
    /// Dropping it asks for the last listing.
    running: Option<mpsc::Sender<()>>,
    forgets: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

struct Lister {
    programs: Weak<Mutex<Programs>>,
    capturers: Arc<Capturers>,
    waits: HashMap<MapData, u64, abi::Wait>,
    reads_memory: bool,
    stack_bytes: u32,
    /// By key: when the wait began in which the thread was read, and with which request.
    known: foldhash::HashMap<u64, (u64, u32)>,
}

impl Blocked {
    /// Finds the threads that are waiting already, and returns an event for each.
    pub(super) fn start(
        config: &Config,
        programs: &Arc<Mutex<Programs>>,
        capturers: Arc<Capturers>,
        wakeup: Wakeup,
    ) -> Result<(Self, Vec<Event>), ProbeError> {
        let mut locked = lock(programs);
        let mut lists_all: Array<_, u32> = locked.take_map("LISTS_ALL")?;
        let mut lister = Lister {
            programs: Arc::downgrade(programs),
            capturers,
            waits: locked.take_map("WAITS")?,
            reads_memory: config.captures,
            stack_bytes: config.stack_bytes,
            known: Default::default(),
        };
        drop(locked);
        let mut found = Vec::new();
        let listed = lister.list(|event| found.push(event));
        listed.to("list the threads that are waiting")?;
        let (sender, events): (SyncSender<Event>, _) = mpsc::sync_channel(MAX_WAITING_EVENTS);
        let ((running, stopped), forgets) = (mpsc::channel(), Arc::<AtomicBool>::default());
        let must_forget = Arc::clone(&forgets);
        let work = move || {
            let mut is_last = false;
            while !is_last {
                is_last = stopped.recv_timeout(LIST_EVERY) != Err(RecvTimeoutError::Timeout);
                if must_forget.swap(false, Ordering::Relaxed) {
                    lister.known.clear();
                }
                let (mut sent, all) = (0, lists_all.set(0, u32::from(is_last), 0));
                let listed = lister.list(|event| {
                    sent += usize::from(sender.send(event).is_ok());
                    (sent % WAKE_EVERY == 0).then(|| wakeup.wake());
                });
                if let Err(error) = listed.and(all.map_err(Into::into)) {
                    log::debug!("cannot list the threads that are waiting: {error:#}");
                }
                (sent > 0).then(|| wakeup.wake());
            }
        };
        let thread = std::thread::Builder::new().name("jitsym-waits".into());
        let blocked = Self {
            events,
            running: Some(running),
            forgets,
            thread: thread.spawn(work).to("start a thread")?,
        };
        Ok((blocked, found))
    }

    /// Has every thread read again, since some of what was read has been dropped.
    pub(super) fn forget(&self) {
        self.forgets.store(true, Ordering::Relaxed);
    }

    /// Has every open wait reported, however short. Says whether that is done.
    pub(super) fn finish(&mut self) -> bool {
        self.running = None;
        self.thread.is_finished()
    }
}

impl Lister {
    fn list(&mut self, mut report: impl FnMut(Event)) -> anyhow::Result<()> {
        let programs = self.programs.upgrade().context("the run is over")?;
        let mut listing = lock(&programs).list_blocked()?;
        drop(programs);
        let mut bytes = Vec::new();
        // The kernel asks for another try after a million tasks with nothing to say.
        while let Err(error) = listing.read_to_end(&mut bytes) {
            anyhow::ensure!(error.kind() == std::io::ErrorKind::WouldBlock, error);
        }
        let (before, mut rest) = (std::mem::take(&mut self.known), &bytes[..]);
        while let Some((blocked, record)) = decode::blocked(&mut rest) {
            let earlier = before.get(&blocked.thread.key).copied();
            self.event(&blocked, record, earlier).map(&mut report);
        }
        Ok(())
    }

    fn event(
        &mut self,
        blocked: &abi::BlockedThread,
        record: &[u8],
        earlier: Option<(u64, u32)>,
    ) -> Option<Event> {
        let (key, abi::Sample { header, began, .. }) = (blocked.thread.key, blocked.sample);
        if began == 0 {
            return Some(Event {
                time: Timestamp(header.time),
                kind: EventKind::Found(decode::task(header.task)),
            });
        }
        let request = self.capturers.request_of(Pid(header.task.pid));
        let now = (began, request.as_ref().map_or(0, |(_, it)| it.serial));
        let (stage, pieces) = match earlier == Some(now) {
            true => (
                Stage::Unchanged,
                vec![record[size_of::<abi::Thread>()..].into()],
            ),
            false => (Stage::Read, self.read(record, request, Pid(header.tid))),
        };
        // If it has run meanwhile, then what was read may be torn, and the kernel has sampled the wait.
        if stage == Stage::Read && self.waits.get(&key, 0).ok()?.began != began {
            return None;
        }
        self.known.insert(key, now);
        let mut ahead = decode::Pieces::default();
        let mut event = pieces
            .iter()
            .find_map(|it| decode::event(it, &mut ahead, 0))?;
        if let EventKind::Sample(_, sample) = &mut event.kind {
            sample.long_wait.iter_mut().for_each(|it| it.stage = stage);
        }
        Some(event)
    }

    fn read(
        &self,
        record: &[u8],
        request: Option<(String, abi::CaptureRequest)>,
        tid: Pid,
    ) -> Vec<Vec<u8>> {
        let (start, stack_bytes) = (record.to_vec(), self.stack_bytes);
        let read = move || {
            let request = request.as_ref().map(|(name, it)| (name.as_str(), *it));
            sampling::complete(&start, request, Some(tid), stack_bytes)
        };
        let pieces = self.reads_memory.then(|| with_timeout(READ_TIMEOUT, read));
        pieces
            .flatten()
            .unwrap_or_else(|| sampling::complete(record, None, None, stack_bytes))
    }
}
