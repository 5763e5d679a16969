//! Choosing which of a profile's samples a command works on.

use std::time::Duration;

use anyhow::bail;

use super::{hint, warn};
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
    pub(super) fn is_set(&self) -> bool {
        !self.pid.is_empty() || !self.tid.is_empty() || self.time.is_some()
    }

    pub(super) fn filter(&self, profile: &Profile) -> Filter {
        let started = profile.run().started;
        Filter {
            pids: self.pid.iter().copied().map(Pid).collect(),
            tids: self.tid.iter().copied().map(Pid).collect(),
            process: None,
            time: self.time.map(|Span(from, to)| {
                let first = from.map_or(Timestamp::ORIGIN, |from| started + from);
                first..=to.map_or(Timestamp::NEVER, |to| {
                    started + to - Duration::from_nanos(1)
                })
            }),
        }
    }

    /// The samples that pass. Having none is an error that says why.
    pub(super) fn select<'a>(&self, profile: &'a Profile) -> anyhow::Result<Selection<'a>> {
        let selection = profile.select(&self.filter(profile));
        if let Some(reason) = report::why_empty(&selection) {
            advise(&selection);
            bail!(reason);
        }
        Ok(selection)
    }
}

/// Prints the profile's warnings, and the hints for its busiest processes.
pub(super) fn advise(selection: &Selection) {
    for notice in selection.profile.notices_for(&selection.filter) {
        warn(&notice.text);
    }
    let processes = selection.processes();
    hint(
        processes
            .iter()
            .flat_map(|row| runtimes::hints(row.process, &row.shortfall)),
    );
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
