//! Profiles in other tools' formats.

pub(crate) mod firefox;
mod flame;
pub(crate) mod folded;
mod labels;
pub(crate) mod otlp;
pub(crate) mod perf;
pub(crate) mod pprof;
pub(crate) mod svg;

/// For the `int64` of a protocol buffer.
fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
