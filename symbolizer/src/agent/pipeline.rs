//! Everything below the probe: events go in, and a profile's records come out. It needs no
//! privileges, so tests feed it events of their own.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::long_waits::LongWaits;
use super::outlet::Outlet;
use super::shards::Shards;
use super::table::Table;
use crate::event::{EventBatch, EventKind};
use crate::jit_files::{self, JitFiles, Job};
use crate::profile::{Notice, Status};
use crate::symbolize::{self, KernelLookup, Update};
use crate::units::{ForkGroupId, Timestamp};

/// How many samples of the usual size may wait for the symbolizer. More than that are counted as lost.
const MAX_WAITING_SAMPLES: usize = 16 * 1024;
/// With so many other updates waiting, events are left with the kernel, which counts those that do not fit.
const MAX_WAITING_UPDATES: usize = 256 * 1024;
/// A new process counts as so many, since it holds descriptors.
const UPDATES_PER_PROCESS: usize = 128;

pub(crate) struct Pipeline {
    pub(super) table: Table,
    jit_files: JitFiles,
    shards: Shards,
    room: Arc<Semaphore>,
    room_for_updates: Arc<Semaphore>,
    pub(super) dropped_samples: u64,
    /// In nanoseconds, between the samples of one CPU.
    pub(super) period: u64,
    is_throttled: bool,
    long_waits: LongWaits,
    status: Status,
    last_change: Timestamp,
    last_sample: Timestamp,
}

impl Pipeline {
    pub(crate) fn new(
        jit_files: jit_files::Settings,
        naming: symbolize::Options,
        lookup: Option<KernelLookup>,
        shards: usize,
        outlet: Outlet,
    ) -> std::io::Result<Self> {
        let shards = Shards::start(shards, naming, &jit_files.sampler, lookup.as_ref(), outlet)?;
        let mut table = Table::default();
        table.lacks_marker_events = jit_files.watches.is_some();
        Ok(Self {
            table,
            last_change: jit_files.started,
            last_sample: jit_files.started,
            jit_files: JitFiles::new(jit_files, shards.senders.clone()),
            shards,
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
        self.shards.has_stopped()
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

    /// For how long there has not even been a sample.
    pub(super) fn idle_for(&self) -> Duration {
        self.status.time.since(self.last_sample)
    }

    /// Passes events on. On a tick, it also has the waiting samples named.
    pub(crate) fn apply(&mut self, mut batch: EventBatch, is_tick: bool) {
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
        if samples > 0 || self.jit_files.backlog_bytes() > 0 {
            self.last_sample = self.status.time;
        }
        if is_tick {
            self.table.tick();
        }
        self.send(permit, is_tick);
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
        let update = (ForkGroupId::default(), Update::Notice(notice));
        self.table.orders.updates.push(update);
    }

    fn status(&self) -> Status {
        Status {
            markers_seen: self.table.markers_seen,
            writes_seen: self.table.writes_seen,
            backlog_bytes: self.jit_files.backlog_bytes(),
            ..self.status
        }
    }

    /// Passes the table's orders on, and then the status if it is a tick.
    fn send(&mut self, permit: Option<OwnedSemaphorePermit>, is_tick: bool) {
        let (orders, senders) = (std::mem::take(&mut self.table.orders), &self.shards.senders);
        let weights = orders.updates.iter().map(|(_, update)| match update {
            Update::Started(..) => UPDATES_PER_PROCESS,
            _ => 1,
        });
        let room = Arc::clone(&self.room_for_updates);
        let weight = weights.sum::<usize>().min(room.available_permits());
        let permits = Arc::new([permit, room.try_acquire_many_owned(weight as u32).ok()]);

        let kernel_code = orders.kernel_code.into_iter();
        let kernel_code = kernel_code.map(|(time, code)| Update::KernelCode(time, code));
        // Each symbolizer's updates, and whether a file worker's answer will wake it.
        let shares = senders
            .all()
            .iter()
            .map(|_| (Vec::from_iter(kernel_code.clone()), false));
        let mut shares: Vec<_> = shares.collect();
        for (fork_group, update) in orders.updates {
            shares[senders.position(fork_group)].0.push(update);
        }
        for (fork_group, job) in &orders.jobs {
            shares[senders.position(*fork_group)].1 |= matches!(job, Job::Sync(..));
        }
        // A symbolizer must hear of a process before any worker speaks of it.
        for (sender, (mut updates, has_asked)) in senders.all().iter().zip(shares) {
            updates.extend(is_tick.then(|| Update::Tick(self.status())));
            if updates.is_empty() {
                continue;
            }
            let batch = symbolize::Batch {
                updates,
                is_last: false,
                _permits: Some(Arc::clone(&permits)),
            };
            match has_asked && !self.is_full() {
                true => sender.leave(batch),
                false => sender.send(batch),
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
        self.send(None, false);
    }

    /// Reports how reading is going, and returns the bytes that are left.
    pub(super) fn report_backlog(&mut self) -> u64 {
        self.send(None, true);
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
        self.shards.finish()
    }
}
