//! Serves one fork group of processes: follows their files, and says how far that has got.

mod buffers;
mod files;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::job::Job;
use super::shared::Outbox;
use super::tail::Tail;
use super::watched_process::{WatchedProcess, add_file};
use crate::event::{FileId, FileKey};
use crate::index::Birth;
use crate::symbolize::{Reading, Update};
use crate::units::{ProcessId, Timestamp, Window};

#[derive(Default)]
pub(super) struct ForkGroup {
    processes: HashMap<ProcessId, WatchedProcess>,
    /// Each file, and how many processes use it.
    tails: HashMap<FileId, (Tail, usize)>,
    /// Which of them events mean. On btrfs and overlayfs, an event's id does not tell.
    reported: HashMap<FileKey, FileId>,
    /// None of the fork group's code is older.
    began: Option<Timestamp>,
    lost_until: Timestamp,
}

/// The positions of the jobs whose mappings a later one covers the start of.
fn replaced_mappings(jobs: &[Job]) -> HashSet<usize> {
    let (mut starts, mut replaced) = (BTreeMap::new(), HashSet::default());
    for (position, job) in jobs.iter().enumerate() {
        if let Job::Mapped {
            process, mapping, ..
        } = job
        {
            let [start, end] =
                [mapping.region.range.start, mapping.region.range.end].map(|it| (*process, it));
            let covered = starts.extract_if(start..end.max(start), |_, _| true);
            replaced.extend(covered.map(|(_, earlier)| earlier));
            starts.insert(start, position);
        }
    }
    replaced
}

impl ForkGroup {
    pub(super) fn run(&mut self, jobs: Vec<Job>, out: &mut Outbox<'_>) {
        let rewrites: HashMap<_, _> = jobs
            .iter()
            .filter_map(|job| match job {
                Job::Write(_, file, time, write) if write.offset == 0 => Some((file.key(), *time)),
                _ => None,
            })
            .collect();
        let replaced = replaced_mappings(&jobs);
        for (position, job) in jobs.into_iter().enumerate() {
            match job {
                Job::Join(birth, live, progress) => {
                    self.join(WatchedProcess::new(birth, live, progress), out)
                }
                Job::Mapped {
                    process,
                    time,
                    mapping,
                    covers_text,
                } => {
                    let is_current = !replaced.contains(&position);
                    if let Some(watched) = self.processes.get_mut(&process) {
                        watched.open((time, mapping), covers_text, is_current, out);
                    }
                }
                Job::Marker(id, file) => _ = self.note_use(id, &file, None, out),
                Job::Rescan(id) => self.rescan(id, out),
                Job::Write(id, file, time, write) => {
                    let is_overwritten = rewrites
                        .get(&file.key())
                        .is_some_and(|&rewritten| rewritten > time);
                    if let Some(tail) = self.written_tail(id, &file, &write, out) {
                        tail.on_write(Some(id), time, write, is_overwritten, out);
                    }
                }
                Job::ForeignWrite(key, time, write) => {
                    if let Some((tail, _)) = self
                        .reported
                        .get(&key)
                        .and_then(|id| self.tails.get_mut(id))
                    {
                        tail.on_write(None, time, write, false, out);
                    }
                }
                Job::Pointers(id, time, pointers) => self.observe(id, time, pointers),
                Job::Lost(window) => {
                    self.lost_until = window.latest;
                    self.tails
                        .values_mut()
                        .for_each(|(tail, _)| tail.note_loss(window.latest));
                    self.processes
                        .values_mut()
                        .for_each(|watched| _ = watched.lost_since.get_or_insert(window.earliest));
                }
                Job::Sync(id, events_until) => self.sync(id, events_until, out),
                Job::Finish(id) => self.sync(id, Timestamp::NEVER, out),
                Job::Leave(id, time) => self.leave(id, time, out),
            }
        }
    }

    /// A job has panicked. The processes get no more names, and every other fork group goes on.
    pub(super) fn give_up(&mut self, out: &mut Outbox<'_>) {
        for (id, watched) in std::mem::take(self).processes {
            let pid = watched.handle().task().pid;
            out.warn(id, format!("the files of pid {pid} are no longer read, through a bug in jitsym; please report it"));
            out.push(Update::Missed(
                id,
                Window::between(watched.progress.watermark(), Timestamp::NEVER),
            ));
            watched.progress.answer(Timestamp::NEVER);
            out.push(Update::Watermark(
                id,
                Reading {
                    until: Timestamp::NEVER,
                    refused: true,
                    ..Reading::default()
                },
            ));
        }
    }

    fn join(&mut self, mut watched: WatchedProcess, out: &mut Outbox<'_>) {
        let Birth {
            id,
            began,
            traced,
            parent,
            ..
        } = watched.birth;
        let is_forked = watched.handle().task().forked;
        self.began
            .get_or_insert(if is_forked { Timestamp::ORIGIN } else { began });
        if !traced {
            // Its first write, or a relative's, may have the worker read a long file.
            watched.scan(out);
        } else if !is_forked {
            watched.handle().refresh();
            watched.watch_map_directory(out);
        }
        // A child may be gone by its first tick, so what it cannot inherit is looked up at once.
        let parent = parent.and_then(|parent| self.processes.get(&parent));
        let unknown = parent.filter(|parent| traced && parent.mappings_known_from > began);
        let unseen = unknown
            .filter(|parent| !parent.was_rescanned())
            .map(|parent| parent.birth.id);
        let parent = parent.map(|parent| parent.birth.id);
        if unknown.is_some() {
            watched.mappings_known_from = Timestamp::NEVER;
            watched.scan(out);
        }
        self.processes.insert(id, watched);
        unseen
            .into_iter()
            .for_each(|parent| self.rescan(parent, out));
        // Were the parent's files dropped at its exit, the child would find them and take all as its own.
        let inherited = parent.and_then(|parent| Some(self.processes.get(&parent)?.files.clone()));
        inherited
            .into_iter()
            .flatten()
            .for_each(|file| self.add_user(id, file, out));
    }

    /// The processes that `id` was forked from, eldest first, each with the time of the next fork.
    fn ancestors(&self, id: ProcessId) -> Vec<(ProcessId, Timestamp)> {
        let parent = |child: &WatchedProcess| {
            Some((self.processes.get(&child.birth.parent?)?, child.birth.began))
        };
        let line =
            std::iter::successors(self.processes.get(&id).and_then(parent), |(watched, _)| {
                parent(watched)
            });
        let mut ancestors: Vec<_> = line
            .map(|(watched, forked)| (watched.birth.id, forked))
            .collect();
        ancestors.reverse();
        ancestors
    }

    /// Reads what a process has inherited. It returns how far that has got, unless it is all done.
    fn read_ancestors(
        &mut self,
        id: ProcessId,
        events_until: Timestamp,
        out: &mut Outbox<'_>,
    ) -> Timestamp {
        let mut limit = Timestamp::NEVER;
        for (ancestor, forked) in self.ancestors(id) {
            if self
                .processes
                .get(&ancestor)
                .is_some_and(|watched| watched.progress.watermark() < forked)
            {
                let until = self.read(ancestor, events_until, out);
                self.report(ancestor, until, out);
                limit = if until < forked {
                    limit.min(until)
                } else {
                    limit
                };
            }
        }
        limit
    }

    fn sync(&mut self, id: ProcessId, events_until: Timestamp, out: &mut Outbox<'_>) {
        let limit = self.read_ancestors(id, events_until, out);
        let until = self.read(id, events_until, out);
        self.report(
            id,
            if events_until == Timestamp::NEVER {
                events_until
            } else {
                until.min(limit)
            },
            out,
        );
    }

    /// Brings a process's files up to date, and returns the time up to which they now are.
    fn read(&mut self, id: ProcessId, events_until: Timestamp, out: &mut Outbox<'_>) -> Timestamp {
        let mut until = out.now();
        if self
            .processes
            .get(&id)
            .is_some_and(|watched| watched.is_due_a_rescan(until))
        {
            self.rescan(id, out);
        }
        if let Some(watched) = self.processes.get_mut(&id) {
            watched.rescan_guest(out);
            watched.prepare_reader(out);
        }
        self.check_usual_path(id, out);
        for file in self
            .processes
            .get(&id)
            .into_iter()
            .flat_map(|watched| &watched.files)
        {
            if let Some((tail, _)) = self.tails.get_mut(file) {
                let writer = self
                    .processes
                    .get(&tail.writer)
                    .map(|writer| &**writer.handle());
                until = until.min(tail.sync(writer, events_until, out));
            }
        }
        self.watch(id, out);
        until
    }

    fn report(&mut self, id: ProcessId, until: Timestamp, out: &mut Outbox<'_>) {
        let Some(watched) = self.processes.get(&id) else {
            return;
        };
        let mut files = watched.closed_files.clone();
        for (tail, _) in watched.files.iter().filter_map(|file| self.tails.get(file)) {
            add_file(&mut files, tail.summary.clone());
        }
        watched.progress.answer(until);
        out.push(Update::Watermark(
            id,
            Reading {
                until,
                files,
                refused: watched.has_refused_file,
            },
        ));
    }

    fn leave(&mut self, id: ProcessId, time: Timestamp, out: &mut Outbox<'_>) {
        if self
            .processes
            .get(&id)
            .is_some_and(|watched| watched.progress.is_sampled())
        {
            self.read_ancestors(id, time, out);
            self.check_usual_path(id, out);
        }
        let Some(watched) = self.processes.get_mut(&id) else {
            return;
        };
        let (files, grandparent) = (std::mem::take(&mut watched.files), watched.birth.parent);
        for file in files {
            if let Some((tail, _)) = self
                .tails
                .get_mut(&file)
                .filter(|(tail, _)| tail.writer == id)
            {
                tail.sync(None, time, out);
                tail.lose_buffer(time, out);
            }
            self.drop_user(id, file, time, out);
        }
        self.report(id, Timestamp::NEVER, out);
        self.processes.remove(&id);
        for child in self
            .processes
            .values_mut()
            .filter(|child| child.birth.parent == Some(id))
        {
            child.birth.parent = grandparent;
        }
    }
}
