//! CPython. [`reader`] names its functions. From 3.12 it can also call each through a trampoline, which
//! it names in a perf map or a jitdump.

pub(crate) mod abi;
mod code;
#[cfg(any(test, feature = "internals"))]
pub(crate) mod fuzz;
mod layout;
mod lines;
mod reader;
#[cfg(test)]
mod tests;

use super::command_line::CommandLine;
use super::library::Library;
use super::name::{JitName, Tier};
use super::runtime::{Runtime, is_one_of};
use super::switches::NO_READ_MEMORY;
use crate::profile::Process;

/// The C function that runs Python code.
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

pub(super) static CPYTHON: Runtime = Runtime {
    command_line: Some(CommandLine {
        naming: "-m -um -Im",
        valued: "-X -W",
        plain: "-u -B -E -I -O -OO -P -s -S -sP -Es",
        inline: "-c -",
        extensions: "py pyc pyz",
    }),
    library: Some(Library {
        has: |name| {
            let file = name.file.unwrap_or_default();
            file.starts_with("<frozen") || file.contains("/python3") && !file.contains("-packages/")
        },
        idlers: &[
            "serve_forever",
            "_run_once",
            "socket.accept",
            "SyncWorker.wait",
            "Arbiter.sleep",
        ],
    }),
    is_program: |name| is_one_of(name, &["python"]),
    libraries: &["libpython3"],
    only_interprets: true,
    interpreter_loops: &[EVALUATOR],
    attach: Some(reader::attach),
    instead: |process, _| {
        let is_too_old = minor_version(process).is_some_and(|minor| minor < 12);
        match process.has_switch(NO_READ_MEMORY) {
            true => {
                Some("run jitsym without --no-read-memory, or python with -X perf (3.12 or later)")
            }
            false => is_too_old.then_some("record it live with jitsym, on CPython 3.10 or later"),
        }
    },
    split_unmistakable: split,
    ..Runtime::new(
        "CPython",
        "run python with -X perf or set PYTHONPERFSUPPORT=1 (3.12 or later)",
    )
};

/// The 11 of `python3.11` or `libpython3.11.so`, and 0 for Python 2.
fn minor_version(process: &Process) -> Option<u32> {
    process.binaries.iter().find_map(|name| {
        let version = name
            .strip_prefix("lib")
            .unwrap_or(name)
            .strip_prefix("python")?;
        let minor = version
            .starts_with('2')
            .then_some("0")
            .or(version.strip_prefix("3."))?;
        minor
            .split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    })
}

/// These have no name of their own, and a perf map gives no line.
const ANONYMOUS: &[&str] = &[
    "<lambda>",
    "<genexpr>",
    "<listcomp>",
    "<setcomp>",
    "<dictcomp>",
];

pub(super) fn is_function(name: &str) -> bool {
    name.starts_with("py::")
}

/// Whether a jitdump's copy of a trampoline is not the code that runs. From 3.15 its last 8 bytes
/// are a salt, which gives perf a different build id for each.
pub(crate) fn is_salted(name: &str, code: &[u8]) -> bool {
    const POP_AND_RETURN: &[u8] = &[0x5d, 0xc3];
    const ADD_AND_RETURN: &[u8] = &[0x48, 0x83, 0xc4, 0x08, 0xc3];
    is_function(name) && !code.ends_with(POP_AND_RETURN) && !code.ends_with(ADD_AND_RETURN)
}

/// `py::QUALIFIED_NAME:FILE`
fn split(name: &str) -> Option<JitName<'_>> {
    let (function, file) = name.strip_prefix("py::")?.split_once(':')?;
    let anonymous = ANONYMOUS.iter().any(|end| function.ends_with(end));
    let name = JitName::new(function).at(file, None);
    Some(name.in_tier(Tier::INTERPRETER).shared_if(anonymous))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        None,
        &[
            ("py::f:/a.py", "f|/a.py||interpreter"),
            ("py::C.f:/a:b.py", "C.f|/a:b.py||interpreter"),
            (
                "py::<module>:<frozen io>",
                "<module>|<frozen io>||interpreter",
            ),
            (
                "py::f.<locals>.<lambda>:a",
                "f.<locals>.<lambda>|a||interpreter|shared",
            ),
            ("py::f", "py::f|||"),
        ],
    );
}
