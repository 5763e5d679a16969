//! Answers what an address held at a time, from mappings, announced code and relatives.

use std::rc::Rc;

use super::Index;
use super::address_space::AddressSpace;
use super::layer::Found;
use super::mappings::MappingEntry;
use super::store::{CodeId, CodeRef};
use super::uses::Uses;
use crate::units::{Address, ProcessId, Timestamp, Window};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Resolution<'a> {
    Jit(CodeRef<'a>),
    /// This parent has the code, but whether it had it at the fork is not known.
    PerhapsInherited(CodeRef<'a>, ProcessId),
    Native(&'a Rc<MappingEntry>),
    /// Executable memory that nothing names.
    Unannounced,
    Unmapped,
    Uncertain,
    OverLimit,
}

/// Tells a [`Resolution`] from every other, however the index changes.
#[derive(Clone, Debug)]
pub(crate) enum Identity {
    Jit(CodeId),
    PerhapsInherited(CodeId),
    Native(Rc<MappingEntry>),
    Unannounced,
    Unmapped,
    Uncertain,
    OverLimit,
}

impl Resolution<'_> {
    pub(crate) fn identity(self) -> Identity {
        match self {
            Self::Jit(entry) => Identity::Jit(entry.id()),
            Self::PerhapsInherited(entry, _) => Identity::PerhapsInherited(entry.id()),
            Self::Native(entry) => Identity::Native(Rc::clone(entry)),
            Self::Unannounced => Identity::Unannounced,
            Self::Unmapped => Identity::Unmapped,
            Self::Uncertain => Identity::Uncertain,
            Self::OverLimit => Identity::OverLimit,
        }
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Jit(one), Self::Jit(other))
            | (Self::PerhapsInherited(one), Self::PerhapsInherited(other)) => one == other,
            (Self::Native(one), Self::Native(other)) => Rc::ptr_eq(one, other),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// Of two answers for the same memory, the one that speaks of the later code.
fn newer<'a>(one: Found<'a>, other: Found<'a>) -> Found<'a> {
    match (one, other) {
        (Found::Uncertain, _) | (_, Found::Uncertain) => Found::Uncertain,
        (Found::Held(one), Found::Held(other)) => {
            Found::Held(if other.born().latest > one.born().latest {
                other
            } else {
                one
            })
        }
        (Found::Upcoming(one), Found::Upcoming(other)) => {
            Found::Upcoming(if other.born().latest < one.born().latest {
                other
            } else {
                one
            })
        }
        (held @ Found::Held(_), _) | (_, held @ Found::Held(_)) => held,
        (Found::Nothing, found) | (found, Found::Nothing) => found,
    }
}

impl Index {
    pub(crate) fn resolve(
        &self,
        process: ProcessId,
        address: Address,
        time: Timestamp,
        uses: &mut Uses,
    ) -> Resolution<'_> {
        let Some(space) = self.spaces.get(&process) else {
            return Resolution::Unmapped;
        };
        let Ok(mapping) = space.mappings.at(address, time) else {
            return Resolution::Uncertain;
        };
        let native = mapping.filter(|entry| entry.mapping.is_native());
        let (found, unsure_parent) = match mapping.filter(|entry| entry.mapping.region.shared) {
            Some(shared) => (self.find_shared(space, shared, address, time, uses), None),
            None => self.find_private(space, address, time, uses),
        };
        let entry = match (found, native) {
            (Found::Held(entry), _)
                if mapping.is_none_or(|mapping| mapping.can_hold(entry.born())) =>
            {
                entry
            }
            (_, Some(native)) => return Resolution::Native(native),
            (Found::Upcoming(entry), _) if stays_mapped(space, address, time, entry.born()) => {
                entry
            }
            (Found::Uncertain, _) => return Resolution::Uncertain,
            _ if space.is_over_limit => return Resolution::OverLimit,
            _ if mapping.is_none() => return Resolution::Unmapped,
            _ => return Resolution::Unannounced,
        };
        match unsure_parent {
            Some(parent) => Resolution::PerhapsInherited(entry, parent),
            None => Resolution::Jit(entry),
        }
    }

    /// The binary that was mapped at `address`, whatever has been announced there.
    pub(crate) fn binary_at(
        &self,
        process: ProcessId,
        address: Address,
        time: Timestamp,
    ) -> Option<Resolution<'_>> {
        let mapping = self.spaces.get(&process)?.mappings.at(address, time).ok()?;
        mapping
            .filter(|entry| entry.mapping.is_native())
            .map(Resolution::Native)
    }

    /// Whether an executable mapping held `address`. A map may name data too, as V8's names bytecode.
    pub(crate) fn is_executable(
        &self,
        process: ProcessId,
        address: Address,
        time: Timestamp,
    ) -> bool {
        let space = self.spaces.get(&process);
        space.is_some_and(|space| !matches!(space.mappings.at(address, time), Ok(None)))
    }

    /// The process's own code, or else what it inherited, with the parent if that is in doubt.
    fn find_private<'a>(
        &'a self,
        space: &'a AddressSpace,
        address: Address,
        time: Timestamp,
        uses: &mut Uses,
    ) -> (Found<'a>, Option<ProcessId>) {
        let own = space.find(address, time, uses);
        if matches!(own, Found::Held(_) | Found::Uncertain)
            || space.code.changes(address).any(|born| born.latest <= time)
        {
            return (own, None);
        }
        let (mut heir, mut is_untraced) = (space, false);
        while let Some(inheritance) = heir.inheritance
            && let Some(parent) = self.spaces.get(&inheritance.parent)
        {
            is_untraced |= !inheritance.traced;
            let entry = match parent.find(address, inheritance.at, uses) {
                Found::Held(entry) => entry,
                Found::Upcoming(entry) if entry.born().may_precede(inheritance.at) => entry,
                Found::Uncertain => return (Found::Uncertain, None),
                _ => {
                    heir = parent;
                    continue;
                }
            };
            let is_contested = matches!(&own, Found::Upcoming(own) if own.born().may_precede(time) && own.name() != entry.name());
            let is_unsure = is_untraced && entry.born() == Window::UNDATED;
            // The child may have forked before the parent reused the address.
            if is_contested
                || is_unsure && entry.is_reuse()
                || space.may_have_replaced(entry.born(), time)
            {
                return (Found::Uncertain, None);
            }
            return (Found::Held(entry), is_unsure.then_some(inheritance.parent));
        }
        (own, None)
    }

    /// The latest code that any process of the fork group has put in this shared memory.
    fn find_shared(
        &self,
        space: &AddressSpace,
        shared: &MappingEntry,
        address: Address,
        time: Timestamp,
        uses: &mut Uses,
    ) -> Found<'_> {
        let Some(fork_group) = self.fork_groups.get(&space.fork_group) else {
            return Found::Nothing;
        };
        let sharers = fork_group
            .writers
            .iter()
            .filter_map(|id| self.spaces.get(id))
            .filter(|relative| {
                let theirs = relative.mappings.at(address, time).ok().flatten();
                theirs.is_none_or(|theirs| theirs.mapping.has_same_backing(&shared.mapping))
            });
        let theirs = sharers.fold(Found::Nothing, |found, relative| {
            newer(found, relative.find(address, time, uses))
        });
        let strangers = fork_group.strangers.values();
        strangers
            .map(|code| code.find(address, time, uses))
            .fold(theirs, newer)
    }

    /// Takes what look-ups for `process` have relied on. It must come before the index next changes.
    pub(crate) fn keep(&mut self, process: ProcessId, uses: &mut Uses) {
        // Nearly all of it is the process's own code, or what it has inherited.
        let (mut next, mut fork_group) = (Some(process), None);
        while let Some(space) = next
            .filter(|_| !uses.is_empty())
            .and_then(|id| self.spaces.get_mut(&id))
        {
            space.code.keep(uses);
            (next, fork_group) = (
                space.inheritance.map(|it| it.parent),
                Some(space.fork_group),
            );
        }
        let fork_group = fork_group.filter(|_| !uses.is_empty());
        if let Some(fork_group) = fork_group.and_then(|id| self.fork_groups.get_mut(&id)) {
            fork_group
                .strangers
                .values_mut()
                .for_each(|code| code.keep(uses));
            for id in &fork_group.writers {
                self.spaces
                    .entry(*id)
                    .and_modify(|space| space.code.keep(uses));
            }
        }
    }

    /// Every time at which the answer for `address` may change, in order.
    pub(crate) fn change_times(&self, process: ProcessId, address: Address) -> Vec<Timestamp> {
        let Some(space) = self.spaces.get(&process) else {
            return Vec::new();
        };
        let mut windows: Vec<_> = space
            .mappings
            .changes(address)
            .chain(space.missed.iter().copied())
            .collect();
        if let Some(fork_group) = self.fork_groups.get(&space.fork_group) {
            let writers = fork_group
                .writers
                .iter()
                .filter(|&&id| id == process || space.mappings.has_shared);
            for writer in writers.filter_map(|id| self.spaces.get(id)) {
                windows.extend(
                    writer
                        .code
                        .changes(address)
                        .chain(writer.missed.iter().copied()),
                );
            }
            windows.extend(
                fork_group
                    .strangers
                    .values()
                    .flat_map(|code| code.changes(address)),
            );
        }
        let edges = |window: Window| {
            [
                Timestamp(window.earliest.0.saturating_add(1)).min(window.latest),
                window.latest,
            ]
        };
        let mut times: Vec<_> = windows.into_iter().flat_map(edges).collect();
        times.sort_unstable();
        times.dedup();
        times
    }
}

/// Whether the memory that `address` had at `time` is still there when code is announced in it.
fn stays_mapped(
    space: &AddressSpace,
    address: Address,
    time: Timestamp,
    announced: Window,
) -> bool {
    let then = space.mappings.at(address, announced.latest);
    then.is_ok_and(|then| then.is_none_or(|then| then.ends_code_before <= time))
}
