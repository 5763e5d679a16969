//! Which samples a view counts.

use std::ops::RangeInclusive;

use super::{Event, Events, GroupBy, Process, Run, Thread, Wait};
use crate::units::{Pid, ProcessId, Timestamp};

/// The default passes all of the main event, and an empty list sets no condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Filter {
    pub pids: Vec<Pid>,
    pub tids: Vec<Pid>,
    /// Parts of threads' names.
    pub thread_names: Vec<String>,
    /// One process exactly, even if its pid was reused.
    pub process: Option<ProcessId>,
    /// Folded samples pass only if all those of their stack do.
    pub time: Option<RangeInclusive<Timestamp>>,
    pub events: Events,
    pub hides_idle: bool,
    /// `None` leaves it to each view.
    pub group_by: Option<GroupBy>,
}

impl Filter {
    /// The one that passes every sample of every event.
    pub(crate) fn everything() -> Self {
        Self {
            events: Events::All,
            ..Self::default()
        }
    }

    /// Whether it passes only some of the threads.
    pub(crate) fn picks_threads(&self) -> bool {
        let lists = self.pids.len() + self.tids.len() + self.thread_names.len();
        lists > 0 || self.process.is_some()
    }

    /// Whether it leaves out any of its events' samples.
    pub(crate) fn narrows(&self) -> bool {
        self.picks_threads() || self.time.is_some() || self.hides_idle
    }

    pub(super) fn admits(&self, process: &Process) -> bool {
        (self.pids.is_empty() || self.pids.contains(&process.pid))
            && self.process.is_none_or(|id| id == process.id)
    }

    pub(super) fn admits_thread(&self, thread: &Thread) -> bool {
        let is_named = |part: &String| thread.name.contains(part);
        (self.tids.is_empty() || self.tids.contains(&thread.tid))
            && (self.thread_names.is_empty() || self.thread_names.iter().any(is_named))
    }

    pub(super) fn admits_event(&self, event: Event, run: &Run) -> bool {
        self.events.admits(event, run) && !(self.hides_idle && event == Event::Wait(Wait::Idle))
    }

    pub(super) fn times(&self) -> RangeInclusive<Timestamp> {
        self.time
            .clone()
            .unwrap_or(Timestamp::ORIGIN..=Timestamp::NEVER)
    }
}
