//! Ways in for this repository's fuzz targets and benchmarks. **This is no API**: it is behind the
//! `internals` feature, and any release may change or remove it.

mod day;
pub mod fuzz;
mod measure;
mod one_process;
mod replay;
mod symbols;

pub use measure::measure;

/// Numbers, by name.
type Figures = Vec<(&'static str, f64)>;
