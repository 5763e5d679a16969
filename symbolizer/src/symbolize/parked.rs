//! Keeps the stacks of the threads that stay blocked, which are reported each second but read only once.

use std::sync::Arc;

use foldhash::HashMap;

use crate::event::{LongWait, RawSample, Stage};
use crate::profile::{Cut, Frame, Reason, Sample, StackEnd};
use crate::units::{Address, Pid, Timestamp};

/// A name may still come or change for a while, so a stack is walked again for so many reports.
const REWALKS: u32 = 2;

struct Stack {
    began: Timestamp,
    frames: Arc<[Arc<Frame>]>,
    end: StackEnd,
    /// Until its frames are settled.
    raw: Option<Box<RawSample>>,
    walks: u32,
}

impl Stack {
    fn lacks_nothing(&self) -> bool {
        let is_named = |it: &Arc<Frame>| matches!(it.symbol, Ok(_) | Err(Reason::NoSymbol));
        self.end == StackEnd::Root && self.frames.iter().all(is_named)
    }
}

#[derive(Default)]
pub(super) struct Parked(HashMap<Pid, Stack>);

/// What to do with a report.
pub(super) enum Recalled {
    Walk(Box<RawSample>),
    Known(Box<RawSample>, Arc<[Arc<Frame>]>, StackEnd),
}

impl Parked {
    pub(super) fn recall(&mut self, report: Box<RawSample>) -> Recalled {
        let Some(wait) = report.long_wait.filter(|it| it.stage != Stage::Read) else {
            return Recalled::Walk(report);
        };
        let stack = self
            .0
            .get_mut(&report.tid)
            .filter(|it| it.began == wait.began);
        let stack = match (stack, wait.stage) {
            // A thread may be woken only to die, when its runtime has already taken its frames away.
            (Some(stack), Stage::Ended) if stack.lacks_nothing() => {
                let known = (Arc::clone(&stack.frames), stack.end);
                self.0.remove(&report.tid);
                return Recalled::Known(report, known.0, known.1);
            }
            (_, Stage::Ended) => return Recalled::Walk(report),
            (Some(stack), _) => stack,
            (None, _) => {
                let frame = Arc::new(Frame::new(Address(0), Err(Reason::NotCaptured)));
                return Recalled::Known(report, [frame].into(), Cut::BufferFull.into());
            }
        };
        match stack.raw.take() {
            Some(mut raw) => {
                raw.weight = report.weight;
                Recalled::Walk(raw)
            }
            None => Recalled::Known(report, Arc::clone(&stack.frames), stack.end),
        }
    }

    /// `raw` has been walked, and has come to `sample`.
    pub(super) fn note(&mut self, raw: Box<RawSample>, sample: &Sample) {
        let Some(LongWait { began, stage }) = raw.long_wait else {
            return;
        };
        let earlier = self.0.remove(&raw.tid).filter(|it| it.began == began);
        if stage == Stage::Ended {
            return;
        }
        let walks = earlier.map_or(0, |it| it.walks + 1);
        let is_unread = sample.end == Cut::NotReadYet.into()
            || (sample.frames.iter()).any(|it| it.symbol == Err(Reason::NotReadYet));
        let stack = Stack {
            began,
            frames: Arc::clone(&sample.frames),
            end: sample.end,
            raw: (is_unread || walks < REWALKS).then_some(raw),
            walks,
        };
        self.0.insert(sample.tid, stack);
    }
}
