//! HotSpot: its own perf map, and the jitdump of perf's JVMTI agent.

mod asker;
mod attach;
mod counters;
mod readiness;

pub(crate) use self::asker::JvmAsker;
use super::name::{JitName, Tier};
use super::runtime::{Runtime, loads};
use super::switches::ASK_JVM;
use crate::host::ProcessHandle;
use crate::host::proc::MapsEntry;
use crate::profile::{Process, Reason};
use crate::unwind::Role;

pub(super) const KEEPS_FRAME_POINTERS: &str = "-XX:+PreserveFramePointer";

pub(super) static JVM: Runtime = Runtime {
    interpreter_loops: &["Interpreter"],
    is_program: |name| name == "java",
    libraries: &["libjvm.so"],
    switches: &[KEEPS_FRAME_POINTERS],
    instead,
    whole_stacks: Some("run java with -XX:+PreserveFramePointer"),
    missing_code: Some(
        "a JVM's map is a snapshot, so run jitsym with --ask-jvm, which renews it as needed",
    ),
    split_unmistakable: |name| from_descriptors(name).map(JitName::new),
    split_ambiguous: split,
    respells: |map_name, dump_name| {
        from_descriptors(dump_name).is_some_and(|name| method(map_name) == Some(&name))
    },
    ..Runtime::new(
        "JVM",
        "run jitsym with --ask-jvm, or run `jcmd PID Compiler.perfmap`",
    )
};

/// Whether HotSpot is loaded. The program's name is not proof enough for sending a signal, and
/// OpenJ9, which has a libjvm.so too, answers that signal with a dump of its threads.
pub(crate) fn is_jvm(process: &Process) -> bool {
    loads(process, "libjvm.so") && !loads(process, "libj9vm")
}

fn instead(process: &Process, reason: Reason) -> Option<&'static str> {
    process.has_switch(ASK_JVM).then_some(match reason {
        Reason::NotAnnounced => "that code came and went between two maps; perf's JVMTI agent announces all of it",
        _ => "jitsym has asked the JVM for its map, and got none; a warning says why, unless it ended too soon",
    })
}

/// The options that the JVM has taken, with spaces between them.
pub(super) fn options(process: &ProcessHandle, maps: &[MapsEntry]) -> Option<String> {
    let options = counters::read(process, maps, "java.rt.vmArgs")?;
    Some(String::from_utf8_lossy(&options).into_owned())
}

pub(super) fn role(name: &str) -> Option<Role> {
    (name == "Interpreter").then_some(Role::Interpreter)
}

fn split(name: &str) -> Option<JitName<'_>> {
    if let Some(method) = method(name) {
        return Some(JitName::new(method));
    }
    if name == "Interpreter" {
        return Some(JitName::new(name).in_tier(Tier::INTERPRETER));
    }
    let glue = [
        "stub",
        "Stub",
        "blob",
        "Blob",
        "adapters",
        "Runtime",
        "table chunks",
    ];
    glue.iter()
        .any(|word| name.contains(word))
        .then(|| JitName::new(name).in_tier(Tier::STUB))
}

/// The map's `RESULT CLASS.METHOD(PARAMETERS)`, less the result.
fn method(name: &str) -> Option<&str> {
    let (_, method) = name.split_once(' ')?;
    let (qualified, _) = method.strip_suffix(')')?.split_once('(')?;
    qualified.contains('.').then_some(method)
}

/// Spells the agent's `LCLASS;METHOD(DESCRIPTORS)RESULT` as [`method`] does.
fn from_descriptors(name: &str) -> Option<String> {
    let (class, rest) = name.strip_prefix('L')?.split_once(';')?;
    let (method, rest) = rest.split_once('(')?;
    let (mut descriptors, result) = rest.split_once(')')?;
    if !matches!(take_type(result)?, (_, "")) {
        return None;
    }
    let mut parameters = Vec::new();
    while !descriptors.is_empty() {
        let (parameter, rest) = take_type(descriptors)?;
        parameters.push(parameter);
        descriptors = rest;
    }
    Some(format!(
        "{}.{method}({})",
        class_name(class),
        parameters.join(", ")
    ))
}

/// The first type in `descriptors`, and the rest of them.
fn take_type(descriptors: &str) -> Option<(String, &str)> {
    let element = descriptors.trim_start_matches('[');
    let brackets = "[]".repeat(descriptors.len() - element.len());
    let (letter, rest) = element.split_at_checked(1)?;
    let primitive = match letter {
        "L" => {
            let (class, rest) = rest.split_once(';')?;
            return Some((class_name(class) + &brackets, rest));
        }
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "V" => "void",
        "Z" => "boolean",
        _ => return None,
    };
    Some((format!("{primitive}{brackets}"), rest))
}

/// The two spellings trade places: `a/B$$Lambda.0x1` is the hidden class `a.B$$Lambda/0x1`.
fn class_name(internal: &str) -> String {
    let swap = |c| match c {
        '/' => '.',
        '.' => '/',
        other => other,
    };
    internal.chars().map(swap).collect()
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        Some(&JVM),
        &[
            ("int a.B.f(int, int)", "a.B.f(int, int)|||"),
            ("La/B;f(II)I", "a.B.f(int, int)|||"),
            ("int a.B.f(long)", "a.B.f(long)|||"),
            ("La/B;<init>([[JLa/C;)V", "a.B.<init>(long[][], a.C)|||"),
            ("void a.B$$Lambda/0x1.run()", "a.B$$Lambda/0x1.run()|||"),
            ("La/B$$Lambda.0x1;run()V", "a.B$$Lambda/0x1.run()|||"),
            ("La/B;f(Q)V", "La/B;f(Q)V|||"),
            ("Interpreter", "Interpreter|||interpreter"),
            ("StubRoutines (1)", "StubRoutines (1)|||stub"),
        ],
    );
}
