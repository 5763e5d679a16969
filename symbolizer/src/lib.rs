//! Readers for the files that the `jitsym` profiler works with.

mod cli;

mod formats;

mod model;

mod units;

#[doc(hidden)]
pub use cli::main;
