//! Connects the processes' stdio buffers with the sampler.

use super::ForkGroup;
use crate::jit_files::shared::Outbox;
use crate::profile::JitFormat;
use crate::units::{ProcessId, Timestamp};

fn slot(format: JitFormat) -> usize {
    usize::from(format == JitFormat::PerfMap)
}

impl ForkGroup {
    /// Keeps the sampler pointed at a process's buffers.
    pub(super) fn watch(&mut self, id: ProcessId, out: &Outbox<'_>) {
        let Some(watched) = self.processes.get_mut(&id) else {
            return;
        };
        let mut wanted = [0; 2];
        for (tail, _) in watched
            .files
            .iter()
            .filter_map(|file| self.tails.get(file))
            .filter(|(tail, _)| tail.writer == id)
        {
            if let Some(address) = tail.pending.write_pointer_address() {
                wanted[slot(tail.summary.format)] = address;
            }
        }
        if std::mem::replace(&mut watched.watched_pointers, wanted) != wanted {
            (out.shared.settings.watch_pointers)(watched.handle().task().pid, wanted);
        }
    }

    pub(super) fn observe(&mut self, id: ProcessId, time: Timestamp, pointers: [u64; 2]) {
        let Some(watched) = self.processes.get(&id) else {
            return;
        };
        for file in &watched.files {
            if let Some((tail, _)) = self.tails.get_mut(file)
                && let slot = slot(tail.summary.format)
                && pointers[slot] != 0
                && tail.writer == id
                && tail.pending.write_pointer_address() == Some(watched.watched_pointers[slot])
            {
                tail.observe(watched.handle(), time, pointers[slot]);
            }
        }
    }
}
