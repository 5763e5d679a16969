//! All that is needed to name the addresses of one process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;

use super::jit;
use super::memory::Memory;
use super::native::NativeNames;
use super::sites::{Answer, Naming};
use crate::fact::Mapping;
use crate::host::{ProcessHandle, proc};
use crate::index::{Entry, Index, Resolution};
use crate::model::{Frame, Reason, Symbol};
use crate::runtimes::FramePointers;
use crate::units::{Address, ProcessId, Timestamp};

/// How much of a function is compared to tell whether a child has inherited it.
const COMPARED_BYTES: u32 = 4096;
/// How the file names of C libraries begin.
const C_LIBRARIES: [&str; 4] = ["libc.so", "libc-", "libpthread", "ld-musl"];
/// The outermost frame, and the two that glibc puts between it and `main`.
const START_UP_FRAMES: usize = 3;
const MAX_START_UP_CALLS: usize = 16;

pub(super) struct Scene<'a> {
    pub process: ProcessId,
    pub index: &'a Index,
    pub native: &'a mut NativeNames,
    pub memory: &'a mut Memory,
    pub handles: &'a HashMap<ProcessId, Arc<ProcessHandle>>,
    pub wants_look: &'a AtomicBool,
    /// The process's files have been read up to this time.
    pub caught_up: Timestamp,
    /// Why executable memory with no name has none.
    pub unannounced: Reason,
    pub frame_pointers: FramePointers,
}

impl Scene<'_> {
    pub(super) fn jit_symbol(&mut self, entry: &Entry) -> Arc<Symbol> {
        let is_current = || {
            let now = self
                .index
                .resolve(self.process, entry.code.start, Timestamp::NEVER);
            matches!(now, Resolution::Jit(now) | Resolution::PerhapsInherited(now, _) if std::ptr::eq(&*now, entry))
        };
        Arc::clone(jit::symbol(entry, self.memory, is_current))
    }

    /// Whether a walk got as far as the code that starts a program or a thread.
    ///
    /// That code keeps no frame pointers, so a stack deeper than the copy ends inside it. It is known
    /// by its call to `main`, or from the walks that were whole.
    pub(super) fn reaches_start(
        &mut self,
        stack: &[Address],
        time: Timestamp,
        is_whole: bool,
    ) -> bool {
        let mut outer = stack.iter().rev().map(|&address| {
            match self.index.resolve(self.process, address, time) {
                Resolution::Native(entry) => Some((entry.mapping.file_offset(address), entry)),
                _ => None,
            }
        });
        let in_c_library = |mapping: &Mapping| {
            let name = proc::file_name(&mapping.region.path);
            C_LIBRARIES
                .iter()
                .any(|start| name.starts_with(start.as_bytes()))
        };
        if is_whole {
            // The leaf is no call.
            let calls = outer
                .take(START_UP_FRAMES.min(stack.len().saturating_sub(1)))
                .skip(1);
            for (offset, entry) in
                calls.map_while(|call| call.filter(|(_, entry)| in_c_library(&entry.mapping)))
            {
                if let Some(binary) = self.native.binary(&entry.mapping)
                    && binary.start_up_calls.len() < MAX_START_UP_CALLS
                    && !binary.start_up_calls.contains(&offset)
                {
                    binary.start_up_calls.push(offset);
                }
            }
            return true;
        }
        let (last, callee) = (outer.next().flatten(), outer.next().flatten());
        let is_known = last.is_some_and(|(offset, entry)| {
            let binary = self.native.binary(&entry.mapping);
            binary.is_some_and(|binary| binary.start_up_calls.contains(&offset))
        });
        is_known
            || callee.is_some_and(|(offset, entry)| {
                let binary = self.native.binary(&entry.mapping);
                entry.mapping.is_program && binary.is_some_and(|binary| binary.is_main(offset))
            })
    }

    /// A map line has no time, so whether it came before a fork that jitsym did not see is not
    /// known. The same bytes in both processes settle it.
    fn has_inherited(&mut self, entry: &Entry, parent: ProcessId) -> bool {
        let (start, length) = (
            entry.code.start,
            entry.code.size.min(COMPARED_BYTES) as usize,
        );
        let known = entry
            .symbol
            .get()
            .and_then(|symbol| Some(symbol.code.get()?.get(..length)?.to_vec()));
        let theirs = known.or_else(|| {
            self.memory
                .read_in(Arc::clone(self.handles.get(&parent)?), start, length)
        });
        theirs.is_some() && theirs == self.memory.read(start, length)
    }
}

impl Naming for Scene<'_> {
    fn change_times(&self, address: Address) -> Vec<Timestamp> {
        let mut times = self.index.change_times(self.process, address);
        if let Some(unread) = self.caught_up.0.checked_add(1).map(Timestamp)
            && let Err(place) = times.binary_search(&unread)
        {
            times.insert(place, unread);
        }
        times
    }

    fn answer(&self, address: Address, time: Timestamp) -> Answer {
        let resolution = self.index.resolve(self.process, address, time);
        if matches!(resolution, Resolution::Unannounced | Resolution::Unmapped) {
            self.wants_look.store(true, Ordering::Relaxed);
        }
        let is_native = matches!(&resolution, Resolution::Native(entry) if entry.mapping.binary.get().is_some());
        (time <= self.caught_up || is_native).then_some(resolution)
    }

    fn frame(&mut self, address: Address, answer: &Answer) -> Arc<Frame> {
        let reason = match answer {
            Some(Resolution::PerhapsInherited(entry, parent))
                if !self.has_inherited(entry, *parent) =>
            {
                Reason::Uncertain
            }
            Some(Resolution::Jit(entry) | Resolution::PerhapsInherited(entry, _)) => {
                return Arc::new(jit::frame(address, &self.jit_symbol(entry)));
            }
            Some(Resolution::Native(entry)) => {
                return Arc::new(self.native.frame(address, &entry.mapping));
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
