//! Profiles in other tools' formats.

pub(crate) mod firefox;
mod flame;
pub(crate) mod folded;
mod labels;
pub(crate) mod otlp;
pub(crate) mod perf;
pub(crate) mod pprof;
pub(crate) mod svg;
