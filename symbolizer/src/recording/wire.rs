//! The entries of format version 4, as postcard encodes them.
//!
//! The order of fields and variants is the format. Released versions must open for ever, so
//! nothing here borrows a layout from the model, and what is new goes in an entry that can be skipped.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserializer, SeqAccess};
use serde::{Deserialize, Serialize};

use crate::profile;

pub(super) const MAX_DEPTH: usize = 4096;
pub(super) const MAX_INLINED: usize = 256;
pub(super) const MAX_FILES: usize = 4096;
pub(super) const MAX_ROWS: usize = 1 << 18;
pub(super) const MAX_TEXT: usize = 1 << 20;
pub(super) const MAX_BYTES: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum ChunkEntry<'a> {
    /// Of CPU time, at the run's rate.
    Sample(Sample),
    Stack {
        caller: Option<Ref>,
        frame: Ref,
    },
    Frame(#[serde(borrow)] Frame<'a>),
    Thread {
        process: u64,
        tid: u32,
        name: &'a str,
    },
    Symbol(#[serde(borrow)] Symbol<'a>),
    Code {
        symbol: Ref,
        bytes: &'a [u8],
    },
    Correction {
        frame: Ref,
        first: u64,
        last: u64,
    },
    /// Empties the tables of threads, frames and stacks.
    Reset,
    Run(#[serde(borrow)] Run<'a>),
    Process(#[serde(borrow)] Process<'a>),
    Notice {
        process: Option<u64>,
        text: &'a str,
    },
    Status(Status),
    End,
    /// Since version 2: a frame whose binary could be read.
    LinkedFrame(#[serde(borrow)] Frame<'a>, Link),
    /// Since version 3: a process with switches that are known to be on.
    ProcessWithSwitches(
        #[serde(borrow)] Process<'a>,
        #[serde(borrow)] List<&'a str, MAX_FILES>,
    ),
    /// Since version 4: the same, with a runtime that has a reader.
    ProcessWithReader(
        #[serde(borrow)] Process<'a>,
        #[serde(borrow)] List<&'a str, MAX_FILES>,
        #[serde(borrow)] ReadRuntime<'a>,
    ),
}

/// From this tag on, an entry is its tag, the length of its body, and that body. A reader skips an entry
/// that it does not know, and whatever follows the fields that it knows.
pub(super) const FIRST_SIZED: u32 = WEIGHED_SAMPLE;
pub(super) const WEIGHED_SAMPLE: u32 = 16;
pub(super) const RUN_DETAILS: u32 = 17;
pub(super) const PROCESS_DETAILS: u32 = 18;

#[derive(Serialize, Deserialize)]
pub(super) struct Sample {
    /// Nanoseconds since the previous sample, or since 0. It wraps.
    pub delay: i64,
    pub thread: Ref,
    pub stack: Ref,
    pub end: StackEnd,
}

#[derive(Serialize, Deserialize)]
pub(super) struct WeighedSample {
    pub sample: Sample,
    pub event: Event,
    pub weight: u64,
}

/// It is a number, so that a sample of an unknown event can be read and left out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Event(u32);

impl Event {
    const FIRST_COUNTER: u32 = 256;

    pub(super) fn known(self) -> Option<profile::Event> {
        use profile::Event::{Counter, Cpu, Wait};
        use profile::Wait::{Preempted, Sleeping, Uninterruptible};
        Some(match self.0 {
            0 => Cpu,
            1 => Wait(Sleeping),
            2 => Wait(Uninterruptible),
            3 => Wait(Preempted),
            other => Counter(other.checked_sub(Self::FIRST_COUNTER)?.try_into().ok()?),
        })
    }
}

impl From<profile::Event> for Event {
    fn from(event: profile::Event) -> Self {
        use profile::Event::{Counter, Cpu, Wait};
        use profile::Wait::{Idle, Preempted, Sleeping, Uninterruptible};
        Self(match event {
            Cpu => 0,
            Wait(Sleeping | Idle) => 1,
            Wait(Uninterruptible) => 2,
            Wait(Preempted) => 3,
            Counter(position) => Self::FIRST_COUNTER + u32::from(position),
        })
    }
}

/// It follows the run.
#[derive(Serialize, Deserialize)]
pub(super) struct RunDetails<'a> {
    pub architecture: &'a str,
    pub host: &'a str,
    pub pid_space: &'a str,
    pub has_waits: bool,
    /// The name and the frequency of each.
    #[serde(borrow)]
    pub counters: List<(&'a str, u32), 256>,
}

/// It follows each entry of its process.
#[derive(Serialize, Deserialize)]
pub(super) struct ProcessDetails<'a> {
    pub process: u64,
    /// The whole id.
    pub container: Option<&'a str>,
    pub pod: Option<&'a str>,
    pub unit: Option<&'a str>,
    pub service: Option<&'a str>,
    pub script: Option<&'a str>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ReadRuntime<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub is_supported: bool,
}

/// Up to version 3 it was a [`JitFormat`], which has the bytes of the first two variants.
#[derive(Serialize, Deserialize)]
pub(super) enum CodeOrigin {
    Jitdump,
    PerfMap,
    Bytecode,
    Memory { tier: u8 },
}

impl From<profile::CodeOrigin> for CodeOrigin {
    fn from(origin: profile::CodeOrigin) -> Self {
        match origin {
            profile::CodeOrigin::File(profile::JitFormat::Jitdump) => Self::Jitdump,
            profile::CodeOrigin::File(profile::JitFormat::PerfMap) => Self::PerfMap,
            profile::CodeOrigin::Bytecode => Self::Bytecode,
            profile::CodeOrigin::Memory { tier } => Self::Memory { tier },
        }
    }
}

impl From<CodeOrigin> for profile::CodeOrigin {
    fn from(origin: CodeOrigin) -> Self {
        match origin {
            CodeOrigin::Jitdump => Self::File(profile::JitFormat::Jitdump),
            CodeOrigin::PerfMap => Self::File(profile::JitFormat::PerfMap),
            CodeOrigin::Bytecode => Self::Bytecode,
            CodeOrigin::Memory { tier } => Self::Memory { tier },
        }
    }
}

/// Up to version 2 it was a `bool`, which has the bytes of the first two variants.
#[derive(Serialize, Deserialize)]
pub(super) enum StackEnd {
    Root,
    CutForNoKnownCause,
    Cut(Cut),
    Unjudged,
}

impl From<profile::StackEnd> for StackEnd {
    fn from(end: profile::StackEnd) -> Self {
        match end {
            profile::StackEnd::Root => Self::Root,
            profile::StackEnd::Cut(cause) => Self::Cut(cause.into()),
            profile::StackEnd::Unjudged => Self::Unjudged,
        }
    }
}

impl From<StackEnd> for profile::StackEnd {
    fn from(end: StackEnd) -> Self {
        match end {
            StackEnd::Root => Self::Root,
            StackEnd::CutForNoKnownCause => Self::Cut(profile::Cut::Unrecorded),
            StackEnd::Cut(cause) => Self::Cut(cause.into()),
            StackEnd::Unjudged => Self::Unjudged,
        }
    }
}

/// Where a frame lies among the addresses that the linker gave.
#[derive(Serialize, Deserialize)]
pub(super) struct Link {
    /// Its link address less its file offset. It wraps.
    pub bias: u64,
    /// For a frame with no name, how far it lies from the start of its function.
    pub into_function: Option<u64>,
}

/// A row of a table, counted from 1. The newest row, the commonest by far, may be given as 0.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ref(pub u64);

impl Ref {
    pub(super) fn new(index: usize, rows: usize) -> Self {
        Self(if index + 1 == rows {
            0
        } else {
            index as u64 + 1
        })
    }

    pub(super) fn get<T>(self, table: &[T]) -> Option<&T> {
        match self.0.checked_sub(1) {
            None => table.last(),
            Some(index) => table.get(usize::try_from(index).ok()?),
        }
    }
}

/// A list that refuses to decode more than `MAX` items, and collects no more than that.
#[derive(Serialize)]
pub(super) struct List<T, const MAX: usize>(pub Vec<T>);

impl<T, const MAX: usize> FromIterator<T> for List<T, MAX> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().take(MAX).collect())
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T, const MAX: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const MAX: usize> de::Visitor<'de> for Visitor<T, MAX> {
            type Value = List<T, MAX>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "at most {MAX} items")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
                let mut items = Vec::new();
                while let Some(item) = seq.next_element()? {
                    if items.len() == MAX {
                        return Err(de::Error::invalid_length(MAX + 1, &self));
                    }
                    items.push(item);
                }
                Ok(List(items))
            }
        }

        deserializer.deserialize_seq(Visitor(PhantomData))
    }
}

/// A file and a line in it.
pub(super) type Line<'a> = (&'a str, u32);

#[derive(Serialize, Deserialize)]
pub(super) struct Frame<'a> {
    pub process: u64,
    pub address: u64,
    pub symbol: Result<Ref, Reason>,
    /// The file's path and build id, and the offset in it.
    pub placement: Option<(&'a str, &'a [u8], u64)>,
    #[serde(borrow)]
    pub line: Option<Line<'a>>,
    #[serde(borrow)]
    pub inlined: List<(&'a str, Option<Line<'a>>), MAX_INLINED>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Symbol<'a> {
    pub kind: CodeKind,
    pub name: &'a str,
    pub start: u64,
    pub size: u64,
    #[serde(borrow)]
    pub jit: Option<JitDetail<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct JitDetail<'a> {
    pub origin: CodeOrigin,
    pub writer_pid: u32,
    pub index: u64,
    pub loaded: u64,
    #[serde(borrow)]
    pub files: List<&'a str, MAX_FILES>,
    pub rows: List<Row, MAX_ROWS>,
    #[serde(borrow)]
    pub unwind: Option<Unwind<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    /// Bytes since the previous row, or since the function's start.
    pub advance: u32,
    /// A position in `files`, from 0, and a line.
    pub source: Option<(u32, u32)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Unwind<'a> {
    pub eh_frame: &'a [u8],
    pub eh_frame_hdr: &'a [u8],
    pub eh_frame_offset: i64,
    pub mapped_size: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Run<'a> {
    pub started: u64,
    pub started_unix_ns: u64,
    pub frequency: u32,
    pub target: &'a str,
    pub kernel_release: &'a str,
    pub hooks: Option<HookSet>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Process<'a> {
    pub id: u64,
    pub pid: u32,
    pub inner_pid: Option<u32>,
    pub comm: &'a str,
    pub container: Option<&'a str>,
    #[serde(borrow)]
    pub binaries: List<&'a str, MAX_FILES>,
    #[serde(borrow)]
    pub jit_files: List<JitFile<'a>, MAX_FILES>,
    pub ended: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct JitFile<'a> {
    pub path: &'a str,
    pub format: JitFormat,
    pub bytes_read: u64,
    pub loads: u64,
    pub damaged: u64,
    pub written: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Status {
    pub time: u64,
    pub lost_samples: u64,
    pub lost_events: u64,
    pub lost_side_band: u64,
    pub markers_seen: u64,
    pub writes_seen: u64,
    pub backlog_bytes: u64,
}

/// Fixes the numbering of one of the model's enums, and converts both ways.
macro_rules! numbered {
    ($name:ident: $($variant:ident),+) => {
        #[derive(Clone, Copy, Serialize, Deserialize)]
        pub(super) enum $name { $($variant),+ }

        impl From<profile::$name> for $name {
            fn from(value: profile::$name) -> Self {
                match value { $(profile::$name::$variant => Self::$variant),+ }
            }
        }

        impl From<$name> for profile::$name {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),+ }
            }
        }
    };
}

numbered!(CodeKind: Jit, Native, Kernel);
numbered!(JitFormat: Jitdump, PerfMap);
numbered!(Cut: StackTooLarge, BufferFull, TooDeep, OtherStack, NoUnwindData, JitFrame, UnreadCode,
    BadReturnAddress, NotReadYet, UnreadableBinary, NoMapping, ForeignCode, PerfChain, Unrecorded);
numbered!(HookSet: Fentry, Tracepoint, Fsnotify);
numbered!(Reason: NoJitFile, EmptyJitFile, RefusedJitFile, NotAnnounced, Uncertain, NotReadYet,
    OverLimit, NoMapping, NoSymbol, UnreadableBinary, KernelSymbolsHidden, NoKernelSymbol,
    OtherKernel, BinaryOverLimit, UnsupportedRuntime, NotCaptured, UnreadableFrame, Changed,
    MissingFrames, NoJitFrame);
