//! CPython 3.12 and later, which call each function through a named trampoline.

use super::name::JitName;
use super::runtime::{Runtime, is_one_of};
use crate::profile::Process;

pub(super) static CPYTHON: Runtime = Runtime {
    is_program: |name| is_one_of(name, &["python"]),
    libraries: &["libpython3"],
    only_interprets: true,
    instead: |process, _| {
        let is_too_old = minor_version(process).is_some_and(|minor| minor < 12);
        is_too_old
            .then_some("only CPython 3.12 and later can announce its functions, so use a newer one")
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

/// These have no name of their own, and CPython gives no line.
const ANONYMOUS: &[&str] = &[
    "<lambda>",
    "<genexpr>",
    "<listcomp>",
    "<setcomp>",
    "<dictcomp>",
];

/// Whether a jitdump's copy of a trampoline is not the code that runs. From 3.15 its last 8 bytes
/// are a salt, which gives perf a different build id for each.
pub(crate) fn is_salted(name: &str, code: &[u8]) -> bool {
    const POP_AND_RETURN: &[u8] = &[0x5d, 0xc3];
    const ADD_AND_RETURN: &[u8] = &[0x48, 0x83, 0xc4, 0x08, 0xc3];
    name.starts_with("py::") && !code.ends_with(POP_AND_RETURN) && !code.ends_with(ADD_AND_RETURN)
}

/// `py::QUALIFIED_NAME:FILE`
fn split(name: &str) -> Option<JitName<'_>> {
    let (function, file) = name.strip_prefix("py::")?.split_once(':')?;
    let anonymous = ANONYMOUS.iter().any(|end| function.ends_with(end));
    Some(JitName::new(function).at(file, None).shared_if(anonymous))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        None,
        &[
            ("py::f:/a.py", "f|/a.py||"),
            ("py::C.f:/a:b.py", "C.f|/a:b.py||"),
            ("py::<module>:<frozen io>", "<module>|<frozen io>||"),
            (
                "py::f.<locals>.<lambda>:a",
                "f.<locals>.<lambda>|a|||shared",
            ),
            ("py::f", "py::f|||"),
        ],
    );
}
