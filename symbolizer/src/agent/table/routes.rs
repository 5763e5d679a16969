//! Decides which fork groups hear of a write.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::event::{FileKey, FileWrite, JitFileRef, Task};
use crate::host::discover;
use crate::host::proc;
use crate::jit_files::Job;
use crate::profile::JitFormat;
use crate::units::{ForkGroupId, ProcessId, Timestamp};

/// Two containers that share /tmp and are both pid 1 append to one map. Each must be told of the
/// other's lines, or it would find them in the file and take them for its own.
#[derive(Default)]
pub(super) struct Routes {
    writers: HashMap<FileKey, SmallVec<[ForkGroupId; 2]>>,
    written: HashMap<ForkGroupId, Vec<FileKey>>,
}

/// A fork group that keeps replacing its map is remembered by the last few.
const MAX_FILES: usize = 16;

impl Routes {
    pub(super) fn route(
        &mut self,
        (fork_group, process): (ForkGroupId, ProcessId),
        task: &Task,
        (file, time, write): (JitFileRef, Timestamp, FileWrite),
        jobs: &mut Vec<(ForkGroupId, Job)>,
    ) {
        if file.format == JitFormat::PerfMap {
            // A map that is written for another process is found when that one is sampled.
            if !discover::is_named_for(proc::file_name(&file.name), task) {
                return;
            }
            let writers = self.writers.entry(file.key()).or_default();
            let others = writers.iter().filter(|&&other| other != fork_group);
            jobs.extend(
                others.map(|&other| (other, Job::ForeignWrite(file.key(), time, write.clone()))),
            );
            if !writers.contains(&fork_group) {
                writers.push(fork_group);
                let written = self.written.entry(fork_group).or_default();
                written.push(file.key());
                if written.len() > MAX_FILES {
                    let oldest = written.remove(0);
                    self.remove(fork_group, oldest);
                }
            }
        }
        jobs.push((fork_group, Job::Write(process, file, time, write)));
    }

    fn remove(&mut self, fork_group: ForkGroupId, file: FileKey) {
        let writers = self.writers.entry(file).or_default();
        writers.retain(|writer| *writer != fork_group);
        if writers.is_empty() {
            self.writers.remove(&file);
        }
    }

    pub(super) fn forget(&mut self, fork_group: ForkGroupId) {
        for file in self.written.remove(&fork_group).unwrap_or_default() {
            self.remove(fork_group, file);
        }
    }
}
