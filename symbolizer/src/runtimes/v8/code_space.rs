//! The machine code of one process that samples have met, by address.
//!
//! V8 says nothing when it frees code. So what is kept for an address counts for a frame only if it was
//! compiled from that frame's function, and has the bytes that the sampler saw there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::compiled::{Code, Owner};
use super::functions::Functions;
use super::heap::Heap;
use super::layout::Engine;
use super::site::Site;
use crate::profile::{Frame, SymbolId};
use crate::recent::Recent;
use crate::runtimes::reader::{Budget, Memory, Sampled};
use crate::units::{Pid, Timestamp};

const MAX_BYTES: usize = 64 << 20;
const BYTES_PER_SECOND: usize = 8 << 20;
const MAX_FRAME_BYTES: usize = 16 << 20;
/// A search of the process counts as so many bytes besides, for the time that it takes.
const SEARCH_BYTES: usize = 8192;
const ENTRY_BYTES: usize = 256;
const MAX_MISSES: usize = 4096;
/// After a search has failed, none is made for the same function within so many bytes, and for so long.
const MISS_BYTES: u64 = 1024;
const MISS_LIFE: Duration = Duration::from_millis(250);

/// Why the code at a frame is not to be had.
#[derive(Clone, Copy)]
pub(super) enum Miss {
    /// Another function's is there.
    Foreign,
    /// It has been freed, or has no `Code`, as WebAssembly has none.
    Absent,
}

pub(super) struct CodeSpace {
    /// By start. None overlaps another.
    codes: BTreeMap<u64, Arc<Code>>,
    bytes: usize,
    frames: Recent<(SymbolId, u64), Arc<Frame>>,
    /// By place and stamp.
    misses: Recent<(u64, Option<u64>), (Timestamp, Miss)>,
    count: u64,
    budget: Budget,
}

impl Default for CodeSpace {
    fn default() -> Self {
        Self {
            codes: BTreeMap::new(),
            bytes: 0,
            frames: Recent::new(MAX_FRAME_BYTES),
            misses: Recent::new(MAX_MISSES),
            count: 0,
            budget: Budget::new(2 * MAX_BYTES, BYTES_PER_SECOND),
        }
    }
}

impl CodeSpace {
    pub(super) fn known(&self, site: &Site<'_>, tid: Pid) -> Option<&Arc<Code>> {
        let (_, code) = self.codes.range(..=site.ip).next_back()?;
        code.is_at(site, tid).then_some(code)
    }

    /// The code that the frame at `site` ran.
    pub(super) fn get(
        &mut self,
        site: &Site<'_>,
        sample: Sampled<'_>,
        heap: (&Engine, &mut Functions),
        memory: &mut dyn Memory,
    ) -> Result<Arc<Code>, Miss> {
        if let Some(code) = self.known(site, sample.tid) {
            return Ok(Arc::clone(code));
        }
        let key = (site.ip / MISS_BYTES, site.owners.last().map(|it| it.stamp));
        match self.misses.get(key) {
            Some((time, miss)) if sample.time < time + MISS_LIFE => return Err(miss),
            _ if !self.budget.has_room(sample.time) => return Err(Miss::Absent),
            _ => {}
        }
        let code = self.read(site, sample, heap, memory);
        code.map_err(|miss| self.misses.insert(key, (sample.time, miss)).1)
    }

    fn read(
        &mut self,
        site: &Site<'_>,
        sample: Sampled<'_>,
        (&engine, functions): (&Engine, &mut Functions),
        memory: &mut dyn Memory,
    ) -> Result<Arc<Code>, Miss> {
        let (ip, owners) = (site.ip, site.owners.clone());
        let search = move |memory: &mut dyn Memory| {
            let (engine, mut bytes) = (&engine, SEARCH_BYTES);
            (
                Heap { engine, memory }.code_at(ip, &owners, &mut bytes),
                bytes,
            )
        };
        let (found, bytes) = memory.visit(search).ok_or(Miss::Absent)?;
        self.budget.spend(bytes);
        let found = found.ok_or(Miss::Absent)?;
        let mut function = |identity| functions.get(identity, sample, &engine, memory).ok();
        let owner = match found.owner {
            Some(owner) if site.owners.iter().all(|it| it.stamp != owner.stamp) => {
                return Err(Miss::Foreign);
            }
            Some(owner) => Some(Owner {
                tid: sample.tid,
                stamp: owner.stamp,
                function: function(owner).ok_or(Miss::Absent)?,
            }),
            None => None,
        };
        let inlined = found
            .inlinings
            .iter()
            .map(|it| function(it.function))
            .collect();
        let code = self.add(
            Code::new(found, owner, inlined, engine.has_unsigned_steps),
            sample,
        );
        code.is_at(site, sample.tid)
            .then_some(code)
            .ok_or(Miss::Absent)
    }

    fn add(&mut self, mut code: Code, sample: Sampled<'_>) -> Arc<Code> {
        let (start, size) = (code.symbol.start, code.symbol.size);
        self.count += 1;
        code.symbol = match self.codes.get(&start).filter(|it| it.is_same(&code)) {
            Some(same) => Arc::clone(&same.symbol),
            None => code.new_symbol(self.count, sample),
        };
        self.budget.spend(code.bytes());
        self.bytes += code.bytes();
        while let Some((&old, code)) = self.codes.range(..start + size).next_back()
            && old + code.symbol.size > start
        {
            self.bytes -= code.bytes();
            self.codes.remove(&old);
        }
        // Most of it has been freed by then, and the rest is read again.
        if self.bytes > MAX_BYTES {
            (self.codes, self.bytes) = (BTreeMap::new(), code.bytes());
        }
        Arc::clone(self.codes.entry(start).or_insert(Arc::new(code)))
    }

    pub(super) fn frame(&mut self, code: &Code, site: &Site<'_>) -> Arc<Frame> {
        let address = (site.ip - u64::from(!site.is_interrupted)).max(code.symbol.start);
        let key = (code.symbol.id, address);
        self.frames.get(key).unwrap_or_else(|| {
            let frame = code.frame(site, address);
            let calls = frame.inlined.iter().map(|it| ENTRY_BYTES + it.name.len());
            let bytes = ENTRY_BYTES + calls.sum::<usize>();
            self.frames.insert_weighing(key, Arc::new(frame), bytes)
        })
    }
}
