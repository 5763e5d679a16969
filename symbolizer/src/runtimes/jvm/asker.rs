//! Asks a JVM to write its perf map, and decides when.
//!
//! Each JVM has a thread that does the asking. The map itself arrives as ordinary write events.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use super::attach::{self, Failure};
use super::readiness;
use crate::host::ProcessHandle;
use crate::host::proc::{self, MapsEntry};
use crate::profile::Process;

/// The pause after a snapshot starts short, as a new JVM compiles much, and then doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A JVM can install no code while it writes the map, so the pause is also so many times that long.
const PAUSE_PER_COST: u32 = 10;
/// How long a JVM's samples wait for its first snapshot, which the end of a short run must not miss.
const FIRST_WAIT: Duration = Duration::from_secs(2);
/// How long the thread gets to remove its attach file when it is no longer wanted.
const LAST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) enum JvmAsker {
    #[default]
    NoJvmYet,
    Asking {
        wishes: SyncSender<()>,
        /// The result of the first request, and of one that fails. It closes when the thread ends.
        results: Receiver<Result<(), Failure>>,
    },
    GivenUp,
}

impl JvmAsker {
    /// Called at a process's first sample, and again while it has samples with no name. It returns
    /// a warning if it gives up.
    pub(crate) fn consider(
        &mut self,
        process: &Arc<ProcessHandle>,
        maps: &[MapsEntry],
        read_memory: bool,
    ) -> Option<String> {
        let mut wait = Duration::ZERO;
        if matches!(self, Self::NoJvmYet) && is_jvm(process, maps) {
            // One that is still starting has little to tell, and would keep the worker waiting.
            if readiness::has_started(process) {
                wait = FIRST_WAIT;
            }
            *self = Self::start(Arc::clone(process), read_memory);
        }
        let Self::Asking { wishes, results } = self else {
            return None;
        };
        // If a wish is waiting already, it stands for this one too.
        let _ = wishes.try_send(());
        let mut news = results
            .recv_timeout(wait)
            .into_iter()
            .chain(results.try_iter());
        let failure = news.find_map(Result::err)?;
        *self = Self::GivenUp;
        let text = format!(
            "cannot ask the JVM with pid {} for its perf map: {failure}",
            process.task().pid
        );
        (!matches!(failure, Failure::Gone)).then_some(text)
    }

    fn start(process: Arc<ProcessHandle>, read_memory: bool) -> Self {
        let (wishes, wished) = mpsc::sync_channel(1);
        let (report, results) = mpsc::channel();
        let thread = std::thread::Builder::new().name("jitsym-jvm".into());
        let no_thread = report.clone();
        if let Err(error) = thread.spawn(move || {
            let outcome = serve(&process, read_memory, Wishes::new(wished), || {
                drop(report.send(Ok(())))
            });
            let _ = report.send(outcome);
        }) {
            let _ = no_thread.send(Err(Failure::NoThread(error)));
        }
        Self::Asking { wishes, results }
    }
}

impl Drop for JvmAsker {
    fn drop(&mut self) {
        if let Self::Asking { wishes, results } = self {
            *wishes = mpsc::sync_channel(0).0;
            while results.recv_timeout(LAST_WAIT).is_ok() {}
        }
    }
}

/// A child that a JVM has forked has its libraries too, but none of its threads.
fn is_jvm(process: &ProcessHandle, maps: &[MapsEntry]) -> bool {
    let binaries = proc::binary_names(maps, None);
    super::is_jvm(&Process {
        binaries,
        ..Process::default()
    }) && process.thread_names().nth(1).is_some()
}

/// The thread's end of the requests for a snapshot.
struct Wishes {
    channel: Receiver<()>,
    is_pending: bool,
}

impl Wishes {
    fn new(channel: Receiver<()>) -> Self {
        Self {
            channel,
            is_pending: false,
        }
    }

    /// Waits for a wish. False means that no more will come.
    fn next(&mut self) -> bool {
        std::mem::take(&mut self.is_pending) || self.channel.recv().is_ok()
    }

    /// Lets `time` pass, unless the process or the run ends first.
    fn sleep(&mut self, time: Duration) -> Result<(), Failure> {
        let end = Instant::now() + time;
        loop {
            let left = end.saturating_duration_since(Instant::now());
            match self.channel.recv_timeout(left) {
                Ok(()) => self.is_pending = true,
                Err(RecvTimeoutError::Timeout) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => return Err(Failure::Gone),
            }
        }
    }
}

/// Grants wishes at a limited rate, and calls `on_first` once the first has been granted.
fn serve(
    process: &ProcessHandle,
    read_memory: bool,
    mut wishes: Wishes,
    on_first: impl FnOnce(),
) -> Result<(), Failure> {
    let (mut pause, mut on_first) = (FIRST_PAUSE, Some(on_first));
    while wishes.next() {
        let connection = attach::connect(process, read_memory, |time| wishes.sleep(time))?;
        let asked = Instant::now();
        attach::write_map(process, connection)?;
        if let Some(on_first) = on_first.take() {
            on_first();
        }
        wishes.sleep(pause.max(asked.elapsed() * PAUSE_PER_COST))?;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    Ok(())
}
