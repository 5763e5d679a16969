//! Profiles in other tools' formats.

pub(crate) mod folded;
