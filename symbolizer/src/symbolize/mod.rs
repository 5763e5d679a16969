//! Turns raw samples into named stacks, and corrects them when records come late.

mod advance;
mod capture;
mod context;
mod frame_cache;
mod jit;
mod kernel;
mod late;
mod memory;
mod parked;
mod precompiled;
mod process_state;
mod sender;
mod shard;
mod stack_cache;
mod step;
mod target;
mod ticks;
mod update;
mod waits;

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use self::capture::Capturing;
pub(crate) use self::capture::Sampler;
pub(crate) use self::kernel::{AskedNames, KernelLookup, KernelNames, KernelSymbols};
pub(crate) use self::late::name_afterwards;
use self::process_state::ProcessState;
pub(crate) use self::sender::{Batch, Sender, Senders};
pub(crate) use self::shard::Shard;
use self::ticks::Ticks;
pub(crate) use self::update::{LiveProcess, Reading, Update};
use crate::binary::{self, JobKind, Pending};
use crate::event::RawSample;
use crate::index::{Announcement, Birth, Excess, Index, Limits, Uses, Writer};
use crate::profile::{Notice, Record, Status};
use crate::runtimes::Reader;
use crate::units::{Address, ProcessId, Timestamp};
use crate::unwind::Unwinder;

/// How long the end of a run waits for binaries, and for debuginfod. `report` can name the rest.
const LAST_WAIT: Duration = Duration::from_secs(10);
const LAST_WAIT_FOR_DOWNLOADS: Duration = Duration::from_secs(2);
/// How much history is kept for samples that the kernel is still delivering.
const STRAGGLE: Duration = Duration::from_millis(200);
const TIDY_EVERY: Duration = Duration::from_secs(1);
/// The caches that all processes share would otherwise stay full of what ended ones needed.
const AGE_EVERY: Duration = Duration::from_secs(120);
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
    shard: Shard,
    index: Index,
    processes: HashMap<ProcessId, ProcessState>,
    live: HashMap<ProcessId, LiveProcess>,
    /// The processes whose samples or names wait for a binary.
    awaiting: HashSet<ProcessId>,
    /// Empty between samples. It is kept for its memory.
    uses: Uses,
    kernel: Box<dyn KernelSymbols>,
    /// `None` for a `perf.data`.
    sampler: Option<Sampler>,
    unwinder: Unwinder,
    status: Status,
    ticks: Ticks,
    next_tidy: Timestamp,
    next_aging: Timestamp,
    until_prune: usize,
    /// Nothing is waited for any more.
    is_ending: bool,
    records: Vec<Record>,
}

impl Symbolizer {
    pub(crate) fn new(
        options: Options,
        kernel: Box<dyn KernelSymbols>,
        sampler: Option<Sampler>,
    ) -> Self {
        Self {
            options,
            shard: Shard::default(),
            index: Index::new(options.limits),
            processes: HashMap::default(),
            live: HashMap::default(),
            awaiting: HashSet::default(),
            uses: Uses::default(),
            kernel,
            sampler,
            unwinder: Unwinder::default(),
            status: Status::default(),
            ticks: Ticks::default(),
            next_tidy: Timestamp::ORIGIN,
            next_aging: Timestamp::ORIGIN,
            until_prune: PRUNE_EVERY,
            is_ending: false,
            records: Vec::new(),
        }
    }

    pub(crate) fn in_shard(self, shard: Shard) -> Self {
        Self { shard, ..self }
    }

    pub(crate) fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }

    fn with(&mut self, id: ProcessId, change: impl FnOnce(&mut ProcessState)) {
        self.processes.get_mut(&id).map(change);
    }

    pub(crate) fn apply(&mut self, update: Update) {
        match update {
            Update::Started(birth, live) => self.start(&birth, live),
            Update::Renamed(id, comm) => self.with(id, |state| state.info.comm = comm),
            Update::Mapped(id, time, mapping) => {
                self.index.map(id, time, &mapping);
                self.with(id, |state| state.note_mapping(&mapping));
            }
            Update::Sample(id, time, sample) => self.add_sample(id, time, sample),
            Update::Ended(id, time) => self.with(id, |state| state.info.ended = Some(time)),
            Update::Released(id) => self.with(id, |state| state.is_released = true),
            Update::KernelCode(time, code) => self.kernel.note_code(time, code),
            Update::Tick(status) => self.tick(status),
            Update::Opened(id, time, mapping) => {
                for id in self.index.settle(id, time, &mapping) {
                    self.with(id, |state| {
                        state
                            .frame_cache
                            .invalidate(mapping.region.range.clone(), time)
                    });
                }
            }
            Update::Scanned(id, scan) => self.with(id, |state| state.scans.push_back(scan)),
            Update::Switches(id, switches) => self.with(id, |state| state.note_switches(switches)),
            Update::Serves(id, service) => self.with(id, |state| state.note_service(service)),
            Update::Recognised(id, reader) => self.set_reader(id, reader),
            Update::Emulates(id, guest) => self.with(id, |state| state.guest = Some(guest)),
            Update::Announced(announcements) => self.announce(announcements),
            Update::Missed(id, window) => {
                self.index.miss(id, window);
                for id in self.index.audience(Writer::Process(id)) {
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

    fn start(&mut self, birth: &Birth, live: Option<LiveProcess>) {
        self.index.start(birth);
        let parent = birth.parent.and_then(|parent| self.processes.get(&parent));
        let handle = live.as_ref().map(|live| live.handle.clone());
        let state = ProcessState::new(birth, handle, parent, self.options.read_memory);
        self.processes.insert(birth.id, state);
        self.live.extend(live.map(|live| (birth.id, live)));
    }

    fn add_sample(&mut self, id: ProcessId, time: Timestamp, sample: Box<RawSample>) {
        let Some(state) = self.processes.get_mut(&id) else {
            return;
        };
        let is_due = state.capturing.is_due(time, &sample);
        state.waiting.push_back((time, sample));
        if is_due {
            self.ask_sampler(id);
        }
    }

    fn set_reader(&mut self, id: ProcessId, reader: Box<dyn Reader>) {
        self.with(id, |state| {
            // A child has its parent's already.
            if state.capturing.lacks_request() {
                state.info.read_runtime = Some(reader.runtime());
                state.capturing = Capturing::of(Some(reader));
                state.stack_cache.clear();
            }
        });
    }

    fn ask_sampler(&mut self, id: ProcessId) -> Option<()> {
        let state = self.processes.get_mut(&id);
        let state = state.filter(|state| state.info.ended.is_none())?;
        let cause = state
            .capturing
            .ask(self.sampler.as_ref()?, state.info.pid)
            .err()?;
        let text = format!(
            "the kernel will not capture the frames of {}: {cause}; its functions need its runtime's switch, or a newer kernel",
            state.label()
        );
        let process = Some(id);
        self.records.push(Record::Notice(Notice { process, text }));
        Some(())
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
            self.tidy(status.time);
        }
        self.enforce_limits();
        for (id, mut state) in self.processes.extract_if(|_, state| state.is_done()) {
            if state.was_sent() {
                state.send(&mut self.records);
            }
            self.live.remove(&id);
            self.awaiting.remove(&id);
            self.index.release(id);
        }
        self.pass_on_warnings();
        self.records.push(Record::Status(status));
    }

    /// Lets go of what has not been needed lately.
    fn tidy(&mut self, now: Timestamp) {
        let mut sampled = 0;
        for state in self.processes.values_mut().filter(|state| state.was_sent()) {
            state.frame_cache.close_old(now);
            state.stack_cache.drop_old(now);
            state.send(&mut self.records);
            sampled += 1;
        }
        self.unwinder.reserve_for(sampled);
        if now >= self.next_aging {
            self.next_aging = now + AGE_EVERY;
            self.unwinder.age();
            self.kernel.age(now - AGE_EVERY);
        }
        self.prune();
        if self.shard.is_first() {
            binary::store().tidy();
        }
    }

    fn pass_on_warnings(&mut self) {
        let warnings = binary::store().take_warnings().into_iter();
        self.records.extend(warnings.map(|text| {
            Record::Notice(Notice {
                process: None,
                text,
            })
        }));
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
        self.until_prune = PRUNE_EVERY.max(self.index.usage().total / 512);
        self.enforce_limits();
    }

    fn enforce_limits(&mut self) {
        let limits = self.index.limits();
        for excess in self.index.enforce_limits(|own| self.shard.exchange(own)) {
            let (id, text) = match excess {
                Excess::Symbols(id) => (
                    id,
                    format!(
                        "has passed the limit of {} symbols, so its further code is not named; record with a higher --max-symbols",
                        limits.symbols_per_process
                    ),
                ),
                Excess::Memory(id) => (
                    id,
                    format!(
                        "had the most JIT code when the limit of {} MiB was passed, so its code is no longer named; record with a higher --max-memory",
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

    /// Names all that is left, and gives the last records to `emit` for as long as it wants more.
    pub(crate) fn finish(mut self, mut emit: impl FnMut(Vec<Record>) -> bool) {
        let began = Instant::now();
        let is_awaited = |job: &Pending| {
            began.elapsed()
                < match job.kind() {
                    JobKind::Read => LAST_WAIT,
                    JobKind::Download => LAST_WAIT_FOR_DOWNLOADS,
                    JobKind::Pause => Duration::ZERO,
                }
        };
        loop {
            self.advance_all(Timestamp::NEVER);
            let states = self.awaiting.iter().filter_map(|id| self.processes.get(id));
            if !states.flat_map(ProcessState::jobs).any(is_awaited) || !emit(self.take_records()) {
                break;
            }
            std::thread::park_timeout(Duration::from_millis(100));
        }
        self.is_ending = true;
        self.advance_all(Timestamp::NEVER);
        self.enforce_limits();
        for state in self.processes.values_mut().filter(|state| state.was_sent()) {
            state.send(&mut self.records);
        }
        self.pass_on_warnings();
        self.records.push(Record::Status(self.status));
        emit(self.records);
    }
}
