//! Everything below the probe: events go in, and a profile's records come out. It needs no
//! privileges, so tests feed it events of their own.

use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::long_waits::LongWaits;
use super::outlet::Outlet;
use super::table::Table;
use crate::event::{Batch, EventKind};
use crate::host::heap;
use crate::jit_files::{self, JitFiles, Job};
use crate::profile::{Notice, Status};
use crate::symbolize::{self, KernelNames, Sender, Symbolizer, Update};
use crate::units::Timestamp;

/// How many samples of the usual size may wait for the symbolizer. More than that are counted as lost.
const MAX_WAITING_SAMPLES: usize = 16 * 1024;
/// With so many other updates waiting, events are left with the kernel, which counts those that do not fit.
const MAX_WAITING_UPDATES: usize = 256 * 1024;
/// A new process counts as so many, since it holds descriptors.
const UPDATES_PER_PROCESS: usize = 128;

/// How long a busy symbolizer keeps its records to itself.
const MAX_BURST: Duration = Duration::from_millis(20);
/// Without it, a long run's memory would creep up by the holes that each busy moment leaves.
const TRIM_EVERY: Duration = Duration::from_secs(30);

/// The symbolizer's thread.
fn run_symbolizer(
    mut symbolizer: Symbolizer,
    incoming: &mpsc::Receiver<symbolize::Batch>,
    mut outlet: Outlet,
) {
    let (mut burst, mut trimmed) = (Instant::now(), Instant::now());
    loop {
        let is_idle = match incoming.try_recv() {
            Ok(batch) if !batch.updates.is_empty() => {
                batch
                    .updates
                    .into_iter()
                    .for_each(|update| symbolizer.apply(update));
                false
            }
            Err(TryRecvError::Empty) => true,
            // An empty batch ends the run. A worker that is stuck may still hold a sender.
            _ => return symbolizer.finish(|last| outlet.send(last)),
        };
        symbolizer.resume();
        if is_idle || burst.elapsed() >= MAX_BURST {
            let named = symbolizer.take_records();
            if named.is_empty() && is_idle {
                std::thread::park();
            } else if !named.is_empty() && !outlet.send(named) {
                return;
            }
            burst = Instant::now();
            if burst - trimmed >= TRIM_EVERY {
                heap::trim();
                trimmed = burst;
            }
        }
    }
}

pub(crate) struct Pipeline {
    pub(super) table: Table,
    jit_files: JitFiles,
    sender: Sender,
    symbolizer: JoinHandle<()>,
    room: Arc<Semaphore>,
    room_for_updates: Arc<Semaphore>,
    pub(super) dropped_samples: u64,
    /// In nanoseconds, between the samples of one CPU.
    pub(super) period: u64,
    is_throttled: bool,
    long_waits: LongWaits,
    status: Status,
    last_change: Timestamp,
}

impl Pipeline {
    pub(crate) fn new(
        jit_files: jit_files::Settings,
        naming: symbolize::Options,
        outlet: Outlet,
    ) -> std::io::Result<Self> {
        let (batches, incoming) = mpsc::channel::<symbolize::Batch>();
        let sampler = Some(Arc::clone(&jit_files.sampler));
        let symbolizer = std::thread::Builder::new()
            .name("jitsym-symbols".into())
            .spawn(move || {
                run_symbolizer(
                    Symbolizer::new(naming, Box::<KernelNames>::default(), sampler),
                    &incoming,
                    outlet,
                )
            })?;
        let sender = Sender::new(batches, symbolizer.thread().clone());
        let mut table = Table::default();
        table.lacks_marker_events = jit_files.watches.is_some();
        Ok(Self {
            table,
            last_change: jit_files.started,
            jit_files: JitFiles::new(jit_files, sender.clone()),
            sender,
            symbolizer,
            room: Arc::new(Semaphore::new(MAX_WAITING_SAMPLES)),
            room_for_updates: Arc::new(Semaphore::new(MAX_WAITING_UPDATES)),
            dropped_samples: 0,
            period: u64::MAX,
            is_throttled: false,
            long_waits: LongWaits::default(),
            status: Status::default(),
        })
    }

    /// Whether whoever takes the records has gone.
    pub(super) fn is_unwanted(&self) -> bool {
        self.symbolizer.is_finished()
    }

    /// Whether the symbolizer must catch up before it is given more.
    pub(super) fn is_full(&self) -> bool {
        self.room_for_updates.available_permits() == 0
    }

    /// For how long there has been nothing to do but name a few samples.
    pub(super) fn quiet_for(&self) -> Duration {
        match self.jit_files.needs_ticks() {
            true => Duration::ZERO,
            false => self.status.time.since(self.last_change),
        }
    }

    /// Passes events on. On a tick, it also has the waiting samples named.
    pub(crate) fn apply(&mut self, mut batch: Batch, is_tick: bool) {
        let is_sample = |kind: &EventKind| matches!(kind, EventKind::Sample(..));
        let bulks = batch.events.iter().filter_map(|event| match &event.kind {
            EventKind::Sample(_, sample) => Some(sample.bulk()),
            _ => None,
        });
        let (samples, bulk) = bulks.fold((0, 0), |(count, sum), bulk| (count + 1, sum + bulk));
        let permit = Arc::clone(&self.room)
            .try_acquire_many_owned(bulk.min(MAX_WAITING_SAMPLES) as u32)
            .ok();
        if permit.is_none() {
            batch.events.retain(|event| !is_sample(&event.kind));
            self.dropped_samples += samples as u64;
        }
        (self.status.time, self.status.lost) =
            (batch.until.max(self.jit_files.started()), batch.lost);
        self.status.lost.samples += self.dropped_samples;
        self.long_waits.weigh(&mut batch);
        self.table.apply(batch);
        self.count_throttled();
        if self.table.orders.has_changes() || samples > MAX_WAITING_SAMPLES / 8 {
            self.last_change = self.status.time;
        }
        if is_tick {
            self.table.tick();
            self.push_status();
        }
        self.send(permit);
    }

    fn count_throttled(&mut self) {
        let missed = self.table.throttled.as_nanos() as u64 / self.period;
        self.status.lost.samples += missed;
        if missed > 0 && !std::mem::replace(&mut self.is_throttled, true) {
            let text = "the kernel is throttling samples, which count as lost: lower -F, or raise kernel.perf_event_max_sample_rate".into();
            let process = None;
            self.warn(Notice { process, text });
        }
    }

    pub(super) fn warn(&mut self, notice: Notice) {
        self.table.orders.updates.push(Update::Notice(notice));
    }

    fn push_status(&mut self) {
        let (markers_seen, writes_seen) = (self.table.markers_seen, self.table.writes_seen);
        let status = Status {
            markers_seen,
            writes_seen,
            backlog_bytes: self.jit_files.backlog_bytes(),
            ..self.status
        };
        self.table.orders.updates.push(Update::Tick(status));
    }

    fn send(&mut self, permit: Option<tokio::sync::OwnedSemaphorePermit>) {
        let orders = std::mem::take(&mut self.table.orders);
        // The symbolizer must hear of a process before any worker speaks of it.
        if !orders.updates.is_empty() {
            let weights = orders.updates.iter().map(|update| match update {
                Update::Started(..) => UPDATES_PER_PROCESS,
                _ => 1,
            });
            let room = Arc::clone(&self.room_for_updates);
            let weight = weights.sum::<usize>().min(room.available_permits());
            let batch = symbolize::Batch {
                updates: orders.updates,
                _permits: [permit, room.try_acquire_many_owned(weight as u32).ok()],
            };
            // The answer will wake it, or else the next batch.
            let is_question = |(_, job): &(_, Job)| matches!(job, Job::Sync(..));
            match orders.jobs.iter().any(is_question) && !self.is_full() {
                true => self.sender.leave(batch),
                false => self.sender.send(batch),
            }
        }
        self.jit_files.dispatch(orders.jobs);
        orders
            .retired
            .into_iter()
            .for_each(|fork_group| self.jit_files.retire(fork_group));
    }

    /// Has the file workers read what is left. No events follow.
    pub(crate) fn wind_down(&mut self) {
        self.table.finish();
        self.send(None);
    }

    /// Reports how reading is going, and returns the bytes that are left.
    pub(super) fn report_backlog(&mut self) -> u64 {
        self.push_status();
        self.send(None);
        self.jit_files.backlog_bytes()
    }

    /// Waits until the file workers have done all their jobs.
    pub(crate) async fn settle(&mut self) {
        self.jit_files.settle().await;
    }

    /// Names the samples that are left with what is known, and ends the stream of records.
    pub(crate) fn finish(mut self) -> std::thread::Result<()> {
        self.report_backlog();
        drop(self.jit_files);
        self.sender.send(symbolize::Batch::default());
        self.symbolizer.join()
    }
}
