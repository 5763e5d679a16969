//! What a jitdump holds.

use std::ops::Range;

use super::debug::DebugInfo;
use crate::formats::Damage;

/// Something found in a jitdump.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Item<'a> {
    /// The file's header. One in mid-file comes after a [`Damage`], and holds from there on.
    Header(Header),
    /// A whole record.
    Record(Record<'a>),
    /// Bytes that were skipped.
    Damage(Damage),
}

/// The start of a jitdump.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// 1, or 2 from Mono. The layout is the same.
    pub version: u32,
    /// The ELF `e_machine` of the code.
    pub elf_machine: u32,
    /// The writer's process id, in its own namespace.
    pub pid: u32,
    /// When the file was made. V8, CPython and Dart use another clock here than in their records.
    pub timestamp: u64,
    /// Only bit 0 has a meaning: see [`Header::has_tsc_timestamps`].
    pub flags: u64,
    /// Whether the file's integers are big-endian.
    pub big_endian: bool,
    /// The unused field, which gives some writers away.
    pub(crate) filler: u32,
}

impl Header {
    /// Whether the writer says that records carry CPU cycle counts, not `CLOCK_MONOTONIC` times.
    pub fn has_tsc_timestamps(&self) -> bool {
        self.flags & 1 != 0
    }
}

/// One record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// In nanoseconds or in cycles, as the header says. Records are not always in time order.
    pub timestamp: u64,
    /// Where the record is in the file.
    pub span: Range<u64>,
    /// What it says.
    pub body: Body<'a>,
}

/// The kinds of record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Body<'a> {
    /// New code.
    Load(Load<'a>),
    /// Code has moved.
    Move(Move),
    /// The source lines of a load.
    DebugInfo(DebugInfo<'a>),
    /// A writer has finished. Others that share the file may go on.
    Close,
    /// How to unwind the code of the next load.
    UnwindInfo(UnwindInfo<'a>),
    /// A record with this id, which the format does not define.
    Unknown(u32),
}

/// A function that was compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load<'a> {
    /// The writer's process id, in its own namespace.
    pub pid: u32,
    /// The writer's thread id, or in some runtimes another number.
    pub tid: u32,
    /// Usually `code_address`, but not to be relied on.
    pub vma: u64,
    /// Where the code runs.
    pub code_address: u64,
    /// Its length, which may be zero. `code_address + code_size` does not overflow.
    pub code_size: u64,
    /// The writer's number for this load. Numbers can repeat.
    pub code_index: u64,
    /// Without its NUL, and not always UTF-8.
    pub name: &'a [u8],
    /// The machine code. Empty if the writer left it out.
    pub code: &'a [u8],
}

/// A function that keeps its name at a new address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Move {
    /// The writer's process id, in its own namespace.
    pub pid: u32,
    /// The writer's thread id.
    pub tid: u32,
    /// Usually `new_address`.
    pub vma: u64,
    /// Where the code was.
    pub old_address: u64,
    /// Where it is now.
    pub new_address: u64,
    /// Its length. `new_address + code_size` does not overflow.
    pub code_size: u64,
    /// The number of the load that announced it.
    pub code_index: u64,
}

/// Call frame information.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnwindInfo<'a> {
    /// An `.eh_frame` and an `.eh_frame_hdr` section. Writers differ on which comes first.
    pub data: &'a [u8],
    /// How much of `data` is the `.eh_frame_hdr`.
    pub eh_frame_hdr_size: u64,
    /// How much of `data` is also in the process's memory, after the code.
    pub mapped_size: u64,
    pub(crate) big_endian: bool,
}
