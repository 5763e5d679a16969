//! All that is needed to name the addresses of one process.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;

use super::frame_cache::{Answer, Named, Naming};
use super::jit;
use super::memory::Memory;
use super::precompiled::Precompiled;
use super::update::LiveProcess;
use super::waits::{Blocker, Need, Waiting};
use crate::binary::{JobKind, Lookup, Miss, NativeFrame, Pending, Root};
use crate::host::proc;
use crate::index::{Backing, CodeRef, Index, Mapping, Resolution, Uses};
use crate::profile::{CodeKind, Frame, Module, Placement, Reason, Symbol};
use crate::runtimes::{self, Guest};
use crate::units::{Address, ProcessId, Timestamp};
use crate::unwind::{Conventions, Glimpse, Unavailable};

/// How much of a function is compared to tell whether a child has inherited it.
const COMPARED_BYTES: u32 = 4096;

pub(super) struct ResolveContext<'a> {
    pub process: ProcessId,
    pub index: &'a Index,
    pub uses: &'a mut Uses,
    pub memory: &'a mut Memory,
    pub precompiled: &'a mut Precompiled,
    pub root: &'a Root,
    /// The program that the process emulates, if it is a user-mode QEMU.
    pub guest: Option<&'a Guest>,
    pub live: &'a HashMap<ProcessId, LiveProcess>,
    /// The process's files have been read up to this time.
    pub watermark: Timestamp,
    /// The time of the last tick.
    pub round: Timestamp,
    /// Why executable memory with no name has none.
    pub unannounced: Reason,
    pub conventions: Conventions,
    pub wants_lines: bool,
    pub waiting: Waiting,
    /// The first job that the sample at hand must wait for.
    pub blocker: Option<Blocker>,
}

impl<'a> ResolveContext<'a> {
    pub(super) fn resolve(&mut self, address: Address, time: Timestamp) -> Resolution<'a> {
        self.index.resolve(self.process, address, time, self.uses)
    }

    /// What a sample from `time` may be told, given what the index says of it.
    pub(super) fn vet(&self, resolution: Resolution<'a>, time: Timestamp) -> Answer<'a> {
        if matches!(resolution, Resolution::Unannounced | Resolution::Unmapped)
            && let Some(live) = self.live.get(&self.process)
        {
            live.wants_rescan.store(true, Ordering::Relaxed);
        }
        let is_binary =
            matches!(resolution, Resolution::Native(entry) if entry.mapping.binary().is_some());
        (time <= self.watermark || is_binary).then_some(resolution)
    }

    /// Puts a question to the binary that holds `code`. If the answer is on its way, the sample may wait.
    pub(super) fn ask<T>(
        &mut self,
        code: Resolution<'_>,
        question: impl FnOnce(Lookup<'_>) -> Result<T, Miss>,
    ) -> Result<T, Unavailable> {
        let Resolution::Native(entry) = code else {
            return Err(Unavailable::Never);
        };
        let file = entry.mapping.binary().ok_or(Unavailable::Never)?;
        file.lookup(self.root)
            .and_then(question)
            .map_err(|miss| match miss {
                Miss::Failed(_) => Unavailable::Never,
                Miss::Pending(job) => {
                    self.block_on(job, Need::Stack);
                    Unavailable::NotYet
                }
            })
    }

    /// Says whether the sample at hand waits for `job`.
    fn block_on(&mut self, job: Pending, need: Need) -> bool {
        let blocker = Blocker { job, need };
        let waits = self.waiting.is_for(&blocker);
        if waits {
            self.blocker.get_or_insert(blocker);
        }
        waits
    }

    /// The symbol of announced code, of which a sample may hold some bytes. With it comes a job after
    /// which it will have a better name.
    pub(super) fn jit_symbol(
        &mut self,
        entry: CodeRef<'_>,
        glimpse: Option<Glimpse<'_>>,
    ) -> (Arc<Symbol>, Option<Pending>) {
        if let Some(symbol) = self.uses.symbol(entry) {
            return (symbol, None);
        }
        let code = entry.code();
        let (in_guest, pending) = match self.guest_frame(&code.name) {
            // An emulator has too many symbols to make each of them anew for as long as a download takes.
            Some(NativeFrame { frame, pending }) => (
                frame.symbol.ok().map(|it| (it, frame.line)),
                pending.filter(|job| job.kind() == JobKind::Read),
            ),
            None => (None, None),
        };
        let is_current = || {
            let now = self
                .index
                .resolve(self.process, entry.start(), Timestamp::NEVER, self.uses);
            matches!(now, Resolution::Jit(now) | Resolution::PerhapsInherited(now, _) if now.id() == entry.id())
        };
        let symbol = Arc::new(jit::symbol(
            code,
            self.memory,
            glimpse,
            is_current,
            in_guest,
        ));
        match &pending {
            Some(job) => _ = self.wait_for(job),
            None => self.uses.add_symbol(entry, Arc::clone(&symbol)),
        }
        (symbol, pending)
    }

    /// The place in the emulated program that code with this name stands for.
    fn guest_frame(&self, name: &str) -> Option<NativeFrame> {
        let (guest, address) = (self.guest?, runtimes::guest_address(name)?);
        let (file, file_offset) = guest.locate(address)?;
        Some(file.frame(self.root, (Address(address), file_offset), true))
    }

    fn native_frame(&mut self, address: Address, mapping: &Mapping) -> NativeFrame {
        let file_offset = mapping.file_offset(address);
        let reason = match &mapping.backing {
            Backing::Binary(file) => {
                let is_managed = file.layout.ready_to_run.is_some();
                let wants_lines = self.wants_lines && !is_managed;
                let native = file.frame(self.root, (address, file_offset), wants_lines);
                return match is_managed.then(|| file.lookup(self.root)) {
                    Some(Ok(binary)) => self.precompiled.frame(native, binary),
                    _ => native,
                };
            }
            Backing::Unopened => Reason::NotReadYet,
            Backing::Unreadable | Backing::Other => Reason::UnreadableBinary,
        };
        let path = proc::undeleted(&mapping.region.path)
            .to_string_lossy()
            .into();
        let module = Arc::new(Module {
            path,
            build_id: Vec::new(),
        });
        let placement = Some(Placement::new(module, file_offset));
        NativeFrame {
            frame: Frame {
                placement,
                ..Frame::new(address, Err(reason))
            },
            pending: None,
        }
    }

    /// Counts a sample's leaf, and returns its symbol if that has just proved hot and got its code.
    pub(super) fn note_leaf(&mut self, leaf: &Frame, time: Timestamp) -> Option<Arc<Symbol>> {
        let symbol = leaf.symbol.as_ref().ok()?;
        if symbol.kind != CodeKind::Native || symbol.code.get().is_some() {
            return None;
        }
        let code = self.resolve(leaf.address, time);
        self.ask(code, |binary| binary.note_leaf(symbol))
            .ok()?
            .then(|| Arc::clone(symbol))
    }

    /// A map line has no time, so whether it came before a fork that jitsym did not see is not
    /// known. The same bytes in both processes settle it.
    fn has_inherited(&mut self, entry: CodeRef<'_>, parent: ProcessId) -> bool {
        let (start, length) = (
            entry.start(),
            entry.code().size.min(COMPARED_BYTES) as usize,
        );
        let known = self
            .uses
            .symbol(entry)
            .and_then(|symbol| Some(symbol.code.get()?.get(..length)?.to_vec()));
        let theirs = known.or_else(|| {
            self.memory
                .read_in(Arc::clone(&self.live.get(&parent)?.handle), start, length)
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

    fn answer(&mut self, address: Address, time: Timestamp) -> Answer<'a> {
        let resolution = self.resolve(address, time);
        self.vet(resolution, time)
    }

    fn frame(&mut self, address: Address, answer: Answer<'a>) -> Named {
        let reason = match answer {
            Some(Resolution::PerhapsInherited(entry, parent))
                if !self.has_inherited(entry, parent) =>
            {
                Reason::Uncertain
            }
            Some(Resolution::Jit(entry) | Resolution::PerhapsInherited(entry, _)) => {
                let (symbol, pending) = self.jit_symbol(entry, None);
                return (Arc::new(Frame::within(symbol, address)), pending);
            }
            Some(Resolution::Native(entry)) => {
                let NativeFrame { frame, pending } = self.native_frame(address, &entry.mapping);
                return (Arc::new(frame), pending);
            }
            Some(Resolution::Unannounced) => self.unannounced,
            Some(Resolution::Unmapped) => Reason::NoMapping,
            Some(Resolution::Uncertain) => Reason::Uncertain,
            Some(Resolution::OverLimit) => Reason::OverLimit,
            None => Reason::NotReadYet,
        };
        (Arc::new(Frame::new(address, Err(reason))), None)
    }

    fn wait_for(&mut self, job: &Pending) -> bool {
        self.block_on(job.clone(), Need::Name)
    }
}
