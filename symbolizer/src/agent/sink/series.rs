//! Splits a run by time into recordings that each open alone.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::archive::{Archive, overlap};
use super::{DATE_IN_NAME, Policy, SHORTEST};
use crate::host::output::create_private;
use crate::profile::{Losses, Notice, Process, Record, Run, Sample, Status};
use crate::recording::Writer;
use crate::units::{ProcessId, Timestamp};

/// How many of the latest warnings are repeated in later files.
const MAX_NOTICES: usize = 256;

/// What earlier records said, and a new file must say again.
#[derive(Default)]
struct Context {
    processes: HashMap<ProcessId, Arc<Process>>,
    notices: VecDeque<Notice>,
}

impl Context {
    fn notices(&self, process: Option<ProcessId>) -> impl Iterator<Item = Record> {
        let notices = self.notices.iter().filter(move |it| it.process == process);
        notices.cloned().map(Record::Notice)
    }
}

/// A file that is being written.
struct Part {
    path: PathBuf,
    writer: Writer<File>,
    /// The totals when it began, which its own leave out.
    base: Status,
    /// Empty until it has a sample.
    sampled: RangeInclusive<Timestamp>,
    processes: HashSet<ProcessId>,
}

impl Part {
    fn begin(template: &Path, run: &Run, base: Status, context: &Context) -> io::Result<Self> {
        let run = run.starting_at(base.time);
        let (path, file) = create_dated(template, run.started_unix_ns)?;
        let mut writer = Writer::new(file)?;
        for record in [Record::Run(run)].into_iter().chain(context.notices(None)) {
            writer.write(&record)?;
        }
        Ok(Self {
            path,
            writer,
            base,
            sampled: Timestamp::NEVER..=Timestamp::ORIGIN,
            processes: HashSet::default(),
        })
    }

    /// Readies the file for a sample.
    fn introduce(&mut self, sample: &Sample, context: &Context) -> io::Result<()> {
        let (first, last) = self.sampled.clone().into_inner();
        self.sampled = first.min(sample.time)..=last.max(sample.time);
        if !self.processes.insert(sample.process) {
            return Ok(());
        }
        let process = context.processes.get(&sample.process).cloned();
        let records = process.map(Record::Process).into_iter();
        records
            .chain(context.notices(Some(sample.process)))
            .try_for_each(|record| self.writer.write(&record))
    }

    fn status(&mut self, status: Status) -> io::Result<()> {
        let (lost, base) = (status.lost, self.base);
        self.writer.write(&Record::Status(Status {
            lost: Losses {
                samples: lost.samples.saturating_sub(base.lost.samples),
                events: lost.events.saturating_sub(base.lost.events),
                side_band: lost.side_band.saturating_sub(base.lost.side_band),
            },
            markers_seen: status.markers_seen.saturating_sub(base.markers_seen),
            writes_seen: status.writes_seen.saturating_sub(base.writes_seen),
            ..status
        }))
    }
}

pub(crate) struct Series {
    template: PathBuf,
    policy: Policy,
    run: Run,
    context: Context,
    next_tidy: Timestamp,
    current: Part,
    /// The file before, which waits a little for the samples of its last moments.
    closing: Option<Part>,
    archive: Archive,
    begun: usize,
    pub(super) bytes: u64,
}

impl Series {
    /// The files are named as `template` is, with their times added.
    pub(super) fn begin(template: &Path, policy: Policy, run: &Run) -> io::Result<Self> {
        let (context, time) = (Context::default(), run.started);
        let base = Status {
            time,
            ..Status::default()
        };
        Ok(Self {
            current: Part::begin(template, run, base, &context)?,
            template: template.to_owned(),
            policy,
            run: run.clone(),
            context,
            next_tidy: time,
            closing: None,
            archive: Archive::default(),
            begun: 1,
            bytes: 0,
        })
    }

    fn parts(&mut self) -> impl Iterator<Item = &mut Part> {
        self.closing.iter_mut().chain([&mut self.current])
    }

    /// Writes `record` to the open files that are `concerned`.
    fn share(&mut self, record: &Record, concerned: impl Fn(&Part) -> bool) -> io::Result<()> {
        let mut parts = self.parts().filter(|part| concerned(part));
        parts.try_for_each(|part| part.writer.write(record))
    }

    pub(super) fn write(&mut self, record: &Record) -> io::Result<()> {
        match record {
            Record::Sample(sample) => {
                let is_early = sample.time < self.current.base.time;
                let closing = self.closing.as_mut().filter(|_| is_early);
                let part = closing.unwrap_or(&mut self.current);
                part.introduce(sample, &self.context)?;
                part.writer.write(record)
            }
            Record::Process(process) => {
                self.context.processes.insert(process.id, process.clone());
                self.share(record, |part| part.processes.contains(&process.id))
            }
            Record::Correction(correction) => {
                self.archive.correct(correction);
                self.share(record, |part| overlap(&part.sampled, &correction.during))
            }
            Record::Notice(notice) => {
                let notices = &mut self.context.notices;
                notices.drain(..notices.len().saturating_sub(MAX_NOTICES - 1));
                notices.push_back(notice.clone());
                self.share(record, |_| true)
            }
            Record::Code(_) => self.share(record, |_| true),
            Record::Status(status) => self.tick(*status),
            // Each file has its own.
            Record::Run(_) => Ok(()),
        }
    }

    fn tick(&mut self, status: Status) -> io::Result<()> {
        self.current.status(status)?;
        if status.time >= self.next_tidy {
            self.next_tidy = status.time + Process::LINGER;
            let processes = &mut self.context.processes;
            processes.retain(|_, process| process.may_be_sampled(status.time));
            self.current
                .processes
                .retain(|id| processes.contains_key(id));
        }
        let age = status.time.since(self.current.base.time);
        if age < SHORTEST {
            return Ok(());
        }
        if let Some(part) = self.closing.take() {
            self.archive.add(part.path, part.writer, part.sampled)?;
        }
        if age >= self.policy.period
            || self.current.writer.bytes_written() >= self.policy.file_bytes
        {
            let next = Part::begin(&self.template, &self.run, status, &self.context)?;
            self.closing = Some(std::mem::replace(&mut self.current, next));
            self.begun += 1;
        }
        Ok(())
    }

    /// Writes what is buffered, and applies the caps.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        let (mut files, mut bytes) = (0, 0);
        for part in self.parts() {
            part.writer.flush()?;
            (files, bytes) = (files + 1, bytes + part.writer.bytes_written());
        }
        let policy = self.policy;
        let files = policy.files.saturating_sub(files);
        let room = policy.total_bytes.saturating_sub(bytes);
        self.bytes = bytes + self.archive.settle(files, room, false)?;
        if (policy.files, policy.total_bytes) == (usize::MAX, u64::MAX) {
            self.archive.forget_oldest();
        }
        Ok(())
    }

    /// Ends the open files, and says in words what was written.
    pub(super) fn finish(mut self) -> io::Result<String> {
        let last = self.current.path.display().to_string();
        for part in self.closing.into_iter().chain([self.current]) {
            self.archive.add(part.path, part.writer, part.sampled)?;
        }
        let policy = self.policy;
        self.archive
            .settle(policy.files, policy.total_bytes, true)?;
        Ok(match (self.begun, self.archive.deleted) {
            (1, _) => last,
            (files, 0) => format!("{files} files, up to {last}"),
            (files, deleted) => {
                format!("{files} files, up to {last}, and deleted the oldest {deleted}")
            }
        })
    }
}

/// For `app.jitsym`, creates `app-20250131T235959Z.jitsym`, or the like with `_2` if that is taken.
fn create_dated(template: &Path, unix_ns: u64) -> io::Result<(PathBuf, File)> {
    let time = jiff::Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default();
    let mut copy = 1;
    loop {
        let mut name = OsString::from(template.file_stem().unwrap_or_default());
        name.push(format!("-{}", time.strftime(DATE_IN_NAME)));
        if copy > 1 {
            name.push(format!("_{copy}"));
        }
        if let Some(extension) = template.extension() {
            name.extend([".".as_ref(), extension]);
        }
        let path = template.with_file_name(name);
        match create_private(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => copy += 1,
            file => return Ok((path, file?)),
        }
    }
}
