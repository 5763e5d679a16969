//! Frames, and the code that they point into.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::units::{Address, Pid, Timestamp};

/// An address, and what was there when it was sampled. Samples share equal frames.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    /// The frame's key. In machine code, it is the sampled instruction for a leaf, and for a caller one
    /// byte before the return address, which is inside the call instruction. In an interpreted function,
    /// it stands for that function's identity and an offset in its bytecode: see [`Address::FIRST_KEY`].
    pub address: Address,
    pub symbol: Result<Arc<Symbol>, Reason>,
    /// The file that holds native code.
    pub placement: Option<Placement>,
    /// The line in `symbol` itself: with inlining, that of the outermost inlined call.
    pub line: Option<SourceLine>,
    /// Outermost first.
    pub inlined: Vec<InlinedCall>,
}

impl Frame {
    /// A frame with no file, line or inlining.
    pub(crate) fn new(address: Address, symbol: Result<Arc<Symbol>, Reason>) -> Self {
        Self {
            address,
            symbol,
            placement: None,
            line: None,
            inlined: Vec::new(),
        }
    }

    /// A frame in a runtime's code, with the line that `symbol` has there.
    pub(crate) fn within(symbol: Arc<Symbol>, address: Address) -> Self {
        let offset = address.offset_from(Address(symbol.start));
        let rows = symbol.jit.as_ref().map_or(&[][..], |detail| &detail.lines);
        Self {
            line: LineRow::at(rows, offset),
            ..Self::new(address, Ok(symbol))
        }
    }

    /// A frame of an interpreted function, `offset` bytes into its bytecode.
    pub(crate) fn interpreted(symbol: Result<Arc<Symbol>, Reason>, offset: u64) -> Arc<Self> {
        Arc::new(match symbol {
            Ok(symbol) => {
                let key = Address(symbol.start + offset);
                Self::within(symbol, key)
            }
            Err(reason) => Self::new(Address(Address::FIRST_KEY.0 - 1), Err(reason)),
        })
    }

    /// Whose code this is. Unnamed code outside any file and the kernel counts as JIT code.
    pub(crate) fn kind(&self) -> CodeKind {
        match (&self.symbol, &self.placement) {
            (Ok(symbol), _) => symbol.kind,
            (
                Err(Reason::KernelSymbolsHidden | Reason::NoKernelSymbol | Reason::OtherKernel),
                _,
            ) => CodeKind::Kernel,
            (Err(_), Some(_)) => CodeKind::Native,
            (Err(_), None) => CodeKind::Jit,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum CodeKind {
    Jit,
    Native,
    Kernel,
}

/// Why a frame has no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Reason {
    NoJitFile,
    EmptyJitFile,
    RefusedJitFile,
    NotAnnounced,
    Uncertain,
    NotReadYet,
    OverLimit,
    NoMapping,
    NoSymbol,
    UnreadableBinary,
    KernelSymbolsHidden,
    NoKernelSymbol,
    OtherKernel,
    BinaryOverLimit,
    UnsupportedRuntime,
    NotCaptured,
    UnreadableFrame,
    Changed,
    MissingFrames,
    NoJitFrame,
}

impl Reason {
    /// A stable word for scripts, and a phrase for people.
    fn texts(self) -> (&'static str, &'static str) {
        match self {
            Self::NoJitFile => ("no-jit-file", "the process writes no perf map or jitdump"),
            Self::EmptyJitFile => ("empty-jit-file", "the perf map or jitdump lists no code"),
            Self::RefusedJitFile => (
                "refused-jit-file",
                "the perf map or jitdump could not be trusted or read",
            ),
            Self::NotAnnounced => (
                "not-announced",
                "the perf map or jitdump does not cover this address",
            ),
            Self::Uncertain => (
                "uncertain",
                "the code at this address changed, and the time is not known",
            ),
            Self::NotReadYet => ("not-read-yet", "the process's files were still being read"),
            Self::OverLimit => ("over-limit", "the process made more code than jitsym keeps"),
            Self::UnsupportedRuntime => (
                "unsupported-runtime",
                "jitsym does not read this version of the runtime",
            ),
            Self::NotCaptured => (
                "not-captured",
                "the sampler was not yet capturing the runtime's frames",
            ),
            Self::UnreadableFrame => (
                "unreadable-frame",
                "the runtime's record of the frame could not be read at the sample",
            ),
            Self::Changed => (
                "changed",
                "the function was gone before its name could be read",
            ),
            Self::MissingFrames => (
                "missing-frames",
                "the native frames between these two could not be walked",
            ),
            Self::NoJitFrame => (
                "no-jit-frame",
                "--only jit has left nothing of a stack that is all native or kernel code",
            ),
            Self::NoMapping => (
                "no-mapping",
                "no executable mapping is known at this address",
            ),
            Self::NoSymbol => ("no-symbol", "the binary has no symbol here"),
            Self::UnreadableBinary => ("unreadable-binary", "the binary could not be read"),
            Self::BinaryOverLimit => (
                "binary-over-limit",
                "reading the binary passed a limit on size, memory or time",
            ),
            Self::KernelSymbolsHidden => {
                ("kernel-symbols-hidden", "/proc/kallsyms shows no addresses")
            }
            Self::NoKernelSymbol => ("no-kernel-symbol", "the kernel has no symbol here"),
            Self::OtherKernel => (
                "other-kernel",
                "the running kernel is not known to have the recorded code",
            ),
        }
    }

    /// The stable word that JSON and folded output use.
    pub(crate) fn key(self) -> &'static str {
        self.texts().0
    }

    pub(crate) fn explanation(self) -> &'static str {
        self.texts().1
    }
}

/// Tells symbols apart within this run of jitsym.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SymbolId(u64);

impl SymbolId {
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// One version of one function. A function that is compiled twice has two symbols.
#[derive(Debug)]
pub(crate) struct Symbol {
    pub id: SymbolId,
    pub kind: CodeKind,
    /// As the runtime wrote it, or demangled. It may hold any character, controls included.
    pub name: Box<str>,
    /// The address of JIT and kernel code, and the first key of an interpreted function. For native
    /// code, which processes share, the offset in its file.
    pub start: u64,
    /// Zero where it is not known.
    pub size: u64,
    /// The machine code, where it could be had. Native functions get it once they prove hot.
    pub code: OnceLock<Box<[u8]>>,
    pub jit: Option<JitDetail>,
}

impl Symbol {
    /// A symbol with no code and no JIT detail.
    pub(crate) fn new(kind: CodeKind, name: impl Into<Box<str>>, start: u64, size: u64) -> Self {
        let (id, name, code) = (SymbolId::fresh(), name.into(), OnceLock::new());
        Self {
            id,
            kind,
            name,
            start,
            size,
            code,
            jit: None,
        }
    }

    /// Another symbol for the same code.
    pub(crate) fn renamed(&self, name: &str) -> Self {
        Self {
            code: self.code.clone(),
            jit: self.jit.clone(),
            ..Self::new(self.kind, name, self.start, self.size)
        }
    }

    pub(crate) fn is_bytecode(&self) -> bool {
        let origin = self.jit.as_ref().map(|detail| detail.origin);
        origin == Some(CodeOrigin::Bytecode)
    }

    /// Where an interpreted function is defined.
    pub(crate) fn definition_line(&self) -> Option<u32> {
        let detail = self.jit.as_ref().filter(|_| self.is_bytecode())?;
        Some(detail.lines.first()?.source.as_ref()?.line)
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Symbol {}

/// How jitsym has learnt of a runtime's function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CodeOrigin {
    File(super::JitFormat),
    /// It is interpreted, and was read from the runtime's memory. Its first line is that of its definition.
    Bytecode,
    /// It is machine code, and was read from the runtime's memory.
    Memory {
        /// HotSpot's number for the compiler and its mode, or else zero.
        tier: u8,
    },
}

/// What a runtime said of a function besides its name and place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JitDetail {
    pub origin: CodeOrigin,
    /// The pid in the jitdump record or in the perf map's name, as the writer saw it.
    pub writer_pid: Pid,
    /// The record's code index, the line's position in the map from 0, or a reader's own count.
    pub index: u64,
    /// [`Timestamp::ORIGIN`] where the code predates the run and its time is not known.
    pub loaded: Timestamp,
    /// Sorted by offset.
    pub lines: Vec<LineRow>,
    pub unwind: Option<UnwindData>,
}

/// The source of the code from `offset` up to the next row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LineRow {
    /// From the start of the function.
    pub offset: u32,
    /// `None` where the code has no source.
    pub source: Option<SourceLine>,
}

impl LineRow {
    pub(crate) fn at(rows: &[Self], offset: u64) -> Option<SourceLine> {
        let earlier = &rows[..rows.partition_point(|row| u64::from(row.offset) <= offset)];
        earlier.last()?.source.clone()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}

/// A jitdump unwind record, split into its parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnwindData {
    /// Empty where the runtime only vouches for frame pointers.
    pub eh_frame: Vec<u8>,
    pub eh_frame_hdr: Vec<u8>,
    /// Where `eh_frame` lies for its relative pointers to be right, from the start of the code.
    pub eh_frame_offset: i64,
    pub mapped_size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InlinedCall {
    pub name: Arc<str>,
    /// The line within this inlined function.
    pub line: Option<SourceLine>,
}

/// Where in which file an address lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    pub module: Arc<Module>,
    pub file_offset: u64,
    /// The address that the linker gave it, by which a debug file knows it.
    pub link_address: Option<u64>,
    /// For a frame with no name: the link address at which its function starts, by its unwind data.
    pub unnamed_function: Option<u64>,
}

impl Placement {
    /// A place in a file that could not be read.
    pub(crate) fn new(module: Arc<Module>, file_offset: u64) -> Self {
        Self {
            module,
            file_offset,
            link_address: None,
            unnamed_function: None,
        }
    }
}

/// An executable or a shared library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Module {
    /// As its process saw it, which may be inside a container. `[vdso]` for the vDSO.
    pub path: Box<str>,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
}
