//! CPython 3.12 and later, which call each function through a named trampoline.

use super::name::JitName;
use super::runtime::{Runtime, is_one_of};

pub(super) static CPYTHON: Runtime = Runtime {
    is_program: |name| is_one_of(name, &["python"]),
    libraries: &["libpython3"],
    only_interprets: true,
    whole_stacks: Some(
        "deep stacks need a Python built with frame pointers, \
         and with --no-read-memory, -X perf_jit (3.13 or later)",
    ),
    split_unmistakable: split,
    ..Runtime::new(
        "CPython",
        "run python with -X perf or set PYTHONPERFSUPPORT=1 (3.12 or later)",
    )
};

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
