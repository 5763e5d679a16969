//! The index: (process, address, time) to the code that was there.

mod address_space;
mod birth;
mod code;
mod dump_store;
mod layer;
mod limits;
mod mapping;
mod mappings;
mod resolve;
mod sorted;
mod store;
#[cfg(test)]
mod tests;
mod timeline;
mod uses;

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;

use self::address_space::{AddressSpace, Inheritance, JitCode};
pub(crate) use self::birth::Birth;
pub(crate) use self::code::{Announcement, Change, Code, DumpSpans, Oversized, Writer};
pub(crate) use self::dump_store::DumpStore;
use self::layer::Needs;
pub(crate) use self::limits::{Excess, Limits, MemoryUsage};
pub(crate) use self::mapping::{Backing, Mapping, Scan};
pub(crate) use self::resolve::{Identity, Resolution};
pub(crate) use self::store::CodeRef;
pub(crate) use self::uses::{REUSE_SPAN, Uses};
use crate::units::{Address, ForkGroupId, Pid, ProcessId, Timestamp, Window};

/// Differs whenever an answer about any process of a fork group may have changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Edition {
    changes: u64,
    /// All samples from this time on get the same answers.
    pub changed_at: Timestamp,
}

impl Edition {
    fn note(&mut self, time: Timestamp) {
        (self.changes, self.changed_at) = (self.changes + 1, self.changed_at.max(time));
    }
}

#[derive(Debug, Default)]
struct ForkGroup {
    edition: Edition,
    processes: BTreeSet<ProcessId>,
    /// The processes that have announced code.
    writers: BTreeSet<ProcessId>,
    /// Code from a shared jitdump, by the inner pid of a writer that has not been met.
    strangers: HashMap<Pid, JitCode>,
}

#[derive(Debug)]
pub(crate) struct Index {
    limits: Limits,
    spaces: HashMap<ProcessId, AddressSpace>,
    fork_groups: HashMap<ForkGroupId, ForkGroup>,
    excesses: Vec<Excess>,
}

impl Index {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            spaces: HashMap::default(),
            fork_groups: HashMap::default(),
            excesses: Vec::new(),
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits
    }

    pub(crate) fn start(&mut self, birth: &Birth) {
        let inner_pid = birth.inner_pid;
        let fork_group = self.fork_groups.entry(birth.fork_group).or_default();
        fork_group.processes.insert(birth.id);
        let earlier_code = if birth.traced {
            None
        } else {
            fork_group.strangers.remove(&inner_pid)
        };
        fork_group
            .writers
            .extend(earlier_code.as_ref().map(|_| birth.id));
        let mut space = AddressSpace {
            fork_group: birth.fork_group,
            inner_pid,
            mappings: mappings::Mappings::default(),
            code: earlier_code.unwrap_or_default(),
            inheritance: None,
            children: Vec::new(),
            missed: Vec::new(),
            is_over_limit: false,
            is_released: false,
        };
        if let Some(id) = birth.parent
            && let Some(parent) = self.spaces.get_mut(&id)
        {
            parent.children.push(birth.id);
            space.inheritance = Some(Inheritance {
                parent: id,
                at: birth.began,
                traced: birth.traced,
            });
            if birth.traced {
                space.mappings = parent.mappings.inherit();
            }
        }
        self.spaces.insert(birth.id, space);
    }

    pub(crate) fn edition(&self, process: ProcessId) -> Edition {
        let space = self.spaces.get(&process);
        let fork_group = space.and_then(|it| self.fork_groups.get(&it.fork_group));
        fork_group.map(|it| it.edition).unwrap_or_default()
    }

    fn note_change(&mut self, process: ProcessId, time: Timestamp) {
        self.note_change_by(Writer::Process(process), time);
    }

    fn note_change_by(&mut self, writer: Writer, time: Timestamp) {
        let id = match writer {
            Writer::Process(id) => self.spaces.get(&id).map(|space| space.fork_group),
            Writer::Relative(fork_group, _) => Some(fork_group),
        };
        if let Some(fork_group) = id.and_then(|id| self.fork_groups.get_mut(&id)) {
            fork_group.edition.note(time);
        }
    }

    pub(crate) fn map(&mut self, process: ProcessId, time: Timestamp, mapping: &Mapping) {
        self.note_change(process, time);
        if let Some(space) = self.spaces.get_mut(&process) {
            space.mappings.map(time, mapping);
        }
    }

    /// Says what a mapping from `time` has turned out to be, and returns the processes that have it:
    /// this one, and those forked from it since.
    pub(crate) fn settle(
        &mut self,
        process: ProcessId,
        time: Timestamp,
        mapping: &Mapping,
    ) -> Vec<ProcessId> {
        self.note_change(process, time);
        let heirs = self.heirs(process, time);
        for id in &heirs {
            self.spaces
                .entry(*id)
                .and_modify(|space| space.mappings.settle(time, mapping));
        }
        heirs
    }

    /// The process, and then those that were seen to be forked from it since `time`, eldest first.
    fn heirs(&self, process: ProcessId, time: Timestamp) -> Vec<ProcessId> {
        let (mut heirs, mut next) = (vec![process], 0);
        while let Some(space) = heirs.get(next).and_then(|id| self.spaces.get(id)) {
            let inherits = |child: &&ProcessId| {
                let inheritance = self.spaces.get(child).and_then(|child| child.inheritance);
                inheritance.is_some_and(|it| it.traced && it.at >= time)
            };
            heirs.extend(space.children.iter().filter(inherits));
            next += 1;
        }
        heirs
    }

    /// Passes a process's first scan on to those forked from it before that, which may have ended
    /// too soon to be scanned themselves. It returns them.
    pub(crate) fn hand_down(&mut self, process: ProcessId) -> Vec<ProcessId> {
        let heirs = self.heirs(process, Timestamp::ORIGIN).split_off(1);
        for id in &heirs {
            if let Some(Inheritance { parent, at, .. }) =
                self.spaces.get(id).and_then(|it| it.inheritance)
                && let [Some(child), Some(parent)] = self.spaces.get_disjoint_mut([id, &parent])
            {
                child.mappings.inherit_undated(&parent.mappings, at);
            }
        }
        heirs
    }

    /// All events up to the scan's time must have been applied.
    pub(crate) fn merge(&mut self, process: ProcessId, scan: &Scan) {
        self.note_change(process, scan.read_at);
        if let Some(space) = self.spaces.get_mut(&process) {
            space.mappings.merge(scan);
        }
    }

    pub(crate) fn miss(&mut self, process: ProcessId, window: Window) {
        self.note_change(process, window.latest);
        if let Some(space) = self.spaces.get_mut(&process) {
            space.miss(window);
        }
    }

    /// Applies one writer's changes, and tells `changed` of each range and when it changed.
    pub(crate) fn apply(
        &mut self,
        writer: Writer,
        changes: impl Iterator<Item = Change>,
        mut changed: impl FnMut(Range<Address>, Window),
    ) {
        let limit = self.limits.symbols_per_process;
        let process = self.process_of(writer);
        let (code, was_over_limit) = match (
            process.and_then(|id| Some((id, self.spaces.get_mut(&id)?))),
            writer,
        ) {
            (Some((id, space)), _) => {
                self.fork_groups
                    .entry(space.fork_group)
                    .or_default()
                    .writers
                    .insert(id);
                (&mut space.code, space.is_over_limit)
            }
            (None, Writer::Relative(fork_group, pid)) => {
                let Some(fork_group) = self.fork_groups.get_mut(&fork_group) else {
                    return;
                };
                (fork_group.strangers.entry(pid).or_default(), false)
            }
            (None, Writer::Process(_)) => return,
        };
        let (mut is_over_limit, mut latest) = (was_over_limit, Timestamp::ORIGIN);
        let mut changed = |range, when: Window| {
            latest = latest.max(when.latest);
            changed(range, when);
        };
        for change in changes {
            match change {
                Change::Restate(line) if code.layer(line.format).holds(&line) => {}
                Change::Load(load) | Change::Restate(load) => {
                    changed(load.range(), load.born);
                    is_over_limit |= code.len() >= limit;
                    let layer = code.layer(load.format);
                    if is_over_limit {
                        layer.displace(load)
                    } else {
                        layer.load(&load)
                    }
                }
                Change::Move { from, to, when } => {
                    let moved = code.dump.relocate(from, to, when);
                    moved.into_iter().flatten().for_each(|it| changed(it, when));
                }
                Change::Lines {
                    address,
                    when,
                    span,
                } => {
                    let range = code.dump.add_lines(address, when, span);
                    range.into_iter().for_each(|it| changed(it, when));
                }
            }
        }
        self.note_change_by(writer, latest);
        if let Some(id) = process.filter(|_| is_over_limit && !was_over_limit) {
            self.spaces
                .entry(id)
                .and_modify(|space| space.is_over_limit = true);
            self.excesses.push(Excess::Symbols(id));
        }
    }

    fn process_of(&self, writer: Writer) -> Option<ProcessId> {
        match writer {
            Writer::Process(id) => Some(id),
            Writer::Relative(fork_group, pid) => {
                let mut processes = self.fork_groups.get(&fork_group)?.processes.iter().copied();
                processes.find(|id| {
                    self.spaces
                        .get(id)
                        .is_some_and(|space| space.inner_pid == pid)
                })
            }
        }
    }

    /// The processes whose frames a writer's code can name.
    pub(crate) fn audience(&self, writer: Writer) -> Vec<ProcessId> {
        let mut audience: Vec<_> = self.process_of(writer).into_iter().collect();
        let mut next = 0;
        while let Some(space) = audience.get(next).and_then(|id| self.spaces.get(id)) {
            audience.extend(&space.children);
            next += 1;
        }
        let own = audience.first().and_then(|id| self.spaces.get(id));
        let fork_group = match (writer, own) {
            (Writer::Relative(fork_group, _), _) => Some(fork_group),
            (_, own) => own
                .filter(|own| own.mappings.has_shared)
                .map(|own| own.fork_group),
        };
        fork_group
            .and_then(|fork_group| self.fork_groups.get(&fork_group))
            .map_or(audience, |fork_group| {
                fork_group.processes.iter().copied().collect()
            })
    }

    /// Whether the process or a relative has announced anything.
    pub(crate) fn has_code(&self, process: ProcessId) -> bool {
        let fork_group = self
            .spaces
            .get(&process)
            .and_then(|space| self.fork_groups.get(&space.fork_group));
        fork_group.is_some_and(|fork_group| !fork_group.writers.is_empty())
    }

    /// Drops the history that nothing can need. For each process, `horizon` gives the times from
    /// which samples have yet to be named, and from which frames may still be corrected.
    pub(crate) fn prune(&mut self, horizon: impl Fn(ProcessId) -> (Timestamp, Timestamp)) {
        for fork_group in self.fork_groups.values_mut() {
            let horizons = fork_group.processes.iter().map(|&id| horizon(id));
            let earlier =
                |a: (Timestamp, Timestamp), b: (Timestamp, Timestamp)| (a.0.min(b.0), a.1.min(b.1));
            let (unnamed_from, open_from) =
                horizons.fold((Timestamp::NEVER, Timestamp::NEVER), earlier);
            let prune = |code: &mut JitCode, forks: &[Timestamp]| {
                let needs = Needs {
                    unnamed_from,
                    open_from,
                    forks,
                };
                code.dump.prune(&needs);
                code.map.prune(&needs);
            };
            fork_group
                .strangers
                .values_mut()
                .for_each(|code| prune(code, &[]));
            for id in &fork_group.processes {
                let children = self
                    .spaces
                    .get(id)
                    .into_iter()
                    .flat_map(|space| &space.children);
                let mut forks: Vec<_> = children
                    .filter_map(|child| Some(self.spaces.get(child)?.inheritance?.at))
                    .collect();
                forks.sort_unstable();
                if let Some(space) = self.spaces.get_mut(id) {
                    prune(&mut space.code, &forks);
                    space.mappings.prune(unnamed_from.min(open_from));
                }
            }
        }
    }

    /// Frees a process that has gone, or as much of it as its relatives do not need.
    pub(crate) fn release(&mut self, process: ProcessId) {
        let Some(space) = self.spaces.get_mut(&process) else {
            return;
        };
        space.is_released = true;
        let fork_group = space.fork_group;
        let mut next = Some(process);
        while let Some(id) = next {
            next = self.remove_if_unneeded(id);
        }
        let is_gone = |id| self.spaces.get(id).is_none_or(|space| space.is_released);
        if self
            .fork_groups
            .get(&fork_group)
            .is_some_and(|fork_group| fork_group.processes.iter().all(is_gone))
        {
            for id in self
                .fork_groups
                .remove(&fork_group)
                .unwrap_or_default()
                .processes
            {
                self.spaces.remove(&id);
            }
        }
    }

    /// Returns the parent of a space that it removes, which may now be unneeded too.
    fn remove_if_unneeded(&mut self, id: ProcessId) -> Option<ProcessId> {
        let space = self.spaces.get(&id)?;
        let has_code = space.code.len() > 0 || !space.missed.is_empty();
        if !space.is_released || has_code && (!space.children.is_empty() || space.has_shared_code())
        {
            return None;
        }
        let space = self.spaces.remove(&id)?;
        if let Some(fork_group) = self.fork_groups.get_mut(&space.fork_group) {
            fork_group.processes.remove(&id);
            fork_group.writers.remove(&id);
        }
        for child in &space.children {
            self.spaces
                .entry(*child)
                .and_modify(|child| child.inheritance = space.inheritance);
        }
        let parent = space.inheritance?.parent;
        let siblings = &mut self.spaces.get_mut(&parent)?.children;
        siblings.retain(|&sibling| sibling != id);
        siblings.extend(space.children);
        Some(parent)
    }
}
