//! Adds several profiles up to one, on one clock.
//!
//! A process that two of them have is one process, and so is a function that both have named. Where two
//! have sampled one process at the same time, only the first counts.

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::{
    Event, Frame, FrameId, Module, Notice, Process, Profile, Run, StackId, StoredSample, Symbol,
    Thread,
};
use crate::units::{Pid, ProcessId, Timestamp};

/// Files that do not say where they are from are taken for one host's if it booted at one time, to so much.
const SAME_BOOT: Duration = Duration::from_secs(5);
/// A clock that seems to have moved by less has only been read twice.
const SAME_CLOCK: Duration = Duration::from_millis(100);
const MAX_TARGETS: usize = 3;

/// Why a profile cannot be added to the others.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("only one of them is from perf, whose events are not jitsym's")]
    Tool,
    #[error("only one of them has a date (`perf record -k mono` gives one)")]
    Date,
    #[error("they have more than 256 events")]
    Events,
}

/// A boot of a host, as seen from one pid namespace.
struct Host {
    run: Run,
    /// By pid. The latest is last.
    processes: HashMap<Pid, Vec<ProcessId>>,
}

/// What is kept of a profile that has been added.
struct Part {
    name: String,
    span: Range<Timestamp>,
    sampled: HashSet<ProcessId>,
}

#[derive(PartialEq, Eq, Hash)]
struct SymbolKey {
    name: Box<str>,
    place: [u64; 2],
    module: Option<Arc<Module>>,
    load: Option<(ProcessId, u64, Timestamp)>,
}

#[derive(Default)]
pub(crate) struct Merger {
    merged: Profile,
    hosts: Vec<Host>,
    parts: Vec<Part>,
    targets: Vec<String>,
    symbols: HashMap<SymbolKey, Arc<Symbol>>,
    has_mixed_rates: bool,
}

/// Moves a time from one profile's clock to another's.
#[derive(Clone, Copy)]
struct Shift(i64);

impl Shift {
    fn of(self, time: Timestamp) -> Timestamp {
        match time {
            Timestamp::ORIGIN => time,
            _ => Timestamp(time.0.saturating_add_signed(self.0)),
        }
    }
}

/// The time since 1970 at which its clock read zero.
fn epoch(run: &Run) -> i64 {
    run.unix_ns(Timestamp::ORIGIN).unwrap_or(0).cast_signed()
}

fn is_same_host(one: &Run, other: &Run) -> bool {
    let spaces = [one, other].map(|run| &run.machine.pid_space);
    if spaces.iter().all(|space| !space.is_empty()) {
        return spaces[0] == spaces[1];
    }
    let names = [one, other].map(|run| &run.machine.name);
    (names[0] == names[1] || names.iter().any(|name| name.is_empty()))
        && one.kernel_release == other.kernel_release
        && Duration::from_nanos(epoch(one).abs_diff(epoch(other))) < SAME_BOOT
}

impl Merger {
    /// Profiles must come in the order of their starts. `name` is for warnings.
    pub(crate) fn add(&mut self, name: &str, profile: &Profile) -> Result<(), Mismatch> {
        let counters = self.add_run(name, profile.run())?;
        let shift = epoch(profile.run()).wrapping_sub(epoch(self.merged.run()));
        let is_same_clock = Duration::from_nanos(shift.unsigned_abs()) < SAME_CLOCK;
        let shift = Shift(if is_same_clock { 0 } else { shift });
        let span = shift.of(profile.run().started)..shift.of(profile.end());
        let ids = self.add_processes(name, profile, shift, span.start);
        let sampled = self.add_samples(name, profile, (&ids, &counters), shift, &span);
        self.add_notices(name, profile, &ids);
        // A file that only repeats another repeats its losses too.
        let is_repeat = sampled.is_empty() && !profile.store().samples.is_empty();
        let status = Some(profile.status()).filter(|_| !is_repeat);
        self.merged.status.add(status.unwrap_or_default(), span.end);
        match self.merged.recorded.last_mut() {
            Some(last) if span.start <= last.end => last.end = last.end.max(span.end),
            _ => self.merged.recorded.push(span.clone()),
        }
        let name = name.to_owned();
        self.parts.push(Part {
            name,
            span,
            sampled,
        });
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Profile {
        if let more @ 1.. = self.targets.len().saturating_sub(MAX_TARGETS) {
            self.targets.truncate(MAX_TARGETS);
            self.targets.push(format!("{more} more"));
        }
        self.merged.run.target = self.targets.join("; ");
        if self.has_mixed_rates {
            self.merged.run.frequency = 0;
        }
        let name = &mut self.merged.run.machine.name;
        if self.hosts.iter().any(|it| it.run.machine.name != *name) {
            name.clear();
        }
        self.merged
    }

    fn warn(&mut self, text: String) {
        let process = None;
        self.merged.add_notice(Notice { process, text });
    }

    /// Returns the new position of each of its counters.
    fn add_run(&mut self, name: &str, new: &Run) -> Result<Vec<u8>, Mismatch> {
        if self.parts.is_empty() {
            self.merged.run = new.clone();
        }
        let (run, first) = (&mut self.merged.run, self.parts.first());
        let first = first.map_or(name, |part| &part.name);
        if run.counters.is_empty() != new.counters.is_empty() {
            return Err(Mismatch::Tool);
        }
        if (run.started_unix_ns == 0) != (new.started_unix_ns == 0) {
            return Err(Mismatch::Date);
        }
        let mut warnings = Vec::new();
        if run.frequency != new.frequency && !std::mem::replace(&mut self.has_mixed_rates, true) {
            warnings.push(format!(
                "{name} was sampled at {} Hz and {first} at {} Hz, so each sample is weighed by its period",
                new.frequency, run.frequency
            ));
        }
        if run.has_waits != new.has_waits {
            run.has_waits = true;
            let lacking = if new.has_waits { first } else { name };
            warnings.push(format!(
                "{lacking} was recorded without --off-cpu, so its waits are not counted"
            ));
        }
        if !self.targets.contains(&new.target) {
            self.targets.push(new.target.clone());
        }
        let positions = new.counters.iter().map(|counter| {
            let known = run.counters.iter().position(|it| it.name == counter.name);
            let position = known.unwrap_or_else(|| {
                run.counters.push(counter.clone());
                run.counters.len() - 1
            });
            if run.counters[position].frequency != counter.frequency {
                run.counters[position].frequency = 0;
            }
            position.try_into().or(Err(Mismatch::Events))
        });
        let positions = positions.collect();
        warnings.into_iter().for_each(|text| self.warn(text));
        positions
    }

    fn host(&mut self, name: &str, run: &Run) -> usize {
        let known = self.hosts.iter().position(|it| is_same_host(&it.run, run));
        if let (None, Some(first)) = (known, self.parts.first()) {
            let host = match &*run.machine.name {
                "" => String::new(),
                host => format!(" ({host})"),
            };
            self.warn(format!(
                "{name} is from another host, boot or pid namespace{host} than {}; their samples are added up, and their processes kept apart",
                first.name
            ));
        }
        known.unwrap_or_else(|| {
            let (run, processes) = (run.clone(), HashMap::default());
            self.hosts.push(Host { run, processes });
            self.hosts.len() - 1
        })
    }

    /// Returns the new id of each.
    fn add_processes(
        &mut self,
        name: &str,
        profile: &Profile,
        shift: Shift,
        start: Timestamp,
    ) -> HashMap<ProcessId, ProcessId> {
        let host = self.host(name, profile.run());
        let (mut ids, mut taken) = (HashMap::default(), HashSet::default());
        for process in profile.processes() {
            let known = self.hosts[host].processes.entry(process.pid).or_default();
            let is_same = |id: &ProcessId, slack| {
                let old = &self.merged.processes[id];
                let may_live = old.ended.is_none_or(|ended| ended + slack >= start);
                may_live && old.binaries.first() == process.binaries.first() && !taken.contains(id)
            };
            let living = known.iter().find(|id| is_same(id, Duration::ZERO));
            // Its last samples may go to the file after its end.
            let found = living.or_else(|| known.iter().rfind(|id| is_same(id, SAME_BOOT)));
            let id = found.copied().unwrap_or_else(|| {
                let id = ProcessId(self.merged.processes.len() as u64);
                known.push(id);
                id
            });
            let mut new = Process::clone(process);
            (new.id, new.ended) = (id, new.ended.map(|time| shift.of(time)));
            for file in &mut new.jit_files {
                file.written = file.written.map(|time| shift.of(time));
            }
            self.merged.processes.insert(id, Arc::new(new));
            ids.insert(process.id, id);
            taken.insert(id);
        }
        ids
    }

    /// Returns the processes that have samples.
    fn add_samples(
        &mut self,
        name: &str,
        profile: &Profile,
        (ids, counters): (&HashMap<ProcessId, ProcessId>, &[u8]),
        shift: Shift,
        span: &Range<Timestamp>,
    ) -> HashSet<ProcessId> {
        let stacks = self.add_stacks(profile, ids, shift);
        let threads = profile.store().threads.iter().map(|thread| {
            let process = ids[&thread.process];
            let thread = Thread {
                process,
                ..thread.clone()
            };
            (self.merged.intern_thread(thread), process)
        });
        let threads: Vec<_> = threads.collect();
        let overlapping = self.parts.iter().filter(|it| it.span.end > span.start);
        let mut overlapping: Vec<_> = overlapping.map(|part| (part, 0_u64)).collect();
        let mut sampled = HashSet::default();
        for stored in &profile.store().samples {
            let ((thread, process), time) = (threads[stored.thread.index()], shift.of(stored.time));
            let has_it = |(part, _): &&mut (&Part, u64)| {
                time <= part.span.end && part.sampled.contains(&process)
            };
            if let Some((_, repeats)) = overlapping.iter_mut().find(has_it) {
                *repeats += 1;
                continue;
            }
            let Some(stack) = stacks[stored.stack.index()] else {
                continue;
            };
            sampled.insert(process);
            self.merged.push(StoredSample {
                time,
                thread,
                stack,
                event: match stored.event {
                    Event::Counter(at) => Event::Counter(*counters.get(at as usize).unwrap_or(&0)),
                    event => event,
                },
                ..*stored
            });
        }
        overlapping.retain(|&(_, repeats)| repeats > 0);
        let warnings = Vec::from_iter(overlapping.into_iter().map(|(part, repeats)| {
            format!(
                "{name} overlaps {} in time and has the same processes, so {repeats} of its samples were left out",
                part.name
            )
        }));
        warnings.into_iter().for_each(|text| self.warn(text));
        sampled
    }

    /// Returns the new id of each stack, unless its process is not known.
    fn add_stacks(
        &mut self,
        profile: &Profile,
        ids: &HashMap<ProcessId, ProcessId>,
        shift: Shift,
    ) -> Vec<Option<StackId>> {
        let (old, mut symbols) = (profile.stacks(), HashMap::default());
        let frames = old.frame_ids().map(|id| {
            let (&process, frame) = (ids.get(&old.process(id))?, old.frame(id));
            let symbol = frame.symbol.clone().map(|symbol| {
                let known = symbols.entry((process, symbol.id));
                Arc::clone(known.or_insert_with(|| self.symbol(process, frame, symbol, shift)))
            });
            let frame = Arc::new(Frame {
                symbol,
                ..Frame::clone(frame)
            });
            Some(self.merged.stacks_mut().intern_frame(process, frame))
        });
        let frames: Vec<Option<FrameId>> = frames.collect();
        let (new, mut moved) = (self.merged.stacks_mut(), Vec::new());
        for id in old.ids() {
            let caller = old.caller(id).and_then(|caller| moved[caller.index()]);
            moved.push(frames[old.leaf(id).index()].map(|frame| new.extend(caller, frame)));
        }
        moved
    }

    /// The one symbol that stands for `symbol` and for its like in the other profiles.
    fn symbol(
        &mut self,
        process: ProcessId,
        frame: &Frame,
        symbol: Arc<Symbol>,
        shift: Shift,
    ) -> Arc<Symbol> {
        let jit = symbol.jit.as_ref();
        let key = SymbolKey {
            name: symbol.name.clone(),
            place: [symbol.start, symbol.size],
            module: frame.placement.as_ref().map(|it| it.module.clone()),
            load: jit.map(|it| (process, it.index, shift.of(it.loaded))),
        };
        let known = self.symbols.entry(key).or_insert_with(|| {
            let mut copy = symbol.renamed(&symbol.name);
            copy.jit
                .iter_mut()
                .for_each(|it| it.loaded = shift.of(it.loaded));
            Arc::new(copy)
        });
        if let Some(code) = symbol.code.get() {
            known.code.get_or_init(|| code.clone());
        }
        Arc::clone(known)
    }

    fn add_notices(&mut self, name: &str, profile: &Profile, ids: &HashMap<ProcessId, ProcessId>) {
        let recorded = profile.notices.len() - profile.reader_warnings;
        let (recorded, readers) = profile.notices.split_at(recorded);
        for notice in recorded {
            self.merged.add_notice(Notice {
                process: notice.process.and_then(|id| ids.get(&id).copied()),
                text: notice.text.clone(),
            });
        }
        for notice in readers {
            self.warn(format!("{name}: {}", notice.text));
        }
    }
}
