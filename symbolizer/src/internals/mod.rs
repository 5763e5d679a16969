//! Ways in for this repository's fuzz targets and benchmarks. **This is no API**: it is behind the
//! `internals` feature, and any release may change or remove it.

pub mod fuzz;
mod space;
