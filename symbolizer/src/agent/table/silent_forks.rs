//! Finds the forked children that do nothing of note before they exec or exit, as nearly all do.

use foldhash::{HashMap, HashSet};

use crate::event::{Event, EventKind};
use crate::units::Pid;

/// The positions of their forks among `events`.
pub(super) fn find(events: &[Event]) -> HashSet<usize> {
    // Going back in time: whether the process that has each pid is silent from here on.
    let (mut is_silent, mut forks) = (HashMap::<Pid, bool>::default(), HashSet::default());
    for (position, event) in events.iter().enumerate().rev() {
        match &event.kind {
            EventKind::ExecBegun { pid, .. } => _ = is_silent.insert(*pid, true),
            // Samples may follow an exit.
            EventKind::Exit(task) => _ = is_silent.entry(task.pid).or_insert(true),
            EventKind::Fork { parent, child } => match is_silent.remove(&child.pid) {
                Some(true) => _ = forks.insert(position),
                _ => _ = is_silent.insert(parent.pid, false),
            },
            EventKind::Sample(task, _)
            | EventKind::Found(task)
            | EventKind::ExecDone { task, .. }
            | EventKind::Marker(task, _)
            | EventKind::Write(task, ..)
            | EventKind::FileCreated(task) => _ = is_silent.insert(task.pid, false),
            EventKind::Renamed { .. }
            | EventKind::Mapped { .. }
            | EventKind::KernelCode(_)
            | EventKind::Throttled(..) => {}
        }
    }
    forks
}
