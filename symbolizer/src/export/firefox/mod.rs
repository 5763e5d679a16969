//! The Firefox Profiler's processed format.

mod sources;

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use fxprof_processed_profile as fx;

use self::sources::FirefoxFunction;
use super::labels::{self, Category, Labeller};
use crate::profile::{Event, FrameId, GroupBy, Profile, Selection, StackId, Thread, Tiers, Unit};
use crate::text::printable;
use crate::units::{Pid, ProcessId, Timestamp};

/// The format needs an interval even where the rate is not known.
const DEFAULT_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) fn write_gzip(
    out: &mut impl Write,
    selection: &Selection,
    tiers: Tiers,
) -> io::Result<()> {
    let mut packed = BufWriter::new(GzEncoder::new(out, Compression::default()));
    write(&mut packed, selection, tiers)?;
    packed.into_inner()?.finish().map(drop)
}

pub(crate) fn write(out: &mut impl Write, selection: &Selection, tiers: Tiers) -> io::Result<()> {
    let (profile, run) = (selection.profile, selection.profile.run());
    let period = Duration::from_secs(1).checked_div(run.frequency);
    let interval = period.unwrap_or(DEFAULT_INTERVAL);
    let started = Duration::from_nanos(run.started_unix_ns);
    let started = fx::ReferenceTimestamp::from_duration_since_unix_epoch(started);
    let mut builder = Builder {
        profile,
        out: fx::Profile::new(&printable(&run.target), started, interval.into()),
        labeller: Labeller::new(profile, tiers),
        categories: HashMap::default(),
        processes: HashMap::default(),
        threads: HashMap::default(),
        frames: HashMap::default(),
        stacks: HashMap::default(),
        sources: Vec::new(),
        numbers: HashMap::default(),
    };
    let system = format!("Linux {}", printable(&run.kernel_release));
    builder.out.set_os_name(system.trim_end());
    builder.out.set_symbolicated(true);
    builder.add_samples(selection, interval);
    sources::write(out, builder.out, &builder.sources)
}

fn colour(category: Category) -> fx::CategoryColor {
    match category {
        Category::Interpreted => fx::CategoryColor::Magenta,
        Category::Baseline => fx::CategoryColor::Blue,
        Category::Optimized => fx::CategoryColor::Green,
        Category::Stub => fx::CategoryColor::Brown,
        Category::Jit => fx::CategoryColor::LightGreen,
        Category::Native => fx::CategoryColor::Yellow,
        Category::Kernel => fx::CategoryColor::Orange,
        Category::Unnamed => fx::CategoryColor::DarkGray,
    }
}

struct Builder<'a> {
    profile: &'a Profile,
    out: fx::Profile,
    labeller: Labeller<'a>,
    categories: HashMap<Category, fx::CategoryHandle>,
    processes: HashMap<ProcessId, fx::ProcessHandle>,
    threads: HashMap<(ProcessId, Pid), fx::ThreadHandle>,
    frames: HashMap<FrameId, Vec<fx::FrameInfo>>,
    /// Each thread has tables of its own.
    stacks: HashMap<(fx::ThreadHandle, StackId), Option<fx::StackHandle>>,
    /// Each distinct function and line, and the position of each.
    sources: Vec<(FirefoxFunction, Option<u32>)>,
    numbers: HashMap<(FirefoxFunction, Option<u32>), usize>,
}

impl Builder<'_> {
    fn add_samples(&mut self, selection: &Selection, interval: Duration) {
        let (profile, measure) = (self.profile, selection.measure);
        // A track has a thread, or with --group-by a group. A thread that was renamed keeps the name that it
        // was busiest with.
        let is_grouped = selection
            .filter
            .group_by
            .is_some_and(|by| by != GroupBy::Thread);
        let groups = selection.groups().iter().zip(labels::roots(selection));
        let mut tracks = Vec::new();
        for (group, name) in groups.filter(|_| is_grouped) {
            tracks.push(self.thread(profile.thread(group.thread)));
            let name = name.unwrap_or_else(|| "all".into());
            self.out.set_thread_name(tracks[tracks.len() - 1], &name);
        }
        for row in selection.threads().iter().filter(|_| !is_grouped) {
            tracks.push(self.thread(row.thread));
        }
        tracks
            .first()
            .into_iter()
            .for_each(|&it| self.out.add_initial_selected_thread(it));
        for &track in tracks.iter().filter(|_| measure.unit == Unit::Nanoseconds) {
            self.out
                .set_thread_samples_weight_type(track, fx::WeightType::TracingMs);
        }
        // Weights are whole numbers, so what is rounded off one sample goes to its track's next.
        let whole = |weight| match measure.unit {
            Unit::Nanoseconds => measure.count(weight) / 1000,
            Unit::Samples | Unit::Periods => measure.count(weight),
        };
        let mut sums = HashMap::<_, u64>::default();
        for (stored, weight) in selection.samples() {
            let track = match is_grouped {
                true => tracks[selection.group_of(stored.thread).index()],
                false => self.thread(profile.thread(stored.thread)),
            };
            let sum = sums.entry(track).or_default();
            let weight = whole(*sum + weight) - whole(std::mem::replace(sum, *sum + weight));
            let cpu = match stored.event {
                Event::Wait(_) => Duration::ZERO,
                Event::Cpu | Event::Counter(_) => interval,
            };
            let (time, stack) = (self.time(stored.time), self.stack(track, stored.stack));
            let weight = weight.try_into().unwrap_or(i32::MAX);
            self.out.add_sample(track, time, stack, cpu.into(), weight);
        }
    }

    fn time(&self, time: Timestamp) -> fx::Timestamp {
        let started = self.profile.run().started;
        fx::Timestamp::from_nanos_since_reference(time.0.saturating_sub(started.0))
    }

    fn thread(&mut self, thread: &Thread) -> fx::ThreadHandle {
        let entry = self.threads.get(&(thread.process, thread.tid));
        if let Some(&known) = entry {
            return known;
        }
        let process = self.profile.process(thread.process);
        let start = self.time(Timestamp::ORIGIN);
        let ended = process.ended.map(|ended| self.time(ended));
        let out = &mut self.out;
        let parent = *self
            .processes
            .entry(process.id)
            .or_insert_with(|| out.add_process(&printable(&process.comm), process.pid.0, start));
        let handle = out.add_thread(parent, thread.tid.0, start, thread.tid == process.pid);
        out.set_thread_name(handle, &printable(&thread.name));
        if let Some(ended) = ended {
            out.set_process_end_time(parent, ended);
            out.set_thread_end_time(handle, ended);
        }
        self.threads.insert((thread.process, thread.tid), handle);
        handle
    }

    fn stack(&mut self, thread: fx::ThreadHandle, id: StackId) -> Option<fx::StackHandle> {
        let stacks = self.profile.stacks();
        let mut handle = None;
        let mut missing = Vec::new();
        for step in stacks.ancestry(id) {
            if let Some(&known) = self.stacks.get(&(thread, step)) {
                handle = known;
                break;
            }
            missing.push(step);
        }
        for step in missing.into_iter().rev() {
            for info in self.frame(stacks.leaf(step)) {
                let frame = self.out.intern_frame(thread, info);
                handle = Some(self.out.intern_stack(thread, handle, frame));
            }
            self.stacks.insert((thread, step), handle);
        }
        handle
    }

    /// The frame, then the calls inlined there.
    fn frame(&mut self, id: FrameId) -> Vec<fx::FrameInfo> {
        let describe = || {
            let infos = self.labeller.of(id).into_iter().map(|label| {
                let category = label.category;
                let entry = self.categories.entry(category);
                let handle = *entry
                    .or_insert_with(|| self.out.add_category(category.title(), colour(category)));
                let function = FirefoxFunction {
                    name: printable(&label.name).into(),
                    file: label.file.map(|file| printable(file).into()),
                    line: label.start_line,
                    // The profiler's "JavaScript" filter then keeps the program's own code, in any language.
                    is_js: !matches!(
                        category,
                        Category::Stub | Category::Native | Category::Kernel | Category::Unnamed
                    ),
                };
                let number = self
                    .numbers
                    .entry((function, label.line))
                    .or_insert_with_key(|source| {
                        self.sources.push(source.clone());
                        self.sources.len() - 1
                    });
                fx::FrameInfo {
                    frame: fx::Frame::Label(self.out.intern_string(&number.to_string())),
                    category_pair: handle.into(),
                    flags: fx::FrameFlags::empty(),
                }
            });
            infos.collect()
        };
        self.frames.entry(id).or_insert_with(describe).clone()
    }
}
