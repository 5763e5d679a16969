//! All that is needed to name the addresses of one process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;

use super::frame_cache::{Answer, Naming};
use super::jit::{self, Glimpse};
use super::memory::Memory;
use crate::binary::{Binary, NativeNames};
use crate::host::ProcessHandle;
use crate::index::{CodeRef, Index, Mapping, Resolution};
use crate::profile::{CodeKind, Frame, Reason, Symbol};
use crate::runtimes::{FramePointers, Guest};
use crate::units::{Address, ProcessId, Timestamp};

/// How much of a function is compared to tell whether a child has inherited it.
const COMPARED_BYTES: u32 = 4096;

pub(crate) struct ResolveContext<'a> {
    pub process: ProcessId,
    pub index: &'a Index,
    pub native: &'a mut NativeNames,
    pub memory: &'a mut Memory,
    /// The program that the process emulates, if it is a user-mode QEMU.
    pub guest: Option<&'a Guest>,
    pub handles: &'a HashMap<ProcessId, Arc<ProcessHandle>>,
    pub wants_rescan: &'a AtomicBool,
    /// The process's files have been read up to this time.
    pub watermark: Timestamp,
    /// Why executable memory with no name has none.
    pub unannounced: Reason,
    pub frame_pointers: FramePointers,
}

impl<'a> ResolveContext<'a> {
    pub(crate) fn resolve(&self, address: Address, time: Timestamp) -> Resolution<'a> {
        self.index.resolve(self.process, address, time)
    }

    /// What a sample from `time` may be told, given what the index says of it.
    pub(crate) fn vet(&self, resolution: Resolution<'a>, time: Timestamp) -> Answer<'a> {
        if matches!(resolution, Resolution::Unannounced | Resolution::Unmapped) {
            self.wants_rescan.store(true, Ordering::Relaxed);
        }
        let is_native =
            matches!(resolution, Resolution::Native(entry) if entry.mapping.binary.get().is_some());
        (time <= self.watermark || is_native).then_some(resolution)
    }

    pub(crate) fn jit_symbol(&mut self, entry: CodeRef<'_>) -> Arc<Symbol> {
        self.glimpsed_symbol(entry, None)
    }

    /// The same, for code of which a sample may hold some bytes.
    pub(crate) fn glimpsed_symbol(
        &mut self,
        entry: CodeRef<'_>,
        glimpse: Option<Glimpse<'_>>,
    ) -> Arc<Symbol> {
        if let Some(symbol) = entry.symbol() {
            return symbol;
        }
        let is_current = || {
            let now = self
                .index
                .resolve(self.process, entry.start(), Timestamp::NEVER);
            matches!(now, Resolution::Jit(now) | Resolution::PerhapsInherited(now, _) if now.id() == entry.id())
        };
        let in_guest =
            |address, memory: &mut Memory| self.native.guest_function(self.guest?, address, memory);
        let symbol = jit::symbol(entry.code(), self.memory, glimpse, is_current, in_guest);
        let symbol = Arc::new(symbol);
        entry.set_symbol(Arc::clone(&symbol));
        symbol
    }

    pub(crate) fn binary(&mut self, mapping: &Mapping) -> Option<&mut Binary> {
        self.native.binary(mapping, self.memory)
    }

    /// Counts a sample's leaf, and returns its symbol if that has just proved hot and got its code.
    pub(crate) fn note_leaf(&mut self, leaf: &Frame, time: Timestamp) -> Option<Arc<Symbol>> {
        let symbol = leaf.symbol.as_ref().ok()?;
        if symbol.kind != CodeKind::Native || symbol.code.get().is_some() {
            return None;
        }
        let Resolution::Native(entry) = self.resolve(leaf.address, time) else {
            return None;
        };
        self.binary(&entry.mapping)?
            .note_leaf(symbol)
            .then(|| Arc::clone(symbol))
    }

    /// A map line has no time, so whether it came before a fork that jitsym did not see is not
    /// known. The same bytes in both processes settle it.
    fn has_inherited(&mut self, entry: CodeRef<'_>, parent: ProcessId) -> bool {
        let (start, length) = (
            entry.start(),
            entry.code().size.min(COMPARED_BYTES) as usize,
        );
        let known = entry
            .symbol()
            .and_then(|symbol| Some(symbol.code.get()?.get(..length)?.to_vec()));
        let theirs = known.or_else(|| {
            self.memory
                .read_in(Arc::clone(self.handles.get(&parent)?), start, length)
        });
        theirs.is_some() && theirs == self.memory.read(start, length)
    }
}

impl<'a> Naming<'a> for ResolveContext<'a> {
    fn change_times(&self, address: Address) -> Vec<Timestamp> {
        let mut times = self.index.change_times(self.process, address);
        if let Some(unread) = self.watermark.0.checked_add(1).map(Timestamp)
            && let Err(place) = times.binary_search(&unread)
        {
            times.insert(place, unread);
        }
        times
    }

    fn answer(&self, address: Address, time: Timestamp) -> Answer<'a> {
        self.vet(self.resolve(address, time), time)
    }

    fn frame(&mut self, address: Address, answer: Answer<'a>) -> Arc<Frame> {
        let reason = match answer {
            Some(Resolution::PerhapsInherited(entry, parent))
                if !self.has_inherited(entry, parent) =>
            {
                Reason::Uncertain
            }
            Some(Resolution::Jit(entry) | Resolution::PerhapsInherited(entry, _)) => {
                return Arc::new(jit::frame(address, &self.jit_symbol(entry)));
            }
            Some(Resolution::Native(entry)) => {
                return Arc::new(self.native.frame(address, &entry.mapping, self.memory));
            }
            Some(Resolution::Unannounced) => self.unannounced,
            Some(Resolution::Unmapped) => Reason::NoMapping,
            Some(Resolution::Uncertain) => Reason::Uncertain,
            Some(Resolution::OverLimit) => Reason::OverLimit,
            None => Reason::NotReadYet,
        };
        Arc::new(Frame::new(address, Err(reason)))
    }
}
