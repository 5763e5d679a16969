//! Where a live run's records are written: one recording, or a series of them.

mod archive;
mod series;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use self::series::Series;
use crate::profile::{Record, Run};
use crate::recording::Writer;

/// Samples take up to this long to be named, so no file covers less.
pub(crate) const SHORTEST: Duration = Duration::from_secs(1);

/// How the name of a file in a series gives its start.
pub(crate) const DATE_IN_NAME: &str = "%Y%m%dT%H%M%SZ";

/// When a series starts a new file, and how many it keeps. A limit that was not asked for is at its type's maximum.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub period: Duration,
    pub file_bytes: u64,
    pub files: usize,
    pub total_bytes: u64,
}

pub(crate) enum Sink {
    One(Box<Writer<File>>),
    Series(Box<Series>),
}

impl Sink {
    pub(crate) fn one(file: File, run: &Run) -> io::Result<Self> {
        let mut writer = Writer::new(file)?;
        writer.write(&Record::Run(run.clone()))?;
        Ok(Self::One(Box::new(writer)))
    }

    pub(crate) fn series(path: &Path, policy: Policy, run: &Run) -> io::Result<Self> {
        Ok(Self::Series(Box::new(Series::begin(path, policy, run)?)))
    }

    pub(crate) fn write(&mut self, record: &Record) -> io::Result<()> {
        match self {
            Self::One(writer) => writer.write(record),
            Self::Series(series) => series.write(record),
        }
    }

    /// Returns the bytes on disk.
    pub(crate) fn flush(&mut self) -> io::Result<u64> {
        match self {
            Self::One(writer) => writer.flush().map(|()| writer.bytes_written()),
            Self::Series(series) => series.flush(),
        }
    }

    /// Returns a series's files, in words.
    pub(crate) fn finish(self) -> io::Result<Option<String>> {
        match self {
            Self::One(writer) => writer.finish().map(|_| None),
            Self::Series(series) => series.finish().map(Some),
        }
    }
}
