//! The sums that need no functions: the header, the processes and the warnings.

use std::ops::Range;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::sample_window::{SampleWindow, Scope};
use crate::host::usage;
use crate::profile::{
    Completeness, Counts, Events, GroupBy, Hint, Measure, ProcessRow, Run, Selection,
};
use crate::runtimes;
use crate::text::printable;
use crate::units::{Pid, ProcessId, Timestamp};
use crate::views::report;

/// What jitsym itself uses.
#[derive(Clone, Copy)]
pub(in crate::views::top) struct Cost {
    /// As a percentage of one CPU.
    pub cpu: f64,
    pub resident_bytes: u64,
}

/// Measures [`Cost`] from one reading to the next.
pub(in crate::views::top) struct Meter(Instant, Duration);

impl Meter {
    pub(in crate::views::top) fn start() -> Self {
        Self(Instant::now(), usage::cpu_time())
    }

    pub(in crate::views::top) fn read(&mut self) -> Option<Cost> {
        let last = std::mem::replace(self, Self::start());
        let elapsed = (self.0 - last.0).max(Duration::from_millis(1));
        Some(Cost {
            cpu: self.1.saturating_sub(last.1).div_duration_f64(elapsed) * 100.0,
            resident_bytes: usage::resident_bytes()?,
        })
    }
}

/// All its text is safe to print.
pub(in crate::views::top) struct ProcessLine {
    pub id: ProcessId,
    pub pid: Pid,
    pub inner_pid: Option<Pid>,
    pub name: String,
    /// The container's id, or where it has none, what shows that the process is in one.
    pub container: String,
    pub runtime: &'static str,
    pub has_ended: bool,
    pub counts: Counts,
    pub weight: u64,
    pub compile_rate: Option<f64>,
    pub files: Vec<String>,
    pub hints: Vec<Hint>,
    /// All of them in one line.
    pub hint: Option<String>,
    /// What a search looks in.
    pub haystack: String,
}

impl ProcessLine {
    fn new(row: ProcessRow, compile_rate: Option<f64>) -> Self {
        let process = row.process;
        let name = printable(&process.comm).into_owned();
        let container = match (process.container(), process.inner_pid) {
            (Some(id), _) => printable(id).into_owned(),
            (None, Some(inner)) => format!("ns pid {inner}"),
            (None, None) => String::new(),
        };
        let runtime = runtimes::recognise(process).map_or("", |runtime| runtime.name);
        let files = process.jit_files.iter();
        let hints = runtimes::hints(process, &row.shortfall);
        Self {
            haystack: format!("{name} {} {container} {runtime}", process.pid).to_ascii_lowercase(),
            id: process.id,
            pid: process.pid,
            inner_pid: process.inner_pid,
            name,
            container,
            runtime,
            has_ended: process.ended.is_some(),
            counts: row.counts,
            weight: row.weight,
            compile_rate,
            files: files.map(|file| printable(&file.path).into()).collect(),
            hint: Hint::in_one_line(&hints),
            hints,
        }
    }

    pub(in crate::views::top) fn label(&self) -> String {
        format!("{} {}", self.name, self.pid)
    }
}

pub(in crate::views::top) struct ThreadLine {
    pub tid: Pid,
    pub name: String,
    pub weight: u64,
}

#[derive(Default)]
pub(in crate::views::top) struct Overview {
    pub run: Run,
    pub times: Range<Timestamp>,
    /// How much of that was recorded.
    recorded: Duration,
    pub is_over: bool,
    pub events: Events,
    pub group_by: GroupBy,
    pub measure: Measure,
    /// The weight of all the samples.
    pub total: u64,
    pub counts: Counts,
    pub completeness: Completeness,
    /// Of all processes, however narrow the scope.
    pub kept: u64,
    pub lost: u64,
    pub backlog_bytes: u64,
    pub cost: Option<Cost>,
    /// Busiest first.
    pub processes: Vec<ProcessLine>,
    /// Busiest first, and only if the scope is one process.
    pub threads: Vec<ThreadLine>,
    /// Oldest first. Later overviews of a run only add to them.
    pub notices: Vec<String>,
    /// What is missing from the run as a whole.
    pub gaps: Vec<String>,
    /// What another event would show.
    pub other_view: Option<String>,
}

impl Overview {
    pub(in crate::views::top) fn new(
        sample_window: &SampleWindow,
        scope: &Scope,
        selection: &Selection,
        cost: Option<Cost>,
    ) -> Self {
        let (profile, times) = (selection.profile, sample_window.times(scope));
        let (kept, lost) = sample_window.kept_and_lost(scope);
        let process = |row: ProcessRow| {
            let rate = sample_window.compile_rate(row.process.id, scope);
            ProcessLine::new(row, rate)
        };
        let notices = profile.notices_for(&selection.filter);
        Self {
            run: profile.run().clone(),
            times: *times.start()..*times.end(),
            recorded: profile.recorded_within(&(*times.start()..*times.end())),
            is_over: sample_window.is_over,
            events: scope.events,
            group_by: selection.filter.group_by.unwrap_or_default(),
            measure: selection.measure,
            total: selection.total(),
            counts: selection.counts(),
            completeness: Completeness::sum(
                selection.completeness(runtimes::interpreting).values(),
            ),
            kept,
            lost,
            backlog_bytes: profile.status().backlog_bytes,
            cost,
            processes: selection.processes().into_iter().map(process).collect(),
            threads: scope.process.map_or_else(Vec::new, |_| threads(selection)),
            notices: notices.map(|it| printable(&it.text).into()).collect(),
            gaps: gaps(selection),
            other_view: report::other_view(selection),
        }
    }

    pub(in crate::views::top) fn length(&self) -> Duration {
        self.recorded
    }

    /// What a weight comes to, as a percentage of one CPU's or one thread's time.
    pub(in crate::views::top) fn load(&self, weight: u64) -> f64 {
        let length = self.length().max(Duration::from_nanos(self.run.period()));
        let time = self.measure.time(weight).unwrap_or_default();
        time.div_duration_f64(length) * 100.0
    }

    pub(in crate::views::top) fn hints(&self) -> impl Iterator<Item = &str> {
        let processes = self.processes.iter();
        let of_processes = processes.filter_map(|process| process.hint.as_deref());
        of_processes.chain(self.other_view.as_deref())
    }
}

/// A thread that was renamed goes by the name that it was sampled under most.
fn threads(selection: &Selection) -> Vec<ThreadLine> {
    let mut found = HashMap::default();
    for row in selection.threads() {
        let tid = row.thread.tid;
        let line = found.entry(tid).or_insert_with(|| ThreadLine {
            tid,
            name: printable(&row.thread.name).into(),
            weight: 0,
        });
        line.weight += row.weight;
    }
    let mut lines: Vec<_> = found.into_values().collect();
    lines.sort_by_key(|line| (std::cmp::Reverse(line.weight), line.tid));
    lines
}

fn gaps(selection: &Selection) -> Vec<String> {
    let (lost, shed) = (selection.profile.status().lost, selection.profile.shed());
    let events = lost.events.saturating_add(lost.side_band);
    let losses = (lost.samples > 0 || events > 0).then(|| {
        format!(
            "{} samples and {events} other events were lost; lower the rate with -F, or raise --buffer-size",
            lost.samples
        )
    });
    let shed = (shed > 0)
        .then(|| format!("{shed} samples in old, rare stacks were dropped to keep memory level"));
    losses.into_iter().chain(shed).collect()
}
