//! Decides when a .NET process is asked for its perf map, and keeps that on until the run ends.
//!
//! Each process has a thread that does the asking. The map itself arrives as ordinary write events.

use std::cell::Cell;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::diagnostics::{self, Failure, Output};
use super::{CODE_MEMORY, LIBRARY};
use crate::host::ProcessHandle;
use crate::host::proc::{self, MapsEntry};
use crate::mutex::lock;

/// The runtime listens before it has the structures that the request walks, and would crash. This
/// thread starts after those.
const LATE_THREAD: &str = ".NET Finalizer";
/// How long the first sample waits for the outcome, which the end of a short run must not miss.
const FIRST_WAIT: Duration = Duration::from_secs(2);
/// How long the threads get, together, to turn their maps off.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// A run's threads. The end of the run reaches them here, even if a file worker is stuck.
#[derive(Default)]
pub(crate) struct DotnetRequests(Mutex<Vec<Request>>);

struct Request {
    /// Tells the thread to turn the map off.
    release: Sender<()>,
    /// It closes when the thread ends.
    running: Receiver<()>,
}

impl DotnetRequests {
    fn add(&self, request: Request) {
        let mut all = lock(&self.0);
        all.retain(|it| it.running.try_recv() == Err(TryRecvError::Empty));
        all.push(request);
    }

    /// Turns every map off.
    pub(crate) fn end(&self) {
        let all = lock(&self.0);
        all.iter().for_each(|it| _ = it.release.send(()));
        let deadline = Instant::now() + LAST_WAIT;
        for Request { running, .. } in all.iter() {
            let _ = running.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

#[derive(Default)]
pub(crate) struct DotnetAsker(Option<Asking>);

struct Asking {
    release: Sender<()>,
    outcome: Receiver<Result<(), Failure>>,
}

impl DotnetAsker {
    pub(crate) fn has_asked(&self) -> bool {
        self.0.is_some()
    }

    /// Called at a process's first sample, and again while it has samples with no name. It calls
    /// `before_asking` if it asks now, and returns a warning if that has failed.
    pub(crate) fn consider(
        &mut self,
        (process, maps): (&Arc<ProcessHandle>, &[MapsEntry]),
        requests: &DotnetRequests,
        before_asking: impl FnOnce(),
    ) -> Option<String> {
        let mut wait = Duration::ZERO;
        if self.0.is_none() {
            let names = proc::binary_names(maps, None);
            let has = |wanted| names.iter().any(|name| name == wanted);
            let is_due = (has(LIBRARY) || has(CODE_MEMORY))
                && !diagnostics::is_writing(process)
                && process.thread_names().any(|name| name == LATE_THREAD);
            if is_due {
                before_asking();
                // Only a jitdump names the precompiled code in a single-file program or a composite image.
                let wants_dump = !has(LIBRARY) || names.iter().any(|it| it.ends_with(".r2r.dll"));
                self.0 = Some(Asking::start(Arc::clone(process), wants_dump, requests));
                wait = FIRST_WAIT;
            }
        }
        let failure = self.0.as_ref()?.outcome.recv_timeout(wait).ok()?.err()?;
        // One that is on its way out fails in many ways, and none is worth a warning.
        process.link("exe")?;
        let pid = process.task().pid;
        Some(format!(
            "cannot ask .NET with pid {pid} for its perf map: {failure}"
        ))
    }
}

impl Asking {
    fn start(process: Arc<ProcessHandle>, wants_dump: bool, requests: &DotnetRequests) -> Self {
        let (release, released) = mpsc::channel();
        let (report, outcome) = mpsc::channel();
        let (is_running, running) = mpsc::channel();
        requests.add(Request {
            release: release.clone(),
            running,
        });
        let no_thread = report.clone();
        let serve = move || {
            let _is_running: Sender<()> = is_running;
            let is_over = Cell::new(false);
            let is_wanted = || {
                is_over.set(is_over.get() || released.try_recv().is_ok());
                !is_over.get()
            };
            match Output::request(&process, wants_dump, &is_wanted) {
                Ok(output) => {
                    let _ = report.send(output.confirm(&is_wanted));
                    let _ = is_wanted().then(|| released.recv());
                }
                Err(failure) => _ = report.send(Err(failure)),
            }
        };
        let thread = std::thread::Builder::new().name("jitsym-dotnet".into());
        if let Err(error) = thread.spawn(serve) {
            let _ = no_thread.send(Err(Failure::NoThread(error)));
        }
        Self { release, outcome }
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        let _ = self.release.send(());
    }
}
