//! The recording file. docs/recording-format.md describes its bytes.

mod chunk;
mod decode;
mod encode;
mod public;
mod reader;
#[cfg(any(test, feature = "internals"))]
pub(crate) mod repack;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

use std::io;

pub use public::{RecordedFrame, RecordedSample, Recording};
pub(crate) use reader::{read, read_run};
pub(crate) use writer::Writer;

/// Why a recording could not be opened at all. A cut or damaged one opens, with a warning.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The file has no bytes.
    #[error("the file is empty; make a recording with `jitsym record`")]
    Empty,
    /// The file does not start as a recording does.
    #[error("not a jitsym recording; make one with `jitsym record`")]
    NotARecording,
    /// A later release of jitsym wrote the file.
    #[error(
        "the recording has format version {version}, and this jitsym reads up to {}; upgrade jitsym",
        chunk::VERSION
    )]
    #[non_exhaustive]
    NewerVersion {
        /// The file's format version.
        version: u32,
    },
    /// The operating system failed to open or read the file.
    #[error(transparent)]
    Io(#[from] io::Error),
}
