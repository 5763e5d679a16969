//! One piece of machine code that has been read, and the frame at each place in it.

use std::sync::Arc;

use super::code::{Found, Kind};
use super::function::JsFunction;
use super::positions::{self, Position};
use super::site::Site;
use crate::profile::{CodeKind, CodeOrigin, Frame, InlinedCall, LineRow, SourceLine, Symbol};
use crate::runtimes::reader::Sampled;
use crate::units::{Address, Pid, Timestamp};

/// `call [r13 + OFFSET]`, by which code leaves for the deoptimizer. Such exits have no position of their own.
const DEOPT_EXIT: [u8; 3] = [0x41, 0xff, 0x55];
const MAX_DEPTH: usize = 64;

/// The function that code was compiled from, and the thread whose isolate has it.
pub(super) struct Owner {
    pub tid: Pid,
    pub stamp: u64,
    pub function: Arc<JsFunction>,
}

pub(super) struct Code {
    pub kind: Kind,
    pub symbol: Arc<Symbol>,
    /// The collector updates the pointers in them, so these may be newer than the symbol's.
    bytes: Vec<u8>,
    /// When to read it again, if it is partial.
    pub retry: Option<Timestamp>,
    owner: Option<Owner>,
    positions: Vec<(u32, Position)>,
    /// Each with its function, unless that could not be read.
    inlinings: Vec<(Position, Option<Arc<JsFunction>>)>,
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
    /// It has no symbol of its own yet. `inlined` has a function for each of the inlined calls.
    pub(super) fn new(
        found: Found,
        owner: Option<Owner>,
        inlined: Vec<Option<Arc<JsFunction>>>,
        has_unsigned_steps: bool,
    ) -> Self {
        let function = owner.as_ref().map(|it| &it.function);
        let name = function.map_or("RegExp".into(), |it| it.name(found.kind.mark()));
        Self {
            kind: found.kind,
            symbol: Arc::new(Symbol::new(
                CodeKind::Jit,
                name,
                found.start,
                found.bytes.len() as u64,
            )),
            positions: found.positions(
                function.and_then(|it| it.bytecode.as_ref()),
                has_unsigned_steps,
            ),
            inlinings: found
                .inlinings
                .iter()
                .map(|it| it.position)
                .zip(inlined)
                .collect(),
            bytes: found.bytes,
            retry: None,
            owner,
        }
    }

    /// Whether both are one compilation, read at different times.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|it| it.functions().map(|function| function.map(Arc::as_ptr)));
        (self.kind, self.symbol.size) == (other.kind, other.symbol.size)
            && self.positions == other.positions
            && own.eq(others)
    }

    fn functions(&self) -> impl Iterator<Item = Option<&Arc<JsFunction>>> {
        let inlined = self.inlinings.iter().map(|(_, function)| function.as_ref());
        self.owner
            .iter()
            .map(|it| Some(&it.function))
            .chain(inlined)
    }

    /// Whether some of its functions could not be read in full.
    pub(super) fn is_partial(&self) -> bool {
        self.functions()
            .any(|it| it.is_none_or(|function| function.lines.is_none()))
    }

    pub(super) fn new_symbol(&self, index: u64, sample: Sampled<'_>) -> Arc<Symbol> {
        let Symbol {
            ref name,
            start,
            size,
            ..
        } = *self.symbol;
        let origin = CodeOrigin::Memory { tier: 0 };
        let symbol = sample.symbol(name, start..start + size, origin, index, self.lines());
        let _ = symbol.code.set(self.bytes.clone().into());
        symbol
    }

    pub(super) fn is_at(&self, site: &Site<'_>, tid: Pid) -> bool {
        let start = self.symbol.start;
        let has_bytes = |bytes: &[u8]| site.fits(start, bytes);
        let is_owners = match &self.owner {
            Some(Owner {
                tid: thread, stamp, ..
            }) => *thread == tid && site.owners.iter().any(|it| it.stamp == *stamp),
            None => self.kind == Kind::Other || site.is_interrupted || site.owners.is_empty(),
        };
        is_owners
            && site.ip.wrapping_sub(start) < self.symbol.size
            && (has_bytes(&self.bytes) || self.symbol.code.get().is_some_and(|it| has_bytes(it)))
    }

    fn line(&self, function: &JsFunction, position: Position) -> Option<SourceLine> {
        match self.kind {
            Kind::Maglev => function.maglev_line(position),
            _ => function.line(position),
        }
    }

    /// The inlined calls that `position` lies in, outermost first, and the position in the function itself.
    fn calls(&self, mut position: Position) -> Option<(Position, Vec<(&JsFunction, Position)>)> {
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

    pub(super) fn frame(&self, site: &Site<'_>, address: u64) -> Frame {
        let mut frame = Frame::new(Address(address), Ok(Arc::clone(&self.symbol)));
        let (before, ahead) = self.bytes.split_at((site.ip - self.symbol.start) as usize);
        let is_exit = ahead.starts_with(&DEOPT_EXIT)
            || before
                .last_chunk::<4>()
                .is_some_and(|it| it.starts_with(&DEOPT_EXIT));
        let position = positions::find(&self.positions, (address - self.symbol.start) as u32);
        if let Some(Owner { function, .. }) = self.owner.as_ref().filter(|_| !is_exit) {
            let Some((own, calls)) = position.and_then(|it| self.calls(it)) else {
                return Frame::within(Arc::clone(&self.symbol), Address(address));
            };
            frame.line = self.line(function, own);
            let call = |(function, position): (&JsFunction, _)| InlinedCall {
                name: function.name(self.kind.mark()).into(),
                line: self.line(function, position),
            };
            frame.inlined = calls.into_iter().map(call).collect();
        }
        frame
    }

    /// The function's own line at each offset.
    fn lines(&self) -> Vec<LineRow> {
        let Some(Owner { function, .. }) = &self.owner else {
            return Vec::new();
        };
        let root = |&(call, _): &(Position, _)| Some(self.calls(call)?.0);
        let roots: Vec<_> = self.inlinings.iter().map(root).collect();
        let own = |position: Position| {
            let root = position
                .inlining()
                .map_or(Some(position), |it| *roots.get(it)?);
            self.line(function, root?)
        };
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

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Symbol>()
            + self.symbol.name.len()
            + 2 * self.bytes.len()
            + 3 * size_of_val(&*self.positions)
            + size_of_val(&*self.inlinings)
    }
}
