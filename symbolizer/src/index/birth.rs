//! How a process began.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::host::ProcessHandle;
use crate::units::{ForkGroupId, ProcessId, Timestamp};

#[derive(Clone, Debug)]
pub(crate) struct Birth {
    pub id: ProcessId,
    pub fork_group: ForkGroupId,
    /// Its exec or fork. For a process that was found running, no later than that.
    pub began: Timestamp,
    /// Events cover its whole life.
    pub traced: bool,
    /// The process that it was forked from, at `began`.
    pub parent: Option<ProcessId>,
    /// Empty if only a sample will tell.
    pub comm: String,
    pub handle: Arc<ProcessHandle>,
    /// Set when a sample falls in memory that nothing names. The file workers then look again.
    pub wants_rescan: Arc<AtomicBool>,
}
