//! Reads profiled processes' memory for the symbolizer, which serves them all and so cannot
//! wait for one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::host::{ProcessHandle, with_timeout};
use crate::runtimes::{self, Visit};
use crate::units::{Address, Timestamp};

const READ_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a process is left alone after a read of it has hung. That may be the fault of a busy host,
/// so the first rest is as short as the timeout, and each further one is four times as long.
const LONGEST_REST: Duration = Duration::from_secs(10);

/// How long code that was read from a living process is taken to be still there.
const READ_LIFE: Duration = Duration::from_secs(5);

pub(super) struct Memory {
    /// `None` if its memory cannot be read, or may not be.
    process: Option<Arc<ProcessHandle>>,
    resting_until: Option<Instant>,
    next_rest: Duration,
    /// Goes up when what has been read is too old to use.
    pub age: u32,
    expires: Timestamp,
}

impl Memory {
    pub(super) fn new(process: Option<Arc<ProcessHandle>>) -> Self {
        Self {
            process,
            resting_until: None,
            next_rest: READ_TIMEOUT,
            age: 0,
            expires: Timestamp::ORIGIN,
        }
    }

    /// A sample from `time` is being named. What a process that has gone showed is the best there is.
    pub(super) fn note_time(&mut self, time: Timestamp) {
        if time >= self.expires {
            self.expires = time + READ_LIFE;
            let is_there = self
                .process
                .as_ref()
                .is_some_and(|it| !ProcessHandle::is_gone(it.task()));
            self.age = self.age.wrapping_add(is_there.into());
        }
    }

    /// What is there now, which may be other than at the time of a sample.
    pub(super) fn read(&mut self, address: Address, length: usize) -> Option<Vec<u8>> {
        let process = self.process.clone()?;
        self.read_in(process, address, length)
    }

    /// The same, in a relative.
    pub(super) fn read_in(
        &mut self,
        process: Arc<ProcessHandle>,
        address: Address,
        length: usize,
    ) -> Option<Vec<u8>> {
        let bytes = self.within_timeout(process, move |it| it.memory(address.0, length));
        bytes?.filter(|bytes| !is_blank(bytes))
    }

    fn within_timeout<T: Send + 'static>(
        &mut self,
        process: Arc<ProcessHandle>,
        read: impl FnOnce(&ProcessHandle) -> T + Send + 'static,
    ) -> Option<T> {
        let is_resting = self
            .resting_until
            .is_some_and(|until| Instant::now() < until);
        // A read costs two thread switches, even one that is bound to fail.
        if self.process.is_none() || is_resting || ProcessHandle::is_gone(process.task()) {
            return None;
        }
        let result = with_timeout(READ_TIMEOUT, move || read(&process));
        if result.is_none() {
            self.resting_until = Some(Instant::now() + self.next_rest);
            self.next_rest = LONGEST_REST.min(self.next_rest * 4);
        }
        result
    }
}

impl runtimes::Memory for Memory {
    fn read_some(&mut self, address: u64, length: usize) -> Vec<u8> {
        let memory: &mut dyn runtimes::Memory = self;
        let bytes = memory.visit(move |memory| memory.read_some(address, length));
        bytes.unwrap_or_default()
    }

    fn delegate(&mut self, visit: Visit) -> Option<Visit> {
        let process = self.process.clone()?;
        self.within_timeout(process, |mut process| visit(&mut process));
        None
    }
}

/// Zeros stand where code is yet to be copied, as in Julia's dump, and where its pages have been given
/// back, as when V8 exits.
pub(super) fn is_blank(code: &[u8]) -> bool {
    code.iter().all(|&byte| byte == 0)
}

#[cfg(test)]
#[test]
fn zeros_are_not_taken_for_code() {
    let mut memory = Memory::new(Some(Arc::new(ProcessHandle::own().unwrap())));
    let bytes = std::hint::black_box([0, 0, 0, 0xc3_u8]);
    let address = Address(bytes.as_ptr() as u64);
    assert_eq!(memory.read(address, 4), Some(bytes.into()));
    assert_eq!(memory.read(address, 3), None);
}

#[cfg(test)]
#[test]
fn what_was_read_grows_old_only_while_it_can_be_read_again() {
    let own = *ProcessHandle::own().unwrap().task();
    let pid = crate::units::Pid(5_000_000);
    let ages = [own, crate::event::Task { pid, ..own }].map(|task| {
        let mut memory = Memory::new(Some(Arc::new(ProcessHandle::new(task, None))));
        [0, 1, 6].map(|seconds| {
            memory.note_time(Timestamp::ORIGIN + Duration::from_secs(seconds));
            memory.age
        })
    });
    assert_eq!(ages, [[1, 1, 2], [0, 0, 0]]);
}
