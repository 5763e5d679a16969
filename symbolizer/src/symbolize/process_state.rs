//! What the symbolizer keeps for one process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::capture::Capturing;
use super::frame_cache::FrameCache;
use super::memory::Memory;
use super::parked::Parked;
use super::precompiled::Precompiled;
use super::stack_cache::StackCache;
use super::ticks::Ticks;
use super::update::Reading;
use super::waits::Blocker;
use crate::binary::{self, JobKind, Pending, Root};
use crate::event::RawSample;
use crate::host::{ProcessHandle, proc};
use crate::index::{Birth, Index, Mapping, Scan};
use crate::profile::{Process, Reason, Record, Service};
use crate::runtimes::{self, Guest};
use crate::units::{Address, Pid, ProcessId, Timestamp};
use crate::unwind::Conventions;

const MAX_BINARIES: usize = 256;

pub(super) struct ProcessState {
    pub info: Process,
    /// The last `info` that was sent. Nothing is sent of a process that has no samples.
    sent: Option<Arc<Process>>,
    pub memory: Memory,
    /// `None` for a process in a `perf.data`.
    handle: Option<Arc<ProcessHandle>>,
    /// Where its binaries' debug files are looked for.
    pub root: Root,
    pub frame_cache: FrameCache,
    pub stack_cache: StackCache,
    /// Samples that wait for the process's files to be read.
    pub waiting: VecDeque<(Timestamp, Box<RawSample>)>,
    /// The job that the first of them waits for.
    pub blocker: Option<Blocker>,
    /// Since when some due sample or other has waited for a job.
    pub blocked_since: Option<Instant>,
    /// Scans that wait for the events that came before them.
    pub scans: VecDeque<Scan>,
    /// Whether events or a scan have given its mappings.
    pub has_mappings: bool,
    /// The process that it stems from, if that had yet to be scanned at the fork.
    pub unscanned_ancestor: Option<ProcessId>,
    pub watermark: Timestamp,
    has_refused_file: bool,
    /// Worked out again when it maps another binary, or its switches are found.
    conventions: Option<Conventions>,
    pub guest: Option<Arc<Guest>>,
    pub capturing: Capturing,
    pub precompiled: Precompiled,
    pub parked: Parked,
    pub is_released: bool,
}

impl ProcessState {
    pub(super) fn new(
        birth: &Birth,
        handle: Option<Arc<ProcessHandle>>,
        parent: Option<&Self>,
        read_memory: bool,
    ) -> Self {
        let info = Process {
            id: birth.id,
            pid: birth.pid,
            inner_pid: (birth.inner_pid != birth.pid).then_some(birth.inner_pid),
            comm: birth.comm.clone(),
            binaries: parent
                .map(|parent| parent.info.binaries.clone())
                .unwrap_or_default(),
            switches: parent
                .map(|parent| parent.info.switches.clone())
                .unwrap_or_default(),
            service: parent
                .map(|parent| parent.info.service.clone())
                .unwrap_or_default(),
            read_runtime: parent.and_then(|parent| parent.info.read_runtime.clone()),
            ..Process::default()
        };
        Self {
            info,
            sent: None,
            memory: Memory::new(handle.clone().filter(|_| read_memory)),
            root: handle
                .clone()
                .map_or_else(|| Arc::clone(binary::own_root()), binary::root_of),
            handle,
            blocker: None,
            blocked_since: None,
            frame_cache: FrameCache::default(),
            stack_cache: StackCache::default(),
            waiting: VecDeque::new(),
            scans: VecDeque::new(),
            has_mappings: birth.traced && parent.is_none_or(|parent| parent.has_mappings),
            unscanned_ancestor: parent
                .filter(|parent| birth.traced && !parent.has_mappings)
                .map(|parent| parent.unscanned_ancestor.unwrap_or(parent.info.id)),
            watermark: Timestamp::ORIGIN,
            has_refused_file: false,
            conventions: None,
            guest: parent.and_then(|parent| parent.guest.clone()),
            capturing: parent.map(|it| it.capturing.fork()).unwrap_or_default(),
            precompiled: Precompiled::new(birth.inner_pid),
            parked: Parked::default(),
            is_released: false,
        }
    }

    pub(super) fn note_mapping(&mut self, mapping: &Mapping) {
        if mapping.is_native() && !mapping.is_vdso() && self.info.binaries.len() < MAX_BINARIES {
            let name = String::from_utf8_lossy(proc::file_name(&mapping.region.path));
            if !self.info.binaries.iter().any(|known| *known == name) {
                self.info.binaries.push(name.into_owned());
                self.conventions = None;
            }
        }
    }

    pub(super) fn note_switches(&mut self, switches: Vec<String>) {
        (self.info.switches, self.conventions) = (switches, None);
        self.stack_cache.clear();
    }

    /// A child that has overwritten its arguments, to show a title, keeps what its parent had.
    pub(super) fn note_service(&mut self, found: Service) {
        let known = &mut self.info.service;
        known.declared = known.declared.take().or(found.declared);
        known.script = known.script.take().or(found.script);
    }

    /// Works out which runtime it is, and returns what that means for unwinding.
    pub(super) fn recognise(&mut self) -> Conventions {
        *self
            .conventions
            .get_or_insert_with(|| runtimes::conventions(&self.info))
    }

    pub(super) fn note_reading(&mut self, reading: Reading) {
        self.watermark = self.watermark.max(reading.until);
        self.info.jit_files = reading.files;
        self.has_refused_file = reading.refused;
        self.frame_cache.invalidate_unread();
    }

    /// Gives the index the scans whose earlier events have all come. It returns the processes that
    /// have got their mappings by inheriting these.
    pub(super) fn merge_scans(
        &mut self,
        index: &mut Index,
        events_until: Timestamp,
    ) -> Vec<ProcessId> {
        let mut heirs = Vec::new();
        while let Some(scan) = self.scans.pop_front_if(|scan| scan.read_at <= events_until) {
            // After an exec, the scan is of another program.
            if self.info.ended.is_some_and(|ended| scan.read_at >= ended) {
                continue;
            }
            index.merge(self.info.id, &scan);
            scan.mappings
                .iter()
                .for_each(|mapping| self.note_mapping(mapping));
            if !self.has_mappings && scan.lost_since.is_none() {
                heirs = index.hand_down(self.info.id);
            }
            if !std::mem::replace(&mut self.has_mappings, true) || scan.lost_since.is_some() {
                self.frame_cache
                    .invalidate(Address::EVERYWHERE, scan.lost_since.unwrap_or_default());
            }
        }
        heirs
    }

    /// Samples up to this time have their files and mappings, or have waited long enough for them.
    pub(super) fn due_until(&self, ticks: &Ticks) -> Timestamp {
        let needs_scan = self
            .scans
            .iter()
            .any(|scan| !self.has_mappings || scan.lost_since.is_some());
        let ready = if needs_scan {
            Timestamp::ORIGIN
        } else {
            self.watermark
        };
        let overdue = match (self.has_mappings, self.scans.is_empty()) {
            (true, _) => ticks.overdue_for_files(),
            (false, true) => ticks.overdue_for_mappings(),
            // Its mappings are here, and the next tick lets them in.
            (false, false) => Timestamp::ORIGIN,
        };
        ready.max(overdue)
    }

    /// Sends the process ahead of its first sample, if that is due.
    pub(super) fn introduce(&mut self, due_until: Timestamp, records: &mut Vec<Record>) {
        if let Some((_, first)) = self
            .waiting
            .front()
            .filter(|(time, _)| *time <= due_until && !self.was_sent())
        {
            if self.info.comm.is_empty() {
                self.info.comm.clone_from(&first.thread_name);
            }
            self.send(records);
        }
    }

    /// The jobs that its samples or its names wait for.
    pub(super) fn jobs(&self) -> impl Iterator<Item = &Pending> {
        let blocking = self.blocker.iter().map(|blocker| &blocker.job);
        blocking.chain(self.frame_cache.jobs())
    }

    /// Whether nothing more will be said of it. A download is not waited for: it may take minutes, and
    /// would keep the process's mounts busy. `report` finds the file in the cache.
    pub(super) fn is_done(&self) -> bool {
        self.is_released
            && self.watermark == Timestamp::NEVER
            && self.waiting.is_empty()
            && self
                .jobs()
                .all(|job| job.kind() != JobKind::Read && !job.is_done())
    }

    /// The pid in its own namespace.
    pub(super) fn inner_pid(&self) -> Pid {
        self.info.inner_pid.unwrap_or(self.info.pid)
    }

    pub(super) fn has_files(&self) -> bool {
        self.has_refused_file || !self.info.jit_files.is_empty()
    }

    /// Why executable memory with no name has none.
    pub(super) fn unannounced(&self, group_has_code: bool) -> Reason {
        if group_has_code {
            Reason::NotAnnounced
        } else if self.has_refused_file {
            Reason::RefusedJitFile
        } else if self.info.jit_files.is_empty() {
            let reader = self.capturing.reader.as_ref();
            reader
                .and_then(|it| it.excuse())
                .unwrap_or(Reason::NoJitFile)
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
        if let Some(handle) = &self.handle {
            self.info.deployment = handle.deployment();
        }
        self.info = std::mem::take(&mut self.info).named_for_program();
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
