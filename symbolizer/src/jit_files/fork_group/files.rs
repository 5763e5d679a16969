//! Which files a fork group follows, and which processes use each.

use std::path::Path;
use std::sync::Arc;

use super::ForkGroup;
use crate::event::{FileId, FileWrite, JitFileRef};
use crate::formats::names;
use crate::host::open::{OpenError, OpenFile};
use crate::host::proc;
use crate::host::{clock, discover};
use crate::jit_files::decoder::Owner;
use crate::jit_files::shared::Outbox;
use crate::jit_files::tail::Tail;
use crate::jit_files::watched_process::WatchedProcess;
use crate::jit_files::watches::Watch;
use crate::profile::JitFormat;
use crate::units::{ProcessId, Timestamp};

/// A process with more files than this loses the oldest. Real ones have two.
const MAX_FILES: usize = 16;

/// Has a file's writes reported, if the hooks need a watch for that. It also returns the time until which
/// some may have gone unreported.
fn watch(
    process: &mut WatchedProcess,
    path: &Path,
    open: Option<&OpenFile>,
    out: &mut Outbox<'_>,
) -> (Option<Watch>, Option<Timestamp>) {
    let Some(watches) = &out.shared.settings.watches else {
        return (None, None);
    };
    let watch = open.map(|open| watches.add(&open.file)).transpose();
    // A file that is gone already has no more than a name.
    let is_usual = open.is_none() || path.parent() == Some(names::MAP_DIRECTORY.as_ref());
    let since = process.watch_map_directory(out).filter(|_| is_usual);
    if let (Err(error), None) = (&watch, since) {
        let text = format!(
            "{} cannot be watched ({error}): raise fs.inotify.max_user_watches, or leave --hooks out",
            path.display()
        );
        out.warn(process.birth.id, text);
    }
    let own_since = watch.as_ref().map_or(Timestamp::NEVER, |_| out.now());
    let (watch, since) = (watch.ok().flatten(), since.unwrap_or(own_since));
    let began = process.birth.began.max(out.shared.settings.started);
    let state = open.and_then(|open| open.state().ok());
    let is_untouched = state.is_some_and(|it| it.modified + clock::file_time_lag() < began);
    let has_missed_none = since <= began || is_untouched && since != Timestamp::NEVER;
    (watch, (!has_missed_none).then_some(since))
}

impl ForkGroup {
    /// The tail that a write belongs to, unless the process only writes the file for another.
    pub(super) fn written_tail(
        &mut self,
        id: ProcessId,
        file: &JitFileRef,
        write: &FileWrite,
        out: &mut Outbox<'_>,
    ) -> Option<&mut Tail> {
        let is_creating_dump = file.format == JitFormat::Jitdump && write.offset == 0;
        let task = self.processes.get(&id)?.handle().task();
        let is_followed = self.reported.contains_key(&file.key())
            || self.tails.keys().any(|known| {
                FileId {
                    volume: 0,
                    ..*known
                } == file.id
            });
        if !is_followed
            && !is_creating_dump
            && !discover::is_named_for(proc::file_name(&file.name), task)
        {
            return None;
        }
        let followed = self.note_use(id, file, Some(write.buffer), out)?;
        Some(&mut self.tails.get_mut(&followed)?.0)
    }

    /// An event says that a process has written or mapped a file. Returns the id of its tail.
    pub(super) fn note_use(
        &mut self,
        id: ProcessId,
        file: &JitFileRef,
        buffer: Option<u64>,
        out: &mut Outbox<'_>,
    ) -> Option<FileId> {
        let followed = match self.reported.get(&file.key()) {
            Some(&followed) => followed,
            None => self.meet(id, file, out)?,
        };
        let process = Arc::clone(self.processes.get(&id)?.handle());
        self.add_user(id, followed, out);
        if let Some((tail, _)) = self.tails.get_mut(&followed)
            && (buffer.is_some() || tail.writer == id)
        {
            tail.note_writer((id, &process), file.descriptor, buffer, out);
        }
        self.watch(id, out);
        Some(followed)
    }

    /// Works out which file the first event about it means, and follows that if it is new.
    fn meet(&mut self, id: ProcessId, file: &JitFileRef, out: &mut Outbox<'_>) -> Option<FileId> {
        if !self.tails.contains_key(&file.id) {
            // What the file already holds is an ancestor's, if one has it open.
            for (ancestor, _) in self.ancestors(id) {
                if self
                    .processes
                    .get(&ancestor)
                    .is_some_and(|it| !it.birth.traced && !it.was_rescanned())
                {
                    self.rescan(ancestor, out);
                }
            }
        }
        let watched = self.processes.get_mut(&id)?;
        let (process, mut followed) = (Arc::clone(watched.handle()), file.id);
        if !self.tails.contains_key(&followed) {
            process.refresh();
            let mut opened = discover::open_reported(&process, file);
            let found = opened
                .as_ref()
                .ok()
                .and_then(|open| process.file_id(open).ok());
            let in_use = || {
                watched.files.iter().copied().find(|known| {
                    FileId {
                        volume: 0,
                        ..*known
                    } == file.id
                })
            };
            followed.volume = found.or_else(in_use).map_or(0, |found| found.volume);
            if !self.tails.contains_key(&followed) {
                let path = opened
                    .as_ref()
                    .map_or_else(|_| file.name.clone(), |open| open.path.clone());
                if watched.birth.traced && file.format == JitFormat::PerfMap {
                    // Events bring all that the process itself writes, and another user's lines count for nothing.
                    opened = opened.and_then(|open| process.check_owner(open.owner).map(|()| open));
                }
                let opened = opened.inspect_err(|error| watched.refuse(&path, error, out));
                self.follow((id, followed), &path, file.format, opened.ok(), out);
            }
        }
        self.reported.insert(file.key(), followed);
        Some(followed)
    }

    fn follow(
        &mut self,
        (id, file): (ProcessId, FileId),
        path: &Path,
        format: JitFormat,
        open: Option<OpenFile>,
        out: &mut Outbox<'_>,
    ) {
        let Some(watched) = self.processes.get_mut(&id) else {
            return;
        };
        let (watch, blind_until) = watch(watched, path, open.as_ref(), out);
        let (birth, task) = (&watched.birth, watched.handle().task());
        // A file with a forked child's own pid in its name is no older than the child.
        let is_own = !task.forked || discover::has_pid(proc::file_name(path), task);
        let owner = Owner {
            id,
            fork_group: birth.fork_group,
            pid: task.pid,
            inner_pid: task.inner_pid,
            began: if is_own && format == JitFormat::PerfMap {
                birth.began
            } else {
                self.began.unwrap_or_default()
            },
            traced: birth.traced,
            forked_at: task.forked.then_some(birth.began),
            has_unseen_workers: format == JitFormat::PerfMap
                && !birth.traced
                && discover::has_forked_children(watched.handle()),
            clock_offset: watched.handle().clock_offset(),
        };
        let mut tail = Tail::new(
            owner,
            path.to_string_lossy().into_owned(),
            format,
            open.map(|open| Arc::new(open) as _),
            self.lost_until,
        );
        if let Some(until) = blind_until {
            tail.note_unwatched(until, out);
        }
        tail.watch = watch;
        let mut followed = watched.files.iter().filter_map(|file| self.tails.get(file));
        if followed.any(|(other, _)| other.summary.path == tail.summary.path) {
            tail.note_predecessor();
        }
        if path == names::usual_map_path(task.inner_pid) {
            tail.note_absence(watched.at_usual_path.1);
        }
        self.tails.insert(file, (tail, 0));
    }

    pub(super) fn add_user(&mut self, id: ProcessId, file: FileId, out: &mut Outbox<'_>) {
        let (Some(watched), Some((tail, users))) =
            (self.processes.get_mut(&id), self.tails.get_mut(&file))
        else {
            return;
        };
        if watched.files.contains(&file) {
            return;
        }
        *users += 1;
        watched.files.push(file);
        let path = tail.summary.path.clone();
        let is_replaced = |old: &FileId| {
            self.tails.get(old).is_some_and(|(old, _)| {
                old.summary.path == path && old.state().is_none_or(|state| state.links == 0)
            })
        };
        // The file just before may still be written, through a descriptor that predates its unlinking.
        let spent = watched
            .files
            .iter()
            .rev()
            .skip(2)
            .copied()
            .find(is_replaced);
        if let Some(old) = spent.or_else(|| {
            watched
                .files
                .first()
                .copied()
                .filter(|_| watched.files.len() > MAX_FILES)
        }) {
            watched.files.retain(|&other| other != old);
            self.drop_user(id, old, Timestamp::NEVER, out);
        }
    }

    /// `ended` is when the process did, if it has.
    pub(super) fn drop_user(
        &mut self,
        id: ProcessId,
        file: FileId,
        ended: Timestamp,
        out: &mut Outbox<'_>,
    ) {
        let Some((tail, users)) = self.tails.get_mut(&file) else {
            return;
        };
        *users -= 1;
        let summary = if *users > 0 {
            Some(tail.summary.clone())
        } else {
            let has_successor = self
                .processes
                .get(&id)
                .is_some_and(|it| it.progress.has_successor());
            tail.read_the_rest(ended, has_successor, out);
            self.reported.retain(|_, followed| *followed != file);
            self.tails.remove(&file).map(|(tail, _)| tail.close(out))
        };
        if let (Some(watched), Some(summary)) = (self.processes.get_mut(&id), summary) {
            watched.remember(summary);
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
        let watched = self.processes.get_mut(&id)?;
        let open = opened
            .inspect_err(|error| watched.refuse(path, error, out))
            .ok()?;
        let file = watched.handle().file_id(&open).ok()?;
        if !self.tails.contains_key(&file) {
            self.follow((id, file), &open.path.clone(), format, Some(open), out);
            self.tails
                .entry(file)
                .and_modify(|(tail, _)| tail.skip_if_stale());
        }
        self.add_user(id, file, out);
        Some(file)
    }

    /// Finds a process's mappings and files in /proc.
    pub(super) fn rescan(&mut self, id: ProcessId, out: &mut Outbox<'_>) {
        let Some(watched) = self.processes.get_mut(&id) else {
            return;
        };
        let (started, process) = (out.now(), Arc::clone(watched.handle()));
        let maps = watched.begin_rescan(out);
        let held = discover::held_files(&process, &maps);
        watched.note_rescan(started, out.now());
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
            ) && (tail.writer == id || !self.processes.contains_key(&tail.writer))
            {
                tail.note_writer((id, &process), descriptor, None, out);
            }
        }
    }

    /// Notices a map that was renamed into place, or that another program wrote.
    pub(super) fn check_usual_path(&mut self, id: ProcessId, out: &mut Outbox<'_>) {
        let Some(watched) = self.processes.get_mut(&id) else {
            return;
        };
        let (now, process) = (out.now(), Arc::clone(watched.handle()));
        let path = names::usual_map_path(process.task().inner_pid);
        let there = process
            .peek_path(&path)
            .inspect_err(|error| watched.refuse(&path, error, out));
        let there = there
            .ok()
            .map(|reference| (reference.state.device, reference.state.inode));
        let is_new = there.is_some() && there != watched.at_usual_path.0;
        if is_new && watched.newest_at_usual_path != there {
            // The process may have changed its user, and may be holding lines back in a buffer.
            watched.newest_at_usual_path = there;
            self.rescan(id, out);
        }
        // What is refused now may be mended, by a chown or a chmod.
        let opened = is_new.then(|| discover::open_usual_map(&process));
        let is_followed = opened.is_none_or(|opened| {
            self.adopt(id, &path, JitFormat::PerfMap, opened, out)
                .is_some()
        });
        self.processes
            .entry(id)
            .and_modify(|watched| watched.at_usual_path = (there.filter(|_| is_followed), now));
    }
}
