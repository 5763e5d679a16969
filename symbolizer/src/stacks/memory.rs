//! Reads profiled processes' code and files for the namer, which serves them all and so cannot
//! wait for one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::host::{ProcessHandle, patience};
use crate::units::Address;

const PATIENCE: Duration = Duration::from_millis(250);
/// How long a process is left alone after a read of it has hung.
const REST: Duration = Duration::from_secs(10);

pub(super) struct Memory {
    pub process: Arc<ProcessHandle>,
    is_allowed: bool,
    resting_until: Option<Instant>,
}

impl Memory {
    pub(super) fn new(process: Arc<ProcessHandle>, is_allowed: bool) -> Self {
        Self {
            process,
            is_allowed,
            resting_until: None,
        }
    }

    /// What is there now, which may be other than at the time of a sample.
    pub(super) fn read(&mut self, address: Address, length: usize) -> Option<Vec<u8>> {
        let process = Arc::clone(&self.process);
        self.read_in(process, address, length)
    }

    /// The same, in a relative.
    pub(super) fn read_in(
        &mut self,
        process: Arc<ProcessHandle>,
        address: Address,
        length: usize,
    ) -> Option<Vec<u8>> {
        // A read costs two thread switches, even one that is bound to fail.
        if !self.is_allowed || ProcessHandle::is_gone(process.task()) {
            return None;
        }
        self.within(PATIENCE, move || process.memory(address.0, length))
    }

    /// Does other work that the process could make hang, such as opening its files.
    pub(super) fn visit<T: Send + 'static>(
        &mut self,
        limit: Duration,
        work: impl FnOnce(&ProcessHandle) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let process = Arc::clone(&self.process);
        self.within(limit, move || work(&process))
    }

    fn within<T: Send + 'static>(
        &mut self,
        limit: Duration,
        work: impl FnOnce() -> Option<T> + Send + 'static,
    ) -> Option<T> {
        if self
            .resting_until
            .is_some_and(|until| Instant::now() < until)
        {
            return None;
        }
        let result = patience::within(limit, work);
        self.resting_until = result.is_none().then(|| Instant::now() + REST);
        result?
    }
}
