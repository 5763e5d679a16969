//! A profile in memory, and the sums that every view of it shares.
//!
//! A [`Profile`] takes records. [`Profile::select`] counts the samples that pass a [`Filter`], and
//! [`Functions`] groups the result by function.

mod charge;
mod completeness;
mod corrections;
mod event;
mod filter;
mod frame;
mod functions;
mod groups;
mod hint;
mod jit_name;
mod lines;
mod merge;
mod names;
mod process;
mod processes;
mod record;
mod reshape;
mod run;
mod selection;
mod stack_end;
mod stacks;
mod store;
mod tally;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod timeline;
mod tree;
mod visits;

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

pub(crate) use charge::is_run_by_runtime;
pub(crate) use completeness::{Completeness, Interpreting};
pub(crate) use event::{Counter, Event, Events, Measure, Unit, Wait};
pub(crate) use filter::Filter;
pub(crate) use frame::{
    CodeKind, CodeOrigin, Frame, InlinedCall, JitDetail, LineRow, Module, Placement, Reason,
    SourceLine, Symbol, SymbolId, UnwindData,
};
pub(crate) use functions::{FunctionId, Functions, Order, ProfiledFunction, Tiers};
pub(crate) use groups::{Group, GroupBy, GroupId, GroupRow};
pub(crate) use hint::Hint;
pub(crate) use jit_name::{JitName, Splitter, Tier, TierClass, Usage};
pub(crate) use merge::Merger;
pub(crate) use names::{file_name, is_c_library, unknown};
pub(crate) use process::{Deployment, JitFile, JitFormat, Process, ReadRuntime, Service};
pub(crate) use processes::{Counts, CutRow, ProcessRow, Shortfall};
pub(crate) use record::{Correction, Record, Sample};
pub(crate) use run::{HookSet, Losses, Machine, Notice, Run, Status};
pub(crate) use selection::Selection;
pub(crate) use stack_end::{Cut, StackEnd};
pub(crate) use stacks::{FrameId, StackId, Stacks};
pub(crate) use store::{StoredSample, Thread, ThreadId};
pub(crate) use tally::Tally;
pub(crate) use timeline::Step;
pub(crate) use visits::{Visit, Weight};

use crate::mutex::lock;
use crate::units::{ProcessId, Timestamp};
use store::{Bundle, Store};

/// A run of days keeps only its latest warnings.
const MAX_NOTICES: usize = 1000;

/// Everything that a stream of records has said.
#[derive(Default)]
pub(crate) struct Profile {
    run: Run,
    status: Status,
    processes: BTreeMap<ProcessId, Arc<Process>>,
    notices: Vec<Notice>,
    /// So many of the last notices are about the input, and were not in it.
    reader_warnings: usize,
    /// In order. Empty unless it was made from several profiles, which may leave gaps.
    recorded: Vec<Range<Timestamp>>,
    has_dropped: bool,
    // The samples are in `open` while records arrive. The first read applies the waiting
    // corrections in one batch and moves them to `settled`, so no reader can see a stale name.
    open: Mutex<Store>,
    settled: OnceLock<Store>,
}

impl Clone for Profile {
    fn clone(&self) -> Self {
        Self {
            run: self.run.clone(),
            status: self.status,
            processes: self.processes.clone(),
            notices: self.notices.clone(),
            reader_warnings: self.reader_warnings,
            recorded: self.recorded.clone(),
            has_dropped: self.has_dropped,
            open: Mutex::default(),
            settled: self.store().clone().into(),
        }
    }
}

impl Profile {
    pub(crate) fn apply(&mut self, record: Record) {
        match record {
            Record::Run(run) => self.run = run,
            Record::Process(process) => drop(self.processes.insert(process.id, process)),
            Record::Sample(sample) => {
                let store = self.store_mut();
                let Some(stack) = store.stacks.intern(sample.process, &sample.frames) else {
                    return;
                };
                let thread = self.intern_thread(Thread::of(&sample));
                self.push(StoredSample {
                    time: sample.time,
                    thread,
                    stack,
                    end: sample.end,
                    event: sample.event,
                    weight: sample.weight,
                });
            }
            Record::Correction(correction) => self.store_mut().correct(correction),
            // The frames share the symbol, so they have its code already.
            Record::Code(_) => {}
            Record::Notice(notice) => self.add_notice(notice),
            Record::Status(status) => self.status = status,
        }
    }

    fn add_notice(&mut self, notice: Notice) {
        if self.notices.contains(&notice) {
            return;
        }
        if self.notices.len() >= MAX_NOTICES {
            let text = format!("only the latest {MAX_NOTICES} warnings are kept");
            self.notices.splice(
                ..2,
                [Notice {
                    process: None,
                    text,
                }],
            );
        }
        self.notices.push(notice);
    }

    /// Adds a reader's warning about its input, however many notices there are already.
    pub(crate) fn warn(&mut self, text: String) {
        self.reader_warnings += 1;
        self.notices.push(Notice {
            process: None,
            text,
        });
    }

    /// With [`Self::intern_thread`] and [`Self::push`], lets a reader whose stacks are already
    /// shared add samples without spelling each one out.
    pub(crate) fn stacks_mut(&mut self) -> &mut Stacks {
        &mut self.store_mut().stacks
    }

    pub(crate) fn intern_thread(&mut self, thread: Thread) -> ThreadId {
        let (id, pid) = (thread.process, thread.tid);
        self.processes.entry(id).or_insert_with(|| {
            let comm = thread.name.to_string();
            Arc::new(Process {
                id,
                pid,
                comm,
                ..Process::default()
            })
        });
        self.store_mut().threads.intern(thread)
    }

    /// The sample's thread and stack must be of one process.
    pub(crate) fn push(&mut self, stored: StoredSample) {
        self.store_mut().push(stored);
    }

    pub(crate) fn run(&self) -> &Run {
        &self.run
    }

    pub(crate) fn status(&self) -> Status {
        self.status
    }

    pub(crate) fn notices(&self) -> &[Notice] {
        &self.notices
    }

    /// In order of id, sampled or not.
    pub(crate) fn processes(&self) -> impl Iterator<Item = &Arc<Process>> {
        self.processes.values()
    }

    /// Panics unless `id` comes from one of this profile's threads or stacks.
    pub(crate) fn process(&self, id: ProcessId) -> &Arc<Process> {
        &self.processes[&id]
    }

    pub(crate) fn process_mut(&mut self, id: ProcessId) -> Option<&mut Process> {
        self.processes.get_mut(&id).map(Arc::make_mut)
    }

    pub(crate) fn stacks(&self) -> &Stacks {
        &self.store().stacks
    }

    pub(crate) fn thread(&self, id: ThreadId) -> &Thread {
        self.store().threads.get(id)
    }

    /// The last moment that the profile knows of.
    pub(crate) fn end(&self) -> Timestamp {
        self.status.time.max(self.store().latest)
    }

    pub(crate) fn duration(&self) -> Duration {
        self.end().since(self.run.started)
    }

    /// How much of `times` was recorded.
    pub(crate) fn recorded_within(&self, times: &Range<Timestamp>) -> Duration {
        let overlap =
            |it: &Range<Timestamp>| it.end.min(times.end).since(it.start.max(times.start));
        match &self.recorded[..] {
            [] => overlap(times),
            recorded => recorded.iter().map(overlap).sum(),
        }
    }

    /// The samples that pass `filter` and still have their own times, in the order they came.
    pub(crate) fn samples(&self, filter: &Filter) -> impl Iterator<Item = StoredSample> + use<'_> {
        let passes = self.test_for(filter);
        let samples = self.store().samples.iter().copied();
        samples.filter(move |&stored| passes(&stored.into()))
    }

    /// The same, and those that were folded.
    fn bundles(&self, filter: &Filter) -> impl Iterator<Item = Bundle> + Clone + use<'_> {
        let store = self.store();
        let samples = store.samples.iter().copied().map(Bundle::from);
        let bundles = samples.chain(store.bundles.iter().copied());
        bundles.filter(self.test_for(filter))
    }

    fn test_for(&self, filter: &Filter) -> impl Fn(&Bundle) -> bool + Clone + use<'_> {
        let (threads, times, filter) =
            (self.threads_passing(filter), filter.times(), filter.clone());
        move |Bundle { first, last, .. }| {
            threads[first.thread.index()]
                && filter.admits_event(first.event, &self.run)
                && times.contains(&first.time)
                && times.contains(last)
        }
    }

    /// A stream that rebuilds the part that passes `filter`, already corrected. It leaves out
    /// samples that were folded.
    pub(crate) fn records<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = Record> + 'a {
        let processes = self.processes().filter(|process| filter.admits(process));
        let samples = self.samples(filter).map(|stored| {
            let thread = self.thread(stored.thread);
            Record::Sample(Sample {
                time: stored.time,
                process: thread.process,
                tid: thread.tid,
                thread_name: thread.name.clone(),
                frames: self.stacks().frames_of(stored.stack).cloned().collect(),
                end: stored.end,
                event: stored.event,
                weight: stored.weight,
            })
        });
        std::iter::once(Record::Run(self.run.clone()))
            .chain(processes.cloned().map(Record::Process))
            .chain(samples)
            .chain(self.notices_for(filter).cloned().map(Record::Notice))
            .chain([Record::Status(self.status)])
    }

    /// The warnings about the run, and about the processes that pass `filter`.
    pub(crate) fn notices_for<'a>(
        &'a self,
        filter: &'a Filter,
    ) -> impl Iterator<Item = &'a Notice> {
        self.notices.iter().filter(|notice| {
            let process = notice.process.and_then(|id| self.processes.get(&id));
            process.is_none_or(|process| filter.admits(process))
        })
    }

    /// Puts what `rename` gives in place of each frame for which it gives anything.
    pub(crate) fn rename_frames(&mut self, rename: impl FnMut(&Frame) -> Option<Frame>) {
        self.settled_mut().stacks.rename(rename);
    }

    /// Frees what only adding to the profile needs. It comes back if it has to.
    pub(crate) fn compact(&mut self) {
        let store = self.settled_mut();
        store.stacks.compact();
        store.samples.shrink_to_fit();
    }

    /// Drops earlier samples, and the processes that had ended by then. Ids do not outlive this.
    pub(crate) fn forget_before(&mut self, time: Timestamp) {
        self.store_mut().forget_before(time);
        self.drop_idle_processes(time);
    }

    /// Keeps only a count per stack and thread of earlier samples, so that memory levels off. They
    /// stay in every sum. Ids do not outlive this.
    pub(crate) fn fold_before(&mut self, time: Timestamp) {
        self.store_mut().fold_before(time);
        self.drop_idle_processes(time);
    }

    /// Samples in stacks so rare that [`Self::fold_before`] had no room for them.
    pub(crate) fn shed(&self) -> u64 {
        self.store().shed
    }

    fn drop_idle_processes(&mut self, time: Timestamp) {
        let used = self.store_mut().threads.processes();
        self.processes.retain(|id, process| {
            used.contains(id) || process.ended.is_none_or(|ended| ended >= time)
        });
    }

    /// By thread id.
    fn threads_passing(&self, filter: &Filter) -> Vec<bool> {
        let passes = |thread: &Thread| {
            filter.admits(self.process(thread.process)) && filter.admits_thread(thread)
        };
        self.store().threads.iter().map(passes).collect()
    }

    fn store(&self) -> &Store {
        self.settled.get_or_init(|| {
            let mut open = lock(&self.open);
            open.settle();
            mem::take(&mut open)
        })
    }

    fn settled_mut(&mut self) -> &mut Store {
        let store = self.store_mut();
        store.settle();
        store
    }

    fn store_mut(&mut self) -> &mut Store {
        let open = self.open.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Some(settled) = self.settled.take() {
            *open = settled;
        }
        open
    }
}
