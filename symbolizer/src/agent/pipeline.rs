//! Everything below the probe: events go in, and a profile's records come out. It needs no
//! privileges, so tests feed it events of their own.

use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::table::Table;
use crate::event::{Batch, EventKind};
use crate::jit_files::{self, Job, Sources};
use crate::profile::{Record, Status};
use crate::symbolize::{self, Fact, Namer, Parcel, Post};
use crate::units::Timestamp;

/// How many batches of records may wait for a stalled output. The namer then waits too.
pub(crate) const MAX_WAITING_BATCHES: usize = 4096;
/// How many samples may wait for the namer. More than that are counted as lost.
const MAX_WAITING_SAMPLES: usize = 16 * 1024;

/// How long a busy namer keeps its records to itself.
const MAX_BURST: Duration = Duration::from_millis(20);

/// The namer's thread.
fn name(
    mut namer: Namer,
    incoming: &mpsc::Receiver<Parcel>,
    records: &mpsc::SyncSender<Vec<Record>>,
) {
    let mut burst = Instant::now();
    loop {
        let is_idle = match incoming.try_recv() {
            Ok(parcel) if !parcel.facts.is_empty() => {
                parcel.facts.into_iter().for_each(|fact| namer.apply(fact));
                false
            }
            Err(TryRecvError::Empty) => true,
            // An empty parcel ends the run. A worker that is stuck may still hold a sender.
            _ => return drop(records.send(namer.finish())),
        };
        if is_idle || burst.elapsed() >= MAX_BURST {
            let named = namer.take_records();
            if named.is_empty() && is_idle {
                std::thread::park();
            } else if !named.is_empty() && records.send(named).is_err() {
                return;
            }
            burst = Instant::now();
        }
    }
}

pub(crate) struct Pipeline {
    pub(super) table: Table,
    sources: Sources,
    post: Post,
    namer: JoinHandle<()>,
    room: Arc<Semaphore>,
    dropped_samples: u64,
    status: Status,
    last_change: Timestamp,
}

impl Pipeline {
    pub(crate) fn new(
        sources: jit_files::Settings,
        naming: symbolize::Options,
        records: mpsc::SyncSender<Vec<Record>>,
    ) -> std::io::Result<Self> {
        let (parcels, incoming) = mpsc::channel::<Parcel>();
        let namer = std::thread::Builder::new()
            .name("jitsym-namer".into())
            .spawn(move || name(Namer::new(naming), &incoming, &records))?;
        let post = Post::new(parcels, namer.thread().clone());
        Ok(Self {
            table: Table::default(),
            last_change: sources.started,
            sources: Sources::new(sources, post.clone()),
            post,
            namer,
            room: Arc::new(Semaphore::new(MAX_WAITING_SAMPLES)),
            dropped_samples: 0,
            status: Status::default(),
        })
    }

    /// Whether whoever takes the records has gone.
    pub(super) fn is_unwanted(&self) -> bool {
        self.namer.is_finished()
    }

    /// For how long there has been nothing to do but name a few samples.
    pub(super) fn quiet_for(&self) -> Duration {
        match self.sources.needs_ticks() {
            true => Duration::ZERO,
            false => self.status.time.since(self.last_change),
        }
    }

    /// Passes events on. On a tick, it also has the waiting samples named.
    pub(crate) fn apply(&mut self, mut batch: Batch, is_tick: bool) {
        let is_sample = |kind: &EventKind| matches!(kind, EventKind::Sample(..));
        let samples = batch
            .events
            .iter()
            .filter(|event| is_sample(&event.kind))
            .count();
        let permit = Arc::clone(&self.room)
            .try_acquire_many_owned(samples.min(MAX_WAITING_SAMPLES) as u32)
            .ok();
        if permit.is_none() {
            batch.events.retain(|event| !is_sample(&event.kind));
            self.dropped_samples += samples as u64;
        }
        (self.status.time, self.status.lost) =
            (batch.until.max(self.sources.started()), batch.lost);
        self.status.lost.samples += self.dropped_samples;
        self.table.apply(batch);
        if self.table.orders.has_changes() || samples > MAX_WAITING_SAMPLES / 8 {
            self.last_change = self.status.time;
        }
        if is_tick {
            self.table.tick();
            self.push_status();
        }
        self.send(permit);
    }

    fn push_status(&mut self) {
        let (markers_seen, writes_seen) = (self.table.markers_seen, self.table.writes_seen);
        let status = Status {
            markers_seen,
            writes_seen,
            backlog_bytes: self.sources.backlog_bytes(),
            ..self.status
        };
        self.table.orders.facts.push(Fact::Tick(status));
    }

    fn send(&mut self, permit: Option<tokio::sync::OwnedSemaphorePermit>) {
        let orders = std::mem::take(&mut self.table.orders);
        // The namer must hear of a process before any worker speaks of it.
        if !orders.facts.is_empty() {
            let parcel = Parcel {
                facts: orders.facts,
                _permit: permit,
            };
            // The answer will wake it, or else the next parcel.
            let is_question = |(_, job): &(_, Job)| matches!(job, Job::CatchUp(..));
            match orders.jobs.iter().any(is_question) {
                true => self.post.leave(parcel),
                false => self.post.send(parcel),
            }
        }
        self.sources.dispatch(orders.jobs);
        orders
            .retired
            .into_iter()
            .for_each(|family| self.sources.retire(family));
    }

    /// Has the sources read what is left. No events follow.
    pub(crate) fn wind_down(&mut self) {
        self.table.finish();
        self.send(None);
    }

    /// Reports how reading is going, and returns the bytes that are left.
    pub(super) fn report_backlog(&mut self) -> u64 {
        self.push_status();
        self.send(None);
        self.sources.backlog_bytes()
    }

    /// Waits until the sources have done all their jobs.
    pub(crate) async fn settle(&mut self) {
        self.sources.settle().await;
    }

    /// Names the samples that are left with what is known, and ends the stream of records.
    pub(crate) fn finish(mut self) -> std::thread::Result<()> {
        self.report_backlog();
        drop(self.sources);
        self.post.send(Parcel::default());
        self.namer.join()
    }
}
