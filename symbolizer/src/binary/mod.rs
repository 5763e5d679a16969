//! Programs and libraries: what identifies each, its names, and its unwind data.
//!
//! [`Store::open`](store::Store::open) is the one way to open a binary.
//! It gives a [`BinaryFile`], which is one file on one
//! mount. Files that hold the same share a `Binary`, which has the tables and no descriptor. A
//! [`Lookup`] asks questions of it, and never waits: what is not in memory yet is [`Pending`].
//!
//! Nothing here knows a process. Whoever asks supplies the [`Root`] in which debug files are found.

mod blocks;
mod data;
mod debug_file;
mod debuginfod;
mod demangle;
mod eh_frame;
mod elf;
mod exports;
mod file;
mod frame_entries;
#[cfg(feature = "internals")]
pub(crate) mod fuzz;
mod identity;
mod jobs;
mod loader;
mod lookup;
mod ready_to_run;
mod shared;
mod store;
mod symbol_table;
#[cfg(any(test, feature = "internals"))]
mod testing;
#[cfg(test)]
mod tests;
mod vdso;
mod worker;

pub(crate) use self::data::Import;
pub(crate) use self::debug_file::{Root, own_root, root_of};
pub(crate) use self::eh_frame::FrameEntry;
pub(crate) use self::elf::{Elf, span};
pub(crate) use self::file::BinaryFile;
pub(crate) use self::frame_entries::{Section as EhFrameSection, entries as frame_entries};
pub(crate) use self::jobs::{JobKind, Miss, Pending, wait_for};
pub(crate) use self::lookup::{Lookup, NativeFrame};
pub(crate) use self::store::store;
pub(crate) use self::vdso::vdso;
pub(crate) use self::worker::{DEMANGLER, WORKER, demangle};
