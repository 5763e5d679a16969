//! The sink that pushes each interval of a run to an OpenTelemetry backend.

mod intervals;
mod metrics;
mod queue;
mod recorded;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use self::intervals::Intervals;
pub(crate) use self::metrics::{Metrics, Server};
use self::queue::Queue;
pub(crate) use self::recorded::Recorded;
use crate::agent::sink::Sink;
use crate::export::otlp::{self, Backend, Labelling};
use crate::host::clock;
use crate::profile::{Completeness, Filter, Profile, Reason, Record, Run, Selection};
use crate::runtimes;
use crate::views::lens::Lens;

const MAX_HINTS: usize = 50;

pub(crate) struct Settings {
    pub backend: Backend,
    pub labelling: Labelling,
    pub interval: Duration,
    /// The most bytes of requests that wait for the backend.
    pub max_queue: usize,
    /// Tells the user a line.
    pub say: fn(&str),
}

pub(crate) struct Push {
    intervals: Intervals,
    queue: Arc<Queue>,
    labelling: Labelling,
    metrics: Arc<Metrics>,
    say: fn(&str),
    /// The hints that have been given.
    advised: HashSet<String>,
}

impl Push {
    pub(crate) fn start(settings: Settings, run: &Run, metrics: Arc<Metrics>) -> io::Result<Self> {
        let (backend, say) = (settings.backend, settings.say);
        Ok(Self {
            intervals: Intervals::new(run, settings.interval),
            queue: Queue::start(backend, settings.max_queue, Arc::clone(&metrics), say)?,
            labelling: settings.labelling,
            metrics,
            say,
            advised: HashSet::default(),
        })
    }

    /// Sends what is left, for as long as a service may take to stop.
    pub(crate) fn finish(mut self) {
        for profile in self.intervals.take_rest() {
            self.push(profile);
        }
        self.queue.finish();
    }

    fn push(&mut self, mut profile: Profile) {
        // The wall clock may have been set since the run began.
        let age = clock::now().0.saturating_sub(profile.run().started.0);
        profile.apply(Record::Run(Run {
            started_unix_ns: clock::unix_now_ns().saturating_sub(age),
            ..profile.run().clone()
        }));
        Lens::default().apply(&mut profile);
        let selection = profile.select(&Filter::everything());
        let completeness = selection.completeness(runtimes::interpreting);
        let complete = Completeness::sum(completeness.values()).complete;
        self.metrics.count_interval(selection.counts(), complete);
        for request in otlp::requests(&selection, &self.labelling, self.queue.limits()) {
            self.queue.add(request);
        }
        self.advise(&selection);
    }

    fn advise(&mut self, selection: &Selection) {
        let hints = selection.processes().into_iter().flat_map(|mut row| {
            // Every new process has a few of these, and the remedy is to go on.
            row.shortfall.unnamed.remove(&Reason::NotCaptured);
            runtimes::hints(row.process, &row.shortfall)
        });
        for hint in hints {
            if self.advised.len() < MAX_HINTS && self.advised.insert(hint.gist()) {
                let [missing, remedy] = hint.lines(0);
                (self.say)(&format!("hint: {missing}"));
                (self.say)(&format!("      {remedy}"));
            }
        }
    }
}

impl Sink for Push {
    fn write(&mut self, record: &Record) -> io::Result<()> {
        self.intervals.apply(record);
        match record {
            Record::Notice(notice) => (self.say)(&format!("warning: {}", notice.text)),
            Record::Status(status) => {
                self.metrics.note(status, self.intervals.late_corrections);
                while let Some(profile) = self.intervals.take_due() {
                    self.push(profile);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
