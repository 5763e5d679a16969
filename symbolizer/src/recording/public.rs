//! The library's view of a recording.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use super::ReadError;
use crate::profile::{CodeKind, Cut, Filter, Frame, Profile, StoredSample};

/// A file written by `jitsym record`, held in memory with every late name applied.
///
/// Names come from the profiled programs and may hold any character, controls included.
///
/// ```
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1.jitsym");
/// let recording = jitsym::Recording::open(path)?;
/// for sample in recording.samples() {
///     for frame in sample.frames() {
///         match frame.name() {
///             Ok(name) => println!("{} {name}", sample.pid()),
///             Err(reason) => println!("{} {:#x} ({reason})", sample.pid(), frame.address()),
///         }
///     }
/// }
/// # assert_eq!(recording.samples().count(), 6);
/// # Ok::<(), jitsym::ReadError>(())
/// ```
pub struct Recording(Profile);

impl Recording {
    /// Reads the recording at `path`. A cut or damaged file gives what is whole, and a
    /// [warning](Self::warnings).
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        Self::from_reader(File::open(path)?)
    }

    /// Like [`open`](Self::open), from any stream.
    pub fn from_reader(input: impl Read) -> Result<Self, ReadError> {
        super::read(input).map(Self)
    }

    /// The samples of CPU time, and no waits: in time order within a process, and roughly so across processes.
    pub fn samples(&self) -> impl Iterator<Item = RecordedSample<'_>> {
        let profile = &self.0;
        profile
            .samples(&Filter::default())
            .map(move |stored| RecordedSample { profile, stored })
    }

    /// Samples per second of CPU time.
    pub fn frequency(&self) -> u32 {
        self.0.run().frequency
    }

    /// What went wrong while recording or reading, in words for people.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.0.notices().iter().map(|notice| &*notice.text)
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("target", &self.0.run().target)
            .finish_non_exhaustive()
    }
}

/// Where one thread was at one moment.
#[derive(Clone, Copy)]
pub struct RecordedSample<'a> {
    profile: &'a Profile,
    stored: StoredSample,
}

impl<'a> RecordedSample<'a> {
    /// The time since the run began.
    pub fn time(&self) -> Duration {
        self.stored.time.since(self.profile.run().started)
    }

    /// The process's id, in the pid namespace where jitsym ran.
    pub fn pid(&self) -> u32 {
        let process = self.profile.thread(self.stored.thread).process;
        self.profile.process(process).pid.0
    }

    /// The thread's id, in the pid namespace where jitsym ran.
    pub fn tid(&self) -> u32 {
        self.profile.thread(self.stored.thread).tid.0
    }

    /// The thread's name at that moment.
    pub fn thread_name(&self) -> &'a str {
        &self.profile.thread(self.stored.thread).name
    }

    /// The stack, leaf first. It is never empty.
    pub fn frames(&self) -> impl Iterator<Item = RecordedFrame<'a>> + use<'a> {
        self.profile
            .stacks()
            .frames_of(self.stored.stack)
            .map(|frame| RecordedFrame(frame))
    }

    /// Whether the stack stops short of the thread's outermost frame.
    pub fn is_cut(&self) -> bool {
        self.cut_cause().is_some()
    }

    /// Why it does, as one of the words in the table of causes in `docs/stacks.md`.
    pub fn cut_cause(&self) -> Option<&'static str> {
        self.stored.end.cut().map(Cut::key)
    }
}

impl fmt::Debug for RecordedSample<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordedSample")
            .field("time", &self.time())
            .field("tid", &self.tid())
            .finish_non_exhaustive()
    }
}

/// An address, and what was there when it was sampled.
#[derive(Clone, Copy, Debug)]
pub struct RecordedFrame<'a>(&'a Frame);

impl<'a> RecordedFrame<'a> {
    /// The sampled instruction for a leaf. For a caller, one byte before the return address.
    /// An interpreted function has no instructions of its own, and gets a number that is no process's address.
    pub fn address(&self) -> u64 {
        self.0.address.0
    }

    /// The function's name, as its runtime wrote it or demangled. Where there is none, the stable
    /// word for the reason, such as `no-jit-file`. Later releases may add reasons.
    pub fn name(&self) -> Result<&'a str, &'static str> {
        match &self.0.symbol {
            Ok(symbol) => Ok(&symbol.name),
            Err(reason) => Err(reason.key()),
        }
    }

    /// The source file and line, where they are known.
    pub fn source(&self) -> Option<(&'a str, u32)> {
        self.0
            .line
            .as_ref()
            .map(|source| (&*source.file, source.line))
    }

    /// The calls that are inlined here, innermost first. Each has a name, and its own file and line where
    /// they are known. The last was called from [`Self::source`].
    pub fn inlined(&self) -> impl Iterator<Item = (&'a str, Option<(&'a str, u32)>)> + use<'a> {
        let calls = self.0.inlined.iter().rev();
        calls.map(|call| {
            (
                &*call.name,
                call.line.as_ref().map(|it| (&*it.file, it.line)),
            )
        })
    }

    /// Whether the code was generated at run time. Unnamed code outside any file counts.
    pub fn is_jit(&self) -> bool {
        self.0.kind() == CodeKind::Jit
    }

    /// Whether the code is the kernel's.
    pub fn is_kernel(&self) -> bool {
        self.0.kind() == CodeKind::Kernel
    }
}
