//! What is known of each runtime: how it is recognised, how it spells names, what turns its output
//! on, and how its memory is read. To add one, give it a module and a line in [`RUNTIMES`].

mod command_line;
mod hint;
mod library;
mod name;
mod reader;
mod runtime;
mod script;
pub(crate) mod switches;
mod variables;

mod cpython;
mod dart;
mod dotnet;
mod erlang;
mod go;
mod javascriptcore;
mod julia;
mod jvm;
mod luajit;
mod mesa;
mod mono;
mod php;
mod postgresql;
mod qemu;
mod ruby;
mod spidermonkey;
mod v8;
mod wasmtime;

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

pub(crate) use command_line::read_service;
#[cfg(feature = "internals")]
pub(crate) use cpython::fuzz::exercise as exercise_cpython;
pub(crate) use cpython::{abi as cpython_abi, is_salted};
pub(crate) use dotnet::{DotnetAsker, DotnetRequests};
#[cfg(feature = "internals")]
pub(crate) use jvm::fuzz::exercise as exercise_hotspot;
pub(crate) use jvm::{JvmAsker, abi as hotspot_abi};
pub(crate) use library::waits_for_work;
pub(crate) use qemu::{Guest, GuestWatcher, guest_address, guest_name, is_user_mode_qemu};
pub(crate) use reader::{Finder, Memory, Reader, Sampled, UserStack, Visit};
pub(crate) use runtime::{Runtime, program};
#[cfg(feature = "internals")]
pub(crate) use v8::fuzz::exercise as exercise_v8;
pub(crate) use v8::{abi as v8_abi, is_freed};
pub(crate) use variables::Additions;

use crate::profile::{Hint, Interpreting, JitName, Process, Shortfall, Splitter, Symbol};
use crate::unwind::{Conventions, FramePointers, Role};

/// In order of precedence. Those that other programs load without making much use of come last.
static RUNTIMES: &[&Runtime] = &[
    &qemu::QEMU,
    &v8::NODE,
    &v8::DENO,
    &v8::CHROMIUM,
    &javascriptcore::BUN,
    &erlang::ERLANG,
    &dart::DART,
    &postgresql::POSTGRESQL,
    &php::PHP,
    &jvm::JVM,
    &dotnet::DOTNET,
    &mono::MONO,
    &julia::JULIA,
    &spidermonkey::SPIDERMONKEY,
    &javascriptcore::JAVASCRIPTCORE,
    &v8::EMBEDDED,
    &wasmtime::WASMTIME,
    &ruby::RUBY,
    &luajit::LUAJIT,
    &cpython::CPYTHON,
    &mesa::MESA,
];

/// Every runtime in `process`, the main one first.
pub(crate) fn recognise_all(process: &Process) -> impl Iterator<Item = &'static Runtime> {
    RUNTIMES.iter().copied().filter(|r| r.is_in(process))
}

/// The main runtime of `process`. Given that one, [`split`] also reads the unmistakable names of a
/// runtime beside it, such as CPython's and Mesa's.
pub(crate) fn recognise(process: &Process) -> Option<&'static Runtime> {
    recognise_all(process).next()
}

/// Takes a JIT symbol's name apart. A name in no known syntax stays whole.
pub(crate) fn split<'a>(name: &'a str, runtime: Option<&Runtime>) -> JitName<'a> {
    let mut parts = RUNTIMES
        .iter()
        .find_map(|any| (any.split_unmistakable)(name))
        .or_else(|| (runtime?.split_ambiguous)(name))
        .filter(|parts| !parts.function.is_empty())
        .unwrap_or_else(|| JitName::new(name));
    if let Some(library) = runtime.and_then(|it| it.library.as_ref()) {
        parts.usage = library.usage(&parts);
    }
    parts
}

/// The runtime that has written a JIT symbol's name, in a process whose main one is `runtime`.
pub(crate) fn author(name: &str, runtime: Option<&'static Runtime>) -> Option<&'static Runtime> {
    let mut all = RUNTIMES.iter().copied();
    all.find(|any| (any.split_unmistakable)(name).is_some())
        .or(runtime)
}

/// Whether a stack of `process` that shows none of the program's functions is sure to be in none.
pub(crate) fn is_managed(process: &Process) -> bool {
    let is_read = process.read_runtime.iter().any(|it| it.is_supported);
    // A runtime that has a reader also has an interpreter, whose functions its files may leave out.
    let has_all = |it: &Runtime| is_read || (it.attach.is_none() && !process.jit_files.is_empty());
    recognise(process).is_some_and(|it| it.library.is_some() && has_all(it))
}

/// The same for a symbol, whose tier may be known apart from its name.
pub(crate) fn split_symbol<'a>(symbol: &'a Symbol, runtime: Option<&Runtime>) -> JitName<'a> {
    split(&symbol.name, runtime).or_tier_of(symbol)
}

/// [`split`] for the names of `process`.
pub(crate) fn splitter(process: &Process) -> Splitter {
    let runtime = recognise(process);
    Box::new(move |name| split(name, runtime))
}

/// Whether a perf map line and a jitdump record for one address name the same code.
pub(crate) fn same_function(map_name: &str, dump_name: &str) -> bool {
    map_name == dump_name
        || RUNTIMES
            .iter()
            .any(|any| (any.respells)(map_name, dump_name))
}

pub(crate) fn conventions(process: &Process) -> Conventions {
    let is_hotspot = jvm::is_jvm(process);
    let frame_pointers = match is_hotspot && process.has_switch(jvm::KEEPS_FRAME_POINTERS) {
        true => FramePointers::Kept,
        false => recognise(process)
            .map(|it| it.frame_pointers)
            .unwrap_or_default(),
    };
    Conventions {
        frame_pointers,
        is_hotspot,
    }
}

/// What the function or the JIT code of this name does to the stack, if it is one of the few that matter.
pub(crate) fn role(name: &str) -> Option<Role> {
    [go::role, jvm::role, erlang::role, v8::role]
        .iter()
        .find_map(|role| role(name))
}

/// Whether this is the name of an interpreter's loop, or of a function that one runs.
pub(crate) fn interpreting(name: &str) -> Option<Interpreting> {
    if cpython::is_function(name) {
        return Some(Interpreting::Function);
    }
    // A compiler's copy of a function has a suffix, such as `.cold`.
    let (name, _) = name.split_once('.').unwrap_or((name, ""));
    let mut runtimes = RUNTIMES.iter();
    let is_loop = runtimes.any(|runtime| runtime.interpreter_loops.contains(&name));
    is_loop.then_some(Interpreting::Loop)
}

/// What the profile of `process` lacks much of: names, whole stacks, or both.
pub(crate) fn hints(process: &Process, shortfall: &Shortfall) -> Vec<Hint> {
    let runtimes: Vec<_> = recognise_all(process).collect();
    hint::compose(process, &runtimes, shortfall)
}
