//! Finds, opens and tails the files of profiled processes.
//!
//! All of that can block on a process's filesystem or memory. So each fork group has a mailbox, served
//! by a pool thread while it has jobs, and a slow fork group holds up no other.

mod decoder;
mod fork_group;
mod job;
mod mappings;
mod marks;
mod moved_text;
#[cfg(feature = "internals")]
pub(crate) mod offline;
mod pending;
mod record_clock;
mod shared;
mod stdio;
mod tail;
mod watched_process;
mod watches;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use tokio::task::JoinSet;

use self::fork_group::ForkGroup;
pub(crate) use self::job::{Job, Progress};
pub(crate) use self::shared::{Ask, Settings};
use self::shared::{Outbox, Shared};
pub(crate) use self::watches::{Watch, Watches};
use crate::mutex::lock;
use crate::symbolize::Senders;
use crate::units::{ForkGroupId, Timestamp, Window};

/// A worker that is this far behind gets no more writes, and reads the file instead.
const MAX_WAITING_JOBS: usize = 50_000;
const MAX_WAITING_BYTES: u64 = 16 << 20;
/// How many threads one dispatch sets to work. If they all get stuck, the next brings as many more.
const MAX_NEW_WORKERS: usize = 16;

#[derive(Default)]
struct Inbox {
    jobs: Vec<Job>,
    payload_bytes: u64,
    /// When the writes that were left out happened.
    dropped: Option<Window>,
    /// Taken by the thread that serves the mailbox.
    fork_group: Option<Box<ForkGroup>>,
    is_served: bool,
}

impl Inbox {
    fn push(&mut self, mut job: Job) {
        let is_full = self.jobs.len() >= MAX_WAITING_JOBS;
        match &mut job {
            Job::Write(_, _, time, _) | Job::ForeignWrite(_, time, _) if is_full => {
                self.dropped.get_or_insert(Window::at(*time)).latest = *time;
                return;
            }
            Job::Pointers(..) | Job::Mapped { .. } if is_full => return,
            Job::Write(.., write) => {
                write
                    .payload
                    .take_if(|_| self.payload_bytes >= MAX_WAITING_BYTES);
                self.payload_bytes += write.payload.as_ref().map_or(0, |_| write.length);
            }
            _ => self.own_up(),
        }
        self.jobs.push(job);
    }

    fn own_up(&mut self) {
        self.jobs.extend(self.dropped.take().map(Job::Lost));
    }
}

struct Mailbox(Mutex<Inbox>, ForkGroupId);

impl Mailbox {
    fn serve(&self, shared: &Shared) {
        let mut fork_group = lock(&self.0).fork_group.take().unwrap_or_default();
        loop {
            let mut inbox = lock(&self.0);
            inbox.own_up();
            if inbox.jobs.is_empty() {
                (inbox.fork_group, inbox.is_served) = (Some(fork_group), false);
                return;
            }
            let jobs = std::mem::take(&mut inbox.jobs);
            inbox.payload_bytes = 0;
            drop(inbox);
            let out = &mut Outbox::new(shared, self.1);
            if catch_unwind(AssertUnwindSafe(|| fork_group.run(jobs, out))).is_err() {
                fork_group.give_up(out);
            }
        }
    }
}

#[derive(Default)]
struct Queue {
    /// Those that have jobs and no thread yet.
    mailboxes: VecDeque<Arc<Mailbox>>,
    /// How many workers have been asked for and have yet to start.
    coming: usize,
}

pub(crate) struct JitFiles {
    shared: Arc<Shared>,
    mailboxes: HashMap<ForkGroupId, Arc<Mailbox>>,
    queue: Arc<Mutex<Queue>>,
    workers: JoinSet<()>,
}

impl JitFiles {
    pub(crate) fn new(settings: Settings, senders: Senders) -> Self {
        Self {
            shared: Arc::new(Shared::new(settings, senders)),
            mailboxes: HashMap::default(),
            queue: Arc::default(),
            workers: JoinSet::new(),
        }
    }

    pub(crate) fn started(&self) -> Timestamp {
        self.shared.settings.started
    }

    /// Hands jobs to their fork groups' workers. It must be called inside a tokio runtime.
    pub(crate) fn dispatch(&mut self, jobs: Vec<(ForkGroupId, Job)>) {
        let mut idle = Vec::new();
        for (fork_group, job) in jobs {
            let mailbox = self.mailboxes.entry(fork_group);
            let mailbox =
                mailbox.or_insert_with(|| Arc::new(Mailbox(Mutex::default(), fork_group)));
            let mut inbox = lock(&mailbox.0);
            inbox.push(job);
            if !std::mem::replace(&mut inbox.is_served, true) {
                idle.push(Arc::clone(mailbox));
            }
        }
        let wanted = {
            let mut queue = lock(&self.queue);
            queue.mailboxes.extend(idle);
            let wanted = queue.mailboxes.len().min(MAX_NEW_WORKERS);
            let more = wanted.saturating_sub(queue.coming);
            queue.coming += more;
            more
        };
        for _ in 0..wanted {
            let (shared, queue) = (Arc::clone(&self.shared), Arc::clone(&self.queue));
            self.workers.spawn_blocking(move || {
                lock(&queue).coming -= 1;
                let mailboxes = std::iter::from_fn(|| lock(&queue).mailboxes.pop_front());
                mailboxes.for_each(|mailbox| mailbox.serve(&shared));
            });
        }
        while self.workers.try_join_next().is_some() {}
    }

    /// The fork group's last job has been dispatched.
    pub(crate) fn retire(&mut self, fork_group: ForkGroupId) {
        self.mailboxes.remove(&fork_group);
    }

    /// Bytes of existing files that are still to be read.
    pub(crate) fn backlog_bytes(&self) -> u64 {
        self.shared.backlog_bytes.load(Ordering::Relaxed)
    }

    /// Whether there is work that no event will prompt.
    pub(crate) fn needs_ticks(&self) -> bool {
        self.backlog_bytes() > 0 || self.shared.has_unreported_changes.load(Ordering::Relaxed)
    }

    /// Waits until every job is done.
    pub(crate) async fn settle(&mut self) {
        while self.workers.join_next().await.is_some() {}
    }
}

impl Drop for JitFiles {
    fn drop(&mut self) {
        self.shared.is_abandoned.store(true, Ordering::Relaxed);
        self.workers.detach_all();
        self.shared.dotnet_requests.end();
    }
}
