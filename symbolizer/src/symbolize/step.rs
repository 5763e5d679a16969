//! Walks and names one sample.

use std::sync::Arc;

use super::capture::Capturing;
use super::context::ResolveContext;
use super::frame_cache::FrameCache;
use super::kernel::KernelSymbols;
use super::parked::{Parked, Recalled};
use super::stack_cache::{Known, Recall, StackCache};
use super::target::Moment;
use super::waits::Blocker;
use crate::event::RawSample;
use crate::index::Resolution;
use crate::profile::{Correction, Cut, Event, Frame, JitFormat, Reason, Record, Sample, StackEnd};
use crate::runtimes::UserStack;
use crate::units::{Address, Pid, Timestamp};
use crate::unwind::{Unwinder, Walk};

type Frames = Arc<[Arc<Frame>]>;

/// One process's view of the symbolizer, while the index does not change.
pub(super) struct Step<'a> {
    pub context: ResolveContext<'a>,
    pub frame_cache: &'a mut FrameCache,
    pub stack_cache: &'a mut StackCache,
    pub capturing: &'a mut Capturing,
    pub parked: &'a mut Parked,
    /// In the process's own namespace.
    pub pid: Pid,
    pub has_files: bool,
    pub kernel: &'a mut dyn KernelSymbols,
    pub unwinder: &'a mut Unwinder,
    pub records: &'a mut Vec<Record>,
}

impl<'a> Step<'a> {
    pub(super) fn correct(mut self) {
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
    pub(super) fn name(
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
        let (user, end) = self.user_frames(&raw, time);
        if awaits_files && time > self.context.watermark && end == Cut::NotReadYet.into() {
            return Err((raw, self.context.blocker));
        }
        let frames: Frames = match (frames.is_empty(), user.is_empty()) {
            (true, true) => [Arc::new(Frame::new(
                Address(0),
                Err(Reason::NoKernelSymbol),
            ))]
            .into(),
            (true, false) => user,
            (false, _) => frames.into_iter().chain(user.iter().cloned()).collect(),
        };
        let hot = self
            .context
            .blocker
            .is_none()
            .then(|| self.context.note_leaf(&frames[0], time));
        if let Some(blocker) = self.context.blocker {
            return Err((raw, Some(blocker)));
        }
        let sample = self.sample(time, &raw, frames, end);
        self.parked.note(raw, &sample);
        self.records.push(Record::Sample(sample));
        self.records.extend(hot.flatten().map(Record::Code));
        Ok(())
    }

    fn sample(&self, time: Timestamp, raw: &RawSample, frames: Frames, end: StackEnd) -> Sample {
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

    pub(super) fn walk(
        &mut self,
        raw: &RawSample,
        time: Timestamp,
    ) -> Option<Walk<Resolution<'a>>> {
        let mut moment = Moment {
            context: &mut self.context,
            time,
            reader: self
                .capturing
                .reader_for((self.pid, time), raw, self.has_files),
        };
        Some(self.unwinder.walk(raw.user.as_ref()?, &mut moment))
    }

    fn user_frames(&mut self, raw: &RawSample, time: Timestamp) -> (Frames, StackEnd) {
        self.context.memory.note_time(time);
        let edition = self.context.index.edition(self.context.process);
        let recall = match time <= self.context.watermark {
            true => self.stack_cache.recall(raw, time, edition, self.has_files),
            false => Recall::New,
        };
        let (key, user) = match (recall, &raw.user) {
            (Recall::Known(known), _)
                if known
                    .bound
                    .iter()
                    .all(|it| self.frame_cache.repeat(it, time)) =>
            {
                return (Arc::clone(&known.frames), StackEnd::Root);
            }
            (Recall::Again(key), Some(user)) => (key, user),
            _ => return self.work_out(raw, time, |_| {}),
        };
        let mut bound = Vec::new();
        user.reads.start();
        let (frames, end) = self.work_out(raw, time, |frame| bound.push(Arc::clone(frame)));
        let is_named = |it: &Arc<Frame>| matches!(it.symbol, Ok(_) | Err(Reason::NoSymbol));
        let is_final =
            end == StackEnd::Root && self.context.blocker.is_none() && frames.iter().all(is_named);
        if let Some(words) = user.reads.finish().filter(|_| is_final) {
            let frames = Arc::clone(&frames);
            self.stack_cache.keep(
                key,
                Known {
                    frames,
                    bound,
                    words,
                },
            );
        }
        (frames, end)
    }

    /// `note_bound` is shown each frame that the frame cache gives.
    fn work_out(
        &mut self,
        raw: &RawSample,
        time: Timestamp,
        mut note_bound: impl FnMut(&Arc<Frame>),
    ) -> (Frames, StackEnd) {
        let Some(walk) = self.walk(raw, time) else {
            return (Frames::default(), StackEnd::Root);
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
                    let frame = self.frame_cache.frame(address, time, answer, context);
                    previous = Some((address, frame.inspect(&mut note_bound)));
                }
                previous.as_ref()?.1.clone()
            }));
        }
        if let (Some((reader, sample)), None) = (reader, &context.blocker) {
            reader.finish(&mut stack, sample, context.memory);
        }
        (stack.frames.into(), stack.end)
    }
}

fn is_in_dump(code: Resolution<'_>) -> bool {
    matches!(code, Resolution::Jit(entry) if entry.code().format == JitFormat::Jitdump)
}
