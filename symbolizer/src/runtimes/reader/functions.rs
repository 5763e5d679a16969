//! One process's interpreted functions, by identity.

use std::marker::PhantomData;
use std::sync::Arc;

use super::Sampled;
use super::budget::Budget;
use super::memory::{Excerpts, Memory};
use crate::profile::{CodeOrigin, Frame, LineRow, Reason, Symbol};
use crate::recent::Recent;
use crate::units::{Address, Timestamp};

/// What the cache of one process may hold, and what it may take in at once.
const MAX_BYTES: usize = 16 << 20;
/// A process that makes functions faster than this has some go unnamed.
const BYTES_PER_SECOND: usize = 4 << 20;
const ENTRY_BYTES: usize = 256;

/// The address of a runtime's record of a function, and the stamp that tells it from others there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub object: u64,
    pub stamp: u64,
}

/// What a reader has found out about a function.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Interpreted {
    pub name: String,
    /// Of its bytecode.
    pub size: u32,
    /// The first is where the function is defined.
    pub lines: Vec<LineRow>,
    /// Otherwise the memory gave only the start of them.
    pub has_all_lines: bool,
}

/// Reads a runtime's record of a function.
pub(crate) trait Describe: Copy + Send + 'static {
    /// Reading a living process holds up the symbolizer. It is done for so many functions at once, and for
    /// as many each second.
    const LATE_READS: usize;

    /// Whether the function that the sampler has stamped is still at its address.
    fn is_there(&self, identity: Identity, memory: &mut dyn Memory) -> bool;

    /// `None` if what lies at `object` cannot be read, or is no such record.
    fn describe(&self, object: u64, memory: &mut dyn Memory) -> Option<Interpreted>;
}

pub(crate) struct FunctionCache<D> {
    /// The latest frame of each. A caller mostly stands where it stood before, and its samples share that.
    known: Recent<Identity, Arc<Frame>>,
    keys: Keys,
    bytes: Budget,
    late_reads: Budget,
    runtime: PhantomData<D>,
}

impl<D: Describe> Default for FunctionCache<D> {
    fn default() -> Self {
        Self {
            known: Recent::new(MAX_BYTES),
            keys: Keys::default(),
            bytes: Budget::new(MAX_BYTES, BYTES_PER_SECOND),
            late_reads: Budget::new(D::LATE_READS, D::LATE_READS),
            runtime: PhantomData,
        }
    }
}

impl<D> std::fmt::Debug for FunctionCache<D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} functions", self.keys.count)
    }
}

impl<D: Describe> FunctionCache<D> {
    /// The frame `offset` bytes into a function. `memory` is that of the living process.
    pub(crate) fn frame(
        &mut self,
        (identity, offset): (Identity, u64),
        sample: Sampled<'_>,
        runtime: &D,
        memory: &mut dyn Memory,
    ) -> Arc<Frame> {
        let excerpts = sample.excerpts();
        let known = self.known.update(identity, |frame| move_to(frame, offset));
        let is_described = || excerpts.iter().any(|it| it.start == identity.object);
        if let Some(frame) = known.filter(|it| it.symbol != Err(Reason::Changed) || !is_described())
        {
            return frame;
        }
        if !self.bytes.has_room(sample.time) {
            return Frame::interpreted(Err(Reason::OverLimit), 0);
        }
        let found = match runtime.describe(identity.object, &mut Excerpts(excerpts)) {
            Some(function) if function.has_all_lines => Ok(function),
            partial => self
                .read_late(identity, sample.time, *runtime, memory)
                .or_else(|reason| partial.ok_or(reason)),
        };
        if found == Err(Reason::OverLimit) {
            return Frame::interpreted(Err(Reason::OverLimit), 0);
        }
        move_to(&mut self.insert(identity, found, sample), offset)
    }

    /// Keeps what the sample says of a function that no frame has asked for.
    pub(crate) fn keep_copy(&mut self, identity: Identity, sample: Sampled<'_>, runtime: &D) {
        if self.known.get(identity).is_none() && self.bytes.has_room(sample.time) {
            let found = runtime.describe(identity.object, &mut Excerpts(sample.excerpts()));
            if let Some(function) = found.filter(|it| it.has_all_lines) {
                self.insert(identity, Ok(function), sample);
            }
        }
    }

    fn insert(
        &mut self,
        identity: Identity,
        found: Result<Interpreted, Reason>,
        sample: Sampled<'_>,
    ) -> Arc<Frame> {
        let size = |it: &Interpreted| 2 * it.name.len() + size_of_val(&*it.lines);
        let bytes = ENTRY_BYTES + found.as_ref().map_or(0, size);
        self.bytes.spend(bytes);
        let symbol = found.map(|it| self.keys.symbol(it, CodeOrigin::Bytecode, sample));
        let start = Frame::interpreted(symbol, 0);
        self.known.insert_weighing(identity, start, bytes)
    }

    /// Reads a function from memory that may have changed since the sample, and may change meanwhile.
    fn read_late(
        &mut self,
        identity: Identity,
        time: Timestamp,
        runtime: D,
        memory: &mut dyn Memory,
    ) -> Result<Interpreted, Reason> {
        if !self.late_reads.has_room(time) {
            return Err(Reason::OverLimit);
        }
        self.late_reads.spend(1);
        let found = memory.visit(move |memory| {
            let is_there = runtime.is_there(identity, memory);
            let found = is_there.then(|| runtime.describe(identity.object, memory));
            found.filter(|_| runtime.is_there(identity, memory))
        });
        let found = found.flatten().ok_or(Reason::Changed)?;
        found.ok_or(Reason::UnreadableFrame)
    }
}

/// Gives each function that has no address a range of keys.
pub(crate) struct Keys {
    count: u64,
    next: Address,
}

impl Default for Keys {
    fn default() -> Self {
        let next = Address::FIRST_KEY;
        Self { count: 0, next }
    }
}

impl Keys {
    pub(crate) fn symbol(
        &mut self,
        function: Interpreted,
        origin: CodeOrigin,
        sample: Sampled<'_>,
    ) -> Arc<Symbol> {
        let keys = self.next.span(function.size.into());
        (self.next, self.count) = (keys.end, self.count + 1);
        let code = keys.start.0..keys.end.0;
        sample.symbol(&function.name, code, origin, self.count, function.lines)
    }
}

/// Makes `latest` the frame at `offset` in the same function, and returns it.
pub(crate) fn move_to(latest: &mut Arc<Frame>, offset: u64) -> Arc<Frame> {
    match &latest.symbol {
        Ok(symbol) if offset >= symbol.size => {
            return Frame::interpreted(Err(Reason::UnreadableFrame), 0);
        }
        Ok(symbol) if latest.address.0 != symbol.start + offset => {
            *latest = Frame::interpreted(Ok(Arc::clone(symbol)), offset);
        }
        _ => {}
    }
    Arc::clone(latest)
}
