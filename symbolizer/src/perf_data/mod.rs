//! perf.data as a source of samples.
//!
//! A first pass over the records finds each process's life and files. A second gives the symbolizer
//! that history, the code in those files and the samples, as the live agent would have.

mod attr;
mod binaries;
mod counters;
pub(crate) mod dump;
mod event;
mod files;
mod header;
mod history;
mod jit_files;
mod kernel;
pub(crate) mod layout;
mod records;
mod replay;
mod sample;
mod stamp;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use attr::Attr;
pub(crate) use event::{Event, Mmap};
pub(crate) use files::Files;
pub(crate) use header::{BuildId, Header, MAGICS};
pub(crate) use kernel::Kernel;
pub(crate) use records::PerfData;
pub(crate) use replay::read;
pub(crate) use sample::Sample;
pub(crate) use stamp::Stamp;
pub(crate) use writer::Writer;
