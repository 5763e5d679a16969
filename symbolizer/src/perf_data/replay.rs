//! The second pass: gives the symbolizer each process's history, code and samples.

use std::collections::VecDeque;
use std::io;

use foldhash::HashMap;
use indicatif::ProgressBar;

use super::attr::Attr;
use super::binaries::Binaries;
use super::counters::Counters;
use super::event::Event;
use super::files::Files;
use super::history::{Change, History, Life, Step};
use super::jit_files::JitFiles;
use super::kernel::{Kernel, RecordedKernel};
use super::layout::feature;
use super::records::PerfData;
use super::sample::Sample;
use crate::event::RawSample;
use crate::index::{Announcement, Birth, Writer};
use crate::profile::{Counter, Machine, Profile, Record, Run, Status};
use crate::symbolize::{Options, Symbolizer, Update};
use crate::units::{Pid, ProcessId, Timestamp};

/// How many samples are named at a time.
const BATCH: u64 = 256;
/// How many samples pass before the symbolizer is told the time, which makes it go over all its history.
const TIDY_EVERY: u64 = 64 * BATCH;

/// Names the samples of a perf.data from the files that it points to.
pub(crate) fn read(data: &PerfData, progress: &ProgressBar) -> io::Result<(Profile, Kernel)> {
    progress.inc_length(2 * data.size());
    let history = History::read(data, progress)?;
    let files = Files::new(data.directory.as_deref());
    let counters = Counters::new(&data.header, |it| history.events.contains(&it));
    let mut leaving: Vec<_> = history.lives.iter().collect();
    leaving.sort_by_key(|life| life.last_seen);
    let mut replay = Replay {
        data,
        history: &history,
        counters: &counters,
        totals: HashMap::default(),
        steps: &history.steps,
        leaving: leaving.into(),
        binaries: Binaries::new(data, &history, &files),
        jit_files: JitFiles::new(data, &history, &files, progress),
        symbolizer: Symbolizer::new(
            Options::DEFAULT,
            Box::new(RecordedKernel::new(&history.kernel)),
            None,
        ),
        profile: Profile::default(),
        current: HashMap::default(),
        thread_names: HashMap::default(),
        early_code: HashMap::default(),
        samples: 0,
        status: Status {
            lost: history.losses(),
            ..Status::default()
        },
    };
    replay.binaries.read_ahead(&history);
    data.for_each(progress, |record| {
        if let Some(Event::Sample(sample)) = record.parse() {
            replay.sample(&sample, record.attr);
        }
        Ok(())
    })?;
    let mut profile = replay.finish();
    profile.apply(Record::Run(run(data, &history, counters.list)));
    if history.is_damaged {
        profile.warn(
            "the perf.data is cut short or damaged, as when perf is killed; what is whole was used"
                .into(),
        );
    }
    Ok((profile, history.kernel))
}

fn run(data: &PerfData, history: &History, counters: Vec<Counter>) -> Run {
    let (header, started) = (&data.header, history.first_sample.unwrap_or(history.end));
    Run {
        started,
        started_unix_ns: header
            .clock_origin()
            .map_or(0, |origin| origin.saturating_add(started.0)),
        frequency: counters.first().map_or(0, |it| it.frequency),
        target: header.command().unwrap_or_else(|| "perf.data".into()),
        kernel_release: header.text(feature::OSRELEASE).unwrap_or_default(),
        hooks: None,
        machine: Machine {
            name: header.text(feature::HOSTNAME).unwrap_or_default(),
            ..Machine::default()
        },
        has_waits: false,
        counters,
    }
}

struct Replay<'a> {
    data: &'a PerfData,
    history: &'a History,
    counters: &'a Counters,
    /// By id: the running total that an event had at its group's last sample.
    totals: HashMap<u64, u64>,
    /// Those that are still to come.
    steps: &'a [Step],
    /// In the order in which they are last heard of.
    leaving: VecDeque<&'a Life>,
    binaries: Binaries<'a>,
    jit_files: JitFiles<'a>,
    symbolizer: Symbolizer,
    profile: Profile,
    current: HashMap<Pid, ProcessId>,
    thread_names: HashMap<Pid, &'a str>,
    /// Code from a shared dump, whose writer has yet to be forked.
    early_code: HashMap<ProcessId, Vec<Announcement>>,
    samples: u64,
    status: Status,
}

impl<'a> Replay<'a> {
    fn sample(&mut self, sample: &Sample<'_>, attr: &'a Attr) {
        while let Some((step, rest)) = self.steps.split_first()
            && step.samples_before <= self.samples
        {
            self.steps = rest;
            self.step(step);
        }
        let stamp = sample.stamp;
        if self.samples.is_multiple_of(BATCH) {
            self.tick(stamp.time);
        }
        self.samples += 1;
        let Some(&id) = self.current.get(&stamp.pid) else {
            return;
        };
        let name = self.thread_names.get(&stamp.tid).copied();
        let deferred = sample
            .cookie()
            .and_then(|it| self.history.user_chains.get(&it));
        for (attr, weight) in self.periods(sample, attr) {
            let Some(event) = self.counters.event(attr) else {
                continue;
            };
            let raw = RawSample {
                tid: stamp.tid,
                thread_name: name.unwrap_or(&self.history.life(id).comm).into(),
                kernel_stack: sample.kernel_stack(),
                user: sample.user_state(deferred.map_or(&[], |it| it)),
                event,
                weight,
                ..RawSample::default()
            };
            self.symbolizer
                .apply(Update::Sample(id, stamp.time, Box::new(raw)));
        }
    }

    /// A sample that has read its group stands for each event there that has moved on.
    fn periods(&mut self, sample: &Sample<'_>, attr: &'a Attr) -> Vec<(&'a Attr, u64)> {
        if sample.totals.is_empty() {
            return vec![(attr, sample.period)];
        }
        let periods = sample.totals.iter().filter_map(|&(id, total)| {
            let attr = self.data.attr_with(id)?;
            let period = total.saturating_sub(self.totals.insert(id, total).unwrap_or(0));
            (period > 0).then_some((attr, period))
        });
        periods.collect()
    }

    fn step(&mut self, step: &'a Step) {
        let life = self.history.life(step.process);
        match &step.change {
            Change::Named(tid, name) => drop(self.thread_names.insert(*tid, name)),
            _ if !self.history.sampled.contains(&life.fork_group) => {}
            Change::Started => self.start(life),
            Change::Mapped(time, mapped) => {
                let mapping = self.binaries.mapping(mapped);
                self.symbolizer
                    .apply(Update::Mapped(life.id, *time, mapping));
            }
        }
    }

    fn start(&mut self, life: &Life) {
        self.current.insert(life.pid, life.id);
        let birth = Birth {
            id: life.id,
            fork_group: life.fork_group,
            pid: life.pid,
            inner_pid: life.pid,
            began: life.began,
            // perf makes up events for what was there before it.
            traced: true,
            parent: life.parent,
            comm: life.comm.clone(),
        };
        self.symbolizer.apply(Update::Started(birth, None));
        let mut found = self.jit_files.of(life);
        let is_unborn =
            |it: &mut Announcement| matches!(it.writer, Writer::Process(id) if id > life.id);
        for announcement in found.announcements.extract_if(.., is_unborn) {
            if let Writer::Process(id) = announcement.writer {
                self.early_code.entry(id).or_default().push(announcement);
            }
        }
        let early = self.early_code.remove(&life.id).unwrap_or_default();
        let updates = [
            Update::Announced(early),
            Update::Announced(found.announcements),
            Update::Watermark(life.id, found.reading),
        ];
        let notices = found.notices.into_iter().map(Update::Notice);
        let end = life.ended.map(|time| Update::Ended(life.id, time));
        updates
            .into_iter()
            .chain(notices)
            .chain(end)
            .for_each(|update| self.symbolizer.apply(update));
    }

    fn tick(&mut self, now: Timestamp) {
        while let Some(life) = self
            .leaving
            .pop_front_if(|life| life.last_seen <= self.samples)
        {
            self.symbolizer.apply(Update::Released(life.id));
        }
        if self.samples.is_multiple_of(TIDY_EVERY) {
            self.status.time = now;
        }
        self.symbolizer.apply(Update::Tick(self.status));
        for record in self.symbolizer.take_records() {
            self.profile.apply(record);
        }
    }

    fn finish(mut self) -> Profile {
        self.symbolizer.finish(|records| {
            records
                .into_iter()
                .for_each(|record| self.profile.apply(record));
            true
        });
        let time = self.history.end;
        self.profile.apply(Record::Status(Status {
            time,
            ..self.status
        }));
        self.profile
    }
}
