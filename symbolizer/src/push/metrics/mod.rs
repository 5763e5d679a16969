//! What an agent counts of its own work.

mod server;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub(crate) use self::server::Server;
use crate::export::otlp::Answer;
use crate::host::clock;
use crate::profile::{Counts, Status};
use crate::units::Timestamp;

/// A run that has reported nothing for so long is stuck.
const MAX_SILENCE: Duration = Duration::from_secs(30);

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

/// Why samples were not delivered.
#[derive(Clone, Copy)]
pub(crate) enum Dropped {
    QueueFull,
    Expired,
    Refused,
    PartlyRefused,
    Shutdown,
}

impl Dropped {
    const ALL: [Self; 5] = [
        Self::QueueFull,
        Self::Expired,
        Self::Refused,
        Self::PartlyRefused,
        Self::Shutdown,
    ];

    fn key(self) -> &'static str {
        match self {
            Self::QueueFull => "queue-full",
            Self::Expired => "expired",
            Self::Refused => "refused",
            Self::PartlyRefused => "partly-refused",
            Self::Shutdown => "shutdown",
        }
    }
}

/// [`Self::registry`] says what each is.
#[derive(Default)]
pub(crate) struct Metrics {
    pub samples: Counter,
    pub named: Counter,
    complete: Counter,
    named_ratio: Gauge<f64, AtomicU64>,
    pub lost_samples: Counter,
    lost_events: Counter,
    pub late_corrections: Counter,
    pub delivered: Counter,
    dropped: Labelled,
    pushes: Labelled,
    pub queue_bytes: Gauge,
    last_delivery: Gauge,
    pub recording_failures: Counter,
    /// The time up to which the run has reported.
    reported: AtomicU64,
}

impl Metrics {
    pub(crate) fn count_interval(&self, counts: Counts, complete: u64) {
        self.samples.inc_by(counts.total);
        self.named.inc_by(counts.named);
        self.complete.inc_by(complete);
        if counts.total > 0 {
            self.named_ratio
                .set(counts.named as f64 / counts.total as f64);
        }
    }

    pub(crate) fn note(&self, status: &Status, late_corrections: u64) {
        self.reported.store(status.time.0, Ordering::Relaxed);
        for (counter, total) in [
            (&self.lost_samples, status.lost.samples),
            (
                &self.lost_events,
                status.lost.events + status.lost.side_band,
            ),
            (&self.late_corrections, late_corrections),
        ] {
            counter.inc_by(total.saturating_sub(counter.get()));
        }
    }

    fn pushes(&self, result: &'static str) -> Counter {
        self.pushes.get_or_create_owned(&[("result", result)])
    }

    fn dropped_for(&self, cause: Dropped) -> Counter {
        self.dropped.get_or_create_owned(&[("reason", cause.key())])
    }

    pub(crate) fn count_dropped(&self, cause: Dropped, samples: u64) {
        self.dropped_for(cause).inc_by(samples);
    }

    /// Counts one attempt to send so many samples.
    pub(crate) fn count_push(&self, answer: &Answer, samples: u64) {
        let (result, counter) = match answer {
            Answer::Taken(_) => {
                let now = Duration::from_nanos(clock::unix_now_ns());
                self.last_delivery.set(now.as_secs().cast_signed());
                ("delivered", self.delivered.clone())
            }
            Answer::PartlyTaken(_) => ("refused", self.dropped_for(Dropped::PartlyRefused)),
            Answer::Refused(_) | Answer::TooLarge(_) => {
                ("refused", self.dropped_for(Dropped::Refused))
            }
            Answer::Unavailable(..) => ("failed", Counter::default()),
        };
        counter.inc_by(samples);
        self.pushes(result).inc();
    }

    /// Each cause that has had samples.
    pub(crate) fn dropped(&self) -> Vec<(&'static str, u64)> {
        let all = Dropped::ALL.map(|cause| (cause.key(), self.dropped_for(cause).get()));
        all.into_iter()
            .filter(|&(_, samples)| samples > 0)
            .collect()
    }

    /// Whether samples are being taken. A backend that is down is no reason to restart the agent.
    fn is_healthy(&self) -> bool {
        let reported = Timestamp(self.reported.load(Ordering::Relaxed));
        reported > Timestamp::ORIGIN && clock::now().since(reported) < MAX_SILENCE
    }

    fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("jitsym");
        for (name, help, counter) in [
            (
                "samples",
                "Samples in the intervals that have ended",
                &self.samples,
            ),
            (
                "named_samples",
                "Those whose innermost frame has a name",
                &self.named,
            ),
            (
                "complete_samples",
                "Those with a whole stack and every frame named",
                &self.complete,
            ),
            (
                "delivered_samples",
                "Those that the backend has taken",
                &self.delivered,
            ),
            (
                "lost_samples",
                "Samples that did not fit in a buffer, and are in no interval",
                &self.lost_samples,
            ),
            (
                "lost_events",
                "Mappings, writes, forks and exits that did not fit in a buffer",
                &self.lost_events,
            ),
            (
                "late_corrections",
                "Names that came after their samples had been pushed",
                &self.late_corrections,
            ),
            (
                "recording_failures",
                "Errors that ended the local recording",
                &self.recording_failures,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        // A series that is there from the start can be alerted on.
        let _ = (
            self.dropped(),
            ["delivered", "refused", "failed"].map(|it| self.pushes(it)),
        );
        for (name, help, family) in [
            (
                "dropped_samples",
                "Samples that were given up on",
                &self.dropped,
            ),
            (
                "pushes",
                "Attempts to send a request. One that has failed is made again",
                &self.pushes,
            ),
        ] {
            registry.register(name, help, family.clone());
        }
        for (name, help, gauge) in [
            (
                "queue_bytes",
                "The size of the requests that wait",
                &self.queue_bytes,
            ),
            (
                "last_delivery_timestamp_seconds",
                "When the backend last took a request",
                &self.last_delivery,
            ),
        ] {
            registry.register(name, help, gauge.clone());
        }
        let help = "The share of named samples in the last interval that had any";
        registry.register("named_ratio", help, self.named_ratio.clone());
        registry
    }
}
