//! The description that each runtime's module fills in.

use super::command_line::CommandLine;
use super::library::Library;
use super::name::JitName;
use super::reader::Attach;
use super::variables::Variables;
use crate::profile::{Process, Reason};
pub(super) use crate::unwind::FramePointers;

type Splitter = fn(&str) -> Option<JitName<'_>>;

#[derive(Debug)]
pub(crate) struct Runtime {
    pub name: &'static str,
    /// OpenTelemetry's word for it, if that is not its name's first word in small letters.
    pub(super) keyword: Option<&'static str>,
    /// OpenTelemetry's word for its frames, if that is not its keyword.
    pub(super) frame_type: Option<&'static str>,
    pub(super) command_line: Option<CommandLine>,
    /// What makes it write a perf map or a jitdump, as an instruction: "run node with ...".
    pub(super) switch: &'static str,
    /// The switches in its advice that a process is searched for, as arguments or as variables.
    pub(super) switches: &'static [&'static str],
    /// What turns its output on in a command that jitsym starts.
    pub(super) variables: Option<Variables>,
    /// Other advice for a process in which `switch` or `missing_code` would be of no use.
    pub(super) instead: fn(&Process, Reason) -> Option<&'static str>,
    /// What to do about stacks that are cut in its JIT code, or why nothing can be done.
    pub(super) whole_stacks: Option<&'static str>,
    /// What to do when its file misses code that runs, where `switch` is not the answer.
    pub(super) missing_code: Option<&'static str>,
    /// Without its output, its functions hide behind named interpreter frames, and no frame is
    /// left unnamed.
    pub(super) only_interprets: bool,
    /// The names of the code in which it interprets functions.
    pub(super) interpreter_loops: &'static [&'static str],
    /// Only for a runtime in which each of a program's functions has a frame of its own.
    pub(super) library: Option<Library>,
    pub(super) frame_pointers: FramePointers,
    /// Tests the file name of an executable.
    pub(super) is_program: fn(&str) -> bool,
    /// How the file names of its libraries begin.
    pub(super) libraries: &'static [&'static str],
    /// Makes the reader that names its functions with no switch.
    pub(super) attach: Option<Attach>,
    /// Reads names that nothing else writes. It is tried on the names of every process.
    pub(super) split_unmistakable: Splitter,
    /// Reads names that could mean something else in another runtime.
    pub(super) split_ambiguous: Splitter,
    /// Whether a map name is this runtime's other spelling of a dump name.
    pub(super) respells: fn(&str, &str) -> bool,
}

impl Runtime {
    /// A runtime with no quirks, to take the remaining fields from.
    pub(super) const fn new(name: &'static str, switch: &'static str) -> Self {
        Self {
            name,
            keyword: None,
            frame_type: None,
            command_line: None,
            switch,
            switches: &[],
            variables: None,
            instead: |_, _| None,
            whole_stacks: None,
            missing_code: None,
            only_interprets: false,
            interpreter_loops: &[],
            library: None,
            frame_pointers: FramePointers::Optional,
            is_program: |_| false,
            libraries: &[],
            attach: None,
            split_unmistakable: |_| None,
            split_ambiguous: |_| None,
            respells: |_, _| false,
        }
    }

    pub(crate) fn keyword(&self) -> String {
        let first_word = self.name.split(' ').next().unwrap_or_default();
        self.keyword.unwrap_or(first_word).to_ascii_lowercase()
    }

    pub(crate) fn frame_type(&self) -> String {
        self.frame_type.map_or_else(|| self.keyword(), Into::into)
    }

    /// What to do about the frames of `process` that have no name for this reason.
    pub(crate) fn remedy(&self, process: &Process, reason: Reason) -> &'static str {
        let usual = self.missing_code.filter(|_| reason == Reason::NotAnnounced);
        let usual = self.unless_on(usual.unwrap_or(self.switch), process);
        let instead = (self.instead)(process, reason);
        instead
            .or(usual)
            .unwrap_or("no switch helps: those that make it announce code are on")
    }

    /// `advice`, unless `process` has all the switches that it names.
    pub(super) fn unless_on(
        &self,
        advice: &'static str,
        process: &Process,
    ) -> Option<&'static str> {
        let words = advice.split([' ', ',']);
        let mut named = words.filter(|word| self.switches.contains(word)).peekable();
        (named.peek().is_none() || !named.all(|switch| process.has_switch(switch)))
            .then_some(advice)
    }

    pub(super) fn is_in(&self, process: &Process) -> bool {
        (self.is_program)(program(process))
            || process.read_runtime.iter().any(|it| it.name == self.name)
            || self.libraries.iter().any(|start| loads(process, start))
    }
}

/// The executable's file name. The thread name is a last resort, since a wrapper script bears the
/// name of what it starts.
pub(crate) fn program(process: &Process) -> &str {
    let name = process.binaries.first().unwrap_or(&process.comm);
    name.strip_suffix(" (deleted)").unwrap_or(name)
}

pub(super) fn loads(process: &Process, start: &str) -> bool {
    process.binaries.iter().any(|name| name.starts_with(start))
}

/// Whether `program` is one of `stems`, with or without a version: `python3.13t`, `node-20`.
pub(super) fn is_one_of(program: &str, stems: &[&str]) -> bool {
    let is_version = |rest: &str| {
        let rest = rest.strip_prefix('-').unwrap_or(rest);
        rest.starts_with(|c: char| c.is_ascii_digit())
    };
    stems
        .iter()
        .filter_map(|stem| program.strip_prefix(stem))
        .any(|rest| rest.is_empty() || is_version(rest))
}
