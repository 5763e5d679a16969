//! Stacks as a tree of frames, in which equal callers are stored once.

use std::hash::{Hash, Hasher};
use std::iter;
use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashMap;

use crate::profile::Frame;
use crate::units::ProcessId;

/// One frame of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FrameId(u32);

impl FrameId {
    /// Ids count from 0.
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A frame with all its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(NonZeroU32);

impl StackId {
    fn new(index: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index))
    }

    /// Ids count from 0, and a caller's is lower than its callees'.
    pub(crate) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(Clone, PartialEq, Eq)]
struct OwnedFrame(ProcessId, Arc<Frame>);

impl Hash for OwnedFrame {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self(process, frame) = self;
        let symbol = frame.symbol.as_ref().map(|symbol| symbol.id);
        (process, frame.address, symbol, &frame.line).hash(state);
        if let Some(placement) = &frame.placement {
            (&placement.module, placement.file_offset).hash(state);
        }
        for call in &frame.inlined {
            (&call.name, &call.line).hash(state);
        }
    }
}

type Node = (Option<StackId>, FrameId);

/// No two processes share a frame, so each stack belongs to one process.
#[derive(Clone, Default)]
pub(crate) struct Stacks {
    frames: Vec<OwnedFrame>,
    frame_ids: HashMap<OwnedFrame, FrameId>,
    nodes: Vec<Node>,
    /// By stack. Most have one callee, so only the others need a look-up.
    first_callees: Vec<Option<StackId>>,
    other_nodes: HashMap<Node, StackId>,
    /// The stack that was interned last, from its root on. The next mostly starts with the same frames.
    latest: Vec<(OwnedFrame, StackId)>,
}

impl Stacks {
    pub(crate) fn intern_frame(&mut self, process: ProcessId, frame: Arc<Frame>) -> FrameId {
        if self.frame_ids.is_empty() {
            self.frame_ids = self.frames.iter().cloned().zip(self.frame_ids()).collect();
        }
        let entry = self.frame_ids.entry(OwnedFrame(process, frame));
        *entry.or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            FrameId(self.frames.len() as u32 - 1)
        })
    }

    /// The stack in which `caller` called `frame`.
    pub(crate) fn extend(&mut self, caller: Option<StackId>, frame: FrameId) -> StackId {
        while let Some(&node) = self.nodes.get(self.first_callees.len()) {
            self.find_or_index(node);
        }
        let id = self.find_or_index((caller, frame));
        if id.index() == self.nodes.len() {
            self.nodes.push((caller, frame));
        }
        id
    }

    /// Gives `node` the first id that is not yet indexed, unless it has an earlier one.
    fn find_or_index(&mut self, node: Node) -> StackId {
        let next = StackId::new(self.first_callees.len() as u32);
        let first = node
            .0
            .map(|it| *self.first_callees[it.index()].get_or_insert(next));
        let id = match first {
            Some(first) if first == next || self.nodes[first.index()] == node => first,
            _ => *self.other_nodes.entry(node).or_insert(next),
        };
        if id == next {
            self.first_callees.push(None);
        }
        id
    }

    pub(super) fn compact(&mut self) {
        (self.frame_ids, self.first_callees, self.other_nodes) = Default::default();
        self.nodes.shrink_to_fit();
        self.frames.shrink_to_fit();
    }

    /// The stack of `frames`, which come leaf first. `None` if there are none.
    pub(crate) fn intern(&mut self, process: ProcessId, frames: &[Arc<Frame>]) -> Option<StackId> {
        let pairs = self.latest.iter().zip(frames.iter().rev());
        let shared =
            pairs.take_while(|((old, _), new)| old.0 == process && Arc::ptr_eq(&old.1, new));
        let shared = shared.count();
        self.latest.truncate(shared);
        for frame in frames.iter().rev().skip(shared) {
            let id = self.intern_frame(process, frame.clone());
            let stack = self.extend(self.latest.last().map(|&(_, caller)| caller), id);
            self.latest
                .push((OwnedFrame(process, frame.clone()), stack));
        }
        self.latest.last().map(|&(_, stack)| stack)
    }

    pub(crate) fn frame(&self, id: FrameId) -> &Arc<Frame> {
        &self.frames[id.index()].1
    }

    pub(crate) fn process(&self, id: FrameId) -> ProcessId {
        self.frames[id.index()].0
    }

    pub(crate) fn leaf(&self, id: StackId) -> FrameId {
        self.nodes[id.index()].1
    }

    pub(crate) fn caller(&self, id: StackId) -> Option<StackId> {
        self.nodes[id.index()].0
    }

    /// `id`, then its caller, and so on.
    pub(crate) fn ancestry(&self, id: StackId) -> impl Iterator<Item = StackId> {
        iter::successors(Some(id), |&id| self.caller(id))
    }

    /// Leaf first.
    pub(crate) fn frames_of(&self, id: StackId) -> impl Iterator<Item = &Arc<Frame>> {
        self.ancestry(id).map(|id| self.frame(self.leaf(id)))
    }

    /// Oldest first.
    pub(crate) fn frame_ids(&self) -> impl ExactSizeIterator<Item = FrameId> + use<> {
        (0..self.frames.len() as u32).map(FrameId)
    }

    /// Oldest first.
    pub(crate) fn ids(
        &self,
    ) -> impl DoubleEndedIterator<Item = StackId> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(StackId::new)
    }

    /// The frames that came after the first `count`.
    pub(crate) fn frames_from(&self, count: usize) -> impl Iterator<Item = FrameId> + use<> {
        (count as u32..self.frames.len() as u32).map(FrameId)
    }

    /// The stacks that came after the first `count`.
    pub(crate) fn ids_from(&self, count: usize) -> impl Iterator<Item = StackId> + use<> {
        (count as u32..self.nodes.len() as u32).map(StackId::new)
    }

    pub(super) fn rename(&mut self, mut rename: impl FnMut(&Frame) -> Option<Frame>) {
        self.latest.clear();
        for frame in &mut self.frames {
            if let Some(renamed) = rename(&frame.1) {
                self.frame_ids = HashMap::default();
                frame.1 = Arc::new(renamed);
            }
        }
    }

    /// Keeps only the stacks that `used` points at, and renumbers them there.
    pub(super) fn retain<'a>(&mut self, used: impl Iterator<Item = &'a mut StackId>) {
        let old = std::mem::take(self);
        let mut moved: Vec<Option<StackId>> = vec![None; old.nodes.len()];
        let mut path = Vec::new();
        for id in used {
            path.extend(
                old.ancestry(*id)
                    .take_while(|id| moved[id.index()].is_none()),
            );
            for step in path.drain(..).rev() {
                let OwnedFrame(process, frame) = old.frames[old.leaf(step).index()].clone();
                let frame = self.intern_frame(process, frame);
                let caller = old.caller(step).and_then(|caller| moved[caller.index()]);
                moved[step.index()] = Some(self.extend(caller, frame));
            }
            *id = moved[id.index()].unwrap_or(*id);
        }
    }
}
