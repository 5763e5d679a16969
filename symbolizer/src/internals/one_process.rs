//! An index with one process in it.

use crate::event::Task;
use crate::index::{Birth, Change, Index, Limits, Resolution, Uses, Writer};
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

pub(super) struct OneProcess(Index, Uses);

impl OneProcess {
    pub(super) fn new() -> Self {
        let mut index = Index::new(Limits::DEFAULT);
        index.start(&Birth {
            id: PROCESS,
            fork_group: ForkGroupId(1),
            began: Timestamp::ORIGIN,
            traced: true,
            parent: None,
            ..Birth::default()
        });
        Self(index, Uses::default())
    }

    pub(super) fn apply(&mut self, changes: impl Iterator<Item = Change>) {
        self.0.apply(Writer::Process(PROCESS), changes, |_, _| {});
    }

    /// Whether announced code is there.
    pub(super) fn resolve(&mut self, address: Address, time: Timestamp) -> bool {
        let is_named = matches!(
            self.0.resolve(PROCESS, address, time, &mut self.1),
            Resolution::Jit(_)
        );
        self.0.keep(PROCESS, &mut self.1);
        is_named
    }

    pub(super) fn forget_before(&mut self, time: Timestamp) {
        self.0.prune(|_| (time, time));
    }
}
