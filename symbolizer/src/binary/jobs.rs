//! Runs whatever may wait for a file on threads of its own, and tells the asker when it is done.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

use crate::mutex::lock;
use crate::profile::Reason;

/// Each file on a stalled mount can hold a few, and the other files still need theirs.
const MAX_THREADS: usize = 8192;
const THREAD_LIFE: Duration = Duration::from_millis(300);
/// How long a command that is not live waits for one job. Workers and downloads have limits of
/// their own, so only a filesystem that never answers gets this far.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// So many workers start at a time. One that takes longer than its turn no longer counts, so slow
/// binaries cannot keep the others waiting.
const WORKERS_AT_ONCE: usize = 4;
const TURN: Duration = Duration::from_millis(250);

/// Why a question has no answer.
#[derive(Clone, Debug)]
pub(crate) enum Miss {
    /// Ask again when this is done.
    Pending(Pending),
    Failed(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobKind {
    Read,
    /// It may take minutes, so no sample waits for it.
    Download,
    /// The pause before another try. Nothing waits for it.
    Pause,
}

#[derive(Debug)]
struct Progress {
    started: Instant,
    kind: JobKind,
    is_done: AtomicBool,
    waiters: Mutex<Vec<Thread>>,
}

/// A job that has been started.
#[derive(Clone, Debug)]
pub(crate) struct Pending(Arc<Progress>);

impl PartialEq for Pending {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Pending {
    pub(crate) fn is_done(&self) -> bool {
        self.0.is_done.load(Ordering::Acquire)
    }

    pub(crate) fn age(&self) -> Duration {
        self.0.started.elapsed()
    }

    pub(crate) fn kind(&self) -> JobKind {
        self.0.kind
    }

    /// Has this thread unparked when the job is done, or at once if it is.
    pub(crate) fn wake_when_done(&self) {
        let (mut waiters, this) = (lock(&self.0.waiters), thread::current());
        if self.is_done() {
            this.unpark();
        } else if waiters.iter().all(|other| other.id() != this.id()) {
            waiters.push(this);
        }
    }

    /// Waits for it, and says whether it is done. It is not if its filesystem has stalled.
    pub(crate) fn wait(&self) -> bool {
        self.wake_when_done();
        while !self.is_done() && (self.kind() == JobKind::Download || self.age() < STALL_TIMEOUT) {
            thread::park_timeout(Duration::from_secs(1));
        }
        self.is_done()
    }
}

/// Ends a job, even one that panics.
struct Finish(Pending);

impl Drop for Finish {
    fn drop(&mut self) {
        let mut waiters = lock(&self.0.0.waiters);
        self.0.0.is_done.store(true, Ordering::Release);
        waiters.drain(..).for_each(|waiter| waiter.unpark());
    }
}

/// Asks until there is an answer. It is for commands that have nothing else to do meanwhile.
pub(crate) fn wait_for<T>(mut ask: impl FnMut() -> Result<T, Miss>) -> Result<T, Reason> {
    loop {
        match ask() {
            Ok(answer) => return Ok(answer),
            Err(Miss::Failed(reason)) => return Err(reason),
            Err(Miss::Pending(pending)) if pending.wait() => {}
            Err(Miss::Pending(_)) => return Err(Reason::NotReadYet),
        }
    }
}

#[derive(Default)]
pub(super) struct Jobs {
    /// Only its pool of blocking threads is used.
    pool: OnceLock<Runtime>,
    /// When each worker that still counts was started.
    turns: Mutex<Vec<Instant>>,
    turn_ended: Condvar,
}

impl Jobs {
    pub(super) fn start(&self, work: impl FnOnce() + Send + 'static) -> Pending {
        self.start_as(JobKind::Read, work)
    }

    pub(super) fn start_as(&self, kind: JobKind, work: impl FnOnce() + Send + 'static) -> Pending {
        let pending = Pending(Arc::new(Progress {
            started: Instant::now(),
            kind,
            is_done: AtomicBool::new(false),
            waiters: Mutex::default(),
        }));
        let pool = self.pool.get_or_init(|| {
            let mut pool = Builder::new_current_thread();
            let pool = pool
                .thread_name("jitsym-binaries")
                .max_blocking_threads(MAX_THREADS)
                .thread_keep_alive(THREAD_LIFE);
            pool.build()
                .expect("a runtime with no drivers makes no system call")
        });
        let finish = Finish(pending.clone());
        pool.spawn_blocking(move || {
            work();
            drop(finish);
        });
        pending
    }

    /// Runs `work`, which starts a worker, when it is its turn.
    pub(super) fn in_turn<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut turns = lock(&self.turns);
        loop {
            turns.retain(|started| started.elapsed() < TURN);
            if turns.len() < WORKERS_AT_ONCE {
                break;
            }
            let waited = self.turn_ended.wait_timeout(turns, TURN / 4);
            turns = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        let started = Instant::now();
        turns.push(started);
        drop(turns);
        let result = work();
        lock(&self.turns).retain(|&other| other != started);
        self.turn_ended.notify_one();
        result
    }
}
