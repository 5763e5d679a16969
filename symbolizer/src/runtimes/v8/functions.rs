//! The functions of one process that samples have met, by thread and stamp.
//!
//! Each thread that runs JavaScript has an isolate of its own, which counts its scripts from the start.

use std::sync::Arc;
use std::time::Duration;

use super::abi;
use super::function::{Bytecode, Function, Lines, Outline};
use super::heap::Heap;
use super::layout::Engine;
use crate::profile::{CodeOrigin, Frame, LineRow, Reason};
use crate::recent::Recent;
use crate::runtimes::reader::{
    Budget, Excerpts, Identity, Interpreted, Keys, Memory, Sampled, move_to,
};
use crate::units::{Pid, Timestamp};

/// What is kept of one process's functions, and again of its scripts' lines.
const MAX_BYTES: usize = 32 << 20;
const BYTES_PER_SECOND: usize = 8 << 20;
/// A read of the process counts as so many bytes besides, for the time that it takes.
const READ_BYTES: usize = 2048;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// An interpreted function's first key has the line of its definition. This one has no line, and the
/// bytecode follows.
const UNKNOWN_OFFSET: u32 = 1;

#[derive(Clone)]
struct Entry {
    function: Result<Arc<Function>, Reason>,
    /// Where and when it could not be read in full. It is tried again once it has moved, or after a while.
    lost: Option<(u64, Timestamp)>,
    /// Its latest interpreted frame.
    frame: Option<Arc<Frame>>,
    untiered: Option<Arc<Frame>>,
}

pub(super) struct Functions {
    known: Recent<(Pid, u64), Entry>,
    scripts: Recent<(Pid, u32), Arc<Lines>>,
    keys: Keys,
    budget: Budget,
}

impl Default for Functions {
    fn default() -> Self {
        Self {
            known: Recent::new(MAX_BYTES),
            scripts: Recent::new(MAX_BYTES),
            keys: Keys::default(),
            budget: Budget::new(4 * MAX_BYTES, BYTES_PER_SECOND),
        }
    }
}

/// Reads a function that the collector may move or free meanwhile, and so reads it twice.
fn read_late(
    heap: &mut Heap<'_>,
    Identity { object, stamp }: Identity,
    wants_lines: bool,
) -> Option<(Outline, Option<Bytecode>, Option<Lines>)> {
    let read = |heap: &mut Heap<'_>| {
        let found = (heap.outline(object, stamp)?, heap.bytecode(object));
        (heap.stamp(object)? == stamp).then_some(found)
    };
    let first = read(heap)?;
    let lines = match wants_lines {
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

impl Functions {
    /// `memory` is that of the living process. The sampler's copy has the name, and that has the rest.
    pub(super) fn get(
        &mut self,
        identity: Identity,
        sample: Sampled<'_>,
        engine: &Engine,
        memory: &mut dyn Memory,
    ) -> Result<Arc<Function>, Reason> {
        let (key, script) = (
            (sample.tid, identity.stamp),
            (sample.tid, (identity.stamp >> 32) as u32),
        );
        let known = self.known.update(key, |it| (it.function.clone(), it.lost));
        let is_recent =
            |(object, time)| object == identity.object && sample.time < time + RETRY_AFTER;
        let earlier = match known {
            Some((Err(_), _)) if is_copied(identity, sample) => None,
            Some((function, lost)) if lost.is_none_or(is_recent) => {
                return function;
            }
            known => known.and_then(|(function, _)| function.ok()),
        };
        if !self.budget.has_room(sample.time) {
            return earlier.ok_or(Reason::OverLimit);
        }
        let (engine, mut lines) = (*engine, self.scripts.get(script));
        let wants_lines = lines.is_none();
        let late = memory.visit(move |memory| {
            read_late(
                &mut Heap {
                    engine: &engine,
                    memory,
                },
                identity,
                wants_lines,
            )
        });
        let mut copy = Heap {
            engine: &engine,
            memory: &mut Excerpts(sample.excerpts()),
        };
        let mut outline = copy
            .outline(identity.object, identity.stamp)
            .or(earlier.map(|it| it.outline.clone()));
        let (mut bytecode, mut lost) = (None, Some((identity.object, sample.time)));
        // What a dead function points to may have been reused, while it still has its stamp.
        if let Some((found, its_bytecode, its_lines)) = late
            .flatten()
            .filter(|(it, ..)| outline.as_ref().is_none_or(|known| known == it))
        {
            (outline, bytecode, lost) = (Some(found), its_bytecode, None);
            if let Some(new) = its_lines {
                let bytes = READ_BYTES + size_of_val(&*new.0);
                // The source took that long to read.
                self.budget
                    .spend(new.0.last().map_or(0, |&it| it as usize).max(bytes));
                lines = Some(self.scripts.insert_weighing(script, Arc::new(new), bytes));
            }
        }
        let function = outline.map(|outline| {
            Arc::new(Function {
                outline,
                lines,
                bytecode,
            })
        });
        let bytes = size_of::<Frame>() + function.as_ref().map_or(0, |it| it.bytes());
        self.budget.spend(READ_BYTES + bytes);
        let entry = Entry {
            function: function.ok_or(Reason::Changed),
            lost,
            frame: None,
            untiered: None,
        };
        self.known.insert_weighing(key, entry, bytes).function
    }

    /// The frame of a function that the interpreter runs. It stands at the first of `offsets` in its
    /// bytecode at which an instruction starts, or else has no line.
    pub(super) fn interpreted(
        &mut self,
        function: &Function,
        stamp: u64,
        offsets: [Option<u64>; 2],
        sample: Sampled<'_>,
    ) -> Arc<Frame> {
        let bytecode = function.bytecode.as_ref();
        let is_start =
            |offset: &u32| bytecode.is_some_and(|it| it.starts.binary_search(offset).is_ok());
        let mut offsets = offsets.into_iter().flatten().flat_map(u32::try_from);
        let offset = offsets.find(is_start).map_or(0, |offset| offset + 1);
        let offset = u64::from(UNKNOWN_OFFSET + offset);
        let keys = &mut self.keys;
        let mut start = || {
            Frame::interpreted(
                Ok(keys.symbol(describe(function), CodeOrigin::Bytecode, sample)),
                0,
            )
        };
        let known = self.known.update((sample.tid, stamp), |it| {
            move_to(it.frame.get_or_insert_with(&mut start), offset)
        });
        known.unwrap_or_else(|| move_to(&mut start(), offset))
    }

    /// The frame of a function whose code is gone, or is not known. It has neither tier nor line.
    pub(super) fn untiered(
        &mut self,
        function: &Function,
        stamp: u64,
        sample: Sampled<'_>,
    ) -> Arc<Frame> {
        let keys = &mut self.keys;
        let mut make = || {
            let bare = Interpreted {
                name: function.name(""),
                size: 1,
                lines: Vec::new(),
                has_all_lines: true,
            };
            Frame::interpreted(
                Ok(keys.symbol(bare, CodeOrigin::Memory { tier: 0 }, sample)),
                0,
            )
        };
        let known = self.known.update((sample.tid, stamp), |it| {
            Arc::clone(it.untiered.get_or_insert_with(&mut make))
        });
        known.unwrap_or_else(make)
    }
}

fn describe(function: &Function) -> Interpreted {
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
