//! What the file workers keep for one process.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::job::Progress;
use super::shared::Outbox;
use crate::event::FileId;
use crate::host::open::OpenError;
use crate::host::proc::{self, MapsEntry};
use crate::host::{ProcessHandle, clock};
use crate::index::{Birth, Mapping, Scan};
use crate::profile::JitFile;
use crate::runtimes;
use crate::symbolize::Update;
use crate::units::{Address, Timestamp};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A rescan at a process with very many descriptors is slow, and may take this share of the time.
const PAUSE_PER_COST: u32 = 500;
const MAX_CLOSED_FILES: usize = 8;
/// The symbolizer applies a scan only once it has the events that came before it, which takes a tick.
const SCAN_DELAY: Duration = Duration::from_millis(500);

pub(super) struct WatchedProcess {
    pub birth: Birth,
    pub progress: Arc<Progress>,
    /// The files that it writes or is named by, oldest first.
    pub files: Vec<FileId>,
    /// What was read from files that are no longer followed, one for each path.
    pub closed_files: Vec<JitFile>,
    /// What was last at its map's usual path, and when that was.
    pub at_usual_path: (Option<(u64, u64)>, Timestamp),
    /// The last file there that prompted a rescan, whether or not it was accepted.
    pub newest_at_usual_path: Option<(u64, u64)>,
    pub has_refused_file: bool,
    /// The write pointers that its samples carry.
    pub watched_pointers: [u64; 2],
    /// Since when its mapping events may have been lost.
    pub lost_since: Option<Timestamp>,
    /// A child forked from this time on starts out with all of its mappings.
    pub mappings_known_from: Timestamp,
    jvm: runtimes::JvmAsker,
    /// Only for a user-mode QEMU.
    guest: Option<runtimes::GuestWatcher>,
    rescans: u32,
    next_rescan: Timestamp,
}

impl WatchedProcess {
    pub(super) fn new(birth: Birth, progress: Arc<Progress>) -> Self {
        Self {
            mappings_known_from: if birth.traced {
                Timestamp::ORIGIN
            } else {
                Timestamp::NEVER
            },
            birth,
            progress,
            files: Vec::new(),
            closed_files: Vec::new(),
            at_usual_path: (None, Timestamp::ORIGIN),
            newest_at_usual_path: None,
            has_refused_file: false,
            watched_pointers: [0; 2],
            lost_since: None,
            jvm: runtimes::JvmAsker::default(),
            guest: None,
            rescans: 0,
            next_rescan: Timestamp::ORIGIN,
        }
    }

    pub(super) fn handle(&self) -> &Arc<ProcessHandle> {
        &self.birth.handle
    }

    pub(super) fn was_rescanned(&self) -> bool {
        self.rescans > 0
    }

    pub(super) fn is_due_a_rescan(&self) -> bool {
        !self.was_rescanned()
            || self.lost_since.is_some()
            || clock::now() >= self.next_rescan
                && self.birth.wants_rescan.swap(false, Ordering::Relaxed)
    }

    /// Passes on the process's executable mappings, and returns all of them.
    pub(super) fn scan(&mut self, out: &mut Outbox<'_>) -> Vec<MapsEntry> {
        let process = &self.birth.handle;
        if !process.refresh()
            && process
                .read("auxv")
                .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        {
            self.has_refused_file = true;
            if !out
                .shared
                .has_met_closed_process
                .swap(true, Ordering::Relaxed)
            {
                let text = "is closed to jitsym, so its existing files and mappings go unread, as may other processes'; run jitsym with sudo, or with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";
                out.warn(
                    self.birth.id,
                    format!("/proc/{} {text}", process.task().pid),
                );
            }
        }
        let (maps, entry_point) = (process.maps(), entry_point(process));
        let read_at = clock::now();
        self.mappings_known_from = self.mappings_known_from.min(read_at + SCAN_DELAY);
        let executable = maps.iter().filter(|entry| entry.executable);
        let mut mappings: Vec<_> = executable
            .map(|entry| Mapping::new(entry.region.clone(), false))
            .collect();
        // The program's file may be mapped a second time, over what was JIT memory.
        let program = mappings
            .iter()
            .find(|mapping| !mapping.is_anonymous() && mapping.region.range.contains(&entry_point))
            .cloned();
        if let Some(program) = &program
            && runtimes::is_user_mode_qemu(&String::from_utf8_lossy(proc::file_name(
                &program.region.path,
            )))
        {
            self.guest.get_or_insert_default();
        }
        for mapping in &mut mappings {
            mapping.is_program = program
                .as_ref()
                .is_some_and(|program| program.has_same_backing(mapping));
        }
        mappings.sort_by_key(|mapping| !mapping.is_program);
        mappings
            .iter()
            .for_each(|mapping| out.shared.binaries.open(process, mapping));
        out.push(Update::Scanned(
            self.birth.id,
            Scan {
                read_at,
                lost_since: self.lost_since.take(),
                mappings,
            },
        ));
        // Reading an old file may take long, and native frames need not wait for that.
        out.send();
        maps
    }

    /// Scans it before a search for its files, and asks a JVM to write one.
    pub(super) fn begin_rescan(&mut self, out: &mut Outbox<'_>) -> Vec<MapsEntry> {
        let maps = self.scan(out);
        self.progress.note_scan();
        // What a JVM forks has its mappings, but no thread to answer.
        if out.shared.settings.ask_jvm && !self.handle().task().forked {
            self.jvm.consider(&self.birth, &maps, out);
        }
        maps
    }

    pub(super) fn rescan_guest(&mut self, out: &mut Outbox<'_>) {
        if let Some(guest) = &mut self.guest {
            guest.rescan(&self.birth, out);
        }
    }

    pub(super) fn note_rescan(&mut self, cost: Duration) {
        let pause = (FIRST_PAUSE * (1 << self.rescans.min(8))).min(LONGEST_PAUSE);
        let fair_pause = if self.rescans < 4 {
            Duration::ZERO
        } else {
            (cost * PAUSE_PER_COST).min(20 * LONGEST_PAUSE)
        };
        self.next_rescan = clock::now() + pause.max(fair_pause);
        self.rescans = self.rescans.saturating_add(1);
    }

    /// Says once why a file is not used.
    pub(super) fn refuse(
        &mut self,
        path: &std::path::Path,
        error: &OpenError,
        out: &mut Outbox<'_>,
    ) {
        if matches!(error, OpenError::Missing)
            || std::mem::replace(&mut self.has_refused_file, true)
        {
            return;
        }
        let remedy = match error {
            OpenError::Other(_) => "check `ulimit -n` and jitsym's privileges",
            OpenError::NotReadable(_) => "make it readable to that user",
            _ => "remove it, so that the process can write its own",
        };
        let pid = self.handle().task().pid;
        out.warn(
            self.birth.id,
            format!(
                "{} of pid {pid} is not read: {error}; {remedy}",
                path.display()
            ),
        );
    }

    pub(super) fn remember(&mut self, file: JitFile) {
        add_file(&mut self.closed_files, file);
        self.closed_files
            .drain(..self.closed_files.len().saturating_sub(MAX_CLOSED_FILES));
    }
}

fn entry_point(process: &ProcessHandle) -> Address {
    let vector = process.read("auxv").unwrap_or_default();
    let mut pairs = vector
        .chunks_exact(16)
        .map(bytemuck::pod_read_unaligned::<[u64; 2]>);
    Address(
        pairs
            .find(|[key, _]| *key == libc::AT_ENTRY)
            .map_or(0, |[_, value]| value),
    )
}

/// A file that replaces another at one path counts as more of the same.
pub(super) fn add_file(files: &mut Vec<JitFile>, file: JitFile) {
    match files.iter_mut().find(|known| known.path == file.path) {
        Some(known) => {
            known.bytes_read += file.bytes_read;
            known.loads += file.loads;
            known.damaged += file.damaged;
            known.written = known.written.max(file.written);
        }
        None => files.push(file),
    }
}
