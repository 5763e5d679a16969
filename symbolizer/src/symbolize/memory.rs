//! Reads profiled processes' code and files for the symbolizer, which serves them all and so cannot
//! wait for one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::host::{ProcessHandle, with_timeout};
use crate::units::{Address, Timestamp};

const READ_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a process is left alone after a read of it has hung.
const REST: Duration = Duration::from_secs(10);

/// How long code that was read from a living process is taken to be still there.
const READ_LIFE: Duration = Duration::from_secs(5);

pub(crate) struct Memory {
    pub process: Arc<ProcessHandle>,
    is_allowed: bool,
    resting_until: Option<Instant>,
    /// Goes up when what has been read is too old to use.
    pub age: u32,
    expires: Timestamp,
}

impl Memory {
    pub(crate) fn new(process: Arc<ProcessHandle>, is_allowed: bool) -> Self {
        Self {
            process,
            is_allowed,
            resting_until: None,
            age: 0,
            expires: Timestamp::ORIGIN,
        }
    }

    /// A sample from `time` is being named. What a process that has gone showed is the best there is.
    pub(crate) fn note_time(&mut self, time: Timestamp) {
        if time >= self.expires {
            self.expires = time + READ_LIFE;
            let is_there = !ProcessHandle::is_gone(self.process.task());
            self.age = self.age.wrapping_add(is_there.into());
        }
    }

    /// What is there now, which may be other than at the time of a sample.
    pub(crate) fn read(&mut self, address: Address, length: usize) -> Option<Vec<u8>> {
        let process = Arc::clone(&self.process);
        self.read_in(process, address, length)
    }

    /// The same, in a relative.
    pub(crate) fn read_in(
        &mut self,
        process: Arc<ProcessHandle>,
        address: Address,
        length: usize,
    ) -> Option<Vec<u8>> {
        // A read costs two thread switches, even one that is bound to fail.
        if !self.is_allowed || ProcessHandle::is_gone(process.task()) {
            return None;
        }
        self.within(READ_TIMEOUT, move || process.memory(address.0, length))
    }

    /// Does other work that the process could make hang, such as opening its files.
    pub(crate) fn visit<T: Send + 'static>(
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
        let result = with_timeout(limit, work);
        self.resting_until = result.is_none().then(|| Instant::now() + REST);
        result?
    }
}

#[cfg(test)]
#[test]
fn what_was_read_grows_old_only_while_it_can_be_read_again() {
    let own = *ProcessHandle::own().unwrap().task();
    let pid = crate::units::Pid(5_000_000);
    let ages = [own, crate::event::Task { pid, ..own }].map(|task| {
        let mut memory = Memory::new(Arc::new(ProcessHandle::new(task, None)), true);
        [0, 1, 6].map(|seconds| {
            memory.note_time(Timestamp::ORIGIN + Duration::from_secs(seconds));
            memory.age
        })
    });
    assert_eq!(ages, [[1, 1, 2], [0, 0, 0]]);
}
