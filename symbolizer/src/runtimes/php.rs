//! PHP's opcache JIT.

use super::command_line::CommandLine;
use super::name::{JitName, Tier, trailing_number};
use super::runtime::{FramePointers, Runtime, is_one_of};

pub(super) static PHP: Runtime = Runtime {
    command_line: Some(CommandLine {
        naming: "-f",
        valued: "-d -c -z -S -t -y --fpm-config",
        plain: "",
        inline: "-r",
        extensions: "php phar",
    }),
    interpreter_loops: &["execute_ex"],
    is_program: |name| is_one_of(name, &["php", "php-fpm", "php-cgi", "frankenphp"]),
    libraries: &["libphp"],
    whole_stacks: Some("PHP keeps its calls off the machine stack, so PHP callers cannot be found"),
    split_unmistakable: split,
    frame_pointers: FramePointers::Absent,
    ..Runtime::new(
        "PHP",
        "run php with -d opcache.jit_debug=0x20, with its JIT on",
    )
};

/// `JIT$$STUB`, `JIT$FUNCTION` or `TRACE-SERIAL$FUNCTION$LINE`. Top-level code has its file's name.
fn split(name: &str) -> Option<JitName<'_>> {
    if name.starts_with("JIT$$") || name.starts_with("jit$$") {
        return Some(JitName::new(name).in_tier(Tier::STUB));
    }
    if let Some(function) = name.strip_prefix("JIT$") {
        let parts = JitName::new(function).shared_if(is_closure(function));
        return Some(parts.in_tier(Tier::optimized("function")));
    }
    let (serial, rest) = name.strip_prefix("TRACE-")?.split_once('$')?;
    let (function, line) = trailing_number(rest, '$')?;
    // The line is the trace's and not the function's, but it is all that tells closures apart.
    let parts = JitName::new(function).at("", is_closure(function).then_some(line));
    serial
        .starts_with(|c: char| c.is_ascii_digit())
        .then(|| parts.in_tier(Tier::optimized("trace")))
}

/// From 8.4 on, a closure's name holds its place, and needs no such care.
fn is_closure(function: &str) -> bool {
    function.ends_with("{closure}")
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        None,
        &[
            ("jit$$trace_exit_0", "jit$$trace_exit_0|||stub"),
            ("JIT$f", "f|||function"),
            ("TRACE-1$f$3", "f|||trace"),
            ("TRACE-2$f$5", "f|||trace"),
            ("TRACE-3$A::f$9", "A::f|||trace"),
            ("TRACE-4${closure}$9", "{closure}||9|trace"),
            ("JIT${closure}", "{closure}|||function|shared"),
            ("JIT$/a.php", "/a.php|||function"),
            ("JIT$$leave", "JIT$$leave|||stub"),
        ],
    );
}
