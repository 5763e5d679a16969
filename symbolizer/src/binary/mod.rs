//! Names frames in programs and libraries.

mod binary;
mod cache;
mod debug_file;
mod demangle;
mod dwarf;
mod eh_frame;
pub(crate) mod elf;
pub(crate) mod frame_entries;
mod functions;
mod inspector;
mod plt;
mod private;
mod symbol_table;

pub(crate) use self::binary::Binary;
pub(crate) use self::cache::NativeNames;
pub(crate) use self::demangle::demangle;
pub(crate) use self::inspector::Inspector;
