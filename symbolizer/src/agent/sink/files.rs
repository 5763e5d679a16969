//! The sink that writes one recording, or a series of them.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use super::Sink;
use super::series::Series;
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

pub(crate) enum Files {
    One(Box<Writer<File>>),
    Series(Box<Series>),
}

impl Files {
    pub(crate) fn one(file: File, run: &Run) -> io::Result<Self> {
        let mut writer = Writer::new(file)?;
        writer.write(&Record::Run(run.clone()))?;
        Ok(Self::One(Box::new(writer)))
    }

    pub(crate) fn series(path: &Path, policy: Policy, run: &Run) -> io::Result<Self> {
        Ok(Self::Series(Box::new(Series::begin(path, policy, run)?)))
    }

    /// The bytes on disk at the last flush.
    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::One(writer) => writer.bytes_written(),
            Self::Series(series) => series.bytes,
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

impl Sink for Files {
    fn write(&mut self, record: &Record) -> io::Result<()> {
        match self {
            Self::One(writer) => writer.write(record),
            Self::Series(series) => series.write(record),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::One(writer) => writer.flush(),
            Self::Series(series) => series.flush(),
        }
    }
}
