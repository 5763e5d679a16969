//! Profiles in other tools' formats.

mod category;
pub(crate) mod firefox;
mod flame;
pub(crate) mod folded;
pub(crate) mod perf;
pub(crate) mod pprof;
pub(crate) mod svg;
