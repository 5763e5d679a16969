//! Changes a whole profile, for a view that shows only some of its frames or samples.

use std::sync::Arc;

use super::{Event, Frame, FrameId, Profile, Reason, StackId, Stacks, StoredSample};
use crate::units::Address;

impl Profile {
    /// For each stack, what `find` gives for the innermost frame for which it gives anything.
    pub(crate) fn innermost<T: Copy>(
        &self,
        find: impl FnMut(FrameId) -> Option<T>,
    ) -> Vec<Option<T>> {
        let stacks = self.stacks();
        let of_frames: Vec<_> = stacks.frame_ids().map(find).collect();
        let mut found: Vec<Option<T>> = Vec::with_capacity(stacks.ids().len());
        for id in stacks.ids() {
            let above = stacks.caller(id).and_then(|caller| found[caller.index()]);
            found.push(of_frames[stacks.leaf(id).index()].or(above));
        }
        found
    }

    /// Gives each sample the event that `choose` does, or drops it.
    pub(crate) fn relabel(&mut self, choose: impl Fn(&StoredSample) -> Option<Event>) {
        let (store, mut has_dropped) = (self.settled_mut(), false);
        let mut keep = |sample: &mut StoredSample| {
            let chosen = choose(sample).map(|new| sample.event = new);
            has_dropped |= chosen.is_none();
            chosen.is_some()
        };
        store.samples.retain_mut(&mut keep);
        store.bundles.retain_mut(|it| keep(&mut it.first));
        self.has_dropped |= has_dropped;
    }

    /// Whether [`Self::relabel`] has dropped a sample.
    pub(crate) fn has_dropped(&self) -> bool {
        self.has_dropped
    }

    /// Leaves only the frames that are `kept`, by id. A stack with none gets one that says so.
    pub(crate) fn retain_frames(&mut self, kept: &[bool]) {
        let store = self.settled_mut();
        let (old, mut new) = (std::mem::take(&mut store.stacks), Stacks::default());
        let mut frames = vec![None; kept.len()];
        let mut moved: Vec<Option<StackId>> = Vec::with_capacity(old.ids().len());
        for id in old.ids() {
            let (frame, caller) = (old.leaf(id), old.caller(id));
            let caller = caller.and_then(|caller| moved[caller.index()]);
            let own = kept[frame.index()].then(|| {
                let copy = || new.intern_frame(old.process(frame), old.frame(frame).clone());
                let frame = *frames[frame.index()].get_or_insert_with(copy);
                new.extend(caller, frame)
            });
            moved.push(own.or(caller));
        }
        let stand_in = [Arc::new(Frame::new(Address(0), Err(Reason::NoJitFrame)))];
        let firsts = store.bundles.iter_mut().map(|bundle| &mut bundle.first);
        for stored in firsts.chain(&mut store.samples) {
            let process = old.process(old.leaf(stored.stack));
            let stack = moved[stored.stack.index()].or_else(|| new.intern(process, &stand_in));
            stored.stack = stack.unwrap_or(stored.stack);
        }
        store.stacks = new;
    }
}
