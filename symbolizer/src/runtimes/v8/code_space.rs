//! The machine code of one process that samples have met, by address.
//!
//! V8 says nothing when it frees code. So what is kept for an address counts for a frame only if it was
//! compiled from that frame's function, and has the bytes that the sampler saw there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::compiled::{Code, Owner};
use super::functions::{BUDGET, JsFunctions, RETRY_AFTER};
use super::heap::Heap;
use super::layout::Engine;
use super::site::Site;
use crate::profile::{Frame, SymbolId};
use crate::recent::Recent;
use crate::runtimes::reader::{Budget, Memory, Sampled};
use crate::units::{Pid, Timestamp};

const ENTRY_BYTES: usize = 256;
const MAX_MISSES: usize = 4096;
/// After a search has failed, none is made for the same function within so many bytes, and for so long.
const MISS_BYTES: u64 = 1024;
const MISS_LIFE: Duration = Duration::from_millis(250);

/// Why the code at a frame is not to be had.
#[derive(Clone, Copy)]
pub(super) enum Miss {
    /// Another function's is there, and may be what the sampler saw.
    Foreign,
    /// It has been freed or replaced, or has no `Code`, as WebAssembly has none.
    Absent,
}

pub(super) struct CodeSpace {
    /// By start. None overlaps another.
    codes: BTreeMap<u64, Arc<Code>>,
    /// About how much has been put into those and the frames.
    pub bytes: usize,
    frames: HashMap<(SymbolId, u64), Arc<Frame>>,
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
            frames: HashMap::default(),
            misses: Recent::new(MAX_MISSES),
            count: 0,
            budget: BUDGET,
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
        heap: (&Engine, &mut JsFunctions),
        memory: &mut dyn Memory,
    ) -> Result<Arc<Code>, Miss> {
        let known = self.known(site, sample.tid).cloned();
        if let Some(code) = known
            .as_ref()
            .filter(|it| it.retry.is_none_or(|time| sample.time < time))
        {
            return Ok(Arc::clone(code));
        }
        let key = (site.ip / MISS_BYTES, site.owners.last().map(|it| it.stamp));
        let code = match self.misses.get(key) {
            Some((time, miss)) if sample.time < time + MISS_LIFE => Err(miss),
            _ => {
                let code = self.read(site, sample, heap, memory);
                code.map_err(|miss| self.misses.insert(key, (sample.time, miss)).1)
            }
        };
        code.or_else(|miss| known.ok_or(miss))
    }

    fn read(
        &mut self,
        site: &Site<'_>,
        sample: Sampled<'_>,
        (&engine, functions): (&Engine, &mut JsFunctions),
        memory: &mut dyn Memory,
    ) -> Result<Arc<Code>, Miss> {
        let (ip, owners) = (site.ip, site.owners.clone());
        let found = self.budget.visit(sample.time, memory, move |memory| {
            Heap::living(&engine, memory).code_at(ip, &owners)
        });
        let found = found
            .filter(|it| site.fits(it.start, &it.bytes))
            .ok_or(Miss::Absent)?;
        let mut function = |identity, host| {
            let function = functions.get_within(identity, host, sample, &engine, memory);
            function.ok()
        };
        let owner = match found.owner {
            Some(owner) if site.owners.iter().all(|it| it.stamp != owner.stamp) => {
                return Err(Miss::Foreign);
            }
            Some(owner) => Some(Owner {
                tid: sample.tid,
                stamp: owner.stamp,
                function: function(owner, None).ok_or(Miss::Absent)?,
            }),
            None => None,
        };
        let outline = owner.as_ref().map(|it| it.function.outline.clone());
        let host = found.owner.zip(outline);
        let inlined = found
            .inlinings
            .iter()
            .map(|it| function(it.function, host.clone()))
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
        code.retry = code.is_partial().then(|| sample.time + RETRY_AFTER);
        self.bytes += code.bytes();
        while let Some((&old, code)) = self.codes.range(..start + size).next_back()
            && old + code.symbol.size > start
        {
            self.codes.remove(&old);
        }
        Arc::clone(self.codes.entry(start).or_insert(Arc::new(code)))
    }

    pub(super) fn clear(&mut self) {
        (self.codes, self.frames, self.bytes) = Default::default();
    }

    pub(super) fn frame(&mut self, code: &Code, site: &Site<'_>) -> Arc<Frame> {
        let address = (site.ip - u64::from(!site.is_interrupted)).max(code.symbol.start);
        let frame = self
            .frames
            .entry((code.symbol.id, address))
            .or_insert_with(|| {
                let frame = code.frame(site, address);
                let calls = frame.inlined.iter().map(|it| ENTRY_BYTES + it.name.len());
                self.bytes += ENTRY_BYTES + calls.sum::<usize>();
                Arc::new(frame)
            });
        Arc::clone(frame)
    }
}
