//! An index with one process in it.

use std::sync::Arc;

use crate::event::Task;
use crate::host::ProcessHandle;
use crate::index::{Birth, Change, Index, Limits, Resolution, Writer};
use crate::units::{Address, ForkGroupId, Pid, ProcessId, Timestamp};

const PROCESS: ProcessId = ProcessId(1);

/// A process that does not exist: its pid is above the kernel's highest.
pub(super) fn task(number: u32) -> Task {
    let pid = Pid(5_000_000 + number);
    Task {
        pid,
        inner_pid: pid,
        start_boottime: 1,
        exec_count: Some(1),
        forked: false,
    }
}

pub(super) struct OneProcess(Index);

impl OneProcess {
    pub(super) fn new() -> Self {
        let mut index = Index::new(Limits::DEFAULT);
        index.start(&Birth {
            id: PROCESS,
            fork_group: ForkGroupId(1),
            began: Timestamp::ORIGIN,
            traced: true,
            parent: None,
            comm: String::new(),
            handle: Arc::new(ProcessHandle::new(task(0), None)),
            wants_rescan: Arc::default(),
        });
        Self(index)
    }

    pub(super) fn apply(&mut self, changes: impl Iterator<Item = Change>) {
        self.0.apply(Writer::Process(PROCESS), changes, |_, _| {});
    }

    pub(super) fn resolve(&self, address: Address, time: Timestamp) -> Resolution<'_> {
        self.0.resolve(PROCESS, address, time)
    }

    pub(super) fn forget_before(&mut self, time: Timestamp) {
        self.0.prune(|_| (time, time));
    }
}
