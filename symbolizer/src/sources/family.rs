//! Serves one family of processes: follows their files, and says how far that has got.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::decoder::Owner;
use super::discover;
use super::job::Job;
use super::member::{Member, add_file};
use super::shared::Outbox;
use super::tail::Tail;
use crate::event::{FileId, JitFileRef};
use crate::fact::{Birth, Fact, Reading};
use crate::host::open::{OpenError, OpenFile};
use crate::host::{clock, proc};
use crate::model::JitFormat;
use crate::units::{ProcessId, Timestamp};

/// A process with more files than this loses the oldest. Real ones have two.
const MAX_FILES: usize = 16;

#[derive(Default)]
pub(super) struct Family {
    members: HashMap<ProcessId, Member>,
    /// Each file, and how many members use it.
    tails: HashMap<FileId, (Tail, usize)>,
    /// None of the family's code is older.
    began: Option<Timestamp>,
    lost_until: Timestamp,
}

fn slot(format: JitFormat) -> usize {
    usize::from(format == JitFormat::PerfMap)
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
        if !(witnessed && is_forked) {
            member.handle().refresh();
        }
        // A child may be gone by its first tick, so what it cannot inherit is looked up at once.
        let parent = parent.and_then(|parent| self.members.get(&parent));
        let unknown = parent.filter(|parent| witnessed && parent.mappings_known_from > began);
        let unseen = unknown
            .filter(|parent| !parent.was_looked_at())
            .map(|parent| parent.birth.id);
        if unknown.is_some() {
            member.mappings_known_from = Timestamp::NEVER;
            member.scan(out);
        }
        self.members.insert(id, member);
        unseen.into_iter().for_each(|parent| self.look(parent, out));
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

    /// An event says that a member has written or mapped a file.
    fn note_use(
        &mut self,
        id: ProcessId,
        file: &JitFileRef,
        buffer: Option<u64>,
        out: &mut Outbox<'_>,
    ) {
        if !self.tails.contains_key(&file.id) {
            // What the file already holds is an ancestor's, if one has it open.
            for (ancestor, _) in self.ancestors(id) {
                if self
                    .members
                    .get(&ancestor)
                    .is_some_and(|member| !member.birth.witnessed && !member.was_looked_at())
                {
                    self.look(ancestor, out);
                }
            }
        }
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        let process = Arc::clone(member.handle());
        if !self.tails.contains_key(&file.id) {
            process.refresh();
            let mut opened = discover::open_reported(&process, file);
            let path = opened
                .as_ref()
                .map_or_else(|_| file.name.clone(), |open| open.path.clone());
            if member.birth.witnessed && file.format == JitFormat::PerfMap {
                // Events bring all that the process itself writes, and another user's lines count for nothing.
                opened = opened.and_then(|open| process.check_owner(open.owner).map(|()| open));
            }
            let opened = opened.inspect_err(|error| member.refuse(&path, error, out));
            self.follow(id, file.id, &path, file.format, opened.ok());
        }
        self.add_user(id, file.id, out);
        if let Some((tail, _)) = self.tails.get_mut(&file.id)
            && (buffer.is_some() || tail.writer == id)
        {
            tail.note_writer((id, &process), file.descriptor, buffer, out);
        }
        self.watch(id, out);
    }

    fn follow(
        &mut self,
        id: ProcessId,
        file: FileId,
        path: &Path,
        format: JitFormat,
        open: Option<OpenFile>,
    ) {
        let Some(member) = self.members.get(&id) else {
            return;
        };
        let (birth, task) = (&member.birth, member.handle().task());
        // A file with a forked child's own pid in its name is no older than the child.
        let is_own = !task.forked || discover::has_pid(proc::file_name(path), task);
        let owner = Owner {
            id,
            family: birth.family,
            pid: task.pid,
            inner_pid: task.inner_pid,
            began: if is_own && format == JitFormat::PerfMap {
                birth.began
            } else {
                self.began.unwrap_or_default()
            },
            witnessed: birth.witnessed,
            clock_offset: member.handle().clock_offset(),
        };
        let mut tail = Tail::new(
            owner,
            path.to_string_lossy().into_owned(),
            format,
            open,
            self.lost_until,
        );
        let mut followed = member.files.iter().filter_map(|file| self.tails.get(file));
        tail.is_successor = followed.any(|(other, _)| other.summary.path == tail.summary.path);
        if path == discover::usual_map_path(task) {
            tail.note_absence(member.at_usual_path.1);
        }
        self.tails.insert(file, (tail, 0));
    }

    fn add_user(&mut self, id: ProcessId, file: FileId, out: &mut Outbox<'_>) {
        let (Some(member), Some((tail, users))) =
            (self.members.get_mut(&id), self.tails.get_mut(&file))
        else {
            return;
        };
        if member.files.contains(&file) {
            return;
        }
        *users += 1;
        member.files.push(file);
        let path = tail.summary.path.clone();
        let is_replaced = |old: &FileId| {
            self.tails.get(old).is_some_and(|(old, _)| {
                old.summary.path == path && old.state().is_none_or(|state| !state.is_linked)
            })
        };
        // The file just before may still be written, through a descriptor that predates its unlinking.
        let spent = member.files.iter().rev().skip(2).copied().find(is_replaced);
        if let Some(old) = spent.or_else(|| {
            member
                .files
                .first()
                .copied()
                .filter(|_| member.files.len() > MAX_FILES)
        }) {
            member.files.retain(|&other| other != old);
            self.drop_user(id, old, out);
        }
    }

    fn drop_user(&mut self, id: ProcessId, file: FileId, out: &mut Outbox<'_>) {
        let Some((tail, users)) = self.tails.get_mut(&file) else {
            return;
        };
        *users -= 1;
        let summary = if *users > 0 {
            Some(tail.summary.clone())
        } else {
            tail.catch_up(None, Timestamp::NEVER, out);
            self.tails.remove(&file).map(|(tail, _)| tail.close(out))
        };
        if let (Some(member), Some(summary)) = (self.members.get_mut(&id), summary) {
            member.remember(summary);
        }
    }

    /// Follows a file that was found by looking, if it is new.
    fn adopt(
        &mut self,
        id: ProcessId,
        path: &Path,
        format: JitFormat,
        opened: Result<OpenFile, OpenError>,
        out: &mut Outbox<'_>,
    ) -> Option<FileId> {
        let member = self.members.get_mut(&id)?;
        let open = opened
            .inspect_err(|error| member.refuse(path, error, out))
            .ok()?;
        let file = member.handle().file_id(&open.file).ok()?;
        if !self.tails.contains_key(&file) {
            self.follow(id, file, &open.path.clone(), format, Some(open));
        }
        self.add_user(id, file, out);
        Some(file)
    }

    /// Finds a member's mappings and files in /proc.
    fn look(&mut self, id: ProcessId, out: &mut Outbox<'_>) {
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        let (started, process) = (clock::now(), Arc::clone(member.handle()));
        let maps = member.scan(out);
        let held = discover::held_files(&process, &maps);
        member.note_look(clock::now().since(started));
        for held in held.into_iter().take(MAX_FILES) {
            let file = self.adopt(
                id,
                proc::undeleted(&held.path),
                held.format,
                held.open(&process),
                out,
            );
            if let (Some((tail, _)), Some(descriptor)) = (
                file.and_then(|file| self.tails.get_mut(&file)),
                held.descriptor,
            ) && tail.writer == id
            {
                tail.note_writer((id, &process), descriptor, None, out);
            }
        }
    }

    /// Notices a map that was renamed into place, or that another program wrote.
    fn check_usual_path(&mut self, id: ProcessId, out: &mut Outbox<'_>) {
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        let (now, process) = (clock::now(), Arc::clone(member.handle()));
        let path = discover::usual_map_path(process.task());
        let there = process
            .peek_path(&path)
            .inspect_err(|error| member.refuse(&path, error, out));
        let there = there
            .ok()
            .map(|reference| (reference.stat.st_dev, reference.stat.st_ino));
        let is_new = there.is_some() && there != member.at_usual_path.0;
        // What is refused now may be mended, by a chown or a chmod.
        let is_followed = !is_new
            || self
                .adopt(
                    id,
                    &path,
                    JitFormat::PerfMap,
                    discover::open_usual_map(&process),
                    out,
                )
                .is_some();
        self.members
            .entry(id)
            .and_modify(|member| member.at_usual_path = (there.filter(|_| is_followed), now));
    }

    /// Keeps the sampler pointed at a member's buffers.
    fn watch(&mut self, id: ProcessId, out: &Outbox<'_>) {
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

    fn observe(&mut self, id: ProcessId, time: Timestamp, pointers: [u64; 2]) {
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
            self.drop_user(id, file, out);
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
