//! The process table: tells which process each event belongs to, and passes it on as updates for the
//! symbolizers and jobs for the file workers.
//!
//! Most new processes end without a sample. So one whose exec is routine starts out **dormant**: its orders are
//! withheld, and are dropped with it unless something wakes it.

mod events;
mod orders;
mod routes;
mod silent_forks;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

pub(super) use self::orders::Orders;
use self::routes::Routes;
use crate::event::Task;
use crate::host::{ProcessHandle, clock};
use crate::index::Birth;
use crate::jit_files::{Job, Progress};
use crate::profile::Losses;
use crate::symbolize::{LiveProcess, Update};
use crate::units::{Address, ForkGroupId, Pid, ProcessId, Timestamp, Window};

/// A process is still sampled while the kernel takes it apart, after its exit event.
const TEARDOWN: Duration = Duration::from_millis(200);
/// How many generations of running parents are looked at for inherited code.
const MAX_ANCESTORS: u32 = 8;
/// A file that is opened long after it was mapped may have changed meanwhile.
const MAX_DORMANCY: Duration = Duration::from_secs(10);

/// How a process has come to be known.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    /// It was running already, or its birth was lost.
    Found,
    Traced,
    Dormant,
}

struct TrackedProcess {
    birth: Birth,
    live: LiveProcess,
    /// Where it has had files' code. Other memory that takes such a place may be that code, moved.
    texts: Vec<Range<Address>>,
    /// Its `exec_count` is unknown until a kernel program's event gives it.
    task: Task,
    progress: Arc<Progress>,
    /// False for a parent outside the target, of which only the code matters.
    is_profiled: bool,
    awaits_program: bool,
    parent: Option<Pid>,
    /// The root and the cgroups that its handle knows of, as the kernel's hash of them.
    place: Option<u64>,
    last_sample: Option<Timestamp>,
    write_pointers: [u64; 2],
    /// When it exited, or was last sampled after that.
    ended: Option<Timestamp>,
    /// When it was found to be gone with no exit event.
    missing_since: Option<Timestamp>,
    /// Its orders, while it is dormant.
    withheld: Option<Orders>,
}

impl TrackedProcess {
    /// Whether `task` runs a later program than this one.
    fn is_before_exec(&self, task: Task) -> bool {
        let counts = self.task.exec_count.zip(task.exec_count);
        counts.is_some_and(|(old, new)| new > old)
    }
}

#[derive(Default)]
pub(super) struct Table {
    entries: HashMap<Pid, TrackedProcess>,
    /// Processes of the target whose side-band records may come before any other event of theirs.
    expected: HashMap<Pid, Task>,
    /// The number of living processes that are awake.
    fork_groups: HashMap<ForkGroupId, usize>,
    routes: Routes,
    next_id: u64,
    lost: Losses,
    /// When the batch at hand lost events, if it did.
    loss: Option<Window>,
    until: Timestamp,
    /// Whether the hooks leave markers to the side band.
    pub lacks_marker_events: bool,
    /// For how long the kernel has held back samples, on CPUs where a profiled process was running.
    pub throttled: Duration,
    pub markers_seen: u64,
    pub writes_seen: u64,
    pub orders: Orders,
}

impl Table {
    /// A command has been started, whose exec may show in the side band before any other event of its own.
    pub(super) fn note_launched(&mut self, task: Task) {
        self.expected.insert(task.pid, task);
    }

    /// Takes on a running process without waiting for an event from it.
    pub(super) fn adopt(&mut self, task: Task) -> Arc<Progress> {
        let entry = self.resolve(task, Timestamp::ORIGIN);
        entry.last_sample = Some(Timestamp(1));
        Arc::clone(&entry.progress)
    }

    pub(super) fn has_living_target(&self) -> bool {
        self.entries
            .values()
            .any(|entry| entry.is_profiled && entry.ended.is_none())
    }

    fn living(&mut self, pid: Pid) -> Option<&mut TrackedProcess> {
        self.entries
            .get_mut(&pid)
            .filter(|entry| entry.ended.is_none())
    }

    /// Where the orders about a process go, and its ids.
    fn orders_of(&mut self, pid: Pid) -> Option<(&mut Orders, ProcessId, ForkGroupId)> {
        let entry = self.entries.get_mut(&pid)?;
        let orders = entry.withheld.as_mut().unwrap_or(&mut self.orders);
        Some((orders, entry.birth.id, entry.birth.fork_group))
    }

    fn wake(&mut self, pid: Pid) -> Option<()> {
        let entry = self.entries.get_mut(&pid)?;
        let (mut withheld, fork_group) = (entry.withheld.take()?, entry.birth.fork_group);
        self.orders.updates.append(&mut withheld.updates);
        self.orders.jobs.append(&mut withheld.jobs);
        match entry.ended {
            Some(_) => self.orders.retired.push(fork_group),
            None => *self.fork_groups.entry(fork_group).or_default() += 1,
        }
        Some(())
    }

    /// The entry for the process that an event came from, awake.
    fn resolve(&mut self, task: Task, time: Timestamp) -> &mut TrackedProcess {
        self.recognise(task, time);
        self.wake(task.pid);
        self.entry(task.pid)
    }

    fn entry(&mut self, pid: Pid) -> &mut TrackedProcess {
        let entry = self.entries.get_mut(&pid);
        entry.expect("it was there, or has just been added")
    }

    /// The same, dormant or not. If it is new, or its fork or exec was lost, it is taken on as one that
    /// was found running.
    fn recognise(&mut self, task: Task, time: Timestamp) -> &mut TrackedProcess {
        match self.known(task).map(|entry| entry.is_before_exec(task)) {
            None => _ = self.find_running(task, MAX_ANCESTORS),
            Some(true) => self.begin_lost_exec(task, self.until.min(time)),
            Some(false) => {}
        }
        let entry = self.entry(task.pid);
        entry.is_profiled = true;
        if entry.task.exec_count.is_none() {
            entry.task = task;
        }
        entry
    }

    fn known(&self, task: Task) -> Option<&TrackedProcess> {
        let entry = self.entries.get(&task.pid);
        entry.filter(|entry| entry.task.is_same_process(&task))
    }

    fn begin_lost_exec(&mut self, task: Task, began: Timestamp) {
        self.begin(task, began, Arrival::Found, None, String::new());
    }

    fn find_running(&mut self, task: Task, generations: u32) -> &mut TrackedProcess {
        let stat = ProcessHandle::identify(task.pid)
            .filter(|(found, _)| found.is_same_process(&task))
            .map(|(_, stat)| stat);
        let began = clock::from_boottime(task.start_boottime);
        let parent = stat
            .as_ref()
            .filter(|_| task.forked && generations > 0)
            .and_then(|stat| {
                // The same stack shows that the parent has not exec'd since, and is no adoptive one.
                let (parent, theirs) = ProcessHandle::identify(stat.parent)?;
                if stat.stack_start == 0 || theirs.stack_start != stat.stack_start {
                    return None;
                }
                if self
                    .living(parent.pid)
                    .is_none_or(|entry| !entry.task.is_same_process(&parent))
                {
                    self.find_running(parent, generations - 1).is_profiled = false;
                }
                self.wake(parent.pid);
                self.living(parent.pid).map(|_| parent.pid)
            });
        self.begin(
            task,
            began,
            Arrival::Found,
            parent,
            stat.map(|stat| stat.comm).unwrap_or_default(),
        )
    }

    /// Adds a process, in place of whichever had its pid.
    fn begin(
        &mut self,
        task: Task,
        began: Timestamp,
        arrival: Arrival,
        parent: Option<Pid>,
        comm: String,
    ) -> &mut TrackedProcess {
        let before = self.known(task);
        let is_profiled = before.is_none_or(|entry| entry.is_profiled);
        let parent_pid = parent.or(before.and_then(|entry| entry.parent));
        let parent = parent.and_then(|pid| self.entries.get(&pid));
        let place = parent.or(before).and_then(|entry| entry.place);
        let handle = ProcessHandle::new(task, parent.or(before).map(|entry| &*entry.live.handle));
        let live = LiveProcess {
            handle: Arc::new(handle),
            wants_rescan: Arc::default(),
            program: Arc::default(),
        };
        // A dormant child shares only its parent's view of the files. Nothing is named in it.
        let parent = parent.filter(|_| arrival != Arrival::Dormant);
        let texts = parent
            .map(|parent| parent.texts.clone())
            .unwrap_or_default();
        let parent = parent.map(|parent| (parent.birth.id, parent.birth.fork_group));
        if let Some(predecessor) = self.entries.get(&task.pid) {
            predecessor.progress.note_successor();
        }
        self.end(task.pid, began.max(self.until));
        self.release(task.pid);

        self.next_id += 1;
        let (id, progress) = (ProcessId(self.next_id), Arc::<Progress>::default());
        let fork_group = parent.map_or(ForkGroupId(id.0), |(_, fork_group)| fork_group);
        let parent = parent.map(|(id, _)| id);
        let birth = Birth {
            id,
            fork_group,
            began,
            traced: arrival != Arrival::Found,
            parent,
            comm,
            pid: task.pid,
            inner_pid: task.inner_pid,
        };
        let mut orders = Orders::default();
        let started = Update::Started(birth.clone(), Some(live.clone()));
        orders.updates.push((fork_group, started));
        let join = Job::Join(birth.clone(), live.clone(), Arc::clone(&progress));
        // Its own events may be among those lost.
        let jobs = [join].into_iter().chain(self.loss.map(Job::Lost));
        orders.jobs.extend(jobs.map(|job| (fork_group, job)));
        let entry = TrackedProcess {
            birth,
            live,
            texts,
            task,
            progress,
            is_profiled,
            awaits_program: false,
            parent: parent_pid,
            place,
            last_sample: None,
            write_pointers: [0; 2],
            ended: None,
            missing_since: None,
            withheld: Some(orders),
        };
        self.entries.insert(task.pid, entry);
        if arrival != Arrival::Dormant {
            self.wake(task.pid);
        }
        self.entry(task.pid)
    }

    fn end(&mut self, pid: Pid, time: Timestamp) -> Option<()> {
        self.living(pid)?.ended = Some(time);
        let (orders, id, fork_group) = self.orders_of(pid)?;
        orders.updates.push((fork_group, Update::Ended(id, time)));
        orders.jobs.push((fork_group, Job::Leave(id, time)));
        let processes = self.fork_groups.get_mut(&fork_group)?;
        *processes -= 1;
        if *processes == 0 {
            self.fork_groups.remove(&fork_group);
            self.routes.forget(fork_group);
            self.orders.retired.push(fork_group);
        }
        Some(())
    }

    fn release(&mut self, pid: Pid) -> Option<()> {
        let (orders, id, fork_group) = self.orders_of(pid)?;
        orders.updates.push((fork_group, Update::Released(id)));
        self.entries.remove(&pid).map(drop)
    }

    /// Asks the file workers to catch up with the samples, and lets go of the processes that have gone.
    pub(super) fn tick(&mut self) {
        let [mut vanished, mut torn_down, mut lasting]: [Vec<_>; 3] = Default::default();
        for (&pid, entry) in &mut self.entries {
            entry
                .last_sample
                .take_if(|sampled| *sampled <= entry.progress.watermark());
            match entry.ended {
                Some(ended) if ended + TEARDOWN < self.until => torn_down.push(pid),
                Some(_) => {}
                None if entry.missing_since.is_some_and(|since| since < self.until) => {
                    vanished.push(pid)
                }
                None if entry.withheld.is_some()
                    && entry.birth.began + MAX_DORMANCY < self.until =>
                {
                    lasting.push(pid)
                }
                None if entry.last_sample.is_some() && entry.progress.ask() => {
                    self.orders.jobs.push((
                        entry.birth.fork_group,
                        Job::Sync(entry.birth.id, self.until),
                    ));
                }
                None => {}
            }
        }
        vanished
            .into_iter()
            .for_each(|pid| _ = self.end(pid, self.until));
        torn_down.into_iter().for_each(|pid| _ = self.release(pid));
        lasting.into_iter().for_each(|pid| _ = self.wake(pid));
    }

    /// Notes the processes that `is_gone`, whose exit events may have been lost. They are ended
    /// once the events up to `now` have come.
    pub(super) fn reap(&mut self, now: Timestamp, is_gone: impl Fn(&Task) -> bool) {
        for entry in self
            .entries
            .values_mut()
            .filter(|entry| entry.ended.is_none() && is_gone(&entry.task))
        {
            entry.missing_since.get_or_insert(now + TEARDOWN);
        }
    }

    /// Asks for the last of every sampled process's files.
    pub(super) fn finish(&mut self) {
        let sampled = self
            .entries
            .values()
            .filter(|entry| entry.ended.is_none() && entry.progress.is_sampled());
        self.orders
            .jobs
            .extend(sampled.map(|entry| (entry.birth.fork_group, Job::Finish(entry.birth.id))));
    }
}
