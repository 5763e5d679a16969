//! Readers for the files that the `jitsym` profiler works with.

mod cli;
mod export;
mod formats;
mod model;
mod profile;
mod recording;
mod report;
mod runtimes;
mod text;
mod units;

#[doc(hidden)]
pub use cli::main;
