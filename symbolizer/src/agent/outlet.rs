//! The queue before whoever takes a run's records.
//!
//! The sender never waits for the reader, which may be stuck on a pipe or a disk. Once [`MAX_BYTES`]
//! of records are unread, further samples are counted as lost. What the reader will need to be right
//! about the samples that it does have, such as their corrections, is held back until there is room.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::sink::Sink;
use crate::profile::{Process, Record, Status};
use crate::units::{ProcessId, Timestamp};

const MAX_BYTES: usize = 24 << 20;
/// With the time that a sample may wait for its name, this bounds what a crash loses.
const FLUSH_EVERY: Duration = Duration::from_millis(500);
/// Of the warnings and the code that are held back.
const MAX_HELD: usize = 4096;
/// A process's last samples may come so long after its end.
const LINGER: Duration = Duration::from_secs(10);

pub(crate) fn channel() -> (Outlet, Records) {
    let ((sender, batches), (wakeup, wakeups)) = (mpsc::channel(), mpsc::sync_channel(1));
    let unread = Arc::default();
    let outlet = Outlet {
        batches: sender,
        wakeup,
        unread: Arc::downgrade(&unread),
        introduced: HashSet::default(),
        sampled_until: Timestamp::ORIGIN,
        lost: 0,
        held: Held::default(),
    };
    let records = Records {
        batches,
        wakeups,
        unread,
    };
    (outlet, records)
}

/// Roughly the memory that a record keeps.
fn bytes(record: &Record) -> usize {
    match record {
        Record::Sample(sample) => 160 + 8 * sample.frames.len(),
        Record::Process(process) => 512 + 64 * process.binaries.len(),
        _ => 256,
    }
}

/// The sender's end.
pub(crate) struct Outlet {
    batches: mpsc::Sender<(usize, Vec<Record>)>,
    wakeup: mpsc::SyncSender<()>,
    unread: Weak<AtomicUsize>,
    /// The processes that the reader takes to be running.
    introduced: HashSet<ProcessId>,
    /// The time of the latest sample that has been passed on.
    sampled_until: Timestamp,
    lost: u64,
    held: Held,
}

#[derive(Default)]
struct Held {
    processes: BTreeMap<ProcessId, Arc<Process>>,
    others: Vec<Record>,
    status: Option<Status>,
}

impl Outlet {
    /// Says whether there is still a reader.
    pub(crate) fn send(&mut self, records: Vec<Record>) -> bool {
        match self.unread.upgrade().map(|it| it.load(Ordering::Relaxed)) {
            Some(..MAX_BYTES) => self.pass_on(records),
            Some(_) => records.into_iter().for_each(|record| self.hold(record)),
            None => return false,
        }
        true
    }

    fn pass_on(&mut self, mut records: Vec<Record>) {
        let held = std::mem::take(&mut self.held);
        let earlier = held.processes.into_values().map(Record::Process);
        let earlier = earlier.chain(held.others);
        records.splice(..0, earlier.chain(held.status.map(Record::Status)));
        for record in &mut records {
            match record {
                Record::Sample(sample) => self.sampled_until = self.sampled_until.max(sample.time),
                Record::Process(it) if it.ended.is_none() => _ = self.introduced.insert(it.id),
                Record::Process(it) => _ = self.introduced.remove(&it.id),
                Record::Status(status) => status.lost.samples += self.lost,
                _ => {}
            }
        }
        let size = records.iter().map(bytes).sum();
        let unread = self.unread.upgrade();
        let before = unread.map_or(0, |it| it.fetch_add(size, Ordering::Relaxed));
        let _ = self.batches.send((size, records));
        if before + size > MAX_BYTES / 4 {
            let _ = self.wakeup.try_send(());
        }
    }

    fn hold(&mut self, record: Record) {
        let held = &mut self.held;
        match record {
            Record::Sample(_) => self.lost += 1,
            Record::Process(process) => _ = held.processes.insert(process.id, process),
            Record::Status(status) => {
                held.status = Some(status);
                held.processes.retain(|id, process| {
                    self.introduced.contains(id)
                        || process.ended.is_none_or(|it| it + LINGER > status.time)
                });
            }
            Record::Correction(ref it) if *it.during.start() > self.sampled_until => {}
            Record::Correction(_) => held.others.push(record),
            _ if held.others.len() < MAX_HELD => held.others.push(record),
            _ => {}
        }
    }
}

impl Drop for Outlet {
    /// The last status has the count of what was lost.
    fn drop(&mut self) {
        self.pass_on(Vec::new());
    }
}

/// The reader's end. It closes when the run is over.
pub(crate) struct Records {
    batches: mpsc::Receiver<(usize, Vec<Record>)>,
    wakeups: mpsc::Receiver<()>,
    unread: Arc<AtomicUsize>,
}

impl Records {
    fn take(&self, (size, records): (usize, Vec<Record>)) -> Vec<Record> {
        self.unread.fetch_sub(size, Ordering::Relaxed);
        records
    }

    pub(crate) fn try_recv(&self) -> Result<Vec<Record>, TryRecvError> {
        self.batches.try_recv().map(|batch| self.take(batch))
    }

    /// Waits for each record, up to the last.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Record> {
        self.batches.iter().flat_map(|batch| self.take(batch))
    }

    /// Gives `sink` every record, until the run is over or the sink fails.
    pub(crate) fn feed(&self, sink: &mut impl Sink) -> io::Result<()> {
        let (mut flushed, mut is_idle) = (Instant::now(), false);
        loop {
            // An idle run has only a status now and then, and waking for just that costs least.
            let first = is_idle.then(|| self.batches.recv_timeout(4 * FLUSH_EVERY).ok());
            let mut first = first.flatten().map(|batch| self.take(batch));
            is_idle = true;
            loop {
                let batch = match first.take().map_or_else(|| self.try_recv(), Ok) {
                    Ok(batch) => batch,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                    Err(TryRecvError::Empty) => break,
                };
                is_idle &= batch.iter().all(|it| matches!(it, Record::Status(_)));
                batch.iter().try_for_each(|record| sink.write(record))?;
                // A sink that never catches up must still flush.
                if !is_idle && flushed.elapsed() > FLUSH_EVERY {
                    sink.flush()?;
                    flushed = Instant::now();
                }
            }
            sink.flush()?;
            if !is_idle {
                self.rest(FLUSH_EVERY);
            }
            flushed = Instant::now();
        }
    }

    /// Sleeps for `time`, or until the queue is filling up or the run is over. Waiting for the next
    /// record would wake at each tick.
    pub(crate) fn rest(&self, time: Duration) {
        let _ = self.wakeups.recv_timeout(time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Correction, Event, Frame, Reason, Sample, StackEnd};
    use crate::units::{Address, Pid};

    #[test]
    fn a_reader_that_stalls_loses_only_samples_and_is_told_how_many() {
        let (mut outlet, records) = channel();
        let frame = Arc::new(Frame::new(Address(1), Err(Reason::NotAnnounced)));
        let second = |count| Timestamp::ORIGIN + Duration::from_secs(count);
        let process = |id, ended| {
            let id = ProcessId(id);
            let process = Process {
                id,
                ended,
                ..Process::default()
            };
            Record::Process(Arc::new(process))
        };
        let correction = |at| {
            Record::Correction(Correction {
                process: ProcessId(at),
                during: second(at)..=second(at),
                frame: frame.clone(),
            })
        };
        outlet.send(vec![process(0, None)]);
        // Each second, a process comes and goes.
        for at in 1..=1000 {
            let sample = Record::Sample(Sample {
                time: second(at),
                process: ProcessId(at),
                tid: Pid(1),
                thread_name: "a".into(),
                frames: [frame.clone()].into(),
                end: StackEnd::Root,
                event: Event::Cpu,
                weight: 1,
            });
            let status = Record::Status(Status {
                time: second(at),
                ..Status::default()
            });
            let mut batch = vec![process(at, Some(second(at)))];
            batch.extend(std::iter::repeat_n(sample, 1000).chain([correction(at), status]));
            batch.extend((at == 500).then(|| process(0, Some(second(at)))));
            assert!(outlet.send(batch));
        }
        outlet.send(vec![correction(1)]);
        let held = &outlet.held;
        assert_eq!((held.processes.len(), held.others.len()), (11, 1));
        drop(outlet);

        let (mut samples, mut lost, mut corrections, mut has_ended) = (0, 0, 0, false);
        for record in records.iter() {
            match record {
                Record::Sample(_) => samples += 1,
                Record::Status(status) => lost = status.lost.samples,
                Record::Correction(_) => corrections += 1,
                Record::Process(it) if it.id == ProcessId(0) => has_ended = it.ended.is_some(),
                _ => {}
            }
        }
        assert!((100_000..200_000).contains(&samples), "{samples}");
        assert_eq!(
            (samples + lost, corrections, has_ended),
            (1_000_000, samples / 1000 + 1, true)
        );
    }
}
