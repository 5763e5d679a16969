//! The samples of a run, in memory that stays level however long it lasts.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::HashMap;

use crate::profile::{Events, Filter, Process, Profile, Record, Run, Selection, Tiers};
use crate::units::{Pid, ProcessId, Timestamp};
use crate::views::lens::Lens;
use crate::views::report;

/// How many of the whole run's samples keep their own times, and so can be written.
const MAX_TIMED: usize = 200_000;
const FOLD_EVERY: Duration = Duration::from_secs(30);
/// A sample comes at most this long after it was taken.
const NAMING_LAG: Duration = Duration::from_millis(700);
/// A process's counts of loads come at most this long after the reading.
const COUNT_LAG: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::views::top) enum Span {
    #[default]
    Recent,
    Whole,
}

/// Which samples to sum, and how.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::views::top) struct Scope {
    pub span: Span,
    /// The first moment and the one after the last. They take the place of `span`.
    pub between: Option<(Timestamp, Timestamp)>,
    pub events: Events,
    pub hides_idle: bool,
    pub process: Option<ProcessId>,
    pub thread: Option<Pid>,
    pub tiers: Tiers,
}

impl Scope {
    pub(in crate::views::top) fn new(span: Span, filter: &Filter, tiers: Tiers) -> Self {
        Self {
            span,
            events: filter.events,
            hides_idle: filter.hides_idle,
            tiers,
            ..Self::default()
        }
    }
}

/// The samples as the command line has asked to see them.
pub(in crate::views::top) struct FilteredProfile<'a>(Cow<'a, Profile>, Filter);

impl FilteredProfile<'_> {
    pub(in crate::views::top) fn select(&self) -> Selection<'_> {
        self.0.select(&self.1)
    }
}

/// A running total: its first value, and its recent ones.
#[derive(Clone)]
struct Counter {
    first: (Timestamp, u64),
    /// Oldest first.
    changes: VecDeque<(Timestamp, u64)>,
}

impl Counter {
    fn new(time: Timestamp, value: u64) -> Self {
        Self {
            first: (time, value),
            changes: VecDeque::new(),
        }
    }

    fn at(&self, time: Timestamp) -> u64 {
        let past = self.changes.iter().rfind(|change| change.0 <= time);
        past.unwrap_or(&self.first).1
    }

    /// Forgets what happened between the first value and `horizon`.
    fn set(&mut self, time: Timestamp, value: u64, horizon: Timestamp) {
        if value != self.at(Timestamp::NEVER) {
            self.changes.push_back((time, value));
        }
        while self.changes.get(1).is_some_and(|next| next.0 < horizon) {
            self.changes.pop_front();
        }
    }

    fn rise_since(&self, time: Timestamp) -> u64 {
        self.at(Timestamp::NEVER).saturating_sub(self.at(time))
    }

    fn restart(&mut self, time: Timestamp) {
        *self = Self::new(time, self.at(Timestamp::NEVER));
    }
}

#[derive(Clone)]
pub(in crate::views::top) struct SampleWindow {
    /// The recent window of a live run, or all of a recording.
    profile: Profile,
    /// All of a live run. It is apart so that a refresh of the window costs no more on the third day.
    whole: Option<Profile>,
    /// What the command line asked for.
    base: Filter,
    /// A recording has been through it already.
    lens: Option<Lens>,
    pub window: Duration,
    pub is_live: bool,
    pub is_over: bool,
    /// The start of the run, or the last reset.
    since: Timestamp,
    /// The moment up to which samples have come.
    now: Timestamp,
    next_fold: Timestamp,
    taken: Counter,
    lost: Counter,
    /// With how many files there were.
    loads: HashMap<ProcessId, (usize, Counter)>,
    /// Until then, loads are those of files that were there already.
    backlog_until: Timestamp,
}

impl SampleWindow {
    /// Only with `keeps_whole` does [`Span::Whole`] reach further back than the window.
    pub(in crate::views::top) fn live(run: &Run, window: Duration, keeps_whole: bool) -> Self {
        let mut profile = Profile::default();
        profile.apply(Record::Run(run.clone()));
        Self {
            whole: keeps_whole.then(|| profile.clone()),
            is_live: true,
            is_over: false,
            ..Self::recorded(profile, Filter::default(), window)
        }
    }

    pub(in crate::views::top) fn seen_through(self, base: Filter, lens: Lens) -> Self {
        let lens = Some(lens);
        Self { base, lens, ..self }
    }

    pub(in crate::views::top) fn recorded(
        profile: Profile,
        base: Filter,
        window: Duration,
    ) -> Self {
        let (mut since, mut now) = (profile.run().started, profile.end());
        let total = |value| Counter {
            first: (since, 0),
            changes: [(Timestamp::NEVER, value)].into(),
        };
        let taken = total(profile.samples(&Filter::everything()).count() as u64);
        let lost = total(profile.status().lost.samples);
        if let Some(time) = &base.time {
            (since, now) = (since.max(*time.start()), now.min(*time.end()));
        }
        Self {
            profile,
            whole: None,
            base,
            lens: None,
            window,
            is_live: false,
            is_over: true,
            since,
            now,
            next_fold: since + FOLD_EVERY,
            taken,
            lost,
            loads: HashMap::default(),
            backlog_until: Timestamp::ORIGIN,
        }
    }

    pub(in crate::views::top) fn absorb(&mut self, records: Vec<Record>) {
        let mut taken = self.taken.at(Timestamp::NEVER);
        for record in records {
            match &record {
                Record::Sample(sample) if sample.time < self.since => continue,
                Record::Sample(sample) => {
                    taken += 1;
                    self.now = self.now.max(sample.time);
                }
                Record::Status(status) => {
                    self.now = self.now.max(status.time - NAMING_LAG);
                    let horizon = self.now - self.window;
                    self.taken.set(status.time, taken, horizon);
                    self.lost.set(status.time, status.lost.samples, horizon);
                    if status.backlog_bytes > 0 {
                        self.backlog_until = status.time + COUNT_LAG;
                    }
                }
                Record::Process(process) => self.count_loads(process),
                _ => {}
            }
            if let Some(whole) = &mut self.whole {
                whole.apply(record.clone());
            }
            self.profile.apply(record);
        }
        let horizon = self.now - self.window;
        self.taken.set(self.profile.status().time, taken, horizon);
        self.profile.forget_before(horizon);
        if self.now >= self.next_fold {
            self.next_fold = self.now + FOLD_EVERY;
            self.fold();
        }
    }

    fn count_loads(&mut self, process: &Process) {
        // A runtime that writes a map and a dump announces each function in both.
        let Some(loads) = process.jit_files.iter().map(|file| file.loads).max() else {
            return;
        };
        let (time, files) = (self.profile.status().time, process.jit_files.len());
        match self.loads.get_mut(&process.id) {
            Some((known, counter)) if *known == files && time >= self.backlog_until => {
                counter.set(time, loads, self.now - self.window);
            }
            _ => drop(
                self.loads
                    .insert(process.id, (files, Counter::new(time, loads))),
            ),
        }
    }

    fn fold(&mut self) {
        if let Some(whole) = &mut self.whole {
            let all = Filter::everything();
            let excess = whole.samples(&all).count().saturating_sub(MAX_TIMED);
            let oldest = whole.samples(&all).nth(excess);
            let oldest = oldest.map_or(self.now, |stored| stored.time);
            whole.fold_before(oldest);
        }
        let kept = self.whole.as_ref().unwrap_or(&self.profile).processes();
        let kept: foldhash::HashSet<_> = kept.map(|process| process.id).collect();
        self.loads.retain(|id, _| kept.contains(id));
    }

    /// Forgets every sample so far.
    pub(in crate::views::top) fn reset(&mut self) {
        self.now = self.now.max(self.profile.status().time) + Duration::from_nanos(1);
        self.since = self.now;
        for profile in self.whole.iter_mut().chain([&mut self.profile]) {
            profile.forget_before(self.since);
        }
        let loads = self.loads.values_mut().map(|(_, counter)| counter);
        for counter in loads.chain([&mut self.taken, &mut self.lost]) {
            counter.restart(self.since);
        }
    }

    pub(in crate::views::top) fn times(&self, scope: &Scope) -> RangeInclusive<Timestamp> {
        match (scope.between, scope.span) {
            // The run's last moment has no step after it.
            (Some((start, end)), _) if end >= self.now => start..=end,
            (Some((start, end)), _) => start..=end - Duration::from_nanos(1),
            (None, Span::Recent) => self.since.max(self.now - self.window)..=self.now,
            (None, Span::Whole) => self.since..=self.now,
        }
    }

    /// The profile that has the scope's samples as they were taken, and the filter that passes them.
    pub(super) fn source(&self, scope: &Scope) -> (&Profile, Filter) {
        let is_recent = scope.span == Span::Recent && scope.between.is_none();
        let mut filter = Filter {
            process: scope.process,
            time: Some(self.times(scope)),
            events: scope.events,
            hides_idle: scope.hides_idle,
            ..self.base.clone()
        };
        if let Some(thread) = scope.thread {
            filter.tids = vec![thread];
        }
        let whole = self.whole.as_ref().filter(|_| !is_recent);
        (whole.unwrap_or(&self.profile), filter)
    }

    pub(in crate::views::top) fn filtered(&self, scope: &Scope) -> FilteredProfile<'_> {
        let (profile, filter) = self.source(scope);
        let seen = self
            .lens
            .as_ref()
            .map(|lens| lens.applied(profile, &filter));
        FilteredProfile(seen.unwrap_or(Cow::Borrowed(profile)), filter)
    }

    /// How many samples of any process were kept, and how many lost. A recording's are its totals.
    pub(super) fn kept_and_lost(&self, scope: &Scope) -> (u64, u64) {
        let start = *self.times(scope).start();
        (self.taken.rise_since(start), self.lost.rise_since(start))
    }

    /// Functions announced per second, where that is known.
    pub(super) fn compile_rate(&self, process: ProcessId, scope: &Scope) -> Option<f64> {
        let (_, counter) = self.loads.get(&process)?;
        let start = counter.first.0.max(*self.times(scope).start());
        let seconds = self.now.since(start).as_secs_f64().max(1.0);
        Some(counter.rise_since(start) as f64 / seconds)
    }

    /// Why the run had no samples, if it had none.
    pub(in crate::views::top) fn emptiness(&self) -> Option<String> {
        let selection = self.profile.select(&Filter::default());
        let is_empty = self.taken.at(Timestamp::NEVER) == 0;
        report::why_empty(&selection).filter(|_| is_empty)
    }
}
