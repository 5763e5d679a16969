//! Decides which families hear of a write.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::event::{FileId, FileWrite, JitFileRef, Task};
use crate::host::proc;
use crate::jit_files::{Job, discover};
use crate::profile::JitFormat;
use crate::units::{FamilyId, ProcessId, Timestamp};

/// Two containers that share /tmp and are both pid 1 append to one map. Each must be told of the
/// other's lines, or it would find them in the file and take them for its own.
#[derive(Default)]
pub(super) struct Routes {
    writers: HashMap<FileId, SmallVec<[FamilyId; 2]>>,
    written: HashMap<FamilyId, Vec<FileId>>,
}

/// A family that keeps replacing its map is remembered by the last few.
const MAX_FILES: usize = 16;

impl Routes {
    pub(super) fn route(
        &mut self,
        (family, process): (FamilyId, ProcessId),
        task: &Task,
        (file, time, write): (JitFileRef, Timestamp, FileWrite),
        jobs: &mut Vec<(FamilyId, Job)>,
    ) {
        if file.format == JitFormat::PerfMap {
            // A map that is written for another process is found when that one is sampled.
            if !discover::is_named_for(proc::file_name(&file.name), task) {
                return;
            }
            let writers = self.writers.entry(file.id).or_default();
            let others = writers.iter().filter(|&&other| other != family);
            jobs.extend(
                others.map(|&other| (other, Job::ForeignWrite(file.id, time, write.clone()))),
            );
            if !writers.contains(&family) {
                writers.push(family);
                let written = self.written.entry(family).or_default();
                written.push(file.id);
                if written.len() > MAX_FILES {
                    let oldest = written.remove(0);
                    self.remove(family, oldest);
                }
            }
        }
        jobs.push((family, Job::Write(process, file, time, write)));
    }

    fn remove(&mut self, family: FamilyId, file: FileId) {
        let writers = self.writers.entry(file).or_default();
        writers.retain(|writer| *writer != family);
        if writers.is_empty() {
            self.writers.remove(&file);
        }
    }

    pub(super) fn forget(&mut self, family: FamilyId) {
        for file in self.written.remove(&family).unwrap_or_default() {
            self.remove(family, file);
        }
    }
}
