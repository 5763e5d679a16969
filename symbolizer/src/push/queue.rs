//! The requests that wait for the backend, and the thread that sends them.
//!
//! They go one at a time, oldest first. Each sample in them ends up counted once: as delivered, or as dropped.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::metrics::{Dropped, Metrics};
use crate::export::otlp::{Answer, Backend, Backoff, Limits, Request};
use crate::mutex::lock;

/// Pyroscope refuses what is older.
const MAX_AGE: Duration = Duration::from_secs(3600);
/// At the end of a run, the backend gets so long for what is left, and may fail so often.
const LAST_WAIT: Duration = Duration::from_secs(10);
const LAST_ATTEMPTS: u32 = 3;
/// A fault that goes on is reported this often.
const REMIND_EVERY: Duration = Duration::from_secs(300);
const SMALLEST_REQUEST: usize = 4 << 10;

struct Waiting {
    request: Request,
    expires: Instant,
}

struct State {
    waiting: VecDeque<Waiting>,
    /// The samples of the request that is being sent.
    sending: u64,
    /// Of that request too.
    bytes: usize,
    limits: Limits,
    /// Set when no more requests will come.
    deadline: Option<Instant>,
    is_over: bool,
}

pub(super) struct Queue {
    backend: Backend,
    max_bytes: usize,
    metrics: Arc<Metrics>,
    say: fn(&str),
    state: Mutex<State>,
    changed: Condvar,
}

impl Queue {
    pub(super) fn start(
        backend: Backend,
        max_bytes: usize,
        metrics: Arc<Metrics>,
        say: fn(&str),
    ) -> io::Result<Arc<Self>> {
        let state = State {
            waiting: VecDeque::new(),
            sending: 0,
            bytes: 0,
            limits: Limits {
                bytes: Limits::BACKEND.bytes.min(max_bytes / 2),
                ..Limits::BACKEND
            },
            deadline: None,
            is_over: false,
        };
        let queue = Arc::new(Self {
            backend,
            max_bytes,
            metrics,
            say,
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        let (sender, thread) = (Arc::clone(&queue), std::thread::Builder::new());
        let thread = thread.name("jitsym-push".into());
        thread.spawn(move || sender.serve())?;
        Ok(queue)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn wait_while(&self, time: Duration, test: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self
            .changed
            .wait_timeout_while(self.lock(), time, |it| test(it));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// What the next requests must keep to.
    pub(super) fn limits(&self) -> Limits {
        self.lock().limits
    }

    /// It never waits for the backend.
    pub(super) fn add(&self, request: Request) {
        let (request, expires) = (self.backend.pack(request), Instant::now() + MAX_AGE);
        let mut state = self.lock();
        state.bytes += request.body.len();
        state.waiting.push_back(Waiting { request, expires });
        self.trim(&mut state);
        self.changed.notify_all();
    }

    /// Drops the oldest requests until the rest are within the limits. The one that is being sent stays.
    fn trim(&self, state: &mut State) {
        while let Some(oldest) = state.waiting.front() {
            let cause = match state.bytes > self.max_bytes && state.waiting.len() > 1 {
                true => Dropped::QueueFull,
                false if oldest.expires <= Instant::now() => Dropped::Expired,
                false => break,
            };
            self.metrics.count_dropped(cause, oldest.request.samples);
            state.bytes -= oldest.request.body.len();
            state.waiting.pop_front();
        }
        self.metrics.queue_bytes.set(state.bytes as i64);
    }

    /// Waits a while for the rest to be sent, and counts what is then left as dropped.
    pub(super) fn finish(&self) {
        self.lock().deadline = Some(Instant::now() + LAST_WAIT);
        self.changed.notify_all();
        let mut state = self.wait_while(LAST_WAIT, |it| !it.is_over);
        state.is_over = true;
        let waiting = state.waiting.iter().map(|it| it.request.samples);
        let left = state.sending + waiting.sum::<u64>();
        self.metrics.count_dropped(Dropped::Shutdown, left);
    }

    fn serve(&self) {
        let (mut log, mut backoff) = (Log::default(), Backoff::default());
        while let Some((next, is_ending)) = self.next() {
            let answer = self.backend.send(&next.request);
            if !self.settle(next, &answer) {
                return;
            }
            if let Some(line) = log.line(&answer, &self.backend) {
                (self.say)(&line);
            }
            match answer {
                Answer::Unavailable(_, after) => {
                    if !self.pause(&mut backoff, after.unwrap_or_default(), is_ending) {
                        break;
                    }
                }
                _ => backoff = Backoff::default(),
            }
        }
        self.lock().is_over = true;
        self.changed.notify_all();
    }

    /// Waits for a request to send. It also says whether the run has ended.
    fn next(&self) -> Option<(Waiting, bool)> {
        let mut state = self.wait_while(Duration::MAX, |it| {
            it.waiting.is_empty() && it.deadline.is_none()
        });
        let is_over = state.is_over;
        let next = state.waiting.pop_front_if(|_| !is_over)?;
        state.sending = next.request.samples;
        Some((next, state.deadline.is_some()))
    }

    /// Counts an attempt. It returns false if the end of the run has counted the request already.
    fn settle(&self, sent: Waiting, answer: &Answer) -> bool {
        let (mut state, request) = (self.lock(), &sent.request);
        if state.is_over {
            return false;
        }
        state.sending = 0;
        self.metrics.count_push(answer, request.samples);
        if let Answer::TooLarge(_) = answer {
            let half = (request.size / 2).max(SMALLEST_REQUEST);
            state.limits.bytes = state.limits.bytes.min(half);
        }
        match answer {
            Answer::Unavailable(..) => state.waiting.push_front(sent),
            _ => state.bytes -= request.body.len(),
        }
        self.trim(&mut state);
        true
    }

    /// Waits for a backoff, and for as long as the backend has `asked`. It says whether to try again.
    fn pause(&self, backoff: &mut Backoff, asked: Duration, is_ending: bool) -> bool {
        let (now, asked) = (Instant::now(), asked.min(MAX_AGE));
        let mut pause = backoff.pause().max(asked);
        if !is_ending {
            let state = self.wait_while(pause, |it| it.deadline.is_none());
            if state.deadline.is_none() {
                return true;
            }
            // The end of the run cuts a backoff short, and has its own few attempts.
            (*backoff, pause) = (Backoff::default(), asked);
        }
        let is_in_time = self.lock().deadline.is_some_and(|it| now + pause < it);
        let goes_on = is_in_time && backoff.failures < LAST_ATTEMPTS;
        if goes_on {
            std::thread::sleep(pause.saturating_sub(now.elapsed()));
        }
        goes_on
    }
}

/// Says when the backend's answers change, so that an outage is not a line for each attempt.
#[derive(Default)]
struct Log {
    /// When each kind of answer was last reported.
    said: Vec<(std::mem::Discriminant<Answer>, Instant)>,
    has_failed: bool,
}

impl Log {
    fn line(&mut self, answer: &Answer, backend: &Backend) -> Option<String> {
        let line = match answer {
            Answer::Taken(None) => {
                let has_failed = std::mem::take(&mut self.has_failed);
                return has_failed.then(|| format!("{backend} takes profiles again"));
            }
            Answer::Taken(Some(warning)) => format!("{backend} took a request, but {warning}"),
            Answer::Unavailable(cause, _) => {
                format!("cannot push to {backend}, and will try again: {cause}")
            }
            Answer::PartlyTaken(cause) | Answer::Refused(cause) | Answer::TooLarge(cause) => {
                format!("samples for {backend} are dropped: {cause}")
            }
        };
        let kind = std::mem::discriminant(answer);
        self.said.retain(|(_, at)| at.elapsed() < REMIND_EVERY);
        if self.said.iter().any(|(said, _)| *said == kind) {
            return None;
        }
        self.said.push((kind, Instant::now()));
        self.has_failed |= !matches!(answer, Answer::Taken(_));
        Some(format!("warning: {line}"))
    }
}

#[cfg(test)]
#[test]
fn a_request_that_has_waited_too_long_is_dropped() {
    let backend = Backend::new(Some("http://127.0.0.1:1"), &Default::default()).unwrap();
    let queue = Queue::start(backend, 1 << 20, Arc::default(), |_| {}).unwrap();
    let request = Request {
        body: vec![0],
        samples: 7,
        profiles: 1,
        size: 1,
    };
    // The lock keeps it from being sent.
    let (mut state, expires) = (queue.lock(), Instant::now());
    state.waiting.push_back(Waiting { request, expires });
    state.bytes = 1;
    queue.trim(&mut state);
    assert_eq!(
        (queue.metrics.dropped(), state.bytes),
        (vec![("expired", 7)], 0)
    );
}
