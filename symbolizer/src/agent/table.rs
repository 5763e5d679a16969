//! The process table: tells which process each event belongs to, and passes it on as updates for the
//! symbolizer and jobs for the file workers.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::routes::Routes;
use crate::event::{Batch, Event, EventKind, Region, Task};
use crate::formats::names;
use crate::host::{ProcessHandle, clock, proc};
use crate::index::{Birth, Mapping};
use crate::jit_files::{Job, Progress};
use crate::profile::Losses;
use crate::symbolize::{LiveProcess, Update};
use crate::units::{Address, ForkGroupId, Pid, ProcessId, Timestamp, Window};

/// A process is still sampled while the kernel takes it apart, after its exit event.
const TEARDOWN: Duration = Duration::from_millis(200);
/// How many generations of running parents are looked at for inherited code.
const MAX_ANCESTORS: u32 = 8;
const MAX_TEXTS: usize = 256;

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
    last_sample: Option<Timestamp>,
    write_pointers: [u64; 2],
    /// When it exited, or was last sampled after that.
    ended: Option<Timestamp>,
    /// When it was found to be gone with no exit event.
    missing_since: Option<Timestamp>,
}

/// What a batch of events comes to.
#[derive(Default)]
pub(super) struct Orders {
    pub updates: Vec<Update>,
    pub jobs: Vec<(ForkGroupId, Job)>,
    /// Fork groups whose last job is among `jobs`.
    pub retired: Vec<ForkGroupId>,
    /// A sample found a stdio buffer fuller, or emptier, than the one before it did.
    has_moved_pointers: bool,
}

impl Orders {
    /// Whether a process has done anything but run.
    pub(super) fn has_changes(&self) -> bool {
        let is_routine_update =
            |update: &Update| matches!(update, Update::Sample(..) | Update::KernelCode(..));
        let is_routine_job = |(_, job): &(_, Job)| matches!(job, Job::Pointers(..));
        self.has_moved_pointers
            || !self.updates.iter().all(is_routine_update)
            || !self.jobs.iter().all(is_routine_job)
    }
}

#[derive(Default)]
pub(super) struct Table {
    entries: HashMap<Pid, TrackedProcess>,
    /// Processes of the target whose side-band records may come before any other event of theirs.
    expected: HashMap<Pid, Task>,
    /// The number of living processes.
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
    pub(super) fn expect(&mut self, task: Task) {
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

    pub(super) fn apply(&mut self, batch: Batch) {
        self.loss = None;
        if (batch.lost.events, batch.lost.side_band) != (self.lost.events, self.lost.side_band) {
            let window = *self.loss.insert(Window::between(self.until, batch.until));
            self.orders.jobs.extend(
                self.fork_groups
                    .keys()
                    .map(|&fork_group| (fork_group, Job::Lost(window))),
            );
        }
        for event in &batch.events {
            if let EventKind::ExecDone(task) = event.kind {
                self.expected.entry(task.pid).or_insert(task);
            }
        }
        batch.events.into_iter().for_each(|event| self.route(event));
        (self.lost, self.until) = (batch.lost, batch.until);
    }

    fn route(&mut self, Event { time, kind }: Event) {
        match kind {
            EventKind::Sample(task, sample) => {
                let entry = self.resolve(task, time);
                // The report of a wait that goes on may come after later events.
                if task.exec_count < entry.task.exec_count && sample.long_wait.is_some() {
                    return;
                }
                entry.last_sample = entry.last_sample.max(Some(time));
                entry.ended = entry.ended.map(|ended| ended.max(time));
                entry.progress.note_sample();
                let (id, fork_group) = (entry.birth.id, entry.birth.fork_group);
                if sample.write_pointers != [0; 2] {
                    let before =
                        std::mem::replace(&mut entry.write_pointers, sample.write_pointers);
                    self.orders.has_moved_pointers |= before != sample.write_pointers;
                    self.orders
                        .jobs
                        .push((fork_group, Job::Pointers(id, time, sample.write_pointers)));
                }
                self.orders.updates.push(Update::Sample(id, time, sample));
            }
            EventKind::Found(task) => drop(self.adopt(task)),
            EventKind::Fork { parent, child } => {
                let comm = self.resolve(parent, time).birth.comm.clone();
                self.begin(child, time, true, Some(parent.pid), comm);
            }
            EventKind::ExecBegun { pid, comm } => {
                let expected = self.expected.remove(&pid).map(|task| Task {
                    exec_count: None,
                    ..task
                });
                let known = self.living(pid).map(|entry| Task {
                    exec_count: entry.task.exec_count.map(|count| count.wrapping_add(1)),
                    ..entry.task
                });
                if let Some(task) = known.or(expected) {
                    self.begin(
                        Task {
                            forked: false,
                            ..task
                        },
                        time,
                        true,
                        None,
                        comm,
                    )
                    .awaits_program = true;
                }
            }
            EventKind::ExecDone(task) => {
                self.expected.remove(&task.pid);
                self.resolve(task, time);
            }
            EventKind::Exit(task) => {
                if self
                    .living(task.pid)
                    .is_some_and(|entry| entry.task.is_same_process(&task))
                {
                    self.end(task.pid, time);
                }
            }
            EventKind::Renamed { pid, comm } => {
                if let Some(entry) = self.living(pid) {
                    entry.birth.comm.clone_from(&comm);
                    let id = entry.birth.id;
                    self.orders.updates.push(Update::Renamed(id, comm));
                }
            }
            EventKind::Mapped { pid, region } => self.map(pid, time, region),
            EventKind::KernelCode(code) => self.orders.updates.push(Update::KernelCode(time, code)),
            EventKind::Throttled(pid, time) => {
                if self.living(pid).is_some_and(|entry| entry.is_profiled) {
                    self.throttled += time;
                }
            }
            EventKind::DumpCreated(task) => {
                let birth = &self.resolve(task, time).birth;
                let job = (birth.fork_group, Job::Rescan(birth.id));
                self.orders.jobs.push(job);
            }
            EventKind::Marker(task, file) => {
                self.markers_seen += 1;
                let birth = &self.resolve(task, time).birth;
                let job = (birth.fork_group, Job::Marker(birth.id, file));
                self.orders.jobs.push(job);
            }
            EventKind::Write(task, file, write) => {
                self.writes_seen += 1;
                let birth = &self.resolve(task, time).birth;
                let writer = (birth.fork_group, birth.id);
                self.routes
                    .route(writer, &task, (file, time, write), &mut self.orders.jobs);
            }
        }
    }

    fn map(&mut self, pid: Pid, time: Timestamp, region: Region) {
        let Some(entry) = self.living(pid) else {
            return;
        };
        let is_program = region.file.inode != 0 && std::mem::take(&mut entry.awaits_program);
        let (range, mapping) = (region.range.clone(), Mapping::new(region, is_program));
        let covers_text = entry
            .texts
            .iter()
            .any(|text| text.start < range.end && range.start < text.end);
        if mapping.is_native() && !covers_text && entry.texts.len() < MAX_TEXTS {
            entry.texts.push(range);
        }
        let (id, fork_group) = (entry.birth.id, entry.birth.fork_group);
        if self.lacks_marker_events && names::is_jitdump(proc::file_name(&mapping.region.path)) {
            self.markers_seen += 1;
            self.orders.jobs.push((fork_group, Job::Rescan(id)));
        }
        if mapping.may_be_binary() || covers_text {
            let job = Job::Mapped {
                process: id,
                time,
                mapping: mapping.clone(),
                covers_text,
            };
            self.orders.jobs.push((fork_group, job));
        }
        self.orders.updates.push(Update::Mapped(id, time, mapping));
    }

    fn living(&mut self, pid: Pid) -> Option<&mut TrackedProcess> {
        self.entries
            .get_mut(&pid)
            .filter(|entry| entry.ended.is_none())
    }

    /// The entry for the process that an event came from. If it is new, or its fork or exec was
    /// lost, it is taken on as one that was found running.
    fn resolve(&mut self, task: Task, time: Timestamp) -> &mut TrackedProcess {
        let known = self
            .entries
            .get(&task.pid)
            .filter(|entry| entry.task.is_same_process(&task));
        let has_execed = known.is_some_and(|entry| {
            entry
                .task
                .exec_count
                .zip(task.exec_count)
                .is_some_and(|(old, new)| new > old)
        });
        if has_execed {
            self.begin(task, self.until.min(time), false, None, String::new());
        } else if known.is_none() {
            self.find_running(task, MAX_ANCESTORS);
        }
        let entry = self
            .entries
            .get_mut(&task.pid)
            .expect("it was there, or has just been added");
        entry.is_profiled = true;
        if entry.task.exec_count.is_none() {
            entry.task = task;
        }
        entry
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
                self.living(parent.pid).map(|_| parent.pid)
            });
        self.begin(
            task,
            began,
            false,
            parent,
            stat.map(|stat| stat.comm).unwrap_or_default(),
        )
    }

    /// Adds a process, in place of whichever had its pid.
    fn begin(
        &mut self,
        task: Task,
        began: Timestamp,
        traced: bool,
        parent: Option<Pid>,
        comm: String,
    ) -> &mut TrackedProcess {
        let before = self
            .entries
            .get(&task.pid)
            .filter(|entry| entry.task.is_same_process(&task));
        let is_profiled = before.is_none_or(|entry| entry.is_profiled);
        let parent = parent.and_then(|pid| self.entries.get(&pid));
        let handle = ProcessHandle::new(task, parent.or(before).map(|entry| &*entry.live.handle));
        let live = LiveProcess {
            handle: Arc::new(handle),
            wants_rescan: Arc::default(),
        };
        let texts = parent
            .map(|parent| parent.texts.clone())
            .unwrap_or_default();
        let parent = parent.map(|parent| (parent.birth.id, parent.birth.fork_group));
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
            traced,
            parent,
            comm,
            pid: task.pid,
            inner_pid: task.inner_pid,
        };
        *self.fork_groups.entry(fork_group).or_default() += 1;
        self.orders
            .updates
            .push(Update::Started(birth.clone(), Some(live.clone())));
        self.orders.jobs.push((
            fork_group,
            Job::Join(birth.clone(), live.clone(), Arc::clone(&progress)),
        ));
        // Its own events may be among those lost.
        self.orders
            .jobs
            .extend(self.loss.map(|window| (fork_group, Job::Lost(window))));
        let entry = TrackedProcess {
            birth,
            live,
            texts,
            task,
            progress,
            is_profiled,
            awaits_program: false,
            last_sample: None,
            write_pointers: [0; 2],
            ended: None,
            missing_since: None,
        };
        self.entries.entry(task.pid).insert_entry(entry).into_mut()
    }

    fn end(&mut self, pid: Pid, time: Timestamp) {
        let Some(entry) = self.living(pid) else {
            return;
        };
        entry.ended = Some(time);
        let (id, fork_group) = (entry.birth.id, entry.birth.fork_group);
        self.orders.updates.push(Update::Ended(id, time));
        self.orders.jobs.push((fork_group, Job::Leave(id, time)));
        if *self
            .fork_groups
            .entry(fork_group)
            .and_modify(|processes| *processes -= 1)
            .or_default()
            == 0
        {
            self.fork_groups.remove(&fork_group);
            self.routes.forget(fork_group);
            self.orders.retired.push(fork_group);
        }
    }

    fn release(&mut self, pid: Pid) {
        self.orders.updates.extend(
            self.entries
                .remove(&pid)
                .map(|entry| Update::Released(entry.birth.id)),
        );
    }

    /// Asks the file workers to catch up with the samples, and lets go of the processes that have gone.
    pub(super) fn tick(&mut self) {
        let (mut vanished, mut torn_down) = (Vec::new(), Vec::new());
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
            .for_each(|pid| self.end(pid, self.until));
        torn_down.into_iter().for_each(|pid| self.release(pid));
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
