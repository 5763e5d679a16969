//! The symbolizers' threads. Each serves its own fork groups, and all their records go to one outlet.

use std::io;
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::outlet::Outlet;
use crate::host::heap;
use crate::mutex::lock;
use crate::profile::Record;
use crate::symbolize::{
    self, AskedNames, Batch, KernelLookup, KernelNames, KernelSymbols, Sampler, Sender, Senders,
    Shard, Symbolizer,
};
use crate::units::Timestamp;

/// Each one more costs a wake-up at every tick, and its own copy of the unwind rules.
const CPUS_PER_SHARD: usize = 16;
const MAX_SHARDS: usize = 8;
/// How long a busy symbolizer keeps its records to itself.
const MAX_BURST: Duration = Duration::from_millis(20);
/// Without it, a long run's memory would creep up by the holes that each busy moment leaves.
const TRIM_EVERY: Duration = Duration::from_secs(30);

pub(crate) fn count_for(cpus: usize) -> usize {
    cpus.div_ceil(CPUS_PER_SHARD).clamp(1, MAX_SHARDS)
}

/// How many this machine gets. Tests give a small one more, through a variable.
pub(crate) fn count() -> usize {
    let chosen = std::env::var("JITSYM_SYMBOLIZERS").ok();
    let chosen = chosen.and_then(|it| it.parse().ok());
    let cpus = || aya::util::online_cpus().map_or(1, |cpus| cpus.len());
    chosen.map_or_else(|| count_for(cpus()), |it: usize| it.clamp(1, MAX_SHARDS))
}

struct Merger {
    outlet: Outlet,
    /// The time of each symbolizer's latest status.
    reached: Vec<Timestamp>,
}

impl Merger {
    /// Every symbolizer gives every status, and the last to do so speaks for all.
    fn send(&mut self, shard: usize, mut records: Vec<Record>) -> bool {
        records.retain(|record| match record {
            Record::Status(status) => {
                self.reached[shard] = status.time;
                self.reached.iter().all(|&time| time >= status.time)
            }
            _ => true,
        });
        self.outlet.send(records)
    }
}

/// `emit` says whether there is still a reader.
fn run(
    mut symbolizer: Symbolizer,
    incoming: &mpsc::Receiver<Batch>,
    trims: bool,
    emit: impl Fn(Vec<Record>) -> bool,
) {
    let (mut burst, mut trimmed) = (Instant::now(), Instant::now());
    loop {
        let is_idle = match incoming.try_recv() {
            Ok(batch) if !batch.is_last => {
                batch
                    .updates
                    .into_iter()
                    .for_each(|update| symbolizer.apply(update));
                false
            }
            Err(TryRecvError::Empty) => true,
            _ => return symbolizer.finish(emit),
        };
        symbolizer.resume();
        if is_idle || burst.elapsed() >= MAX_BURST {
            let named = symbolizer.take_records();
            if named.is_empty() && is_idle {
                thread::park();
            } else if !named.is_empty() && !emit(named) {
                return;
            }
            burst = Instant::now();
            if trims && burst - trimmed >= TRIM_EVERY {
                heap::trim();
                trimmed = burst;
            }
        }
    }
}

pub(super) struct Shards {
    pub senders: Senders,
    threads: Vec<JoinHandle<()>>,
}

impl Shards {
    pub(super) fn start(
        count: usize,
        naming: symbolize::Options,
        sampler: &Sampler,
        lookup: Option<&KernelLookup>,
        outlet: Outlet,
    ) -> io::Result<Self> {
        let reached = vec![Timestamp::ORIGIN; count];
        let merger = Arc::new(Mutex::new(Merger { outlet, reached }));
        let kernel_list = Arc::default();
        let start = |(position, shard): (usize, Shard)| {
            let (batches, incoming) = mpsc::channel();
            let (merger, sampler) = (Arc::clone(&merger), Some(Arc::clone(sampler)));
            let kernel: Box<dyn KernelSymbols + Send> = match lookup {
                Some(lookup) => Box::new(AskedNames::new(Arc::clone(lookup))),
                None => Box::new(KernelNames::sharing(Arc::clone(&kernel_list))),
            };
            let thread = thread::Builder::new().name("jitsym-symbols".into());
            let thread = thread.spawn(move || {
                let symbolizer = Symbolizer::new(naming, kernel, sampler).in_shard(shard);
                run(symbolizer, &incoming, position == 0, |records| {
                    let mut merger = lock(&merger);
                    merger.send(position, records)
                });
            })?;
            Ok((Sender::new(batches, thread.thread().clone()), thread))
        };
        let started = Shard::all(count).enumerate().map(start);
        let (senders, threads): (Vec<_>, _) = started.collect::<io::Result<_>>()?;
        let senders = Senders::from_iter(senders);
        Ok(Self { senders, threads })
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }

    /// Has the samples that are left named with what is known, and ends the stream of records.
    pub(super) fn finish(self) -> thread::Result<()> {
        for sender in self.senders.all() {
            sender.send(Batch {
                is_last: true,
                ..Batch::default()
            });
        }
        self.threads.into_iter().try_for_each(JoinHandle::join)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::outlet;
    use crate::profile::Status;

    #[test]
    fn a_status_goes_out_once_every_symbolizer_has_reached_it() {
        let (outlet, records) = outlet::channel();
        let reached = vec![Timestamp::ORIGIN; 2];
        let mut merger = Merger { outlet, reached };
        for (shard, time) in [(0, 1), (0, 2), (1, 1), (1, 2), (1, 3), (0, 3), (0, 4)] {
            let time = Timestamp(time);
            merger.send(
                shard,
                vec![Record::Status(Status {
                    time,
                    ..Status::default()
                })],
            );
        }
        drop(merger);
        let times = records.iter().filter_map(|record| match record {
            Record::Status(status) => Some(status.time.0),
            _ => None,
        });
        assert_eq!(Vec::from_iter(times), [1, 2, 3]);
    }
}
