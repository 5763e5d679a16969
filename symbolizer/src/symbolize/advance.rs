//! Takes one process forward: corrects its earlier frames, and names the samples that are due.

use std::time::Instant;

use super::Symbolizer;
use super::context::ResolveContext;
use super::step::Step;
use super::waits::{Need, Waiting};
use crate::binary::Pending;
use crate::index::Resolution;
use crate::units::{Address, ProcessId, Timestamp};

/// How many samples behind one that waits are walked, to find what else is to be read.
const LOOK_AHEAD: usize = 48;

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
            stack_cache: &mut state.stack_cache,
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
