//! Parts of a file that cannot be used.

use std::fmt;

use super::limits::{MAX_NAME, MAX_RECORD};

/// A stretch of a file that was skipped. It lasts until the next usable line or record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// Where in the file the stretch starts.
    pub offset: u64,
    /// What is wrong at its start.
    pub kind: DamageKind,
}

/// Why part of a file was skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DamageKind {
    /// The file ends inside a line or a record.
    Truncated,
    /// There are NUL bytes in place of a line or a record.
    Hole,
    /// A name is longer than the limit.
    NameTooLong,
    /// A range of code is impossible.
    BadRange,
    /// A perf map line is not `START SIZE NAME`.
    BadLine,
    /// A jitdump does not start with a valid header.
    BadHeader,
    /// A jitdump has another header in mid-file.
    SecondHeader,
    /// A record's length does not agree with its contents.
    BadRecord,
    /// A record is longer than the limit.
    RecordTooLong,
    /// Another record starts before this one is complete.
    Interrupted,
    /// Records that were already read appear again.
    Repeated,
}

impl fmt::Display for DamageKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NameTooLong => {
                return write!(f, "a name is over the limit of {} KiB", MAX_NAME >> 10);
            }
            Self::RecordTooLong => {
                let limit = MAX_RECORD >> 20;
                return write!(f, "a record's length is over the limit of {limit} MiB");
            }
            Self::Truncated => "the file ends in the middle of an entry",
            Self::Hole => "NUL bytes in place of an entry, as when a file is truncated in use",
            Self::BadRange => "an entry's address range is impossible",
            Self::BadLine => "a line is not START SIZE NAME, with both numbers in hexadecimal",
            Self::BadHeader => "the file does not start with a valid jitdump header",
            Self::SecondHeader => "a second file header, as when two writers share the file",
            Self::BadRecord => "a record's length does not agree with its contents",
            Self::Interrupted => "a record is cut short by another",
            Self::Repeated => "records are repeated, as when a forked child flushes them again",
        })
    }
}

/// The cause in words, without the offset.
impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}

impl std::error::Error for Damage {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passed_limit_is_stated() {
        let text = |kind| Damage { offset: 0, kind }.to_string();
        assert!(text(DamageKind::NameTooLong).ends_with("limit of 64 KiB"));
        assert!(text(DamageKind::RecordTooLong).ends_with("limit of 128 MiB"));
    }
}
