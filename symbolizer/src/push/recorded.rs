//! The pushes, with a local recording beside them. That has a thread and a queue of its own, so a disk that
//! is full or stuck stops no push.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::Push;
use crate::agent::outlet::{self, Outlet};
use crate::agent::sink::{Files, Sink};
use crate::profile::Record;

/// How long the end of a run waits for the disk.
const LAST_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Recorded {
    push: Push,
    outlet: Outlet,
    unsent: Vec<Record>,
    /// What the user calls the recording.
    name: String,
    /// What was written, in words, or `None` after a failure.
    outcome: mpsc::Receiver<Option<String>>,
}

impl Recorded {
    pub(crate) fn start(
        push: Push,
        name: String,
        begin: impl FnOnce() -> io::Result<Files> + Send + 'static,
    ) -> io::Result<Self> {
        let ((outlet, records), (report, outcome)) = (outlet::channel(), mpsc::channel());
        let (metrics, say, own_name) = (Arc::clone(&push.metrics), push.say, name.clone());
        let write = move || {
            let written = begin().and_then(|mut files| {
                records.feed(&mut files)?;
                files.finish()
            });
            if let Err(error) = &written {
                metrics.recording_failures.inc();
                say(&format!(
                    "warning: cannot write {own_name}, so profiles are now only pushed; what came before opens: free some space, or give another -o, and restart: {error}"
                ));
            }
            let _ = report.send(written.ok().map(|files| files.unwrap_or(own_name)));
        };
        let thread = std::thread::Builder::new().name("jitsym-record".into());
        thread.spawn(write)?;
        Ok(Self {
            push,
            outlet,
            unsent: Vec::new(),
            name,
            outcome,
        })
    }

    /// Returns what was written, in words, unless that failed.
    pub(crate) fn finish(mut self) -> Option<String> {
        let (metrics, say, began) = (
            Arc::clone(&self.push.metrics),
            self.push.say,
            Instant::now(),
        );
        self.outlet.send(self.unsent);
        drop(self.outlet);
        self.push.finish();
        let outcome = self
            .outcome
            .recv_timeout(LAST_WAIT.saturating_sub(began.elapsed()));
        outcome.unwrap_or_else(|_| {
            metrics.recording_failures.inc();
            say(&format!(
                "warning: cannot write {} to its end, since it does not answer; what came before opens",
                self.name
            ));
            None
        })
    }
}

impl Sink for Recorded {
    fn write(&mut self, record: &Record) -> io::Result<()> {
        self.unsent.push(record.clone());
        if let Record::Status(_) = record {
            self.outlet.send(std::mem::take(&mut self.unsent));
        }
        self.push.write(record)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.push.flush()
    }
}
