//! What the commands that read a profile share: opening it, and choosing samples.

use std::fs::File;
use std::io::{self, IsTerminal as _};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::{say, warn};
use crate::profile::{Filter, Profile, Selection};
use crate::units::{Pid, Timestamp};
use crate::{recording, report};

pub(in crate::cli) const DEFAULT_FILE: &str = "profile.jitsym";
/// A smaller file is read before anyone could read a progress bar.
const LARGE_FILE: u64 = 4 << 20;
const MAX_HINTS: usize = 10;

/// Reads the profile at `path`, or on standard input for `-`.
pub(in crate::cli) fn open(path: &Path) -> anyhow::Result<Profile> {
    if path == "-" {
        if io::stdin().is_terminal() {
            bail!("standard input is a terminal; pipe a recording in, or name a file");
        }
        return recording::read(io::stdin().lock()).context("cannot read standard input");
    }
    let name = path.display();
    let file = File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!("{name} does not exist; name a recording, or make one with `jitsym record`"),
        io::ErrorKind::PermissionDenied => anyhow!("cannot read {name}: permission denied; a recording is private, so read it as its owner or with sudo"),
        _ => anyhow!("cannot read {name}: {error}"),
    })?;
    let metadata = file
        .metadata()
        .with_context(|| format!("cannot read {name}"))?;
    if metadata.is_dir() {
        bail!("{name} is a directory; name a file that `jitsym record` made");
    }
    let progress = match metadata.len() {
        ..LARGE_FILE => ProgressBar::hidden(),
        size => ProgressBar::new(size).with_finish(ProgressFinish::AndClear),
    };
    progress.set_style(ProgressStyle::with_template(
        "reading {wide_bar} {percent}%",
    )?);
    recording::read(progress.wrap_read(file)).with_context(|| format!("cannot read {name}"))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub(in crate::cli) struct FilterArgs {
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
    pub(in crate::cli) fn filter(&self, profile: &Profile) -> Filter {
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
    pub(in crate::cli) fn select<'a>(&self, profile: &'a Profile) -> anyhow::Result<Selection<'a>> {
        let selection = profile.select(&self.filter(profile));
        if let Some(reason) = report::why_empty(&selection) {
            advise(&selection);
            bail!(reason);
        }
        Ok(selection)
    }
}

/// Prints the profile's warnings, and the hints for its busiest processes.
pub(in crate::cli) fn advise(selection: &Selection) {
    for notice in selection.profile.notices_for(&selection.filter) {
        warn(&notice.text);
    }
    let mut hints = selection.processes().into_iter().filter_map(|row| row.hint);
    for hint in hints.by_ref().take(MAX_HINTS) {
        say(format_args!("hint: {hint}"));
    }
    if let more @ 1.. = hints.count() {
        say(format_args!(
            "hint: `jitsym report --json` has {more} more like these"
        ));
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
