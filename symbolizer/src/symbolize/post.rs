//! The way by which facts reach the namer's thread.
//!
//! Waking a thread costs more than naming a sample does, so a sender chooses whether to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::thread::Thread;

use tokio::sync::OwnedSemaphorePermit;

use crate::symbolize::Fact;

#[derive(Default)]
pub(crate) struct Parcel {
    pub facts: Vec<Fact>,
    /// Dropping it lets another parcel in.
    pub _permit: Option<OwnedSemaphorePermit>,
}

#[derive(Clone)]
pub(crate) struct Post {
    parcels: Sender<Parcel>,
    /// A parcel has been left since the reader was last woken.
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

impl Post {
    /// `reader` parks when it has taken all the parcels.
    pub(crate) fn new(parcels: Sender<Parcel>, reader: Thread) -> Self {
        let reader = Reader(reader);
        Self {
            parcels,
            is_overlooked: Arc::default(),
            reader,
        }
    }

    /// Leaves a parcel for when the reader next wakes, unless one is already waiting for that.
    pub(crate) fn leave(&self, parcel: Parcel) {
        match self.is_overlooked.swap(true, Ordering::Relaxed) {
            true => self.send(parcel),
            false => _ = self.parcels.send(parcel),
        }
    }

    /// The reader goes away only when the run is over.
    pub(crate) fn send(&self, parcel: Parcel) {
        self.is_overlooked.store(false, Ordering::Relaxed);
        let _ = self.parcels.send(parcel);
        self.reader.0.unpark();
    }
}
