//! Frames, and the code that they point into.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::units::{Address, Pid, Timestamp};

/// An address, and what was there when it was sampled. Samples share equal frames.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    /// The sampled instruction for a leaf. For a caller, one byte before the return address, which
    /// is inside the call instruction.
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
            Self::OverLimit => (
                "over-limit",
                "the process announced more code than jitsym keeps",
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
    /// The address of JIT and kernel code. For native code, which processes share, the offset in
    /// its file.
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
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Symbol {}

/// What a runtime said of a function besides its name and place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JitDetail {
    pub format: super::JitFormat,
    /// The pid in the jitdump record or in the perf map's name, as the writer saw it.
    pub writer_pid: Pid,
    /// The record's code index, or the line's position in the map from 0.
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
