//! The blobs of one JVM that samples have met, by identity.

use std::sync::Arc;

use super::blob::Blob;
use super::layout::Vm;
use crate::profile::{CodeOrigin, Frame, Reason, Symbol, SymbolId};
use crate::recent::Recent;
use crate::runtimes::reader::{Budget, Excerpts, Identity, Memory, Sampled};
use crate::units::Address;

/// What is kept of one process, and what it may add each second.
const MAX_BYTES: usize = 64 << 20;
const BYTES_PER_SECOND: usize = 8 << 20;
const MAX_FRAME_BYTES: usize = 16 << 20;
const MAX_OUTLINE_BYTES: usize = 4 << 20;
/// A read of the process counts as so many bytes besides, for the time that it takes.
const READ_BYTES: usize = 2048;
const ENTRY_BYTES: usize = 256;

#[derive(Debug)]
pub(super) struct Code {
    identity: Identity,
    pub blob: Arc<Blob>,
    pub symbol: Arc<Symbol>,
}

pub(super) struct CodeCache {
    blobs: Recent<Identity, Result<Arc<Code>, Reason>>,
    /// For those that may be gone by the time that a frame is found in them.
    outlines: Recent<Identity, Arc<Blob>>,
    /// By blob, by address, and by whether a described instruction ends there.
    frames: Recent<(SymbolId, u64, bool), Arc<Frame>>,
    count: u64,
    budget: Budget,
}

impl Default for CodeCache {
    fn default() -> Self {
        Self {
            blobs: Recent::new(MAX_BYTES),
            outlines: Recent::new(MAX_OUTLINE_BYTES),
            frames: Recent::new(MAX_FRAME_BYTES),
            count: 0,
            budget: Budget::new(MAX_BYTES, BYTES_PER_SECOND),
        }
    }
}

impl std::fmt::Debug for CodeCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} blobs", self.count)
    }
}

impl CodeCache {
    /// `memory` is that of the living process. If the blob is gone from there, the sample may still name it.
    pub(super) fn get(
        &mut self,
        identity: Identity,
        sample: Sampled<'_>,
        vm: &Vm,
        memory: &mut dyn Memory,
    ) -> Result<Arc<Code>, Reason> {
        let found = match self.blobs.get(identity) {
            // A sample is walked ahead of its turn while an earlier one, which has the copy, waits.
            Some(Err(Reason::Changed)) => None,
            Some(known) => return known,
            None if !self.budget.has_room(sample.time) => return Err(Reason::OverLimit),
            None => {
                let vm = *vm;
                let read = move |memory: &mut dyn Memory| Some(vm.blob(identity.object, memory));
                self.budget.spend(READ_BYTES);
                memory
                    .visit(move |memory| vm.while_there(identity, memory, read))
                    .flatten()
            }
        };
        let found = match found {
            Some(Some((blob, bytes))) if !blob.name.is_empty() => Ok((Arc::new(blob), bytes)),
            Some(_) => Err(Reason::UnreadableFrame),
            None => self
                .outline(identity, sample, vm)
                .map(|blob| (blob, None))
                .ok_or(Reason::Changed),
        };
        let code = found.map(|(blob, bytes)| {
            let symbol = self.symbol(&blob, sample);
            bytes
                .into_iter()
                .for_each(|bytes| _ = symbol.code.set(bytes.into()));
            Arc::new(Code {
                identity,
                blob,
                symbol,
            })
        });
        let bytes = ENTRY_BYTES + code.as_deref().map_or(0, Code::bytes);
        self.budget.spend(bytes);
        self.blobs.insert_weighing(identity, code, bytes)
    }

    /// What the sampler has copied of a blob, with this sample or an earlier one.
    pub(super) fn outline(
        &mut self,
        identity: Identity,
        sample: Sampled<'_>,
        vm: &Vm,
    ) -> Option<Arc<Blob>> {
        self.outlines.get(identity).or_else(|| {
            let blob = vm.outline(identity.object, &mut Excerpts(sample.excerpts()))?;
            let bytes = blob.bytes();
            Some(
                self.outlines
                    .insert_weighing(identity, Arc::new(blob), bytes),
            )
        })
    }

    pub(super) fn knows(&mut self, identity: Identity) -> bool {
        self.blobs.get(identity).is_some_and(|it| it.is_ok())
    }

    fn symbol(&mut self, blob: &Blob, sample: Sampled<'_>) -> Arc<Symbol> {
        self.count += 1;
        let compiled = blob.compiled.as_ref();
        let tier = compiled.map_or(0, |it| it.tier);
        let lines = compiled.map(|it| it.lines()).unwrap_or_default();
        sample.symbol(
            &blob.name,
            blob.code.clone(),
            CodeOrigin::Memory { tier },
            self.count,
            lines,
        )
    }

    /// The frame at `address`. A frame that `is_waiting` there is at the last byte of an instruction.
    ///
    /// It has a line and inlined calls only if the compiler has described that very instruction. The
    /// nearest one that it has described may belong to another inlined method altogether.
    pub(super) fn frame(
        &mut self,
        code: &Code,
        (address, is_waiting): (u64, bool),
        sample: Sampled<'_>,
        vm: &Vm,
        memory: &mut dyn Memory,
    ) -> Arc<Frame> {
        if code.blob.name.is_empty() {
            return Arc::new(Frame::new(Address(address), Err(Reason::Changed)));
        }
        let key = (code.symbol.id, address, is_waiting);
        if let Some(known) = self.frames.get(key) {
            return known;
        }
        let mut frame = Frame::new(Address(address), Ok(Arc::clone(&code.symbol)));
        let offset = address.wrapping_sub(code.symbol.start) as u32;
        if let Some(compiled) = &code.blob.compiled
            && (compiled.scopes.is_dense
                || is_waiting && compiled.scopes.ends_at(offset.wrapping_add(1)))
            && let Some([outermost, inlined @ ..]) = compiled.scopes.at(offset).as_deref()
        {
            frame.line = compiled.line_at(outermost.bytecode_offset);
            if !inlined.is_empty() {
                if !self.budget.has_room(sample.time) {
                    return Arc::new(frame);
                }
                self.budget.spend(READ_BYTES + ENTRY_BYTES * inlined.len());
                let (vm, identity, inlined) = (*vm, code.identity, inlined.to_vec());
                let read = move |memory: &mut dyn Memory| vm.inlined_calls(&inlined, memory);
                let calls = memory.visit(move |memory| vm.while_there(identity, memory, read));
                frame.inlined = calls.flatten().unwrap_or_default();
            }
        }
        let calls = frame
            .inlined
            .iter()
            .map(|call| ENTRY_BYTES + call.name.len());
        let bytes = ENTRY_BYTES + calls.sum::<usize>();
        self.frames.insert_weighing(key, Arc::new(frame), bytes)
    }
}

impl Code {
    fn bytes(&self) -> usize {
        let rows = self
            .symbol
            .jit
            .as_ref()
            .map_or(0, |it| size_of_val(&*it.lines));
        self.blob.bytes() + rows + self.symbol.code.get().map_or(0, |it| it.len())
    }
}
