//! One symbolizer's place among those of a run, which share one limit on memory.

use std::sync::{Arc, Mutex, PoisonError};

use crate::index::Usage;

pub(crate) struct Shard {
    position: usize,
    usages: Arc<Mutex<Vec<Usage>>>,
}

impl Default for Shard {
    /// The only one.
    fn default() -> Self {
        Self {
            position: 0,
            usages: Arc::new(Mutex::new(vec![Usage::default()])),
        }
    }
}

impl Shard {
    pub(crate) fn all(count: usize) -> impl Iterator<Item = Self> {
        let usages = Arc::new(Mutex::new(vec![Usage::default(); count]));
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
    pub(super) fn exchange(&self, own: Usage) -> Usage {
        let mut usages = self.usages.lock().unwrap_or_else(PoisonError::into_inner);
        usages[self.position] = Usage::default();
        let others = usages.iter().copied().sum();
        usages[self.position] = own;
        others
    }
}
