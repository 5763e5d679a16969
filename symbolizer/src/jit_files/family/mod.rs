//! Serves one family of processes: follows their files, and says how far that has got.

mod buffers;
mod files;

use foldhash::HashMap;

use super::discover;
use super::job::Job;
use super::member::{Member, add_file};
use super::shared::Outbox;
use super::tail::Tail;
use crate::event::FileId;
use crate::host::{clock, proc};
use crate::index::Birth;
use crate::profile::JitFormat;
use crate::symbolize::{Fact, Reading};
use crate::units::{ProcessId, Timestamp, Window};

#[derive(Default)]
pub(super) struct Family {
    members: HashMap<ProcessId, Member>,
    /// Each file, and how many members use it.
    tails: HashMap<FileId, (Tail, usize)>,
    /// None of the family's code is older.
    began: Option<Timestamp>,
    lost_until: Timestamp,
}

impl Family {
    pub(super) fn run(&mut self, jobs: Vec<Job>, out: &mut Outbox<'_>) {
        let rewrites: HashMap<_, _> = jobs
            .iter()
            .filter_map(|job| match job {
                Job::Write(_, file, time, write) if write.offset == 0 => Some((file.id, *time)),
                _ => None,
            })
            .collect();
        for job in jobs {
            match job {
                Job::Join(birth, progress) => self.join(Member::new(birth, progress), out),
                Job::Mapped(id, mapping) => {
                    self.members
                        .get(&id)
                        .into_iter()
                        .for_each(|member| out.shared.binaries.open(member.handle(), &mapping));
                }
                Job::Marker(id, file) => self.note_use(id, &file, None, out),
                Job::Write(id, file, time, write) => {
                    let is_creating_dump = file.format == JitFormat::Jitdump && write.offset == 0;
                    let is_named = |member: &Member| {
                        discover::is_named_for(proc::file_name(&file.name), member.handle().task())
                    };
                    if self.tails.contains_key(&file.id)
                        || is_creating_dump
                        || self.members.get(&id).is_some_and(is_named)
                    {
                        self.note_use(id, &file, Some(write.buffer), out);
                    }
                    if let Some((tail, _)) = self.tails.get_mut(&file.id) {
                        let is_overwritten = rewrites
                            .get(&file.id)
                            .is_some_and(|&rewritten| rewritten > time);
                        tail.on_write(Some(id), time, write, is_overwritten, out);
                    }
                }
                Job::ForeignWrite(file, time, write) => {
                    if let Some((tail, _)) = self.tails.get_mut(&file) {
                        tail.on_write(None, time, write, false, out);
                    }
                }
                Job::Pointers(id, time, pointers) => self.observe(id, time, pointers),
                Job::Lost(window) => {
                    self.lost_until = window.latest;
                    self.tails
                        .values_mut()
                        .for_each(|(tail, _)| tail.note_loss(window.latest));
                    self.members
                        .values_mut()
                        .for_each(|member| _ = member.lost_since.get_or_insert(window.earliest));
                }
                Job::CatchUp(id, events_until) => self.catch_up(id, events_until, out),
                Job::Finish(id) => self.catch_up(id, Timestamp::NEVER, out),
                Job::Leave(id, time) => self.leave(id, time, out),
            }
        }
    }

    /// A job has panicked. The members get no more names, and every other family goes on.
    pub(super) fn give_up(&mut self, out: &mut Outbox<'_>) {
        for (id, member) in std::mem::take(self).members {
            let pid = member.handle().task().pid;
            out.warn(id, format!("the files of pid {pid} are no longer read, through a bug in jitsym; please report it"));
            out.push(Fact::Missed(
                id,
                Window::between(member.progress.caught_up(), Timestamp::NEVER),
            ));
            member.progress.answer(Timestamp::NEVER);
            out.push(Fact::CaughtUp(
                id,
                Reading {
                    until: Timestamp::NEVER,
                    refused: true,
                    ..Reading::default()
                },
            ));
        }
    }

    fn join(&mut self, mut member: Member, out: &mut Outbox<'_>) {
        let Birth {
            id,
            began,
            witnessed,
            parent,
            ..
        } = member.birth;
        let is_forked = member.handle().task().forked;
        self.began
            .get_or_insert(if is_forked { Timestamp::ORIGIN } else { began });
        if !witnessed {
            // Its first write, or a relative's, may have the worker read a long file.
            member.scan(out);
        } else if !is_forked {
            member.handle().refresh();
        }
        // A child may be gone by its first tick, so what it cannot inherit is looked up at once.
        let parent = parent.and_then(|parent| self.members.get(&parent));
        let unknown = parent.filter(|parent| witnessed && parent.mappings_known_from > began);
        let unseen = unknown
            .filter(|parent| !parent.was_looked_at())
            .map(|parent| parent.birth.id);
        let parent = parent.map(|parent| parent.birth.id);
        if unknown.is_some() {
            member.mappings_known_from = Timestamp::NEVER;
            member.scan(out);
        }
        self.members.insert(id, member);
        unseen.into_iter().for_each(|parent| self.look(parent, out));
        // Were the parent's files dropped at its exit, the child would find them and take all as its own.
        let inherited = parent.and_then(|parent| Some(self.members.get(&parent)?.files.clone()));
        inherited
            .into_iter()
            .flatten()
            .for_each(|file| self.add_user(id, file, out));
    }

    /// The members that `id` was forked from, eldest first, each with the time of the next fork.
    fn ancestors(&self, id: ProcessId) -> Vec<(ProcessId, Timestamp)> {
        let parent =
            |child: &Member| Some((self.members.get(&child.birth.parent?)?, child.birth.began));
        let line = std::iter::successors(self.members.get(&id).and_then(parent), |(member, _)| {
            parent(member)
        });
        let mut ancestors: Vec<_> = line
            .map(|(member, forked)| (member.birth.id, forked))
            .collect();
        ancestors.reverse();
        ancestors
    }

    /// Reads what a member has inherited. It returns how far that has got, unless it is all done.
    fn read_ancestors(
        &mut self,
        id: ProcessId,
        events_until: Timestamp,
        out: &mut Outbox<'_>,
    ) -> Timestamp {
        let mut limit = Timestamp::NEVER;
        for (ancestor, forked) in self.ancestors(id) {
            if self
                .members
                .get(&ancestor)
                .is_some_and(|member| member.progress.caught_up() < forked)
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

    fn catch_up(&mut self, id: ProcessId, events_until: Timestamp, out: &mut Outbox<'_>) {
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

    /// Brings a member's files up to date, and returns the time up to which they now are.
    fn read(&mut self, id: ProcessId, events_until: Timestamp, out: &mut Outbox<'_>) -> Timestamp {
        let mut until = clock::now();
        if self.members.get(&id).is_some_and(Member::is_due_a_look) {
            self.look(id, out);
        }
        if let Some(member) = self.members.get_mut(&id) {
            member.look_for_guest(out);
        }
        self.check_usual_path(id, out);
        for file in self
            .members
            .get(&id)
            .into_iter()
            .flat_map(|member| &member.files)
        {
            if let Some((tail, _)) = self.tails.get_mut(file) {
                let writer = self
                    .members
                    .get(&tail.writer)
                    .map(|writer| &**writer.handle());
                until = until.min(tail.catch_up(writer, events_until, out));
            }
        }
        self.watch(id, out);
        until
    }

    fn report(&mut self, id: ProcessId, until: Timestamp, out: &mut Outbox<'_>) {
        let Some(member) = self.members.get(&id) else {
            return;
        };
        let mut files = member.closed_files.clone();
        for (tail, _) in member.files.iter().filter_map(|file| self.tails.get(file)) {
            add_file(&mut files, tail.summary.clone());
        }
        member.progress.answer(until);
        out.push(Fact::CaughtUp(
            id,
            Reading {
                until,
                files,
                refused: member.has_refused_file,
            },
        ));
    }

    fn leave(&mut self, id: ProcessId, time: Timestamp, out: &mut Outbox<'_>) {
        if self
            .members
            .get(&id)
            .is_some_and(|member| member.progress.is_sampled())
        {
            self.read_ancestors(id, time, out);
            self.check_usual_path(id, out);
        }
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        let (files, grandparent) = (std::mem::take(&mut member.files), member.birth.parent);
        for file in files {
            if let Some((tail, _)) = self
                .tails
                .get_mut(&file)
                .filter(|(tail, _)| tail.writer == id)
            {
                tail.catch_up(None, time, out);
                tail.lose_buffer(time, out);
            }
            self.drop_user(id, file, time, out);
        }
        self.report(id, Timestamp::NEVER, out);
        self.members.remove(&id);
        for child in self
            .members
            .values_mut()
            .filter(|child| child.birth.parent == Some(id))
        {
            child.birth.parent = grandparent;
        }
    }
}
