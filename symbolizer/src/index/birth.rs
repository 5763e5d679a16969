//! How a process began.

use crate::units::{ForkGroupId, Pid, ProcessId, Timestamp};

#[derive(Clone, Debug, Default)]
pub(crate) struct Birth {
    pub id: ProcessId,
    pub fork_group: ForkGroupId,
    pub pid: Pid,
    /// Its pid in its own namespace.
    pub inner_pid: Pid,
    /// Its exec or fork. For a process that was found running, no later than that.
    pub began: Timestamp,
    /// Events cover its whole life.
    pub traced: bool,
    /// The process that it was forked from, at `began`.
    pub parent: Option<ProcessId>,
    /// Empty if only a sample will tell.
    pub comm: String,
}
