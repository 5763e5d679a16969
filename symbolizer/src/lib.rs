//! Readers for the files that the `jitsym` profiler works with.
//!
//! - [`perf_map`] and [`jitdump`] parse what JIT runtimes write, in pieces of any size.
//! - [`Recording`] opens what `jitsym record` writes.
//!
//! ```no_run
//! let recording = jitsym::Recording::open("profile.jitsym")?;
//! println!("{} samples", recording.samples().count());
//! # Ok::<(), jitsym::ReadError>(())
//! ```

mod agent;
mod annotate;
mod cli;
mod event;
mod export;
mod fact;
mod formats;
mod host;
mod index;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod model;
mod perf_data;
mod probe;
mod profile;
mod recording;
mod report;
mod runtimes;
mod sources;
mod stacks;
mod survey;
mod text;
mod top;
mod units;

#[doc(hidden)]
pub use cli::main;
pub use formats::{jitdump, perf_map};
pub use recording::{ReadError, RecordedFrame, RecordedSample, Recording};
