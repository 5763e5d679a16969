//! Writes what is on the screen as a recording.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::sample_window::{SampleWindow, Scope};
use crate::host::output::create_private;
use crate::profile::{Events, Filter, Record, Selection};
use crate::recording::Writer;
use crate::text::printable;
use crate::units::Timestamp;
use crate::views::top::words;

/// Writes a new file in `directory`, and says what it did or why it could not.
pub(in crate::views::top) fn save(
    sample_window: &SampleWindow,
    scope: &Scope,
    directory: &Path,
) -> Result<String, String> {
    let (profile, filter) = sample_window.source(scope);
    let events = Events::All;
    let selection = profile.select(&Filter { events, ..filter });
    let samples = || selection.profile.samples(&selection.filter);
    let Some(first) = samples().map(|stored| stored.time).min() else {
        return Err("there are no samples to write".into());
    };
    let (timed, times) = (samples().count() as u64, sample_window.times(scope));
    let is_partial = timed < selection.sample_count();
    let start = if is_partial { first } else { *times.start() };
    let (path, file) = create(directory).map_err(|error| {
        format!("cannot write a recording: {error}; run jitsym in a writable directory")
    })?;
    let name = printable(&path.to_string_lossy()).into_owned();
    let lost = sample_window.kept_and_lost(scope).1;
    if let Err(error) = write(file, &selection, start..*times.end(), lost) {
        let _ = fs::remove_file(&path);
        return Err(format!("cannot write {name}: {error}; free some space"));
    }
    let samples = words::count(timed, "sample");
    let length = words::duration(times.end().since(start));
    let rest = is_partial.then_some(" (older ones are kept only as sums)");
    let rest = rest.unwrap_or_default();
    Ok(format!("wrote {name}: {samples} over {length}{rest}"))
}

/// The first of `top-1.jitsym`, `top-2.jitsym`... that is free.
fn create(directory: &Path) -> io::Result<(PathBuf, File)> {
    for number in 1..u32::MAX {
        let path = directory.join(format!("top-{number}.jitsym"));
        match create_private(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return Ok((path, file?)),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

/// The recording's run is `times`, so that its length and rates are those of its samples.
fn write(
    file: File,
    selection: &Selection,
    times: std::ops::Range<Timestamp>,
    lost: u64,
) -> io::Result<()> {
    let mut writer = Writer::new(file)?;
    for mut record in selection.profile.records(&selection.filter) {
        match &mut record {
            Record::Run(run) => *run = run.starting_at(times.start),
            Record::Status(status) => (status.time, status.lost.samples) = (times.end, lost),
            _ => {}
        }
        writer.write(&record)?;
    }
    writer.finish().map(drop)
}
