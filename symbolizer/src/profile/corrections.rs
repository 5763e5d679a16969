//! Applies any number of corrections in one pass over the samples.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::stacks::{FrameId, StackId, Stacks};
use crate::profile::{Correction, Frame, Reason};
use crate::units::{Address, ProcessId, Timestamp};

#[derive(Clone)]
struct Span {
    last: Timestamp,
    /// How many samples came before the correction.
    reach: usize,
    frame: Arc<Frame>,
}

/// The latest correction for each moment at one address, by first moment. A later correction
/// reaches every sample that an earlier one does, so it can simply overwrite it.
#[derive(Clone, Default)]
struct Timeline(BTreeMap<Timestamp, Span>);

impl Timeline {
    fn overwrite(&mut self, first: Timestamp, span: Span) {
        while let Some((&start, _)) = self.last_overlap(first, span.last) {
            let Some(old) = self.0.remove(&start) else {
                break;
            };
            if old.last > span.last {
                self.0.insert(Timestamp(span.last.0 + 1), old.clone());
            }
            if start < first {
                let last = Timestamp(first.0 - 1);
                self.0.insert(start, Span { last, ..old });
            }
        }
        self.0.insert(first, span);
    }

    fn last_overlap(&self, first: Timestamp, last: Timestamp) -> Option<(&Timestamp, &Span)> {
        let latest = self.0.range(..=last).next_back();
        latest.filter(|(_, span)| span.last >= first)
    }
}

#[derive(Clone, Default)]
pub(super) struct Corrections(HashMap<(ProcessId, Address), Timeline>);

impl Corrections {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a correction that came after `reach` samples.
    pub(super) fn add(&mut self, correction: Correction, reach: usize) {
        let Correction {
            process,
            during,
            frame,
        } = correction;
        let (first, last) = during.into_inner();
        if first <= last {
            let timeline = self.0.entry((process, frame.address)).or_default();
            timeline.overwrite(first, Span { last, reach, frame });
        }
    }

    pub(super) fn bind(self, stacks: &mut Stacks) -> Batch<'_> {
        let frames = stacks.frame_ids();
        let corrected: Vec<bool> = frames
            .map(|id| self.timeline(stacks, id).is_some())
            .collect();
        let mut touched: Vec<bool> = Vec::with_capacity(stacks.ids().len());
        for id in stacks.ids() {
            let above = stacks
                .caller(id)
                .is_some_and(|caller| touched[caller.index()]);
            touched.push(above || corrected[stacks.leaf(id).index()]);
        }
        Batch {
            corrections: self,
            stacks,
            touched,
            path: Vec::new(),
        }
    }

    fn timeline(&self, stacks: &Stacks, id: FrameId) -> Option<&Timeline> {
        self.0.get(&(stacks.process(id), stacks.frame(id).address))
    }
}

/// Corrections that know which stacks they can change.
pub(super) struct Batch<'a> {
    corrections: Corrections,
    stacks: &'a mut Stacks,
    /// By stack: whether any of its frames is at a corrected address.
    touched: Vec<bool>,
    path: Vec<StackId>,
}

impl Batch<'_> {
    /// What becomes of `stack`, sampled from `first` to `last`. Folded samples have no `position`:
    /// they came before every correction.
    pub(super) fn apply(
        &mut self,
        stack: StackId,
        position: Option<usize>,
        first: Timestamp,
        last: Timestamp,
    ) -> StackId {
        let ancestry = self.stacks.ancestry(stack);
        self.path
            .extend(ancestry.take_while(|id| self.touched[id.index()]));
        let mut rebuilt = None;
        while let Some(step) = self.path.pop() {
            let old = self.stacks.leaf(step);
            let new = self.replacement(old, position, first, last);
            if new.is_some() || rebuilt.is_some() {
                let process = self.stacks.process(old);
                let frame = new.map_or(old, |frame| self.stacks.intern_frame(process, frame));
                rebuilt = Some(
                    self.stacks
                        .extend(rebuilt.or(self.stacks.caller(step)), frame),
                );
            }
        }
        rebuilt.unwrap_or(stack)
    }

    fn replacement(
        &self,
        id: FrameId,
        position: Option<usize>,
        first: Timestamp,
        last: Timestamp,
    ) -> Option<Arc<Frame>> {
        let timeline = self.corrections.timeline(self.stacks, id)?;
        let (&start, span) = timeline.last_overlap(first, last)?;
        if position.is_some_and(|position| position >= span.reach) {
            return None;
        }
        if start <= first && last <= span.last {
            return Some(span.frame.clone());
        }
        // Only some of these folded samples are meant, and which ones is no longer known.
        let old = self.stacks.frame(id);
        old.symbol
            .is_ok()
            .then(|| Arc::new(Frame::new(old.address, Err(Reason::Uncertain))))
    }
}
