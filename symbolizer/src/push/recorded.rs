//! The pushes, with a local recording beside them. They go on if the recording fails.

use std::io;

use super::Push;
use crate::agent::sink::{Files, Sink};
use crate::profile::Record;

pub(crate) struct Recorded {
    push: Push,
    files: Option<Files>,
    /// What the user calls the recording.
    name: String,
}

impl Recorded {
    pub(crate) fn new(push: Push, name: String, files: io::Result<Files>) -> Self {
        let mut both = Self {
            push,
            files: None,
            name,
        };
        both.files = both.check(files);
        both
    }

    /// Returns what was written, in words, unless that failed.
    pub(crate) fn finish(mut self) -> Option<String> {
        let written = self.files.take().and_then(|it| self.check(it.finish()));
        self.push.finish();
        written.map(|files| files.unwrap_or(self.name))
    }

    fn check<T>(&self, outcome: io::Result<T>) -> Option<T> {
        let report = |error: &io::Error| {
            self.push.metrics.recording_failures.inc();
            (self.push.say)(&format!(
                "warning: cannot write {}, so profiles are now only pushed; what came before opens: free some space, or give another -o, and restart: {error}",
                self.name
            ));
        };
        outcome.inspect_err(report).ok()
    }

    fn record(&mut self, step: impl FnOnce(&mut Files) -> io::Result<()>) {
        if let Some(outcome) = self.files.as_mut().map(step)
            && self.check(outcome).is_none()
        {
            self.files = None;
        }
    }
}

impl Sink for Recorded {
    fn write(&mut self, record: &Record) -> io::Result<()> {
        self.record(|files| files.write(record));
        self.push.write(record)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.record(Files::flush);
        self.push.flush()
    }
}
