//! The way by which updates reach the symbolizers' threads.
//!
//! Waking a thread costs more than naming a sample does, so a sender chooses whether to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread::Thread;

use tokio::sync::OwnedSemaphorePermit;

use crate::symbolize::Update;
use crate::units::ForkGroupId;

#[derive(Default)]
pub(crate) struct Batch {
    pub updates: Vec<Update>,
    /// The run is over. A worker that is stuck may still hold a sender, so the channel need not close.
    pub is_last: bool,
    /// Dropping them lets other batches in.
    pub _permits: Option<Arc<[Option<OwnedSemaphorePermit>; 2]>>,
}

#[derive(Clone)]
pub(crate) struct Sender {
    batches: mpsc::Sender<Batch>,
    /// A batch has been left since the reader was last woken.
    is_overlooked: Arc<AtomicBool>,
    /// Dropped last, so that the reader wakes to find the channel closed.
    reader: Reader,
}

#[derive(Clone)]
struct Reader(Thread);

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.unpark();
    }
}

impl Sender {
    /// `reader` parks when it has taken all the batches.
    pub(crate) fn new(batches: mpsc::Sender<Batch>, reader: Thread) -> Self {
        let reader = Reader(reader);
        Self {
            batches,
            is_overlooked: Arc::default(),
            reader,
        }
    }

    /// Leaves a batch for when the reader next wakes, unless one is already waiting for that.
    pub(crate) fn leave(&self, batch: Batch) {
        match self.is_overlooked.swap(true, Ordering::Relaxed) {
            true => self.send(batch),
            false => _ = self.batches.send(batch),
        }
    }

    /// The reader goes away only when the run is over.
    pub(crate) fn send(&self, batch: Batch) {
        self.is_overlooked.store(false, Ordering::Relaxed);
        let _ = self.batches.send(batch);
        self.reader.0.unpark();
    }
}

/// One for each symbolizer. Only the processes of one fork group share code, so each group has one of them.
#[derive(Clone)]
pub(crate) struct Senders(Vec<Sender>);

impl Senders {
    pub(crate) fn all(&self) -> &[Sender] {
        &self.0
    }

    /// Ids come in regular steps, so they are scattered first.
    pub(crate) fn position(&self, ForkGroupId(id): ForkGroupId) -> usize {
        (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % self.0.len()
    }

    pub(crate) fn of(&self, fork_group: ForkGroupId) -> &Sender {
        &self.0[self.position(fork_group)]
    }
}

impl FromIterator<Sender> for Senders {
    fn from_iter<T: IntoIterator<Item = Sender>>(senders: T) -> Self {
        Self(Vec::from_iter(senders))
    }
}
