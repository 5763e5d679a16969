//! The fields that a record of any kind may carry.

use crate::units::{Pid, Timestamp};

/// Where and when a record was made. Its event says which of these it shows.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stamp {
    pub pid: Pid,
    pub tid: Pid,
    pub time: Timestamp,
    pub id: u64,
    pub stream_id: u64,
    pub cpu: u64,
}
