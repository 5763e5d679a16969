//! What the file workers keep for one process.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::job::Progress;
use super::mappings::{self, Sighting};
use super::moved_text::MovedText;
use super::shared::Outbox;
use super::watches::Watch;
use crate::event::FileId;
use crate::formats::names;
use crate::host::ProcessHandle;
use crate::host::open::OpenError;
use crate::host::proc::{self, MapsEntry};
use crate::index::{Backing, Birth, Mapping, Scan};
use crate::profile::JitFile;
use crate::runtimes::{self, switches};
use crate::symbolize::{LiveProcess, Update};
use crate::units::{Address, Timestamp, Window};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A rescan of a process with very many descriptors is slow, and may take this share of the time.
const PAUSE_PER_COST: u32 = 500;
/// A JIT that has taken the place of an unloaded library would cost a listing of /proc at each mprotect.
const MAX_FALSE_MOVES: u32 = 16;
const MAX_CLOSED_FILES: usize = 8;
/// The symbolizer applies a scan only once it has the events that came before it, which takes a tick.
const SCAN_DELAY: Duration = Duration::from_millis(500);

/// A program may load a runtime and never start it, so it is looked at ever less often.
const AGE_PER_PAUSE: u32 = 16;

/// A reader whose runtime had yet to start.
struct Starting {
    reader: Box<dyn runtimes::Reader>,
    since: Timestamp,
    next_try: Timestamp,
}

pub(super) struct WatchedProcess {
    pub birth: Birth,
    live: LiveProcess,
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
    map_directory: Option<Watch>,
    finder: runtimes::Finder,
    starting: Option<Starting>,
    jvm: runtimes::JvmAsker,
    dotnet: runtimes::DotnetAsker,
    /// Only for a user-mode QEMU.
    guest: Option<runtimes::GuestWatcher>,
    /// How often memory in the place of a file's code has turned out not to be that code.
    false_moves: u32,
    rescans: u32,
    next_rescan: Timestamp,
}

impl WatchedProcess {
    pub(super) fn new(birth: Birth, live: LiveProcess, progress: Arc<Progress>) -> Self {
        Self {
            mappings_known_from: if birth.traced {
                Timestamp::ORIGIN
            } else {
                Timestamp::NEVER
            },
            birth,
            live,
            false_moves: 0,
            progress,
            files: Vec::new(),
            closed_files: Vec::new(),
            at_usual_path: (None, Timestamp::ORIGIN),
            newest_at_usual_path: None,
            has_refused_file: false,
            watched_pointers: [0; 2],
            lost_since: None,
            map_directory: None,
            finder: runtimes::Finder::default(),
            starting: None,
            jvm: runtimes::JvmAsker::default(),
            dotnet: runtimes::DotnetAsker::default(),
            guest: None,
            rescans: 0,
            next_rescan: Timestamp::ORIGIN,
        }
    }

    pub(super) fn handle(&self) -> &Arc<ProcessHandle> {
        &self.live.handle
    }

    pub(super) fn was_rescanned(&self) -> bool {
        self.rescans > 0
    }

    pub(super) fn is_due_a_rescan(&self, now: Timestamp) -> bool {
        !self.was_rescanned()
            || self.lost_since.is_some()
            || now >= self.next_rescan && self.live.wants_rescan.swap(false, Ordering::Relaxed)
    }

    /// If the hooks need that, it watches the process's /tmp, and returns since when that has been so.
    pub(super) fn watch_map_directory(&mut self, out: &Outbox<'_>) -> Option<Timestamp> {
        let watches = out.shared.settings.watches.as_ref()?;
        let directory = self.handle().find_directory(names::MAP_DIRECTORY.as_ref());
        let watch = watches.add(&directory.ok()?).ok()?;
        Some(self.map_directory.insert(watch).since)
    }

    /// Passes on what a mapping that an event has reported turns out to be.
    pub(super) fn open(
        &mut self,
        (time, mapping): (Timestamp, Mapping),
        covers_text: bool,
        is_current: bool,
        out: &mut Outbox<'_>,
    ) {
        let (id, process) = (self.birth.id, &*self.live.handle);
        let sighting = Sighting::Reported {
            time,
            now: &|| out.now(),
            is_current,
        };
        let mapping = Mapping {
            backing: mappings::open(process, &mapping, sighting),
            ..mapping
        };
        let may_be_moved = covers_text && may_be_copy(&mapping) && out.shared.settings.read_memory;
        let moved = (may_be_moved && self.false_moves < MAX_FALSE_MOVES)
            .then(|| MovedText::new(process, &process.maps()).original(&mapping.region));
        self.false_moves += u32::from(matches!(moved, Some(None)));
        if let Some(mut moved) = moved.flatten() {
            let program = process.link("exe").unwrap_or_default();
            moved.is_program = program == moved.region.path;
            out.push(Update::Opened(id, time, moved));
        }
        self.recognise(&mapping, out);
        if mapping.may_be_binary() {
            out.push(Update::Opened(id, time, mapping));
        }
    }

    /// Passes on the reader for its runtime, if that is what `mapping` holds.
    fn recognise(&mut self, mapping: &Mapping, out: &mut Outbox<'_>) {
        let file = mapping.binary().filter(|_| out.shared.settings.read_memory);
        let (region, is_program) = (&mapping.region, mapping.is_program);
        let Some(mut reader) = file.and_then(|it| self.finder.consider(it, region, is_program))
        else {
            return self.prepare_reader(out);
        };
        if let Some(&program) = self.live.program.get() {
            (out.shared.settings.mark_runtime)(program);
        }
        if !reader.prepare(&mut &*self.live.handle) {
            let now = out.now();
            self.starting = Some(Starting {
                reader: reader.fork(),
                since: now,
                next_try: now,
            });
        }
        self.hand_over(reader, out);
    }

    /// Passes on the reader of a runtime that was starting, once it has started. It is looked at when it
    /// maps a library, and when it has samples.
    pub(super) fn prepare_reader(&mut self, out: &mut Outbox<'_>) {
        let (now, process) = (out.now(), &*self.live.handle);
        let has_started = |it: &mut Starting| {
            let is_due = now >= it.next_try;
            if is_due {
                it.next_try = now + (now.since(it.since) / AGE_PER_PAUSE).min(LONGEST_PAUSE);
            }
            is_due && it.reader.prepare(&mut { process })
        };
        if let Some(started) = self.starting.take_if(has_started) {
            self.hand_over(started.reader, out);
        }
    }

    fn hand_over(&self, reader: Box<dyn runtimes::Reader>, out: &mut Outbox<'_>) {
        let request = reader.request();
        out.push(Update::Recognised(self.birth.id, reader));
        // The symbolizer must have the reader before a sample answers its request. It also repeats
        // a request that has failed, and warns of that.
        out.send();
        let _ = (out.shared.settings.sampler)(self.handle().task().pid, request.as_ref());
    }

    /// Passes on the process's executable mappings, and returns all of them.
    pub(super) fn scan(&mut self, out: &mut Outbox<'_>) -> Vec<MapsEntry> {
        self.refresh(out);
        self.watch_map_directory(out);
        let maps = self.handle().maps();
        let read_at = out.now();
        self.mappings_known_from = self.mappings_known_from.min(read_at + SCAN_DELAY);
        let mappings = executable_mappings(self.handle(), &maps, out.shared.settings.read_memory);
        let program = mappings.first().filter(|mapping| mapping.is_program);
        let name =
            program.map(|program| String::from_utf8_lossy(proc::file_name(&program.region.path)));
        if name.is_some_and(|name| runtimes::is_user_mode_qemu(&name)) {
            self.guest.get_or_insert_default();
        }
        mappings.iter().for_each(|it| self.recognise(it, out));
        let lost_since = self.lost_since.take();
        out.push(Update::Scanned(
            self.birth.id,
            Scan {
                read_at,
                lost_since,
                mappings,
            },
        ));
        // Reading an old file may take long, and native frames need not wait for that.
        out.send();
        maps
    }

    /// Notes its root and user as they are now, and warns once if jitsym may not see them.
    fn refresh(&mut self, out: &mut Outbox<'_>) {
        let process = &self.live.handle;
        let is_closed = || {
            process
                .read("auxv")
                .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        if process.refresh() || !is_closed() {
            return;
        }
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

    /// Scans it before a search for its files, and asks its runtime to write one.
    pub(super) fn begin_rescan(&mut self, out: &mut Outbox<'_>) -> Vec<MapsEntry> {
        let (ask, read_memory) = (out.shared.settings.ask, out.shared.settings.read_memory);
        if !self.was_rescanned()
            && let Some(service) = runtimes::read_service(self.handle(), read_memory)
        {
            out.push(Update::Serves(self.birth.id, service));
        }
        let maps = self.scan(out);
        self.progress.note_scan();
        let mut switches = switches::read(self.handle(), &maps, read_memory);
        // What a runtime forks has its mappings, but no thread to answer.
        if !self.handle().task().forked {
            self.ask(&maps, out);
        }
        switches.extend(ask.jvm.then(|| switches::ASK_JVM.into()));
        switches.extend(self.dotnet.has_asked().then(|| switches::ASK_DOTNET.into()));
        switches.extend((!read_memory).then(|| switches::NO_READ_MEMORY.into()));
        if !switches.is_empty() && !maps.is_empty() {
            out.push(Update::Switches(self.birth.id, switches));
        }
        maps
    }

    fn ask(&mut self, maps: &[MapsEntry], out: &mut Outbox<'_>) {
        let (id, process, ask) = (self.birth.id, &self.live.handle, out.shared.settings.ask);
        let requests = &out.shared.dotnet_requests;
        let read_memory = out.shared.settings.read_memory;
        // Code may have come and gone unlisted, so a line must not name the samples before it.
        let note_gap = || {
            out.push(Update::Missed(
                id,
                Window::between(Timestamp::ORIGIN, out.now()),
            ))
        };
        let warnings = [
            ask.jvm
                .then(|| self.jvm.consider(process, maps, read_memory)),
            ask.dotnet
                .then(|| self.dotnet.consider((process, maps), requests, note_gap)),
        ];
        for text in warnings.into_iter().flatten().flatten() {
            out.warn(id, text);
        }
    }

    pub(super) fn rescan_guest(&mut self, out: &mut Outbox<'_>) {
        let (watcher, read_memory) = (self.guest.as_mut(), out.shared.settings.read_memory);
        if let Some(guest) = watcher.and_then(|it| it.rescan(&self.live.handle, read_memory)) {
            out.push(Update::Emulates(self.birth.id, guest));
        }
    }

    pub(super) fn note_rescan(&mut self, started: Timestamp, now: Timestamp) {
        let cost = now.since(started);
        let pause = (FIRST_PAUSE * (1 << self.rescans.min(8))).min(LONGEST_PAUSE);
        let fair_pause = if self.rescans < 4 {
            Duration::ZERO
        } else {
            (cost * PAUSE_PER_COST).min(20 * LONGEST_PAUSE)
        };
        self.next_rescan = now + pause.max(fair_pause);
        self.rescans = self.rescans.saturating_add(1);
    }

    /// Says once why a file is not used.
    pub(super) fn refuse(&mut self, path: &Path, error: &OpenError, out: &mut Outbox<'_>) {
        if matches!(error, OpenError::Missing)
            || std::mem::replace(&mut self.has_refused_file, true)
        {
            return;
        }
        let remedy = match error {
            OpenError::Other(error) if error.raw_os_error() == Some(libc::ENOSYS) => {
                "let jitsym call openat2, which systemd's DynamicUser and RestrictSUIDSGID forbid"
            }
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

/// A copy of a file's first segment begins as the file does, but lacks its sections.
fn may_be_copy(mapping: &Mapping) -> bool {
    mapping
        .binary()
        .map_or(mapping.backing == Backing::Other, |file| {
            file.layout.has_lost_sections
        })
}

/// With their files opened, and the program's own first.
fn executable_mappings(
    process: &ProcessHandle,
    maps: &[MapsEntry],
    read_memory: bool,
) -> Vec<Mapping> {
    let (mut mappings, mut moved_text) = (Vec::new(), MovedText::new(process, maps));
    for entry in maps.iter().filter(|entry| entry.executable) {
        let mut mapping = Mapping::new(entry.region.clone(), false);
        mapping.backing = mappings::open(process, &mapping, Sighting::Present);
        let moved =
            (read_memory && may_be_copy(&mapping)).then(|| moved_text.original(&entry.region));
        match moved.flatten() {
            Some(moved) => {
                let (whole, part) = (&mapping.region.range, &moved.region.range);
                let rest = [whole.start..part.start, part.end..whole.end]
                    .into_iter()
                    .filter(|it| !it.is_empty());
                mappings.extend(rest.map(|range| mapping.part(range)));
                mappings.push(moved);
            }
            None => mappings.push(mapping),
        }
    }
    // The program's file may be mapped a second time, over what was JIT memory.
    let entry_point = entry_point(process);
    let program = mappings
        .iter()
        .find(|it| !it.is_anonymous() && it.region.range.contains(&entry_point))
        .cloned();
    for mapping in &mut mappings {
        mapping.is_program = program
            .as_ref()
            .is_some_and(|program| program.has_same_backing(mapping));
    }
    mappings.sort_by_key(|mapping| !mapping.is_program);
    mappings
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
