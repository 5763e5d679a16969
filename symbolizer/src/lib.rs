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
mod binary;
mod cli;
mod event;
mod export;
mod formats;
mod host;
mod index;
mod input;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod jit_files;
mod mutex;
mod perf_data;
mod probe;
mod profile;
mod push;
mod recent;
mod recording;
mod runtimes;
mod stamp;
mod symbolize;
mod text;
mod units;
mod unwind;
mod views;

#[doc(hidden)]
pub use cli::main;
pub use formats::{jitdump, perf_map};
pub use recording::{ReadError, RecordedFrame, RecordedSample, Recording};
