//! What an export has to cover.

use std::collections::BTreeMap;

use super::native::Functions;
use crate::profile::{
    CodeKind, Frame, FrameId, JitDetail, Module, Selection, Stacks, StoredSample, Symbol,
};

/// The samples to export, and their frames.
pub(super) struct Sampled<'a> {
    pub selection: &'a Selection<'a>,
    pub stacks: &'a Stacks,
    /// In time order.
    pub samples: Vec<StoredSample>,
    frames: Vec<(FrameId, &'a Frame)>,
}

impl<'a> Sampled<'a> {
    pub(super) fn of(selection: &'a Selection<'a>) -> Self {
        let stacks = selection.profile.stacks();
        let mut samples: Vec<_> = selection.profile.samples(&selection.filter).collect();
        samples.sort_by_key(|stored| stored.time);
        let mut is_seen = vec![false; stacks.ids().len()];
        let mut is_used = vec![false; stacks.frame_ids().len()];
        for stored in &samples {
            let ancestry = stacks.ancestry(stored.stack);
            for id in ancestry.take_while(|id| !std::mem::replace(&mut is_seen[id.index()], true)) {
                is_used[stacks.leaf(id).index()] = true;
            }
        }
        let used = stacks.frame_ids().filter(|id| is_used[id.index()]);
        let frames = used.map(|id| (id, &**stacks.frame(id))).collect();
        Self {
            selection,
            stacks,
            samples,
            frames,
        }
    }

    pub(super) fn frames_of(&self, kind: CodeKind) -> impl Iterator<Item = (FrameId, &'a Frame)> {
        self.frames
            .iter()
            .copied()
            .filter(move |(_, frame)| frame.kind() == kind)
    }

    /// Each once, in the order in which they were announced.
    pub(super) fn jit_symbols(&self) -> impl ExactSizeIterator<Item = (&'a Symbol, &'a JitDetail)> {
        let symbols = self.frames_of(CodeKind::Jit).filter_map(|(_, frame)| {
            let symbol = &**frame.symbol.as_ref().ok()?;
            let detail = symbol.jit.as_ref()?;
            Some(((detail.loaded, symbol.id), (symbol, detail)))
        });
        symbols.collect::<BTreeMap<_, _>>().into_values()
    }

    /// The native frames of each binary.
    pub(super) fn binaries(&self) -> impl Iterator<Item = (&'a Module, Vec<NativeFrame<'a>>)> {
        let mut binaries = BTreeMap::new();
        for (id, frame) in self.frames_of(CodeKind::Native) {
            if let Some(placement) = &frame.placement {
                let module = &*placement.module;
                let entry = binaries.entry((&module.path, &module.build_id));
                let (_, frames) = entry.or_insert((module, Vec::new()));
                frames.push((id, frame, placement.file_offset));
            }
        }
        binaries.into_values()
    }

    pub(super) fn kernel_functions(&self) -> Functions<'a> {
        let mut functions = Functions::default();
        for (_, frame) in self.frames_of(CodeKind::Kernel) {
            frame
                .symbol
                .iter()
                .for_each(|symbol| functions.note(symbol, frame.address.0));
        }
        functions
    }
}

/// A frame with its file offset.
pub(super) type NativeFrame<'a> = (FrameId, &'a Frame, u64);
