//! What each kind of event does to the process table.

use super::{Arrival, Table, silent_forks};
use crate::event::{Event, EventBatch, EventKind, RawSample, Region, Task};
use crate::formats::names;
use crate::host::proc;
use crate::index::Mapping;
use crate::jit_files::Job;
use crate::runtimes::Finder;
use crate::symbolize::Update;
use crate::units::{Pid, Timestamp, Window};

const MAX_TEXTS: usize = 256;
/// A dormant process that has so many updates withheld is woken.
const MAX_WITHHELD: usize = 256;

impl Table {
    pub(in crate::agent) fn apply(&mut self, batch: EventBatch) {
        self.loss = None;
        if (batch.lost.events, batch.lost.side_band) != (self.lost.events, self.lost.side_band) {
            self.note_loss(Window::between(self.until, batch.until));
        }
        for event in &batch.events {
            if let EventKind::ExecDone { task, .. } = event.kind {
                self.expected.entry(task.pid).or_insert(task);
            }
        }
        let silent_forks = silent_forks::find(&batch.events);
        for (position, Event { time, kind }) in batch.events.into_iter().enumerate() {
            match kind {
                EventKind::Fork { parent, child } if silent_forks.contains(&position) => {
                    let comm = self.recognise(parent, time).birth.comm.clone();
                    self.begin(child, time, Arrival::Dormant, Some(parent.pid), comm);
                }
                _ => _ = self.route(time, kind),
            }
        }
        (self.lost, self.until) = (batch.lost, batch.until);
    }

    /// What was lost may be just what would have woken a process.
    fn note_loss(&mut self, window: Window) {
        let living = self.entries.iter().filter(|(_, it)| it.ended.is_none());
        for pid in Vec::from_iter(living.map(|(&pid, _)| pid)) {
            self.wake(pid);
        }
        let fork_groups = self.fork_groups.keys();
        let jobs = fork_groups.map(|&fork_group| (fork_group, Job::Lost(window)));
        self.orders.jobs.extend(jobs);
        self.loss = Some(window);
    }

    fn route(&mut self, time: Timestamp, kind: EventKind) -> Option<()> {
        match kind {
            EventKind::Sample(task, sample) => self.add_sample(task, time, sample),
            EventKind::Found(task) => drop(self.adopt(task)),
            EventKind::Fork { parent, child } => {
                let comm = self.resolve(parent, time).birth.comm.clone();
                self.begin(child, time, Arrival::Traced, Some(parent.pid), comm);
            }
            EventKind::ExecBegun { pid, comm } => self.begin_exec(pid, time, comm)?,
            EventKind::ExecDone {
                task,
                program,
                place,
                is_routine,
            } => {
                self.expected.remove(&task.pid);
                // The start of an exec makes a process traced. One that was found has no count to compare.
                let known = self.known(task);
                if known.is_some_and(|it| !it.birth.traced || it.is_before_exec(task)) {
                    self.begin_lost_exec(task, time);
                }
                let entry = self.recognise(task, time);
                let _ = entry.live.program.set(program);
                let (has_moved, parent) = (entry.place.replace(place) != Some(place), entry.parent);
                if !is_routine || has_moved || self.loss.is_some() {
                    self.wake(task.pid);
                }
                if is_routine && has_moved {
                    self.look_again(parent?, place);
                }
            }
            EventKind::Exit(task) => {
                self.living(task.pid)
                    .filter(|it| it.task.is_same_process(&task))?;
                self.end(task.pid, time);
            }
            EventKind::Renamed { pid, comm } => {
                self.living(pid)?.birth.comm.clone_from(&comm);
                let (orders, id, fork_group) = self.orders_of(pid)?;
                orders.updates.push((fork_group, Update::Renamed(id, comm)));
                (orders.updates.len() >= MAX_WITHHELD).then(|| self.wake(pid));
            }
            EventKind::Mapped { pid, region } => self.map(pid, time, region)?,
            EventKind::KernelCode(code) => self.orders.kernel_code.push((time, code)),
            EventKind::Throttled(pid, length) => {
                self.living(pid).filter(|entry| entry.is_profiled)?;
                self.throttled += length;
            }
            EventKind::FileCreated(task) => {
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
        Some(())
    }

    /// A process is not where it was last seen. It is looked at, so that its next children can stay dormant.
    fn look_again(&mut self, pid: Pid, place: u64) -> Option<()> {
        let entry = self.living(pid).filter(|it| it.place != Some(place))?;
        entry.place = Some(place);
        let job = (entry.birth.fork_group, Job::Rescan(entry.birth.id));
        self.wake(pid);
        self.orders.jobs.push(job);
        Some(())
    }

    fn add_sample(&mut self, task: Task, time: Timestamp, sample: Box<RawSample>) {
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
            let before = std::mem::replace(&mut entry.write_pointers, sample.write_pointers);
            self.orders.has_moved_pointers |= before != sample.write_pointers;
            let job = Job::Pointers(id, time, sample.write_pointers);
            self.orders.jobs.push((fork_group, job));
        }
        let update = Update::Sample(id, time, sample);
        self.orders.updates.push((fork_group, update));
    }

    /// The process is dormant at least until its exec is done.
    fn begin_exec(&mut self, pid: Pid, time: Timestamp, comm: String) -> Option<()> {
        let expected = self.expected.remove(&pid).map(|task| Task {
            exec_count: None,
            ..task
        });
        let known = self.living(pid).map(|entry| Task {
            exec_count: entry.task.exec_count.map(|count| count.wrapping_add(1)),
            ..entry.task
        });
        let task = Task {
            forked: false,
            ..known.or(expected)?
        };
        self.begin(task, time, Arrival::Dormant, None, comm)
            .awaits_program = true;
        Some(())
    }

    fn map(&mut self, pid: Pid, time: Timestamp, region: Region) -> Option<()> {
        let is_marker =
            self.lacks_marker_events && names::is_jitdump(proc::file_name(&region.path));
        let entry = self.living(pid)?;
        let may_be_runtime = !entry.task.forked && Finder::wants_library(&region);
        let is_program = region.file.inode != 0 && std::mem::take(&mut entry.awaits_program);
        let (range, mapping) = (region.range.clone(), Mapping::new(region, is_program));
        let covers_text = entry
            .texts
            .iter()
            .any(|text| text.start < range.end && range.start < text.end);
        if mapping.is_native() && !covers_text && entry.texts.len() < MAX_TEXTS {
            entry.texts.push(range);
        }
        self.markers_seen += u64::from(is_marker);
        let (orders, id, fork_group) = self.orders_of(pid)?;
        orders
            .jobs
            .extend(is_marker.then_some((fork_group, Job::Rescan(id))));
        if mapping.may_be_binary() || covers_text {
            let job = Job::Mapped {
                process: id,
                time,
                mapping: mapping.clone(),
                covers_text,
            };
            orders.jobs.push((fork_group, job));
        }
        orders
            .updates
            .push((fork_group, Update::Mapped(id, time, mapping)));
        if is_marker || may_be_runtime || orders.updates.len() >= MAX_WITHHELD {
            self.wake(pid);
        }
        Some(())
    }
}
