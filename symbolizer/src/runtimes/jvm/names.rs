//! How Java's methods and HotSpot's stubs are spelled.

use crate::runtimes::name::{JitName, Tier};

pub(super) const INTERPRETER: &str = "Interpreter";
/// The few instructions of the interpreter that run after one method's frame has gone, or in no frame.
pub(super) const INTERPRETER_STUB: &str = "Interpreter stub";

pub(super) fn split(name: &str) -> Option<JitName<'_>> {
    if let Some(method) = method(name) {
        return Some(JitName::new(method));
    }
    if name == INTERPRETER {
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
pub(super) fn method(name: &str) -> Option<&str> {
    let (_, method) = name.split_once(' ')?;
    let (qualified, _) = method.strip_suffix(')')?.split_once('(')?;
    qualified.contains('.').then_some(method)
}

/// Spells the agent's `LCLASS;METHOD(DESCRIPTORS)RESULT` as [`method`] does.
pub(super) fn from_descriptors(name: &str) -> Option<String> {
    let (class, rest) = name.strip_prefix('L')?.split_once(';')?;
    let (own_name, signature) = rest.split_at(rest.find('(')?);
    Some(method(&spell(class, own_name, signature)?)?.to_owned())
}

/// The map's name for a method, from the JVM's internal names. `None` if the signature is none.
pub(super) fn spell(class: &str, name: &str, signature: &str) -> Option<String> {
    let (mut descriptors, result) = signature.strip_prefix('(')?.split_once(')')?;
    let (result, _) = take_type(result).filter(|(_, rest)| rest.is_empty())?;
    let mut parameters = Vec::new();
    while !descriptors.is_empty() {
        let (parameter, rest) = take_type(descriptors)?;
        parameters.push(parameter);
        descriptors = rest;
    }
    // Inside the JVM, a plus sign comes before a hidden class's address.
    let class = class_name(class).replace("+0x", "/0x");
    Some(format!(
        "{result} {class}.{name}({})",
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
    crate::runtimes::testing::assert_splits(
        Some(&super::JVM),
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
