//! An annotated function, apart from how it is drawn. Every string here is safe to print.

use crate::profile::{FunctionId, Reason, SourceLine, Symbol, Weight};
use crate::units::Address;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Syntax {
    #[default]
    Intel,
    Att,
}

/// One compiled version of a function. For an inlined function, all the code that holds it.
#[derive(Debug)]
pub(crate) struct Listing<'a> {
    pub function: FunctionId,
    /// Its position in [`crate::profile::Functions::versions`].
    pub version: usize,
    /// Its name is as the runtime wrote it, and not yet printable.
    pub symbol: &'a Symbol,
    /// Where offset 0 lay in the process.
    pub address: Address,
    pub size: usize,
    /// Of all the code. An instruction's share is of `weight.own`.
    pub weight: Weight,
    /// In address order, or for an interpreted function in the order of its lines.
    pub rows: Vec<Row>,
    /// What is missing from the rows, or doubtful in them, and why. Each is one line.
    pub notes: Vec<String>,
}

#[derive(Debug)]
pub(crate) enum Row {
    /// The source of the instructions that follow.
    Source(Source),
    Instruction(Instruction),
}

#[derive(Debug)]
pub(crate) struct Source {
    /// Its file's name is not yet printable. `None` where the code that follows has no source.
    pub place: Option<SourceLine>,
    /// Without indentation, unless it has a weight. `None` if the file is not at hand.
    pub text: Option<String>,
    /// Only in an interpreted function, which has no instructions.
    pub weight: Option<Weight>,
}

/// An instruction, a run of padding, or a few bytes of data.
#[derive(Debug)]
pub(crate) struct Instruction {
    pub offset: usize,
    /// A jump within the function shows its target as an offset: `jne +0x80`.
    pub text: String,
    /// What it calls or refers to, or how often it repeats.
    pub remark: Option<String>,
    /// `own` was sampled here, and the rest of `total` in what this calls.
    pub weight: Weight,
    /// Some jump in the function leads here.
    pub is_target: bool,
}

/// Why there is no listing.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("it is no function, only frames with no name: {}", .0.explanation())]
    Unnamed(Reason),
    #[error("it has no such version; choose one from 1 to {0}")]
    NoSuchVersion(usize),
    #[error(
        "it is kernel code, whose bytes jitsym does not record; `perf annotate` reads them from /proc/kcore"
    )]
    Kernel,
    #[error(
        "the profile holds none of its code: a perf map has only names, and the bytes could not be copied from the process; record again with a jitdump"
    )]
    NotInMap,
    #[error(
        "the profile holds none of its code, which was gone before it could be copied; record again, and end the recording before the process"
    )]
    Gone,
    #[error(
        "the profile holds none of its code: its jitdump record gave none, and the bytes could not be copied from the process; record again while the process runs that code"
    )]
    NotInDump,
    #[error(
        "the profile holds none of its code, and {path} cannot supply it: {why}; run annotate where that binary is, or record for longer so that its code is kept"
    )]
    NoBinary { path: String, why: String },
}
