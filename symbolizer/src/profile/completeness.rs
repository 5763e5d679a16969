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

/// How many samples lack nothing, and how many lack little.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Completeness {
    pub complete: u64,
    /// They would be complete if their binaries had symbols.
    pub but_for_symbols: u64,
}

impl Completeness {
    /// The count that a whole stack with this verdict belongs in.
    fn of(&mut self, verdict: Verdict) -> Option<&mut u64> {
        let count = match verdict.lacks_symbols {
            true => &mut self.but_for_symbols,
            false => &mut self.complete,
        };
        (verdict.unnamed == 0 && (verdict.has_function || !verdict.has_loop)).then_some(count)
    }

    fn add(&mut self, verdict: Verdict, samples: u64) {
        if let Some(count) = self.of(verdict) {
            *count += samples;
        }
    }

    pub(crate) fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        parts.into_iter().fold(Self::default(), |sum, part| Self {
            complete: sum.complete + part.complete,
            but_for_symbols: sum.but_for_symbols + part.but_for_symbols,
        })
    }
}

/// What is known of a stack, from its root on.
#[derive(Clone, Copy, Default)]
struct Verdict {
    depth: u32,
    /// The frames that have no name for another reason than the next.
    unnamed: u32,
    lacks_symbols: bool,
    has_loop: bool,
    has_function: bool,
}

impl Verdict {
    /// `frames` come leaf first.
    fn of(frames: &[Arc<Frame>], classify: Classifier) -> Self {
        let add = |verdict: Self, frame: &Arc<Frame>| verdict.with(Naming::of(frame, classify));
        frames.iter().rev().fold(Self::default(), add)
    }

    /// Adds a callee.
    fn with(mut self, callee: Naming) -> Self {
        match callee {
            Naming::Named(Some(Interpreting::Loop)) => self.has_loop = true,
            Naming::Named(Some(Interpreting::Function)) => self.has_function = true,
            Naming::Named(None) => {}
            // Most programs and C libraries come stripped. The code that starts them is nobody's concern.
            Naming::NoSymbol { is_in_libc } => {
                self.lacks_symbols |= self.depth >= if is_in_libc { START_UP_FRAMES } else { 1 };
            }
            Naming::Unnamed => self.unnamed += 1,
        }
        self.depth += 1;
        self
    }
}

/// All that a verdict needs of a frame.
#[derive(Clone, Copy)]
enum Naming {
    Named(Option<Interpreting>),
    NoSymbol { is_in_libc: bool },
    Unnamed,
}

impl Naming {
    fn of(frame: &Frame, classify: Classifier) -> Self {
        let mut modules = frame.placement.iter().map(|it| file_name(&it.module));
        match &frame.symbol {
            Ok(symbol) => Self::Named(classify(&symbol.name)),
            Err(Reason::NoSymbol) => Self::NoSymbol {
                is_in_libc: modules.any(|it| is_c_library(it.as_bytes())),
            },
            // It stands for frames that the user has asked not to see.
            Err(Reason::NoJitFrame) => Self::Named(None),
            Err(_) => Self::Unnamed,
        }
    }
}

impl Selection<'_> {
    /// For each process that has samples.
    pub(crate) fn completeness(&self, classify: Classifier) -> BTreeMap<ProcessId, Completeness> {
        let mut counts = BTreeMap::<_, Completeness>::new();
        let stacks = self.profile.stacks();
        let namings = stacks
            .frame_ids()
            .map(|id| Naming::of(stacks.frame(id), classify));
        let namings: Vec<_> = namings.collect();
        // The visits from a root to the one at hand.
        let mut path: Vec<(usize, Verdict)> = Vec::new();
        for (position, visit) in self.counted().iter().enumerate() {
            while path.pop_if(|(at, _)| Some(*at) != visit.caller()).is_some() {}
            let caller = path.last().map(|&(_, verdict)| verdict);
            let verdict = caller
                .unwrap_or_default()
                .with(namings[visit.frame.index()]);
            if let own @ 1.. = visit.weight.own {
                counts
                    .entry(self.process(visit))
                    .or_default()
                    .add(verdict, own);
            }
            path.push((position, verdict));
        }
        for (&(_, stack), &samples) in &self.unfinished {
            let frames: Vec<_> = stacks.frames_of(stack).cloned().collect();
            let process = counts
                .entry(stacks.process(stacks.leaf(stack)))
                .or_default();
            if let Some(count) = process.of(Verdict::of(&frames, classify)) {
                *count -= samples;
            }
        }
        counts
    }
}

struct OpenFrame {
    time: Timestamp,
    /// A position in [`CompleteCount::open`].
    sample: usize,
    depth: u32,
}

/// The same count for a stream, in bounded memory. A sample becomes complete when corrections have named
/// its frames. It misses those that a download completes, and does not take one back.
pub(super) struct CompleteCount {
    classify: Classifier,
    pub counts: Completeness,
    /// The samples that corrections could complete.
    open: Vec<Verdict>,
    /// Their unnamed frames in time order.
    frames: HashMap<(ProcessId, Address), Vec<OpenFrame>>,
    frame_count: usize,
}

impl CompleteCount {
    pub(super) fn new(classify: Classifier) -> Self {
        Self {
            classify,
            counts: Completeness::default(),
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
        self.counts.add(verdict, 1);
        let is_open = |reason: &Reason| *reason != Reason::NoSymbol;
        let open = sample.frames.iter().rev().zip(0..);
        let open = open.filter(|(frame, _)| frame.symbol.as_ref().is_err_and(is_open));
        if verdict.unnamed == 0 {
            return;
        }
        if self.frame_count >= MAX_OPEN_FRAMES {
            (self.open, self.frames, self.frame_count) = Default::default();
        }
        for (frame, depth) in open {
            let times = self.frames.entry((sample.process, frame.address));
            times.or_default().push(OpenFrame {
                time: sample.time,
                sample: self.open.len(),
                depth,
            });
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
        let is_settled = matches!(frame.symbol, Ok(_) | Err(Reason::NoSymbol));
        let times = self.frames.get_mut(&(*process, frame.address));
        let Some(times) = times.filter(|_| is_settled) else {
            return;
        };
        for OpenFrame { sample, depth, .. } in times.extract_if(.., |it| during.contains(&it.time))
        {
            let verdict = &mut self.open[sample];
            (verdict.unnamed, verdict.depth) = (verdict.unnamed - 1, depth);
            *verdict = verdict.with(Naming::of(frame, self.classify));
            self.counts.add(*verdict, 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::testing::{named, profile_of, sample};
    use crate::profile::{CodeKind, Cut, Filter, Module, Placement, Record, Tally};
    use crate::runtimes;

    /// `word` is a name, `?` for unnamed JIT code, or `?FILE` for a place with no symbol.
    fn frame(word: &str, address: u64) -> Arc<Frame> {
        let unnamed = |reason| Frame::new(Address(address), Err(reason));
        Arc::new(match word.strip_prefix('?') {
            None => named(CodeKind::Native, word, address),
            Some("") => unnamed(Reason::NoJitFile),
            Some(path) => {
                let (path, build_id) = (path.into(), Vec::new());
                Frame {
                    placement: Some(Placement::new(Arc::new(Module { path, build_id }), 0)),
                    ..unnamed(Reason::NoSymbol)
                }
            }
        })
    }

    /// What both ways of counting make of a stack, root first, whose second frame may get a late name.
    fn judge(stack: &str, end: StackEnd, late: Option<&str>) -> (u64, u64) {
        let mut frames: Vec<_> = stack
            .split(' ')
            .zip(0..)
            .map(|(it, at)| frame(it, at))
            .collect();
        frames.reverse();
        let Record::Sample(plain) = sample(1, 5, &frames) else {
            panic!("it is a sample");
        };
        let mut records = vec![Record::Sample(Sample { end, ..plain })];
        records.extend(late.map(|word| {
            Record::Correction(Correction {
                process: ProcessId(1),
                during: Timestamp(0)..=Timestamp(9),
                frame: frame(word, 1),
            })
        }));
        let mut tally = Tally::new(runtimes::hints, runtimes::interpreting);
        records.iter().for_each(|record| tally.apply(record));
        let profile = profile_of(records);
        let counts = profile
            .select(&Filter::default())
            .completeness(runtimes::interpreting);
        let counts = Completeness::sum(counts.values());
        assert_eq!(counts, tally.completeness(), "{stack}");
        (counts.complete, counts.but_for_symbols)
    }

    #[test]
    fn a_complete_sample_has_every_name_and_a_function_in_its_interpreter() {
        for (stack, late, expected) in [
            ("main f", None, (1, 0)),
            ("?app start ?libc.so.6 main", None, (1, 0)),
            ("main ?app f", None, (0, 1)),
            ("start main qsort ?libc.so.6", None, (0, 1)),
            ("main ? f", None, (0, 0)),
            ("main ? f", Some("g"), (1, 0)),
            ("main ? f", Some("?app"), (0, 1)),
            ("main ? ? f", Some("g"), (0, 0)),
            ("main ? f", Some("Interpreter"), (0, 0)),
            ("main _PyEval_EvalFrameDefault.cold f", None, (0, 0)),
            ("main _PyEval_EvalFrameDefault py::f:a.py", None, (1, 0)),
            (
                "main ? _PyEval_EvalFrameDefault",
                Some("py::f:a.py"),
                (1, 0),
            ),
        ] {
            assert_eq!(
                judge(stack, StackEnd::Root, late),
                expected,
                "{stack} {late:?}"
            );
            assert_eq!(judge(stack, Cut::TooDeep.into(), late), (0, 0), "{stack}");
        }
    }
}
