//! Turns raw samples into named stacks, and corrects them when records come late.

pub(crate) mod context;
mod frame_cache;
pub(crate) mod jit;
mod kernel;
pub(crate) mod memory;
mod process_state;
mod sender;
pub(crate) mod start_up;
mod ticks;
mod update;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use self::context::ResolveContext;
use self::kernel::KernelNames;
use self::process_state::ProcessState;
pub(crate) use self::sender::{Batch, Sender};
use self::ticks::Ticks;
pub(crate) use self::update::{Reading, Update};
use crate::binary::NativeNames;
use crate::host::ProcessHandle;
use crate::index::{Announcement, Excess, Index, Limits};
use crate::profile::{Correction, Frame, Notice, Reason, Record, Sample, Status};
use crate::units::{Address, ProcessId, Timestamp};
use crate::unwind::Unwinder;

/// How much history is kept for samples that the kernel is still delivering.
const STRAGGLE: Duration = Duration::from_millis(200);
const TIDY_EVERY: Duration = Duration::from_secs(1);
/// A flood is pruned after this many announcements, or a quarter of what is kept if that is more.
const PRUNE_EVERY: usize = 16 * 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub limits: Limits,
    /// Whether other processes' memory may be read.
    pub read_memory: bool,
    /// Whether native frames get source lines and inlined calls, which takes reading debug info.
    pub native_lines: bool,
}

impl Options {
    pub(crate) const DEFAULT: Self = Self {
        limits: Limits::DEFAULT,
        read_memory: true,
        native_lines: false,
    };
}

pub(crate) struct Symbolizer {
    options: Options,
    index: Index,
    processes: HashMap<ProcessId, ProcessState>,
    handles: HashMap<ProcessId, Arc<ProcessHandle>>,
    native: NativeNames,
    kernel: KernelNames,
    unwinder: Unwinder,
    status: Status,
    ticks: Ticks,
    next_tidy: Timestamp,
    until_prune: usize,
    records: Vec<Record>,
}

impl Symbolizer {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            options,
            index: Index::new(options.limits),
            processes: HashMap::default(),
            handles: HashMap::default(),
            native: NativeNames::new(options.native_lines),
            kernel: KernelNames::default(),
            unwinder: Unwinder::default(),
            status: Status::default(),
            ticks: Ticks::default(),
            next_tidy: Timestamp::ORIGIN,
            until_prune: PRUNE_EVERY,
            records: Vec::new(),
        }
    }

    /// Starts to read the kernel's names, which the first sample would otherwise wait for.
    pub(crate) fn expect_kernel_frames(&mut self) {
        self.kernel.read_ahead();
    }

    pub(crate) fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }

    fn with(&mut self, id: ProcessId, change: impl FnOnce(&mut ProcessState)) {
        self.processes.get_mut(&id).map(change);
    }

    pub(crate) fn apply(&mut self, update: Update) {
        match update {
            Update::Started(birth) => {
                self.index.start(&birth);
                let parent = birth.parent.and_then(|parent| self.processes.get(&parent));
                self.processes.insert(
                    birth.id,
                    ProcessState::new(&birth, parent, self.options.read_memory),
                );
                self.handles.insert(birth.id, birth.handle);
            }
            Update::Renamed(id, comm) => self.with(id, |state| state.info.comm = comm),
            Update::Mapped(id, time, mapping) => {
                self.index.map(id, time, &mapping);
                self.with(id, |state| state.note_mapping(&mapping));
            }
            Update::Sample(id, time, sample) => {
                self.with(id, |state| state.waiting.push_back((time, sample)))
            }
            Update::Ended(id, time) => self.with(id, |state| state.info.ended = Some(time)),
            Update::Released(id) => self.with(id, |state| state.is_released = true),
            Update::KernelCode(time, code) => self.kernel.note_code(time, code),
            Update::Tick(status) => self.tick(status),
            Update::Scanned(id, scan) => self.with(id, |state| state.scans.push_back(scan)),
            Update::Emulates(id, guest) => self.with(id, |state| state.guest = Some(guest)),
            Update::Announced(announcements) => self.announce(announcements),
            Update::Missed(id, window) => {
                self.index.miss(id, window);
                for id in self.index.audience(crate::index::Writer::Process(id)) {
                    self.with(id, |state| {
                        state
                            .frame_cache
                            .invalidate(Address::EVERYWHERE, window.earliest)
                    });
                }
            }
            Update::Watermark(id, reading) => {
                self.with(id, |state| state.note_reading(reading));
                self.advance(id, self.status.time);
            }
            Update::Notice(notice) => self.records.push(Record::Notice(notice)),
        }
    }

    fn announce(&mut self, announcements: Vec<Announcement>) {
        self.until_prune = self.until_prune.saturating_sub(announcements.len());
        let mut announcements = announcements.into_iter().peekable();
        while let Some(writer) = announcements.peek().map(|next| next.writer) {
            let run = std::iter::from_fn(|| announcements.next_if(|next| next.writer == writer));
            let mut audience = self.index.audience(writer);
            audience.retain(|id| {
                self.processes
                    .get(id)
                    .is_some_and(|state| !state.frame_cache.is_empty())
            });
            self.index.apply(
                writer,
                run.map(|announcement| announcement.change),
                |range, when| {
                    for id in &audience {
                        self.processes.entry(*id).and_modify(|state| {
                            state.frame_cache.invalidate(range.clone(), when.earliest)
                        });
                    }
                },
            );
        }
        if self.until_prune == 0 {
            self.prune();
        }
    }

    fn tick(&mut self, status: Status) {
        if status.lost.side_band != self.status.lost.side_band {
            self.kernel.note_loss();
        }
        self.status = status;
        self.ticks.note(status.time);
        self.advance_all(status.time);
        if status.time >= self.next_tidy {
            self.next_tidy = status.time + TIDY_EVERY;
            let mut sampled = 0;
            for state in self.processes.values_mut().filter(|state| state.was_sent()) {
                state.frame_cache.close_old(status.time);
                state.send(&mut self.records);
                sampled += 1;
            }
            self.unwinder.expect(sampled);
            self.prune();
            self.native.tidy();
        }
        self.enforce_limits();
        let is_done = |state: &ProcessState| {
            state.is_released && state.watermark == Timestamp::NEVER && state.waiting.is_empty()
        };
        for (id, mut state) in self.processes.extract_if(|_, state| is_done(state)) {
            if state.was_sent() {
                state.send(&mut self.records);
            }
            self.handles.remove(&id);
            self.index.release(id);
        }
        self.records.push(Record::Status(status));
    }

    fn prune(&mut self) {
        // A correction needs the history that is about to go.
        self.advance_all(self.status.time);
        let recent = self.status.time - STRAGGLE;
        self.index.prune(|id| match self.processes.get(&id) {
            Some(state) => {
                let open_from = if state.frame_cache.is_empty() {
                    recent
                } else {
                    state.frame_cache.open_from
                };
                (
                    state
                        .first_unnamed()
                        .map_or(recent, |first| first.min(recent)),
                    open_from,
                )
            }
            None => (Timestamp::NEVER, Timestamp::NEVER),
        });
        self.until_prune = PRUNE_EVERY.max(self.index.bytes() / 512);
        self.enforce_limits();
    }

    fn enforce_limits(&mut self) {
        let limits = self.index.limits();
        for excess in self.index.enforce_limits() {
            let (id, text) = match excess {
                Excess::Symbols(id) => (
                    id,
                    format!(
                        "has passed the limit of {} symbols, so its further code is not named; give `jitsym record` or `top` a higher --max-symbols",
                        limits.symbols_per_process
                    ),
                ),
                Excess::Memory(id) => (
                    id,
                    format!(
                        "had the most JIT code when the limit of {} MiB was passed, so its code is no longer named; give `jitsym record` or `top` a higher --max-memory",
                        limits.total_bytes >> 20
                    ),
                ),
            };
            if let Some(state) = self.processes.get_mut(&id) {
                if excess == Excess::Memory(id) {
                    // The names that it was given were right, and could not be worked out again.
                    state.frame_cache = frame_cache::FrameCache::default();
                }
                self.records.push(Record::Notice(Notice {
                    process: Some(id),
                    text: format!("{} {text}", state.label()),
                }));
            }
        }
    }

    fn advance_all(&mut self, events_until: Timestamp) {
        let busy = self.processes.iter().filter(|(_, state)| state.has_work());
        for id in busy.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.advance(id, events_until);
        }
    }

    /// Corrects a process's invalidated frames, and names those of its samples that are ready or overdue.
    fn advance(&mut self, id: ProcessId, events_until: Timestamp) {
        let Some(state) = self.processes.get_mut(&id) else {
            return;
        };
        while let Some(scan) = state
            .scans
            .pop_front_if(|scan| scan.read_at <= events_until)
        {
            // After an exec, the scan is of another program.
            if state.info.ended.is_none_or(|ended| scan.read_at < ended) {
                self.index.merge(id, &scan);
                scan.mappings
                    .iter()
                    .for_each(|mapping| state.note_mapping(mapping));
                if !std::mem::replace(&mut state.has_mappings, true) || scan.lost_since.is_some() {
                    state
                        .frame_cache
                        .invalidate(Address::EVERYWHERE, scan.lost_since.unwrap_or_default());
                }
            }
        }
        let needs_scan = state
            .scans
            .iter()
            .any(|scan| !state.has_mappings || scan.lost_since.is_some());
        let ready_until = if needs_scan {
            Timestamp::ORIGIN
        } else {
            state.watermark
        };
        let overdue = if events_until == Timestamp::NEVER {
            events_until
        } else if state.has_mappings {
            self.ticks.overdue_for_files()
        } else if state.scans.is_empty() {
            self.ticks.overdue_for_mappings()
        } else {
            // Its mappings are here, and the next tick lets them in.
            Timestamp::ORIGIN
        };
        let is_due = |time: Timestamp| time <= ready_until.max(overdue);
        if let Some((_, first)) = state
            .waiting
            .front()
            .filter(|(time, _)| is_due(*time) && !state.was_sent())
        {
            if state.info.comm.is_empty() {
                state.info.comm.clone_from(&first.thread_name);
            }
            state.send(&mut self.records);
        }
        let frame_pointers = state.recognise();
        let mut context = ResolveContext {
            process: id,
            index: &self.index,
            unannounced: state.unannounced(self.index.has_code(id)),
            frame_pointers,
            guest: state.guest.as_deref(),
            native: &mut self.native,
            memory: &mut state.memory,
            handles: &self.handles,
            wants_rescan: &state.wants_rescan,
            watermark: state.watermark,
        };
        state.frame_cache.revalidate(&mut context, |during, frame| {
            self.records.push(Record::Correction(Correction {
                process: id,
                during,
                frame,
            }));
        });
        while let Some((time, raw)) = state.waiting.pop_front_if(|(time, _)| is_due(*time)) {
            // Every frame but the leaf is a return address, which may be just past its function.
            let calls = raw
                .kernel_stack
                .iter()
                .enumerate()
                .map(|(depth, address)| Address(address.0.wrapping_sub((depth > 0).into())));
            let mut frames: Vec<_> = calls
                .map(|address| self.kernel.frame(address, time))
                .collect();
            let walk = raw
                .user
                .as_ref()
                .map(|user| self.unwinder.walk(user, time, &mut context));
            for &(address, code) in walk.iter().flat_map(|walk| &walk.places) {
                let answer = context.vet(code, time);
                frames.push(state.frame_cache.frame(address, time, answer, &mut context));
            }
            if frames.is_empty() {
                frames.push(Arc::new(Frame::new(
                    Address(0),
                    Err(Reason::NoKernelSymbol),
                )));
            }
            let hot = context.note_leaf(&frames[0], time);
            self.records.push(Record::Sample(Sample {
                time,
                process: id,
                tid: raw.tid,
                thread_name: raw.thread_name.into(),
                frames: frames.into(),
                cut: walk.is_some_and(|walk| walk.cut),
            }));
            self.records.extend(hot.map(Record::Code));
        }
    }

    /// Names all that is left with what is known, and returns the last records.
    pub(crate) fn finish(mut self) -> Vec<Record> {
        self.advance_all(Timestamp::NEVER);
        self.enforce_limits();
        for state in self.processes.values_mut().filter(|state| state.was_sent()) {
            state.send(&mut self.records);
        }
        self.records.push(Record::Status(self.status));
        self.records
    }
}
