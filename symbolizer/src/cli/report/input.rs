//! What the commands that read a profile share: opening it, and choosing samples.

use std::fs::File;
use std::io::{self, IsTerminal as _, Read as _};
use std::os::fd::AsFd as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::{say, warn};
use crate::perf_data::{self, Events, Kernel, PerfData};
use crate::profile::{Filter, Profile, Selection};
use crate::units::{Pid, Timestamp};
use crate::{recording, report};

pub(in crate::cli) const DEFAULT_FILE: &str = "profile.jitsym";
/// A smaller file is read before anyone could read a progress bar.
const LARGE_FILE: u64 = 4 << 20;
const MAX_HINTS: usize = 10;
/// In either byte order.
const JITDUMP_MAGICS: [&[u8; 4]; 2] = [b"DTiJ", b"JiTD"];

/// A file, by what its first bytes say it is.
pub(in crate::cli) enum Input {
    Recording(Box<Profile>),
    PerfData(PerfData),
    Jitdump(File),
}

/// Reads the recording or perf.data at `path`, or on standard input for `-`.
pub(in crate::cli) fn open(path: &Path) -> anyhow::Result<Profile> {
    match identify(path)? {
        Input::Recording(profile) => Ok(*profile),
        Input::PerfData(data) => Ok(symbolize(&data, Events::First, path)?.0),
        Input::Jitdump(_) => bail!(
            "{} is a jitdump, which has no samples; name a recording or a perf.data, or get its code with `jitsym export --format perf`",
            describe(path)
        ),
    }
}

pub(in crate::cli) fn symbolize(
    data: &PerfData,
    events: Events,
    path: &Path,
) -> anyhow::Result<(Profile, Kernel)> {
    perf_data::read(data, events, &progress("reading"))
        .with_context(|| format!("cannot read {}", describe(path)))
}

/// A bar on a terminal, which is cleared when it is dropped. Its user adds to its length.
pub(in crate::cli) fn progress(verb: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent}%");
    ProgressBar::new(0)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(verb)
        .with_finish(ProgressFinish::AndClear)
}

fn describe(path: &Path) -> String {
    match path == "-" {
        true => "standard input".into(),
        false => path.display().to_string(),
    }
}

pub(in crate::cli) fn identify(path: &Path) -> anyhow::Result<Input> {
    let file = open_file(path)?;
    read_start(file, path).with_context(|| format!("cannot read {}", describe(path)))
}

fn open_file(path: &Path) -> anyhow::Result<File> {
    if path == "-" {
        if io::stdin().is_terminal() {
            bail!("standard input is a terminal; pipe a recording in, or name a file");
        }
        return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    let name = path.display();
    if path.is_dir() {
        bail!("{name} is a directory; name a file that `jitsym record` or `perf record` made");
    }
    File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!("{name} does not exist; name a recording, or make one with `jitsym record`"),
        io::ErrorKind::PermissionDenied => anyhow!("cannot read {name}: permission denied; a recording is private, so read it as its owner or with sudo"),
        _ => anyhow!("cannot read {name}: {error}"),
    })
}

fn read_start(mut file: File, path: &Path) -> anyhow::Result<Input> {
    let (metadata, mut start) = (file.metadata()?, Vec::new());
    (&file).take(8).read_to_end(&mut start)?;
    let is_perf_data = perf_data::MAGICS.iter().any(|magic| start == **magic);
    if !is_perf_data && !JITDUMP_MAGICS.iter().any(|magic| start.starts_with(*magic)) {
        let bar = match metadata.len() {
            ..LARGE_FILE => ProgressBar::hidden(),
            _ => progress("reading"),
        };
        bar.set_length(metadata.len());
        let profile = recording::read(start.chain(bar.wrap_read(file)))?;
        return Ok(Input::Recording(Box::new(profile)));
    }
    // Both are read more than once.
    if !metadata.is_file() {
        let mut copy = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
        io::copy(&mut start.chain(file), &mut copy)?;
        file = copy;
    }
    Ok(match is_perf_data {
        true => Input::PerfData(PerfData::open(file, directory(path).as_deref())?),
        false => Input::Jitdump(file),
    })
}

/// Where to look for the files that go with an input.
pub(in crate::cli) fn directory(path: &Path) -> Option<PathBuf> {
    let path = path
        .canonicalize()
        .ok()
        .filter(|found| path != "-" && found.is_file())?;
    Some(path.parent()?.to_owned())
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
    pub(in crate::cli) fn is_set(&self) -> bool {
        !self.pid.is_empty() || !self.tid.is_empty() || self.time.is_some()
    }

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
