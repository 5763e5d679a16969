//! One process's interpreted functions, by identity.

use std::sync::Arc;

use super::Sampled;
use crate::profile::{CodeKind, CodeOrigin, Frame, JitDetail, LineRow, Reason, Symbol};
use crate::recent::Recent;
use crate::units::{Address, Timestamp};

/// What the cache of one process may hold, and what it may take in at once.
const MAX_BYTES: usize = 16 << 20;
/// A process that makes functions faster than this has some go unnamed.
const BYTES_PER_SECOND: u128 = 4 << 20;
const ENTRY_BYTES: usize = 256;
/// Reading a living process holds up the symbolizer, so it counts as so many bytes.
const LATE_READ_BYTES: usize = 256 << 10;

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
}

pub(crate) struct Functions {
    /// The latest frame of each. A caller mostly stands where it stood before, and its samples share that.
    known: Recent<Identity, Arc<Frame>>,
    count: u64,
    next_key: Address,
    /// How many bytes have been taken in, less what the time since then allows.
    debt: usize,
    time: Timestamp,
}

impl Default for Functions {
    fn default() -> Self {
        Self {
            known: Recent::new(MAX_BYTES),
            count: 0,
            next_key: Address::FIRST_KEY,
            debt: 0,
            time: Timestamp::ORIGIN,
        }
    }
}

impl std::fmt::Debug for Functions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} functions", self.count)
    }
}

impl Functions {
    /// The frame `offset` bytes into a function. If that is new, `read` describes it, and notes whether
    /// it has read the living process to do so.
    pub(crate) fn frame(
        &mut self,
        (identity, offset): (Identity, u64),
        sample: Sampled<'_>,
        read: impl FnOnce(&mut bool) -> Result<Interpreted, Reason>,
    ) -> Arc<Frame> {
        let known = self.known.update(identity, |frame| move_to(frame, offset));
        known.unwrap_or_else(|| move_to(&mut self.learn(identity, sample, read), offset))
    }

    /// The frame at the start of a new function.
    fn learn(
        &mut self,
        identity: Identity,
        sample: Sampled<'_>,
        read: impl FnOnce(&mut bool) -> Result<Interpreted, Reason>,
    ) -> Arc<Frame> {
        let allowed = sample.time.since(self.time).as_nanos() * BYTES_PER_SECOND / 1_000_000_000;
        self.debt -= allowed.min(self.debt as u128) as usize;
        self.time = self.time.max(sample.time);
        if self.debt >= MAX_BYTES {
            return Frame::interpreted(Err(Reason::OverLimit), 0);
        }
        let mut is_late = false;
        let found = read(&mut is_late);
        let size = |it: &Interpreted| 2 * it.name.len() + size_of_val(&*it.lines);
        let bytes = ENTRY_BYTES + found.as_ref().map_or(0, size);
        self.debt += bytes + usize::from(is_late) * LATE_READ_BYTES;
        match found.map(|function| self.add(function, sample)) {
            // A later sample may bring its description.
            Err(Reason::Changed) => Frame::interpreted(Err(Reason::Changed), 0),
            named => self
                .known
                .insert_weighing(identity, Frame::interpreted(named, 0), bytes),
        }
    }

    fn add(&mut self, function: Interpreted, sample: Sampled<'_>) -> Arc<Symbol> {
        let keys = self.next_key.span(function.size.into());
        (self.next_key, self.count) = (keys.end, self.count + 1);
        let detail = JitDetail {
            origin: CodeOrigin::Bytecode,
            writer_pid: sample.pid,
            index: self.count,
            loaded: sample.time,
            lines: function.lines,
            unwind: None,
        };
        let (start, size) = (keys.start.0, function.size.into());
        Arc::new(Symbol {
            jit: Some(detail),
            ..Symbol::new(CodeKind::Jit, function.name, start, size)
        })
    }
}

/// Makes `latest` the frame at `offset` in the same function, and returns it.
fn move_to(latest: &mut Arc<Frame>, offset: u64) -> Arc<Frame> {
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
