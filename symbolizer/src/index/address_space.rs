//! Everything that is known of one process's address space.

use super::layer::{Found, Layer};
use super::mappings::Mappings;
use super::store::CodeRef;
use super::uses::Uses;
use crate::profile::JitFormat;
use crate::runtimes;
use crate::units::{Address, ForkGroupId, Pid, ProcessId, Timestamp, Window};

/// More windows than this are merged, which only makes more frames uncertain.
const MAX_MISSED: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Inheritance {
    pub parent: ProcessId,
    pub at: Timestamp,
    /// jitsym saw the fork, so code that predates the run predates the fork too.
    pub traced: bool,
}

#[derive(Debug, Default)]
pub(super) struct JitCode {
    pub dump: Layer,
    pub map: Layer,
}

impl JitCode {
    pub(super) fn layer(&mut self, format: JitFormat) -> &mut Layer {
        match format {
            JitFormat::Jitdump => &mut self.dump,
            JitFormat::PerfMap => &mut self.map,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.dump.len().max(self.map.len())
    }

    pub(super) fn bytes(&self) -> usize {
        self.dump.bytes() + self.map.bytes()
    }

    /// The dump's answer, which has more detail, unless the map knows of newer code.
    pub(super) fn find(&self, address: Address, time: Timestamp, uses: &mut Uses) -> Found<'_> {
        match (
            self.dump.find(address, time, uses),
            self.map.find(address, time, uses),
        ) {
            (Found::Held(dump), Found::Held(map)) => {
                let is_newer = map.born().earliest > dump.born().latest && !is_same(map, dump);
                Found::Held(if is_newer { map } else { dump })
            }
            (Found::Held(dump), Found::Uncertain | Found::Upcoming(_))
                if self.may_be_outdated(dump, address, time) =>
            {
                Found::Uncertain
            }
            (found @ (Found::Held(_) | Found::Uncertain), _) => found,
            (_, found @ (Found::Held(_) | Found::Uncertain))
            | (Found::Nothing, found)
            | (found, _) => found,
        }
    }

    /// Whether the map has a line that may have replaced `load` by `time`, and that the dump, which
    /// would date it, lacks.
    fn may_be_outdated(&self, load: CodeRef<'_>, address: Address, time: Timestamp) -> bool {
        self.map.since(address, time).any(|line| {
            line.born().earliest >= load.born().latest
                && line.born().may_precede(time)
                && !self.dump.since(address, time).any(|it| is_same(line, it))
        })
    }

    pub(super) fn keep(&mut self, uses: &mut Uses) {
        self.dump.keep(uses);
        self.map.keep(uses);
    }

    pub(super) fn changes(&self, address: Address) -> impl Iterator<Item = Window> {
        self.dump.changes(address).chain(self.map.changes(address))
    }
}

fn is_same(line: CodeRef<'_>, load: CodeRef<'_>) -> bool {
    line.start() == load.start() && runtimes::same_function(line.name(), load.name())
}

#[derive(Debug)]
pub(super) struct AddressSpace {
    pub fork_group: ForkGroupId,
    pub inner_pid: Pid,
    pub mappings: Mappings,
    pub code: JitCode,
    pub inheritance: Option<Inheritance>,
    pub children: Vec<ProcessId>,
    /// When announcements may have been lost for good.
    pub missed: Vec<Window>,
    pub is_over_limit: bool,
    /// The process is gone, and only its relatives need its code.
    pub is_released: bool,
}

impl AddressSpace {
    pub(super) fn has_shared_code(&self) -> bool {
        let layers = [&self.code.dump, &self.code.map];
        self.mappings
            .shared_ranges()
            .any(|range| layers.iter().any(|layer| layer.has_code_in(range.clone())))
    }

    pub(super) fn miss(&mut self, window: Window) {
        if self.missed.len() == MAX_MISSED {
            let oldest = self.missed.remove(0);
            let next = self.missed[0];
            self.missed[0] = Window::between(
                oldest.earliest.min(next.earliest),
                oldest.latest.max(next.latest),
            );
        }
        self.missed.push(window);
    }

    /// What this process itself has announced at `address`.
    pub(super) fn find(&self, address: Address, time: Timestamp, uses: &mut Uses) -> Found<'_> {
        match self.code.find(address, time, uses) {
            Found::Held(entry) if self.may_have_replaced(entry.born(), time) => Found::Uncertain,
            Found::Upcoming(_) if self.may_have_replaced(Window::UNDATED, time) => Found::Uncertain,
            found => found,
        }
    }

    /// Whether a lost announcement could have come between `born` and `time`.
    pub(super) fn may_have_replaced(&self, born: Window, time: Timestamp) -> bool {
        self.missed
            .iter()
            .any(|missed| missed.may_precede(time) && born.latest < missed.latest)
    }
}
