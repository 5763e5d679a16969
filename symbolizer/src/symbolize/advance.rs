//! Takes one process forward: corrects its earlier frames, and names the samples that are due.

use std::sync::Arc;
use std::time::Instant;

use super::Symbolizer;
use super::capture::Capturing;
use super::context::ResolveContext;
use super::frame_cache::FrameCache;
use super::kernel::KernelSymbols;
use super::parked::{Parked, Recalled};
use super::target::Moment;
use super::waits::{Blocker, Need, Waiting};
use crate::binary::Pending;
use crate::event::RawSample;
use crate::index::Resolution;
use crate::profile::{Correction, Cut, Event, Frame, JitFormat, Reason, Record, Sample, StackEnd};
use crate::runtimes::UserStack;
use crate::units::{Address, Pid, ProcessId, Timestamp};
use crate::unwind::{Unwinder, Walk};

/// How many samples behind one that waits are walked, to find what else is to be read.
const LOOK_AHEAD: usize = 48;

/// One process's view of the symbolizer, while the index does not change.
struct Step<'a> {
    context: ResolveContext<'a>,
    frame_cache: &'a mut FrameCache,
    capturing: &'a mut Capturing,
    parked: &'a mut Parked,
    /// In the process's own namespace.
    pid: Pid,
    has_files: bool,
    kernel: &'a mut dyn KernelSymbols,
    unwinder: &'a mut Unwinder,
    records: &'a mut Vec<Record>,
}

impl Symbolizer {
    pub(super) fn advance_all(&mut self, events_until: Timestamp) {
        let busy = self.processes.iter().filter(|(_, state)| state.has_work());
        for id in busy.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.advance(id, events_until);
        }
    }

    /// Goes on with the processes whose binaries have been read. Their jobs unpark this thread.
    pub(crate) fn resume(&mut self) {
        let is_ready = |id: &&ProcessId| {
            self.processes
                .get(id)
                .is_some_and(|it| it.jobs().any(Pending::is_done))
        };
        for id in self
            .awaiting
            .iter()
            .filter(is_ready)
            .copied()
            .collect::<Vec<_>>()
        {
            self.advance(id, self.status.time);
        }
    }

    /// Says whether its first scan is still to be merged.
    fn merge_scans(&mut self, id: ProcessId, events_until: Timestamp) -> bool {
        let Some(state) = self.processes.get_mut(&id) else {
            return false;
        };
        let heirs = state.merge_scans(&mut self.index, events_until);
        let is_awaited = !state.has_mappings && !state.scans.is_empty();
        for heir in heirs {
            self.with(heir, |heir| {
                heir.frame_cache
                    .invalidate(Address::EVERYWHERE, Timestamp::ORIGIN)
            });
        }
        is_awaited
    }

    pub(super) fn advance(&mut self, id: ProcessId, events_until: Timestamp) {
        let ancestor = self
            .processes
            .get(&id)
            .and_then(|state| state.unscanned_ancestor);
        let awaits_ancestor = ancestor.is_some_and(|it| self.merge_scans(it, events_until));
        self.merge_scans(id, events_until);
        let Some(state) = self.processes.get_mut(&id) else {
            return;
        };
        let due_until = match events_until {
            Timestamp::NEVER => events_until,
            _ if awaits_ancestor => Timestamp::ORIGIN,
            _ => state.due_until(&self.ticks),
        };
        state.introduce(due_until, &mut self.records);
        if state.frame_cache.has_invalid() {
            self.step(id, Waiting::Never, |step| step.correct());
        }
        self.name_due_samples(id, due_until);
        self.preview(id);
        match self
            .processes
            .get(&id)
            .and_then(|state| state.jobs().next())
        {
            Some(_) => self.awaiting.insert(id),
            None => self.awaiting.remove(&id),
        };
    }

    /// Names samples in order, up to the first that must wait for a binary.
    fn name_due_samples(&mut self, id: ProcessId, due_until: Timestamp) -> Option<()> {
        let state = self.processes.get_mut(&id)?;
        let mut waiting = match (self.live.contains_key(&id), state.blocked_since) {
            (false, _) => Waiting::UntilDone,
            _ if self.is_ending => Waiting::Never,
            (true, since) => Waiting::of_backlog(since, || {
                state.waiting.iter().map(|(_, it)| it.bulk()).sum()
            }),
        };
        if state
            .blocker
            .as_ref()
            .is_some_and(|it| !it.job.is_done() && waiting.is_for(it))
        {
            return None;
        }
        state.blocker = None;
        while let Some((time, raw)) = self
            .processes
            .get_mut(&id)?
            .waiting
            .pop_front_if(|(time, _)| *time <= due_until)
        {
            let awaits_files = matches!(waiting, Waiting::Briefly | Waiting::ForStacks)
                && time > self.ticks.overdue_for_mappings();
            let name = |step: Step<'_>| step.name(time, raw, awaits_files);
            let Err((raw, blocker)) = self.step(id, waiting, name)? else {
                continue;
            };
            let state = self.processes.get_mut(&id)?;
            state.waiting.push_front((time, raw));
            // The next watermark or tick brings it back here.
            let blocker = blocker?;
            if waiting != Waiting::UntilDone {
                blocker.job.wake_when_done();
                let is_for_stack = matches!(blocker.need, Need::Stack);
                state.blocked_since.get_or_insert_with(Instant::now);
                state.blocker = Some(blocker);
                if is_for_stack {
                    self.look_ahead(id, due_until);
                }
                return None;
            }
            if !blocker.job.wait() {
                waiting = Waiting::Never;
            }
        }
        self.processes.get_mut(&id)?.blocked_since = None;
        Some(())
    }

    /// Walks the stacks behind one that waits, so that what they lack is read together with its part.
    fn look_ahead(&mut self, id: ProcessId, due_until: Timestamp) -> Option<()> {
        let waiting = std::mem::take(&mut self.processes.get_mut(&id)?.waiting);
        self.step(id, Waiting::Never, |mut step| {
            let next = waiting.iter().skip(1).take(LOOK_AHEAD);
            for &(time, ref raw) in next.take_while(|(time, _)| *time <= due_until) {
                step.walk(raw, time);
            }
        });
        self.processes.get_mut(&id)?.waiting = waiting;
        Some(())
    }

    /// Shows the reader the new samples of a process that waits for a binary.
    fn preview(&mut self, id: ProcessId) -> Option<()> {
        let state = self
            .processes
            .get_mut(&id)
            .filter(|it| it.blocker.is_some())?;
        let (pid, latest) = (state.inner_pid(), state.waiting.back()?.0);
        let since = std::mem::replace(&mut state.capturing.previewed_until, latest);
        let new = state.waiting.partition_point(|(time, _)| *time <= since);
        for &(time, ref raw) in state.waiting.range(new..) {
            let mut is_generated = |address| {
                let code = self
                    .index
                    .resolve(id, Address(address), time, &mut self.uses);
                matches!(code, Resolution::Unannounced)
            };
            if let Some((reader, sample)) = state.capturing.reader_for((pid, time), raw, false) {
                reader.preview(sample, &mut is_generated, &mut state.memory);
            }
        }
        self.index.keep(id, &mut self.uses);
        Some(())
    }

    fn step<T>(
        &mut self,
        id: ProcessId,
        waiting: Waiting,
        work: impl FnOnce(Step<'_>) -> T,
    ) -> Option<T> {
        let state = self.processes.get_mut(&id)?;
        let (has_code, pid) = (self.index.has_code(id), state.inner_pid());
        let has_files = has_code || state.has_files();
        let context = ResolveContext {
            process: id,
            index: &self.index,
            uses: &mut self.uses,
            unannounced: state.unannounced(has_code),
            conventions: state.recognise(),
            guest: state.guest.as_deref(),
            memory: &mut state.memory,
            precompiled: &mut state.precompiled,
            root: &state.root,
            live: &self.live,
            watermark: state.watermark,
            round: self.status.time,
            wants_lines: self.options.native_lines,
            waiting,
            blocker: None,
        };
        let result = work(Step {
            context,
            frame_cache: &mut state.frame_cache,
            capturing: &mut state.capturing,
            parked: &mut state.parked,
            pid,
            has_files,
            kernel: &mut *self.kernel,
            unwinder: &mut self.unwinder,
            records: &mut self.records,
        });
        self.index.keep(id, &mut self.uses);
        Some(result)
    }
}

impl<'a> Step<'a> {
    fn correct(mut self) {
        let process = self.context.process;
        self.frame_cache
            .revalidate(&mut self.context, |during, frame| {
                self.records.push(Record::Correction(Correction {
                    process,
                    during,
                    frame,
                }));
            });
    }

    /// Passes the sample on, or gives it back with the job that it waits for. With no job, it waits for
    /// a file worker to open a binary on its stack, which `awaits_files` allows.
    fn name(
        mut self,
        time: Timestamp,
        raw: Box<RawSample>,
        awaits_files: bool,
    ) -> Result<(), (Box<RawSample>, Option<Blocker>)> {
        let raw = match self.parked.recall(raw) {
            Recalled::Walk(raw) => raw,
            Recalled::Known(raw, frames, end) => {
                let sample = self.sample(time, &raw, frames, end);
                self.records.push(Record::Sample(sample));
                return Ok(());
            }
        };
        let mut frames = self.kernel.frames(&raw.kernel_stack, time);
        if matches!(raw.event, Event::Wait(_)) {
            // What the scheduler has called is the hook that took the sample.
            let is_scheduler =
                |it: &Arc<Frame>| it.symbol.as_ref().is_ok_and(|it| &*it.name == "__schedule");
            frames.drain(..frames.iter().position(is_scheduler).unwrap_or(0));
        }
        let end = self.add_user_frames(&raw, time, &mut frames);
        if awaits_files && time > self.context.watermark && end == Cut::NotReadYet.into() {
            return Err((raw, self.context.blocker));
        }
        if frames.is_empty() {
            frames.push(Arc::new(Frame::new(
                Address(0),
                Err(Reason::NoKernelSymbol),
            )));
        }
        let hot = self
            .context
            .blocker
            .is_none()
            .then(|| self.context.note_leaf(&frames[0], time));
        if let Some(blocker) = self.context.blocker {
            return Err((raw, Some(blocker)));
        }
        let sample = self.sample(time, &raw, frames.into(), end);
        self.parked.note(raw, &sample);
        self.records.push(Record::Sample(sample));
        self.records.extend(hot.flatten().map(Record::Code));
        Ok(())
    }

    fn sample(
        &self,
        time: Timestamp,
        raw: &RawSample,
        frames: Arc<[Arc<Frame>]>,
        end: StackEnd,
    ) -> Sample {
        Sample {
            time,
            process: self.context.process,
            tid: raw.tid,
            thread_name: raw.thread_name.as_str().into(),
            frames,
            end,
            event: raw.event,
            weight: raw.weight,
        }
    }

    fn walk(&mut self, raw: &RawSample, time: Timestamp) -> Option<Walk<Resolution<'a>>> {
        let mut moment = Moment {
            context: &mut self.context,
            time,
            reader: self
                .capturing
                .reader_for((self.pid, time), raw, self.has_files),
        };
        Some(self.unwinder.walk(raw.user.as_ref()?, &mut moment))
    }

    fn add_user_frames(
        &mut self,
        raw: &RawSample,
        time: Timestamp,
        frames: &mut Vec<Arc<Frame>>,
    ) -> StackEnd {
        self.context.memory.note_time(time);
        let Some(walk) = self.walk(raw, time) else {
            return StackEnd::Root;
        };
        let context = &mut self.context;
        let mut reader = self
            .capturing
            .reader_for((self.pid, time), raw, self.has_files);
        let mut stack = UserStack {
            frames: Vec::with_capacity(walk.places.len()),
            activations: walk.activations,
            end: walk.end,
        };
        let mut previous: Option<(Address, Option<Arc<Frame>>)> = None;
        // Even a sample that is to wait asks for all its names, so that they are read side by side.
        for (at, &(address, code)) in walk.places.iter().enumerate() {
            let read = reader.as_mut().and_then(|(reader, sample)| {
                reader.frame(stack.activations.get(..=at)?, *sample, context.memory)
            });
            // A perf map may be out of date, so only a jitdump stands in for the reader.
            let read = read.filter(|frame| frame.symbol.is_ok() || !is_in_dump(code));
            stack.frames.extend(read.or_else(|| {
                if previous.as_ref().is_none_or(|(last, _)| *last != address) {
                    let answer = context.vet(code, time);
                    previous = Some((
                        address,
                        self.frame_cache.frame(address, time, answer, context),
                    ));
                }
                previous.as_ref()?.1.clone()
            }));
        }
        if let (Some((reader, sample)), None) = (reader, &context.blocker) {
            reader.finish(&mut stack, sample, context.memory);
        }
        frames.append(&mut stack.frames);
        stack.end
    }
}

fn is_in_dump(code: Resolution<'_>) -> bool {
    matches!(code, Resolution::Jit(entry) if entry.code().format == JitFormat::Jitdump)
}
