//! Names frames in programs and libraries.

mod binary;
mod debug_file;
mod demangle;
mod dwarf;
mod eh_frame;
mod functions;
mod inspector;
mod plt;
mod private;
mod shelf;
mod symbol_table;

pub(super) use self::binary::Binary;
pub(crate) use self::demangle::demangle;
pub(crate) use self::inspector::Inspector;
pub(super) use self::shelf::NativeNames;
