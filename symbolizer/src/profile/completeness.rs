//! Counts the samples that lack nothing: each has a whole stack, and every frame in it has a name.
//!
//! An interpreter's loop has a name, but not the one that is wanted. It counts only in a stack that also
//! has a function which an interpreter runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::names::{file_name, is_c_library};
use super::{Correction, Frame, Reason, Sample, Selection, StackEnd};
use crate::units::{Address, ProcessId, Timestamp};

/// So many outermost frames start a program or a thread.
const START_UP_FRAMES: u32 = 3;
/// When a stream has left so many frames without names, they are no longer waited for.
const MAX_OPEN_FRAMES: usize = 1 << 17;

/// What a named frame has to do with an interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interpreting {
    Loop,
    Function,
}

/// Tells that from a symbol's name.
pub(crate) type Classifier = fn(&str) -> Option<Interpreting>;

/// What is known of a stack, from its root on.
#[derive(Clone, Copy, Default)]
struct Verdict {
    depth: u32,
    unnamed: u32,
    has_loop: bool,
    has_function: bool,
}

impl Verdict {
    /// `frames` come leaf first.
    fn of(frames: &[Arc<Frame>], classify: Classifier) -> Self {
        let add = |verdict: Self, frame: &Arc<Frame>| verdict.with(frame, classify);
        frames.iter().rev().fold(Self::default(), add)
    }

    /// Adds a callee.
    fn with(mut self, frame: &Frame, classify: Classifier) -> Self {
        // Most programs and C libraries come stripped. The code that starts them is nobody's concern.
        let mut modules = frame.placement.iter().map(|it| file_name(&it.module));
        let is_start_up = self.depth == 0
            || self.depth < START_UP_FRAMES && modules.any(|it| is_c_library(it.as_bytes()));
        self.depth += 1;
        match &frame.symbol {
            Ok(symbol) => self.note(classify(&symbol.name)),
            Err(Reason::NoSymbol) if is_start_up => {}
            Err(_) => self.unnamed += 1,
        }
        self
    }

    fn note(&mut self, part: Option<Interpreting>) {
        self.has_loop |= part == Some(Interpreting::Loop);
        self.has_function |= part == Some(Interpreting::Function);
    }

    fn is_complete(self) -> bool {
        self.unnamed == 0 && (self.has_function || !self.has_loop)
    }
}

impl Selection<'_> {
    /// The complete samples of each process that has any.
    pub(crate) fn complete(&self, classify: Classifier) -> BTreeMap<ProcessId, u64> {
        let (stacks, mut counts) = (self.profile.stacks(), BTreeMap::new());
        let mut verdicts: Vec<Verdict> = Vec::with_capacity(self.visits().len());
        for visit in self.visits() {
            let caller = visit.caller.map(|at| verdicts[at as usize]);
            let verdict = caller.unwrap_or_default().with(self.frame(visit), classify);
            if visit.weight.own > 0 && verdict.is_complete() {
                *counts.entry(self.process(visit)).or_default() += visit.weight.own;
            }
            verdicts.push(verdict);
        }
        for (&(_, stack), &samples) in &self.unfinished {
            let frames: Vec<_> = stacks.frames_of(stack).cloned().collect();
            if Verdict::of(&frames, classify).is_complete() {
                let process = stacks.process(stacks.leaf(stack));
                counts.entry(process).and_modify(|count| *count -= samples);
            }
        }
        counts
    }
}

/// The same count for a stream, in bounded memory. A sample becomes complete when corrections have named
/// its frames. It misses those that a download completes, and does not take one back.
pub(super) struct CompleteCount {
    classify: Classifier,
    pub count: u64,
    /// The samples that corrections could complete.
    open: Vec<Verdict>,
    /// Their unnamed frames in time order, each with a position in `open`.
    frames: HashMap<(ProcessId, Address), Vec<(Timestamp, usize)>>,
    frame_count: usize,
}

impl CompleteCount {
    pub(super) fn new(classify: Classifier) -> Self {
        Self {
            classify,
            count: 0,
            open: Vec::new(),
            frames: HashMap::default(),
            frame_count: 0,
        }
    }

    pub(super) fn add(&mut self, sample: &Sample) {
        if sample.end != StackEnd::Root {
            return;
        }
        let verdict = Verdict::of(&sample.frames, self.classify);
        self.count += u64::from(verdict.is_complete());
        let is_open = |reason: &Reason| *reason != Reason::NoSymbol;
        let open = sample.frames.iter();
        let open = open.filter(|frame| frame.symbol.as_ref().is_err_and(is_open));
        if verdict.unnamed == 0 || open.clone().count() < verdict.unnamed as usize {
            return;
        }
        if self.frame_count >= MAX_OPEN_FRAMES {
            (self.open, self.frames, self.frame_count) = Default::default();
        }
        for frame in open {
            let times = self.frames.entry((sample.process, frame.address));
            times.or_default().push((sample.time, self.open.len()));
            self.frame_count += 1;
        }
        self.open.push(verdict);
    }

    pub(super) fn correct(&mut self, correction: &Correction) {
        let Correction {
            process,
            during,
            frame,
        } = correction;
        let (Ok(symbol), Some(times)) = (
            &frame.symbol,
            self.frames.get_mut(&(*process, frame.address)),
        ) else {
            return;
        };
        for (_, at) in times.extract_if(.., |(time, _)| during.contains(time)) {
            let verdict = &mut self.open[at];
            verdict.unnamed -= 1;
            verdict.note((self.classify)(&symbol.name));
            self.count += u64::from(verdict.is_complete());
        }
    }
}
