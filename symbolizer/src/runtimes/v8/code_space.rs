//! The machine code of one process that samples have met, by address.
//!
//! V8 says nothing when it frees code. So what is kept for an address counts for a frame only if it was
//! compiled from that frame's function, and has the bytes that the sampler saw there.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::code::{Found, Inlining, Kind};
use super::function::Function;
use super::functions::Functions;
use super::heap::Heap;
use super::layout::Engine;
use super::positions::{self, Position};
use super::site::Site;
use crate::profile::{
    CodeKind, CodeOrigin, Frame, InlinedCall, LineRow, SourceLine, Symbol, SymbolId,
};
use crate::recent::Recent;
use crate::runtimes::reader::{Budget, Memory, Sampled};
use crate::units::{Address, Pid, Timestamp};

const MAX_BYTES: usize = 64 << 20;
const BYTES_PER_SECOND: usize = 8 << 20;
const MAX_FRAME_BYTES: usize = 16 << 20;
/// A search of the process counts as so many bytes besides, for the time that it takes.
const SEARCH_BYTES: usize = 8192;
const ENTRY_BYTES: usize = 256;
const MAX_BARREN_PAGES: usize = 4096;
const BARREN_FOR: std::time::Duration = std::time::Duration::from_secs(5);
/// `call [r13 + OFFSET]`, by which code leaves for the deoptimizer. Such exits have no position of their own.
const DEOPT_EXIT: [u8; 3] = [0x41, 0xff, 0x55];
const MAX_DEPTH: usize = 64;

pub(super) struct Code {
    pub kind: Kind,
    pub symbol: Arc<Symbol>,
    /// The collector updates the pointers in them, so these may be newer than the symbol's.
    bytes: Vec<u8>,
    owner: Option<(Pid, u64, Arc<Function>)>,
    positions: Vec<(u32, Position)>,
    /// Each with its function, unless that could not be read.
    inlinings: Vec<(Position, Option<Arc<Function>>)>,
}

pub(super) struct CodeSpace {
    /// By start. None overlaps another.
    codes: BTreeMap<u64, Arc<Code>>,
    bytes: usize,
    frames: Recent<(SymbolId, u64), Arc<Frame>>,
    /// The pages in which no `Code` was found, as in WebAssembly's, and when.
    barren: Recent<u64, Timestamp>,
    count: u64,
    budget: Budget,
}

impl Default for CodeSpace {
    fn default() -> Self {
        Self {
            codes: BTreeMap::new(),
            bytes: 0,
            frames: Recent::new(MAX_FRAME_BYTES),
            barren: Recent::new(MAX_BARREN_PAGES),
            count: 0,
            budget: Budget::new(2 * MAX_BYTES, BYTES_PER_SECOND),
        }
    }
}

impl Kind {
    /// What V8's perf map puts before a function's name.
    fn mark(self) -> &'static str {
        match self {
            Self::Sparkplug => "^",
            Self::Maglev => "+",
            _ => "*",
        }
    }
}

impl Code {
    fn is_at(&self, site: &Site<'_>, tid: Pid) -> bool {
        let start = self.symbol.start;
        let has_bytes = |bytes: &[u8]| site.fits(start, bytes);
        let is_owners = match &self.owner {
            Some((thread, stamp, _)) => {
                *thread == tid && site.owners.iter().any(|it| it.stamp == *stamp)
            }
            None => self.kind == Kind::Other || site.is_interrupted || site.owners.is_empty(),
        };
        is_owners
            && site.ip.wrapping_sub(start) < self.symbol.size
            && (has_bytes(&self.bytes) || self.symbol.code.get().is_some_and(|it| has_bytes(it)))
    }

    fn line(&self, function: &Function, position: Position) -> Option<SourceLine> {
        match self.kind {
            Kind::Maglev => function.maglev_line(position),
            _ => function.line(position),
        }
    }

    /// The inlined calls that `position` lies in, outermost first, and the position in the function itself.
    fn calls(&self, mut position: Position) -> Option<(Position, Vec<(&Function, Position)>)> {
        let mut calls = Vec::new();
        while let Some(inlining) = position.inlining() {
            let (call, function) = self
                .inlinings
                .get(inlining)
                .filter(|_| calls.len() < MAX_DEPTH)?;
            calls.insert(0, (function.as_deref()?, position));
            position = *call;
        }
        Some((position, calls))
    }

    fn frame(&self, site: &Site<'_>, address: u64) -> Frame {
        let mut frame = Frame::new(Address(address), Ok(Arc::clone(&self.symbol)));
        let (before, ahead) = self.bytes.split_at((site.ip - self.symbol.start) as usize);
        let is_exit = ahead.starts_with(&DEOPT_EXIT)
            || before
                .last_chunk::<4>()
                .is_some_and(|it| it.starts_with(&DEOPT_EXIT));
        let position = positions::find(&self.positions, (address - self.symbol.start) as u32);
        if let Some((_, _, function)) = self.owner.as_ref().filter(|_| !is_exit) {
            let Some((own, calls)) = position.and_then(|it| self.calls(it)) else {
                return Frame::within(Arc::clone(&self.symbol), Address(address));
            };
            frame.line = self.line(function, own);
            let call = |(function, position): (&Function, _)| InlinedCall {
                name: function.name(self.kind.mark()).into(),
                line: self.line(function, position),
            };
            frame.inlined = calls.into_iter().map(call).collect();
        }
        frame
    }

    /// The function's own line at each offset.
    fn lines(&self) -> Vec<LineRow> {
        let Some((_, _, function)) = &self.owner else {
            return Vec::new();
        };
        let own = |position| self.line(function, self.calls(position)?.0);
        let rows = self
            .positions
            .iter()
            .map(|&(offset, position)| (offset.max(1), own(position)));
        let is_known = !self.positions.is_empty();
        let first = [(0, function.first_line())]
            .into_iter()
            .chain((!is_known).then_some((1, None)));
        let mut lines: Vec<_> = first
            .chain(rows)
            .map(|(offset, source)| LineRow { offset, source })
            .collect();
        lines.dedup_by(|later, earlier| later.source == earlier.source);
        lines
    }

    fn bytes(&self) -> usize {
        ENTRY_BYTES
            + self.symbol.name.len()
            + 2 * self.bytes.len()
            + 2 * size_of_val(&*self.positions)
            + size_of_val(&*self.inlinings)
    }
}

impl CodeSpace {
    pub(super) fn known(&self, site: &Site<'_>, tid: Pid) -> Option<&Arc<Code>> {
        let (_, code) = self.codes.range(..=site.ip).next_back()?;
        code.is_at(site, tid).then_some(code)
    }

    /// The code that the frame at `site` ran. `Err` says whether other code has been found there.
    pub(super) fn get(
        &mut self,
        site: &Site<'_>,
        sample: Sampled<'_>,
        (engine, functions): (&Engine, &mut Functions),
        memory: &mut dyn Memory,
    ) -> Result<Arc<Code>, bool> {
        if let Some(code) = self.known(site, sample.tid) {
            return Ok(Arc::clone(code));
        }
        let page = site.ip / 4096;
        let is_barren = self
            .barren
            .get(page)
            .is_some_and(|it| sample.time < it + BARREN_FOR);
        if is_barren && (site.is_interrupted || site.owners.is_empty())
            || !self.budget.has_room(sample.time)
        {
            return Err(false);
        }
        self.budget.spend(SEARCH_BYTES);
        let (copy, ip, owners) = (*engine, site.ip, site.owners.to_vec());
        let found = memory.visit(move |memory| {
            Heap {
                engine: &copy,
                memory,
            }
            .code_at(ip, &owners)
        });
        let Some(found) = found.flatten() else {
            if site.owners.is_empty() {
                self.barren.insert(page, sample.time);
            }
            return Err(false);
        };
        let mut function = |identity| functions.get(identity, sample, engine, memory).ok();
        let owner = match found.owner {
            // Another isolate may have put its code there since.
            Some(owner) if site.owners.iter().all(|it| it.stamp != owner.stamp) => {
                return Err(true);
            }
            Some(owner) => Some((sample.tid, owner.stamp, function(owner).ok_or(false)?)),
            None => None,
        };
        let resolve = |it: &Inlining| (it.position, function(it.function));
        let inlinings = found.inlinings.iter().map(resolve).collect();
        let code = self.add(found, (owner, inlinings), sample, engine);
        code.is_at(site, sample.tid).then_some(code).ok_or(false)
    }

    fn add(
        &mut self,
        found: Found,
        (owner, inlinings): Owners,
        sample: Sampled<'_>,
        engine: &Engine,
    ) -> Arc<Code> {
        let function = owner.as_ref().map(|(_, _, function)| function);
        let name = function.map_or("RegExp".into(), |it| it.name(found.kind.mark()));
        let (start, size) = (found.start, found.bytes.len() as u64);
        let mut code = Code {
            kind: found.kind,
            symbol: Arc::new(Symbol::new(CodeKind::Jit, "", start, size)),
            positions: found.positions(
                function.and_then(|it| it.bytecode.as_ref()),
                engine.has_unsigned_steps,
            ),
            bytes: found.bytes,
            owner,
            inlinings,
        };
        let earlier = self.codes.get(&start).filter(|it| {
            (it.symbol.size, &*it.symbol.name, &it.positions) == (size, &name, &code.positions)
                && it.has_owner_of(&code)
        });
        code.symbol = match earlier {
            Some(same) => Arc::clone(&same.symbol),
            None => {
                self.count += 1;
                let origin = CodeOrigin::Memory { tier: 0 };
                let symbol =
                    sample.symbol(&name, start..start + size, origin, self.count, code.lines());
                let _ = symbol.code.set(code.bytes.clone().into());
                symbol
            }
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

type Owners = (
    Option<(Pid, u64, Arc<Function>)>,
    Vec<(Position, Option<Arc<Function>>)>,
);

impl Code {
    fn has_owner_of(&self, other: &Self) -> bool {
        let key = |code: &Self| code.owner.as_ref().map(|&(tid, stamp, _)| (tid, stamp));
        key(self) == key(other)
    }
}
