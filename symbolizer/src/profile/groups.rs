//! Whose samples are added up together: one row of a table, or one root of a flame graph.

use foldhash::HashMap;

use super::{Profile, ThreadId};
use crate::units::{Pid, ProcessId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum GroupBy {
    #[default]
    Process,
    /// The processes that have one name.
    Program,
    Container,
    Thread,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Group<'a> {
    Process(ProcessId),
    Program(&'a str),
    Container(Option<&'a str>),
    /// Under all its names.
    Thread(ProcessId, Pid),
    All,
}

impl Group<'_> {
    /// Its process, if it cannot have several.
    pub(crate) fn process(self) -> Option<ProcessId> {
        match self {
            Self::Process(id) | Self::Thread(id, _) => Some(id),
            Self::Program(_) | Self::Container(_) | Self::All => None,
        }
    }
}

/// A group within one selection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupId(u32);

impl GroupId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy)]
pub(crate) struct GroupRow<'a> {
    pub group: Group<'a>,
    /// Its busiest thread.
    pub thread: ThreadId,
    pub weight: u64,
}

pub(super) struct Groups<'a> {
    /// By id.
    pub rows: Vec<GroupRow<'a>>,
    /// By thread id. That of a thread with no samples means nothing.
    pub of_thread: Vec<GroupId>,
}

impl<'a> Groups<'a> {
    /// `threads` come busiest first, with their weights.
    pub(super) fn new(
        profile: &'a Profile,
        by: GroupBy,
        threads: impl Iterator<Item = (ThreadId, u64)>,
    ) -> Self {
        let (mut rows, mut ids) = (Vec::new(), HashMap::default());
        let mut of_thread = vec![GroupId::default(); profile.store().threads.ids().len()];
        for (id, weight) in threads {
            let thread = profile.thread(id);
            let process = profile.process(thread.process);
            let group = match by {
                GroupBy::Process => Group::Process(process.id),
                GroupBy::Program => Group::Program(&process.comm),
                GroupBy::Container => Group::Container(process.container()),
                GroupBy::Thread => Group::Thread(process.id, thread.tid),
                GroupBy::None => Group::All,
            };
            let found = *ids.entry(group).or_insert_with(|| {
                rows.push(GroupRow {
                    group,
                    thread: id,
                    weight: 0,
                });
                GroupId(rows.len() as u32 - 1)
            });
            rows[found.index()].weight += weight;
            of_thread[id.index()] = found;
        }
        Self { rows, of_thread }
    }
}
