//! Reads several files, or directories of them, as one profile. Of the files that `record` has rotated, it
//! reads only those that hold the time that is asked for.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read as _;
use std::ops::Range;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};

use super::time::Period;
use super::{completed, describe, progress, read};
use crate::agent::sink::DATE_IN_NAME;
use crate::perf_data;
use crate::profile::{Filter, Merger, Profile, Run};
use crate::recording::{self, ReadError};
use crate::units::Timestamp;
use crate::views::clock;

/// A sample that is named late can go to the file after its own.
const STRAGGLE: Duration = Duration::from_secs(5);

struct Source {
    path: PathBuf,
    run: Run,
    profile: Option<Profile>,
}

impl Source {
    /// Reads no more than the start, where that will do.
    fn peek(path: PathBuf) -> anyhow::Result<Self> {
        let file = Some(&path).filter(|it| *it != "-" && it.is_file());
        let run = file.and_then(|it| recording::read_run(File::open(it).ok()?).ok()?);
        let (run, profile) = match run {
            Some(run) => (run, None),
            None => read(&path).map(|it| (it.run().clone(), Some(it)))?,
        };
        Ok(Self { path, run, profile })
    }

    fn take(&mut self) -> anyhow::Result<Profile> {
        self.profile.take().map_or_else(|| read(&self.path), Ok)
    }

    /// The run that `record` has rotated it out of: the start of its name, and the time of its clock's zero.
    fn series(&self) -> Option<(&str, u64)> {
        let (stem, rest) = self.path.to_str()?.rsplit_once('-')?;
        jiff::civil::DateTime::strptime(DATE_IN_NAME, rest.get(..16)?).ok()?;
        Some((stem, self.run.unix_ns(Timestamp::ORIGIN)?))
    }
}

/// In nanoseconds since 1970.
fn end_of(profile: &Profile) -> u64 {
    profile.run().unix_ns(profile.end()).unwrap_or(0)
}

/// The profile of all `paths`, and a filter for its part in `period`.
pub(crate) fn open(
    paths: &[PathBuf],
    period: Period,
    wants_lines: bool,
) -> anyhow::Result<(Profile, Filter)> {
    let mut warnings = Vec::new();
    let sources = find(paths, &mut warnings)?;
    combine(sources, warnings, period, wants_lines)
}

/// The same for a profile that has been read from `path`.
pub(crate) fn of_one(
    profile: Profile,
    path: &Path,
    period: Period,
) -> anyhow::Result<(Profile, Filter)> {
    let source = Source {
        path: path.to_owned(),
        run: profile.run().clone(),
        profile: Some(profile),
    };
    combine(vec![source], Vec::new(), period, false)
}

fn combine(
    mut sources: Vec<Source>,
    warnings: Vec<String>,
    period: Period,
    wants_lines: bool,
) -> anyhow::Result<(Profile, Filter)> {
    sources.sort_by_key(|it| (it.run.started_unix_ns, it.run.started));
    let home = sources[0].path.clone();
    let bounds = period
        .is_set()
        .then(|| bounds(&mut sources, period))
        .transpose()?;
    let wanted = bounds
        .as_ref()
        .map_or(0..u64::MAX, |(wanted, _)| wanted.clone());
    let mut profile = match &mut sources[..] {
        [only] => only.take()?,
        _ => merge(within(sources, &wanted), &wanted)?,
    };
    let mut filter = Filter::everything();
    if let Some((wanted, covered)) = bounds {
        let [from, to] = [wanted.start, wanted.end - 1].map(|it| profile.run().time_at(it));
        filter.time = Some(from..=to);
        ensure!(
            profile.samples(&filter).next().is_some(),
            "there are no samples in that time; the files cover {}",
            clock::between(covered)
        );
    }
    warnings.into_iter().for_each(|text| profile.warn(text));
    if profile.run().counters.is_empty() {
        profile = completed(profile, &home, wants_lines);
    }
    Ok((profile, filter))
}

/// The time that is asked for, and the time that the files cover.
fn bounds(sources: &mut [Source], period: Period) -> anyhow::Result<(Range<u64>, Range<u64>)> {
    let first = &sources[0];
    ensure!(
        first.run.started_unix_ns > 0,
        "{} has no date; use --time, which counts seconds from its start (`perf record -k mono` gives a date)",
        describe(&first.path)
    );
    let covered = first.run.started_unix_ns..latest_end(sources)?;
    let wanted = period.resolve(&covered, &clock::zone(), jiff::Timestamp::now());
    let wanted = wanted.map_err(|cause| {
        anyhow!(
            "{cause}; the files cover {}",
            clock::between(covered.clone())
        )
    })?;
    Ok((wanted, covered))
}

/// It reads only the files that may end later than those which start after them.
fn latest_end(sources: &mut [Source]) -> anyhow::Result<u64> {
    let (mut end, mut series) = (0, BTreeSet::new());
    for source in sources.iter_mut().rev() {
        let own = source.series().map(|(stem, zero)| (stem.to_owned(), zero));
        let written = fs::metadata(&source.path).map(|it| it.mtime().max(0).cast_unsigned());
        let is_older = written.is_ok_and(|it| it.saturating_add(1) <= end / 1_000_000_000);
        if own.is_none_or(|it| series.insert(it)) && !is_older {
            let is_kept = end == 0 || source.profile.is_some();
            let profile = source.take()?;
            end = end.max(end_of(&profile));
            source.profile = is_kept.then_some(profile);
        }
    }
    Ok(end)
}

/// Those that may have samples in `wanted`. A rotated file ends before the next of its run starts.
fn within(mut sources: Vec<Source>, wanted: &Range<u64>) -> Vec<Source> {
    let latest_start = wanted.end.saturating_add(STRAGGLE.as_nanos() as u64);
    sources.retain(|it| it.run.started_unix_ns < latest_start);
    let mut has_begun = BTreeSet::new();
    let is_needed = sources.iter().rev().map(|it| match it.series() {
        Some(series) if it.run.started_unix_ns <= wanted.start => has_begun.insert(series),
        _ => true,
    });
    let mut is_needed: Vec<_> = is_needed.collect();
    sources.retain(|_| is_needed.pop() == Some(true));
    sources
}

fn merge(sources: Vec<Source>, wanted: &Range<u64>) -> anyhow::Result<Profile> {
    let (mut merger, mut first, bar) = (Merger::default(), None, progress("reading"));
    bar.set_length(sources.len() as u64);
    for mut source in bar.wrap_iter(sources.into_iter()) {
        let (name, profile) = (describe(&source.path), source.take()?);
        if end_of(&profile) < wanted.start {
            continue;
        }
        merger.add(&name, &profile).map_err(|cause| {
            let first = first.as_ref().unwrap_or(&name);
            anyhow!("{name} cannot be added to {first}: {cause}; name only files of one kind")
        })?;
        first.get_or_insert(name);
    }
    let mut merged = merger.finish();
    merged.compact();
    Ok(merged)
}

/// Each file once. A file that is named must open, and one that is only in a directory need not.
fn find(paths: &[PathBuf], warnings: &mut Vec<String>) -> anyhow::Result<Vec<Source>> {
    let (mut sources, mut seen) = (Vec::new(), BTreeSet::new());
    let mut is_new = |path: &Path| {
        let identity = fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        identity.is_none_or(|it| seen.insert(it))
    };
    for path in paths {
        if !path.is_dir() {
            if is_new(path) {
                sources.push(Source::peek(path.clone())?);
            }
            continue;
        }
        let listed = list(path).with_context(|| format!("cannot read {}", path.display()))?;
        for file in listed.into_iter().filter(|it| is_new(it)) {
            match Source::peek(file) {
                Ok(source) => sources.push(source),
                Err(error) => warnings.push(format!("a file was left out: {error:#}")),
            }
        }
    }
    if sources.is_empty() {
        bail!("no file there could be read: {}", warnings.join("; "));
    }
    // A file that is cut before its start has no time, and nothing else.
    let is_blank = |it: &mut Source| it.run == Run::default();
    if !sources.iter_mut().all(is_blank) {
        warnings.extend(sources.extract_if(.., is_blank).map(|it| {
            format!(
                "a file was left out: {} is cut or damaged at its start",
                describe(&it.path)
            )
        }));
    }
    Ok(sources)
}

/// The recordings in a directory, or if it has none, perf's files.
fn list(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    ensure!(
        !directory.join("data.0").exists(),
        "`perf record --threads` has split it into parts; record without that option"
    );
    let (mut recordings, mut perfs) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(directory)? {
        let (path, mut start) = (entry?.path(), Vec::new());
        let extension = path.extension().unwrap_or_default();
        if !path.is_file() || extension == "old" {
            continue;
        }
        if extension != "jitsym" {
            let _ = File::open(&path).and_then(|it| it.take(12).read_to_end(&mut start));
        }
        let is_other = matches!(
            recording::read_run(&start[..]),
            Err(ReadError::Empty | ReadError::NotARecording)
        );
        if extension == "jitsym" || !is_other {
            recordings.push(path);
        } else if perf_data::MAGICS.iter().any(|it| start.starts_with(*it)) {
            perfs.push(path);
        }
    }
    let mut found = if recordings.is_empty() {
        perfs
    } else {
        recordings
    };
    found.sort();
    ensure!(
        !found.is_empty(),
        "the directory has no recording; name a file that `jitsym record` or `perf record` made"
    );
    Ok(found)
}
