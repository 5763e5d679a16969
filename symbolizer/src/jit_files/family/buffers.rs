//! Connects the members' stdio buffers with the sampler.

use super::Family;
use crate::jit_files::shared::Outbox;
use crate::profile::JitFormat;
use crate::units::{ProcessId, Timestamp};

fn slot(format: JitFormat) -> usize {
    usize::from(format == JitFormat::PerfMap)
}

impl Family {
    /// Keeps the sampler pointed at a member's buffers.
    pub(super) fn watch(&mut self, id: ProcessId, out: &Outbox<'_>) {
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        let mut wanted = [0; 2];
        for (tail, _) in member
            .files
            .iter()
            .filter_map(|file| self.tails.get(file))
            .filter(|(tail, _)| tail.writer == id)
        {
            if let Some(address) = tail.pending.write_pointer_address() {
                wanted[slot(tail.summary.format)] = address;
            }
        }
        if std::mem::replace(&mut member.watched, wanted) != wanted {
            (out.shared.settings.watch_pointers)(member.handle().task().pid, wanted);
        }
    }

    pub(super) fn observe(&mut self, id: ProcessId, time: Timestamp, pointers: [u64; 2]) {
        let Some(member) = self.members.get(&id) else {
            return;
        };
        for file in &member.files {
            if let Some((tail, _)) = self.tails.get_mut(file)
                && let slot = slot(tail.summary.format)
                && pointers[slot] != 0
                && tail.writer == id
                && tail.pending.write_pointer_address() == Some(member.watched[slot])
            {
                tail.observe(member.handle(), time, pointers[slot]);
            }
        }
    }
}
