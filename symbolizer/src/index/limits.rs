//! How much announced code is kept, and whose goes when there is too much.

use foldhash::HashMap;

use super::Index;
use super::address_space::JitCode;
use crate::units::{Pid, ProcessId, Timestamp, Window};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub symbols_per_process: usize,
    pub total_bytes: usize,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self {
        symbols_per_process: 10_000_000,
        total_bytes: 4096 << 20,
    };
}

/// A limit that a process has just passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Excess {
    /// Its further code goes unnamed.
    Symbols(ProcessId),
    /// It had the most code when the total was passed, and all of that was dropped.
    Memory(ProcessId),
}

/// About how many bytes announced code takes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MemoryUsage {
    pub total: usize,
    /// That of whoever has the most.
    pub most: usize,
}

impl std::iter::Sum for MemoryUsage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            total: sum.total + part.total,
            most: sum.most.max(part.most),
        })
    }
}

fn bytes_of(strangers: &HashMap<Pid, JitCode>) -> usize {
    strangers.values().map(JitCode::bytes).sum()
}

impl Index {
    pub(crate) fn usage(&self) -> MemoryUsage {
        let strangers = self.fork_groups.values().map(|it| bytes_of(&it.strangers));
        let owners = self.spaces.values().map(|space| space.code.bytes());
        let usages = owners
            .chain(strangers)
            .map(|most| MemoryUsage { total: most, most });
        usages.sum()
    }

    /// Brings the total under its limit, at the cost of whoever has the most, and returns the limits
    /// passed since the last call. `exchange` takes this index's usage, and gives that of the run's others.
    pub(crate) fn enforce_limits(
        &mut self,
        exchange: impl Fn(MemoryUsage) -> MemoryUsage,
    ) -> Vec<Excess> {
        loop {
            let own = self.usage();
            let others = exchange(own);
            let is_over = own.total + others.total > self.limits.total_bytes;
            if !is_over || own.most < others.most || !self.drop_code_of_size(own.most) {
                return std::mem::take(&mut self.excesses);
            }
        }
    }

    /// Says whether that has freed anything.
    fn drop_code_of_size(&mut self, bytes: usize) -> bool {
        let before = self.usage().total;
        let mut groups = self.fork_groups.values_mut();
        if let Some((&id, space)) = self
            .spaces
            .iter_mut()
            .find(|(_, it)| it.code.bytes() == bytes)
        {
            // What it had inherited may since have been replaced by what is dropped here.
            space.miss(Window::between(Timestamp::ORIGIN, Timestamp::NEVER));
            (space.code, space.is_over_limit) = (JitCode::default(), true);
            self.excesses.push(Excess::Memory(id));
            self.note_change(id, Timestamp::NEVER);
        } else if let Some(group) = groups.find(|it| bytes_of(&it.strangers) == bytes) {
            group.strangers.clear();
            group.edition.note(Timestamp::ORIGIN);
        }
        self.usage().total < before
    }
}
