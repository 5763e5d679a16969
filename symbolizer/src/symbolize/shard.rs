//! One symbolizer's place among those of a run, which share one limit on memory.

use std::sync::{Arc, Mutex};

use crate::index::MemoryUsage;
use crate::mutex::lock;

pub(crate) struct Shard {
    position: usize,
    usages: Arc<Mutex<Vec<MemoryUsage>>>,
}

impl Default for Shard {
    /// The only one.
    fn default() -> Self {
        Self {
            position: 0,
            usages: Arc::new(Mutex::new(vec![MemoryUsage::default()])),
        }
    }
}

impl Shard {
    pub(crate) fn all(count: usize) -> impl Iterator<Item = Self> {
        let usages = Arc::new(Mutex::new(vec![MemoryUsage::default(); count]));
        (0..count).map(move |position| Self {
            position,
            usages: Arc::clone(&usages),
        })
    }

    /// It does what is done once for all.
    pub(super) fn is_first(&self) -> bool {
        self.position == 0
    }

    /// Tells the others of its own usage, and returns theirs.
    pub(super) fn exchange(&self, own: MemoryUsage) -> MemoryUsage {
        let mut usages = lock(&self.usages);
        usages[self.position] = MemoryUsage::default();
        let others = usages.iter().copied().sum();
        usages[self.position] = own;
        others
    }
}
