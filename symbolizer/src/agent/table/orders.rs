//! What events come to: updates for the symbolizers, and jobs for the file workers.

use crate::event::KernelCode;
use crate::jit_files::Job;
use crate::symbolize::Update;
use crate::units::{ForkGroupId, Timestamp};

#[derive(Default)]
pub(in crate::agent) struct Orders {
    pub updates: Vec<(ForkGroupId, Update)>,
    pub kernel_code: Vec<(Timestamp, KernelCode)>,
    pub jobs: Vec<(ForkGroupId, Job)>,
    /// Fork groups whose last job is among `jobs`.
    pub retired: Vec<ForkGroupId>,
    /// A sample found a stdio buffer fuller, or emptier, than the one before it did.
    pub(super) has_moved_pointers: bool,
}

impl Orders {
    /// Whether a process has done anything but run.
    pub(in crate::agent) fn has_changes(&self) -> bool {
        let is_sample = |(_, update): &(_, Update)| matches!(update, Update::Sample(..));
        let is_of_sample = |(_, job): &(_, Job)| matches!(job, Job::Pointers(..));
        self.has_moved_pointers
            || !self.updates.iter().all(is_sample)
            || !self.jobs.iter().all(is_of_sample)
    }
}
