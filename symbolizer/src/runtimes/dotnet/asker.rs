//! Decides when a .NET process is asked for its perf map, and keeps that on until the run ends.
//!
//! Each process has a thread that does the asking. The map itself arrives as ordinary write events.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::diagnostics::{self, Failure, Output};
use super::{CODE_MEMORY, LIBRARY};
use crate::host::ProcessHandle;
use crate::host::proc::{self, MapsEntry};

/// The runtime listens before it has the structures that the request walks, and would crash. This
/// thread starts after those.
const LATE_THREAD: &str = ".NET Finalizer";
/// How long the first sample waits for the outcome, which the end of a short run must not miss.
const FIRST_WAIT: Duration = Duration::from_secs(2);
/// How long the thread gets to turn the map off again.
const LAST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct DotnetAsker(Option<Asking>);

struct Asking {
    /// Dropping it tells the thread to turn the map off.
    hold: Option<Sender<()>>,
    /// It closes when the thread ends.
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
        process: &Arc<ProcessHandle>,
        maps: &[MapsEntry],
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
                (self.0, wait) = (
                    Some(Asking::start(Arc::clone(process), wants_dump)),
                    FIRST_WAIT,
                );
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
    fn start(process: Arc<ProcessHandle>, wants_dump: bool) -> Self {
        let (hold, held) = mpsc::channel();
        let (report, outcome) = mpsc::channel();
        let no_thread = report.clone();
        let serve = move || match Output::request(&process, wants_dump) {
            Ok(output) => {
                let _ = report.send(output.confirm());
                let _ = held.recv();
            }
            Err(failure) => _ = report.send(Err(failure)),
        };
        let thread = std::thread::Builder::new().name("jitsym-dotnet".into());
        if let Err(error) = thread.spawn(serve) {
            let _ = no_thread.send(Err(Failure::NoThread(error)));
        }
        let hold = Some(hold);
        Self { hold, outcome }
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        self.hold = None;
        while self.outcome.recv_timeout(LAST_WAIT).is_ok() {}
    }
}
