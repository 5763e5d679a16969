//! The functions of one process that samples have met.
//!
//! An isolate is one heap of V8's, and each counts its scripts from the start. As a rule it has a thread to
//! itself, but need not. So a function is known by its thread, its stamp and its address, and one that the
//! collector has moved is read again.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::abi;
use super::function::{Bytecode, JsFunction, Lines, Outline, Script};
use super::heap::Heap;
use super::layout::Engine;
use crate::profile::{CodeOrigin, Frame, LineRow, Reason, Symbol};
use crate::runtimes::reader::{
    Budget, Excerpts, Identity, Interpreted, Keys, Memory, Sampled, move_to,
};
use crate::units::{Pid, Timestamp};

/// What may be read of one process, at once and then each second.
pub(super) const BUDGET: Budget = Budget::new(256 << 20, 16 << 20);
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(200);
/// An interpreted function's first key has the line of its definition. This one has no line, and the
/// bytecode follows.
const UNKNOWN_OFFSET: u32 = 1;

struct KnownFunction {
    function: Result<Arc<JsFunction>, Reason>,
    /// The time of the sample for which it was read. That may have met it dead, in a stale frame.
    read_for: Timestamp,
    /// When to try again, if it could not be read in full.
    retry: Option<Timestamp>,
    /// Its latest interpreted frame.
    frame: Option<Arc<Frame>>,
    untiered: Option<Arc<Frame>>,
}

pub(super) struct JsFunctions {
    known: HashMap<(Pid, Identity), KnownFunction>,
    scripts: HashMap<(Pid, u32), (Script, Arc<Lines>)>,
    /// Each script as the sampler first copied it, to check the functions of which it has copied nothing.
    copied_scripts: HashMap<(Pid, u32), Script>,
    /// About how much has been put into those.
    pub bytes: usize,
    keys: Keys,
    budget: Budget,
}

impl Default for JsFunctions {
    fn default() -> Self {
        Self {
            known: HashMap::default(),
            scripts: HashMap::default(),
            copied_scripts: HashMap::default(),
            bytes: 0,
            keys: Keys::default(),
            budget: BUDGET,
        }
    }
}

/// Reads a function that the collector may move or free meanwhile, and so reads it twice. It leaves out the
/// lines of a script that is `known`.
fn read_late(
    heap: &mut Heap<'_>,
    Identity { object, stamp }: Identity,
    known: Option<&Script>,
) -> Option<(Outline, Option<Bytecode>, Option<Lines>)> {
    let read = |heap: &mut Heap<'_>| {
        let (outline, bytecode) = (heap.outline(object, stamp)?, heap.bytecode(object));
        let is_own = bytecode.as_ref().is_none_or(|it| it.may_be_of(&outline));
        (is_own && heap.stamp(object)? == stamp).then_some((outline, bytecode))
    };
    let first = read(heap)?;
    let lines = match known != Some(&first.0.script) {
        true => Some(heap.lines(object, &first.0)?),
        false => None,
    };
    (read(heap)? == first).then_some((first.0, first.1, lines))
}

/// Whether the sampler has met the function for the first time, and so copied its name.
pub(super) fn is_copied(identity: Identity, sample: Sampled<'_>) -> bool {
    let start = abi::at(identity.object, 0);
    sample.excerpts().iter().any(|it| it.start == start)
}

impl JsFunctions {
    pub(super) fn clear(&mut self) {
        (self.known, self.scripts, self.copied_scripts, self.bytes) = Default::default();
    }

    /// `memory` is that of the living process. The sampler's copy has the name, and that has the rest.
    pub(super) fn get(
        &mut self,
        identity: Identity,
        sample: Sampled<'_>,
        engine: &Engine,
        memory: &mut dyn Memory,
    ) -> Result<Arc<JsFunction>, Reason> {
        self.get_within(identity, None, sample, engine, memory)
    }

    /// The same for a function that is inlined in `host`. The sampler has copied nothing of it, and it may
    /// have died with its host. So it is believed only if the host still reads as it did, and what was read
    /// for a later sample does not count.
    pub(super) fn get_within(
        &mut self,
        identity: Identity,
        host: Option<(Identity, Outline)>,
        sample: Sampled<'_>,
        &engine: &Engine,
        memory: &mut dyn Memory,
    ) -> Result<Arc<JsFunction>, Reason> {
        let earlier = match self.known.get(&(sample.tid, identity)) {
            Some(it) if it.function.is_err() && is_copied(identity, sample) => None,
            Some(it) if host.is_some() && sample.time < it.read_for => None,
            Some(it) if it.retry.is_none_or(|time| sample.time < time) => {
                return it.function.clone();
            }
            known => known.and_then(|it| it.function.clone().ok()),
        };
        let excerpts = &mut Excerpts(sample.excerpts());
        let mut copy = Heap::copied(&engine, excerpts);
        let copied = copy.outline(identity.object, identity.stamp);
        let script = (sample.tid, (identity.stamp >> 32) as u32);
        if let Some(outline) = &copied {
            let first = self.copied_scripts.entry(script);
            first.or_insert_with(|| outline.script.clone());
        }
        let copied = copied.or_else(|| Some(earlier.as_ref()?.outline.clone()));
        let known = self.scripts.get(&script).map(|(script, _)| script.clone());
        let reason = if self.budget.has_room(sample.time) {
            Reason::Changed
        } else {
            Reason::OverLimit
        };
        let late = self.budget.visit(sample.time, memory, move |memory| {
            let heap = &mut Heap::living(&engine, memory);
            // A collection may get in the way of one try.
            let late = (0..2).find_map(|_| read_late(heap, identity, known.as_ref()))?;
            host.is_none_or(|(it, outline)| heap.outline(it.object, it.stamp) == Some(outline))
                .then_some(late)
        });
        // What a dead function points to may have been reused, while it still has its stamp.
        let late = late.filter(|(it, ..)| match &copied {
            Some(copied) => copied == it,
            None => (self.copied_scripts.get(&script)).is_none_or(|copied| *copied == it.script),
        });
        let retry = late.is_none().then(|| sample.time + RETRY_AFTER);
        let function = match (late, earlier) {
            (Some((outline, bytecode, lines)), _) => {
                if let Some(lines) = lines {
                    self.bytes += size_of_val(&*lines.0);
                    self.scripts
                        .insert(script, (outline.script.clone(), Arc::new(lines)));
                }
                Some(self.function(script, outline, bytecode))
            }
            (None, None) => copied.map(|outline| self.function(script, outline, None)),
            (None, Some(earlier)) => {
                let entry = self.known.entry((sample.tid, identity));
                entry.and_modify(|it| it.retry = retry);
                return Ok(earlier);
            }
        };
        self.bytes += 2 * size_of::<Symbol>() + function.as_ref().map_or(0, |it| it.bytes());
        let function = function.ok_or(reason);
        let entry = KnownFunction {
            function: function.clone(),
            read_for: sample.time,
            retry,
            frame: None,
            untiered: None,
        };
        self.known.insert((sample.tid, identity), entry);
        function
    }

    fn function(
        &self,
        script: (Pid, u32),
        outline: Outline,
        bytecode: Option<Bytecode>,
    ) -> Arc<JsFunction> {
        let known = self
            .scripts
            .get(&script)
            .filter(|(it, _)| *it == outline.script);
        let lines = known.map(|(_, lines)| Arc::clone(lines));
        Arc::new(JsFunction {
            outline,
            lines,
            bytecode,
        })
    }

    /// The frame of a function that the interpreter runs. It stands at the first of `offsets` in its
    /// bytecode at which an instruction starts, or else has no line.
    pub(super) fn interpreted(
        &mut self,
        function: &JsFunction,
        identity: Identity,
        offsets: impl Iterator<Item = u64>,
        sample: Sampled<'_>,
    ) -> Arc<Frame> {
        let bytecode = function.bytecode.as_ref();
        let is_start =
            |offset: &u32| bytecode.is_some_and(|it| it.starts.binary_search(offset).is_ok());
        let offset = offsets.flat_map(u32::try_from).find(is_start);
        let offset = u64::from(UNKNOWN_OFFSET + offset.map_or(0, |offset| offset + 1));
        let mut start = || {
            let symbol = self
                .keys
                .symbol(describe(function), CodeOrigin::Bytecode, sample);
            Frame::interpreted(Ok(symbol), 0)
        };
        match self.known.get_mut(&(sample.tid, identity)) {
            Some(entry) => move_to(entry.frame.get_or_insert_with(start), offset),
            None => move_to(&mut start(), offset),
        }
    }

    /// The frame of a function whose code is gone, or is not known. It has neither tier nor line.
    pub(super) fn untiered(
        &mut self,
        function: &JsFunction,
        identity: Identity,
        sample: Sampled<'_>,
    ) -> Arc<Frame> {
        let mut make = || {
            let bare = Interpreted {
                name: function.name(""),
                size: 1,
                lines: Vec::new(),
                has_all_lines: true,
            };
            let symbol = self
                .keys
                .symbol(bare, CodeOrigin::Memory { tier: 0 }, sample);
            Frame::interpreted(Ok(symbol), 0)
        };
        match self.known.get_mut(&(sample.tid, identity)) {
            Some(entry) => Arc::clone(entry.untiered.get_or_insert_with(make)),
            None => make(),
        }
    }
}

fn describe(function: &JsFunction) -> Interpreted {
    let bytecode = function.bytecode.as_ref();
    let positions = bytecode.iter().flat_map(|it| &it.positions);
    let rows = positions.map(|&(offset, position)| {
        (
            offset.saturating_add(UNKNOWN_OFFSET + 1),
            function.line(position),
        )
    });
    let rows = [(0, function.first_line()), (UNKNOWN_OFFSET, None)]
        .into_iter()
        .chain(rows);
    let mut lines: Vec<_> = rows
        .map(|(offset, source)| LineRow { offset, source })
        .collect();
    lines.dedup_by(|later, earlier| later.source == earlier.source);
    Interpreted {
        name: function.name("~"),
        size: UNKNOWN_OFFSET + 1 + bytecode.map_or(0, |it| it.size),
        lines,
        has_all_lines: true,
    }
}
