//! What the symbolizer keeps for one process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::frame_cache::FrameCache;
use super::memory::Memory;
use crate::event::RawSample;
use crate::host::proc;
use crate::index::{Birth, Mapping, Scan};
use crate::profile::{Process, Reason, Record};
use crate::runtimes::{self, FramePointers, Guest};
use crate::symbolize::Reading;
use crate::units::Timestamp;

const MAX_BINARIES: usize = 256;

pub(super) struct ProcessState {
    pub info: Process,
    /// The last `info` that was sent. Nothing is sent of a process that has no samples.
    sent: Option<Arc<Process>>,
    pub memory: Memory,
    pub wants_rescan: Arc<AtomicBool>,
    pub frame_cache: FrameCache,
    /// Samples that wait for the process's files to be read.
    pub waiting: VecDeque<(Timestamp, Box<RawSample>)>,
    /// Scans that wait for the events that came before them.
    pub scans: VecDeque<Scan>,
    /// Whether events or a scan have given its mappings.
    pub has_mappings: bool,
    pub watermark: Timestamp,
    has_refused_file: bool,
    /// Worked out again when it maps another binary.
    frame_pointers: Option<FramePointers>,
    pub guest: Option<Arc<Guest>>,
    pub is_released: bool,
}

impl ProcessState {
    pub(super) fn new(birth: &Birth, parent: Option<&Self>, read_memory: bool) -> Self {
        let task = birth.handle.task();
        let info = Process {
            id: birth.id,
            pid: task.pid,
            inner_pid: (task.inner_pid != task.pid).then_some(task.inner_pid),
            comm: birth.comm.clone(),
            binaries: parent
                .map(|parent| parent.info.binaries.clone())
                .unwrap_or_default(),
            ..Process::default()
        };
        Self {
            info,
            sent: None,
            memory: Memory::new(Arc::clone(&birth.handle), read_memory),
            wants_rescan: Arc::clone(&birth.wants_rescan),
            frame_cache: FrameCache::default(),
            waiting: VecDeque::new(),
            scans: VecDeque::new(),
            has_mappings: birth.traced && parent.is_none_or(|parent| parent.has_mappings),
            watermark: Timestamp::ORIGIN,
            has_refused_file: false,
            frame_pointers: None,
            guest: parent.and_then(|parent| parent.guest.clone()),
            is_released: false,
        }
    }

    pub(super) fn note_mapping(&mut self, mapping: &Mapping) {
        if mapping.is_native() && !mapping.is_vdso() && self.info.binaries.len() < MAX_BINARIES {
            let name = String::from_utf8_lossy(proc::file_name(&mapping.region.path));
            if !self.info.binaries.iter().any(|known| *known == name) {
                self.info.binaries.push(name.into_owned());
                self.frame_pointers = None;
            }
        }
    }

    /// Works out which runtime it is, and returns what that means for unwinding.
    pub(super) fn recognise(&mut self) -> FramePointers {
        *self
            .frame_pointers
            .get_or_insert_with(|| runtimes::frame_pointers(runtimes::recognise(&self.info)))
    }

    pub(super) fn note_reading(&mut self, reading: Reading) {
        self.watermark = self.watermark.max(reading.until);
        self.info.jit_files = reading.files;
        self.has_refused_file = reading.refused;
        self.frame_cache.invalidate_unread();
    }

    /// Why executable memory with no name has none.
    pub(super) fn unannounced(&self, group_has_code: bool) -> Reason {
        if group_has_code {
            Reason::NotAnnounced
        } else if self.has_refused_file {
            Reason::RefusedJitFile
        } else if self.info.jit_files.is_empty() {
            Reason::NoJitFile
        } else {
            Reason::EmptyJitFile
        }
    }

    /// The time of the earliest sample that has yet to be named from the index.
    pub(super) fn first_unnamed(&self) -> Option<Timestamp> {
        self.frame_cache
            .first_unread()
            .into_iter()
            .chain(self.waiting.front().map(|(time, _)| *time))
            .min()
    }

    pub(super) fn has_work(&self) -> bool {
        !self.waiting.is_empty() || !self.scans.is_empty() || self.frame_cache.has_invalid()
    }

    pub(super) fn was_sent(&self) -> bool {
        self.sent.is_some()
    }

    /// Sends what is known of the process, if that has changed.
    pub(super) fn send(&mut self, records: &mut Vec<Record>) {
        self.info.container = self.memory.process.container();
        if self.sent.as_deref() != Some(&self.info) {
            records.push(Record::Process(Arc::clone(
                self.sent.insert(Arc::new(self.info.clone())),
            )));
        }
    }

    /// `node (pid 42)`
    pub(super) fn label(&self) -> String {
        format!("{} (pid {})", self.info.comm, self.info.pid)
    }
}
