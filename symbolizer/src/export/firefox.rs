//! The Firefox Profiler's processed format.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use fxprof_processed_profile as fx;

use super::category::{Category, Classifier, names};
use crate::profile::{FrameId, Profile, Selection, StackId, Thread};
use crate::text::printable;
use crate::units::{Pid, ProcessId, Timestamp};

/// The format needs an interval even where the rate is not known.
const DEFAULT_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) fn write(out: &mut impl Write, selection: &Selection) -> io::Result<()> {
    Ok(serde_json::to_writer(out, &convert(selection))?)
}

pub(crate) fn write_gzip(out: &mut impl Write, selection: &Selection) -> io::Result<()> {
    let mut packed = BufWriter::new(GzEncoder::new(out, Compression::default()));
    write(&mut packed, selection)?;
    packed.into_inner()?.finish().map(drop)
}

fn convert(selection: &Selection) -> fx::Profile {
    let (profile, run) = (selection.profile, selection.profile.run());
    let period = Duration::from_secs(1).checked_div(run.frequency);
    let interval = period.unwrap_or(DEFAULT_INTERVAL);
    let started = Duration::from_nanos(run.started_unix_ns);
    let started = fx::ReferenceTimestamp::from_duration_since_unix_epoch(started);
    let mut builder = Builder {
        profile,
        out: fx::Profile::new(&printable(&run.target), started, interval.into()),
        classifier: Classifier::new(profile),
        categories: HashMap::default(),
        processes: HashMap::default(),
        threads: HashMap::default(),
        frames: HashMap::default(),
        stacks: HashMap::default(),
    };
    let system = format!("Linux {}", printable(&run.kernel_release));
    builder.out.set_os_name(system.trim_end());
    builder.out.set_symbolicated(true);
    // A thread that was renamed keeps one track, under the name that it was busiest with.
    for (rank, row) in selection.threads().iter().enumerate() {
        let thread = builder.thread(row.thread);
        if rank == 0 {
            builder.out.add_initial_selected_thread(thread);
        }
    }
    for stored in profile.samples(&selection.filter) {
        let thread = builder.thread(profile.thread(stored.thread));
        let (time, stack) = (
            builder.time(stored.time),
            builder.stack(thread, stored.stack),
        );
        builder
            .out
            .add_sample(thread, time, stack, interval.into(), 1);
    }
    builder.out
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
    classifier: Classifier<'a>,
    categories: HashMap<Category, fx::CategoryHandle>,
    processes: HashMap<ProcessId, fx::ProcessHandle>,
    threads: HashMap<(ProcessId, Pid), fx::ThreadHandle>,
    frames: HashMap<FrameId, Vec<fx::FrameInfo>>,
    /// Each thread has tables of its own.
    stacks: HashMap<(fx::ThreadHandle, StackId), Option<fx::StackHandle>>,
}

impl Builder<'_> {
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
            let category = self.classifier.category(id);
            let entry = self.categories.entry(category);
            let handle =
                *entry.or_insert_with(|| self.out.add_category(category.title(), colour(category)));
            // The profiler's "JavaScript" filter then keeps the program's own code, in any language.
            let flags = match category {
                Category::Interpreted
                | Category::Baseline
                | Category::Optimized
                | Category::Jit => fx::FrameFlags::IS_JS,
                Category::Stub | Category::Native | Category::Kernel | Category::Unnamed => {
                    fx::FrameFlags::empty()
                }
            };
            let infos = names(self.profile.stacks().frame(id)).map(|name| fx::FrameInfo {
                frame: fx::Frame::Label(self.out.intern_string(&printable(&name))),
                category_pair: handle.into(),
                flags,
            });
            infos.collect()
        };
        self.frames.entry(id).or_insert_with(describe).clone()
    }
}
