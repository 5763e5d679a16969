//! Where a live run's records go. The sinks that write recordings are here, and `push` has another.

mod archive;
mod files;
mod series;
#[cfg(test)]
mod tests;

use std::io;

pub(crate) use self::files::{DATE_IN_NAME, Files, Policy, SHORTEST};
use crate::profile::Record;

/// It may block. The run then goes on, and counts the samples that it has no room for as lost.
pub(crate) trait Sink {
    fn write(&mut self, record: &Record) -> io::Result<()>;

    /// Called about twice a second.
    fn flush(&mut self) -> io::Result<()>;
}
