//! Choosing which of a profile's samples a command works on.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;

use super::{hint, say, warn};
use crate::input;
use crate::input::time::{self, Moment, Period};
use crate::profile::{Filter, Profile, Selection};
use crate::runtimes;
use crate::units::{Pid, Timestamp};
use crate::views::report;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub(super) struct FilterArgs {
    /// Only these processes
    #[arg(short, long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(short, long, value_name = "TID", value_delimiter = ',')]
    tid: Vec<u32>,
    /// Only this part of the run, in seconds from its start; either end may be left out
    #[arg(long, value_name = "FROM..TO", value_parser = parse_span)]
    time: Option<Span>,
    /// Only from this time on: 03:10, "2026-12-27 03:10:05", RFC 3339, or -15m
    #[arg(long, value_name = "TIME", value_parser = time::parse, allow_hyphen_values = true, conflicts_with = "time")]
    from: Option<Moment>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = time::parse, allow_hyphen_values = true, conflicts_with = "time")]
    to: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Span(Option<Duration>, Option<Duration>);

fn parse_span(text: &str) -> Result<Span, &'static str> {
    const FORM: &str = "give seconds from the start of the run, as in 1.5..4, 10.. or ..2";
    let seconds = |text: &str| {
        let parse = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
        (!text.is_empty()).then(|| parse().ok_or(FORM)).transpose()
    };
    let (from, to) = text.split_once("..").ok_or(FORM)?;
    match (seconds(from)?, seconds(to)?) {
        (Some(from), Some(to)) if from >= to => Err("FROM must come before TO"),
        (from, to) => Ok(Span(from, to)),
    }
}

impl FilterArgs {
    fn period(&self) -> Period {
        let (from, to) = (self.from, self.to);
        Period { from, to }
    }

    pub(super) fn is_set(&self) -> bool {
        !self.pid.is_empty()
            || !self.tid.is_empty()
            || self.time.is_some()
            || self.period().is_set()
    }

    /// Reads the files that have samples in the time that is asked for. The filter passes every event.
    pub(super) fn open(
        &self,
        paths: &[PathBuf],
        wants_lines: bool,
    ) -> anyhow::Result<(Profile, Filter)> {
        let profile = input::open(paths, self.period(), wants_lines)?;
        Ok(self.narrow(profile))
    }

    /// The same for a profile that has been read already.
    pub(super) fn apply_to(
        &self,
        profile: Profile,
        path: &Path,
    ) -> anyhow::Result<(Profile, Filter)> {
        Ok(self.narrow(input::of_one(profile, path, self.period())?))
    }

    fn narrow(&self, (profile, by_the_clock): (Profile, Filter)) -> (Profile, Filter) {
        let started = profile.run().started;
        let from_the_start = self.time.map(|Span(from, to)| {
            let first = from.map_or(Timestamp::ORIGIN, |from| started + from);
            first..=to.map_or(Timestamp::NEVER, |to| {
                started + to - Duration::from_nanos(1)
            })
        });
        let filter = Filter {
            pids: self.pid.iter().copied().map(Pid).collect(),
            tids: self.tid.iter().copied().map(Pid).collect(),
            time: from_the_start.or(by_the_clock.time),
            ..by_the_clock
        };
        (profile, filter)
    }
}

/// The samples that pass. Having none is an error that says why.
pub(super) fn select<'a>(profile: &'a Profile, filter: &Filter) -> anyhow::Result<Selection<'a>> {
    let selection = profile.select(filter);
    if let Some(reason) = report::why_empty(&selection) {
        advise(&selection);
        bail!(reason);
    }
    Ok(selection)
}

/// Prints the profile's warnings, and the hints for its busiest processes.
pub(super) fn advise(selection: &Selection) {
    for notice in selection.profile.notices_for(&selection.filter) {
        warn(&notice.text);
    }
    hint_for(selection);
}

pub(super) fn hint_for(selection: &Selection) {
    let processes = selection.processes();
    hint(
        processes
            .iter()
            .flat_map(|row| runtimes::hints(row.process, &row.shortfall)),
    );
    if let Some(text) = report::other_view(selection) {
        say(format_args!("hint: {text}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_two_optional_times_in_order() {
        let at = |ms| Some(Duration::from_millis(ms));
        assert_eq!(parse_span("1.5..4"), Ok(Span(at(1500), at(4000))));
        assert_eq!(parse_span("..2"), Ok(Span(None, at(2000))));
        assert_eq!(parse_span("10.."), Ok(Span(at(10_000), None)));
        for bad in ["", "3", "2..1", "-1..2", "nan..", "..1e99", "a..b"] {
            assert!(parse_span(bad).is_err(), "{bad}");
        }
    }
}
