//! V8: Node.js, Deno, Chromium and other programs that embed it.

pub(crate) mod abi;
mod bytecodes;
mod code;
mod code_space;
mod compiled;
mod frames;
mod function;
mod functions;
#[cfg(any(test, feature = "internals"))]
pub(crate) mod fuzz;
mod heap;
mod layout;
mod positions;
mod reader;
mod site;
#[cfg(test)]
mod tests;

use super::command_line::CommandLine;
use super::library::Library;
use super::name::{JitName, Tier, strip_tier, trailing_number};
use super::runtime::{FramePointers, Runtime, is_one_of};
use super::script;
use crate::profile::Reason;
use crate::unwind::Role;

pub(super) static NODE: Runtime = Runtime {
    keyword: Some("nodejs"),
    frame_type: Some("v8js"),
    command_line: Some(CommandLine {
        naming: "",
        valued: "-r --require --import --loader --experimental-loader -C --conditions --env-file --title",
        plain: "--enable-source-maps --no-* --expose-gc --inspect --perf-*",
        inline: "-e --eval -p --print",
        extensions: "js mjs cjs ts mts cts",
    }),
    library: Some(Library {
        has: |name| name.file.is_some_and(|file| file.starts_with("node:")),
        idlers: &[],
    }),
    interpreter_loops: &[
        "Builtins_InterpreterEntryTrampoline",
        "Builtin:InterpreterEntryTrampoline",
    ],
    is_program: |name| is_one_of(name, &["node", "nodejs"]),
    libraries: &["libnode.so"],
    attach: Some(reader::attach),
    instead: |process, reason| {
        let is_read = process.read_runtime.iter().any(|it| it.is_supported);
        let advice =
            "run node with --perf-basic-prof, which names WebAssembly and code that is soon freed";
        (is_read && reason == Reason::NoJitFile).then_some(advice)
    },
    missing_code: Some(
        "start node with --perf-basic-prof --interpreted-frames-native-stack, and no -only-functions flag",
    ),
    switches: &["--perf-basic-prof", "--interpreted-frames-native-stack"],
    frame_pointers: FramePointers::Kept,
    ..Runtime::new(
        "Node.js",
        "run node with --perf-basic-prof --interpreted-frames-native-stack \
         (add --perf-prof for source lines)",
    )
};

pub(super) static DENO: Runtime = Runtime {
    command_line: Some(CommandLine {
        naming: "",
        valued: "-c --config --import-map",
        plain: "--allow-* -A",
        inline: "eval",
        extensions: "js mjs ts tsx",
    }),
    frame_type: Some("v8js"),
    is_program: |name| is_one_of(name, &["deno"]),
    frame_pointers: FramePointers::Kept,
    ..Runtime::new(
        "Deno",
        "run deno with --v8-flags=--perf-basic-prof,--interpreted-frames-native-stack",
    )
};

pub(super) static CHROMIUM: Runtime = Runtime {
    frame_type: Some("v8js"),
    is_program: |name| {
        let browsers = ["chrome", "chromium", "chromium-browser", "msedge", "brave"];
        let others = ["electron", "headless_shell", "chrome-headless-shell"];
        is_one_of(name, &browsers) || is_one_of(name, &others)
    },
    libraries: &["libcef.so"],
    frame_pointers: FramePointers::Kept,
    ..Runtime::new(
        "Chromium",
        "on trusted pages, use --no-sandbox --js-flags=--perf-basic-prof,--interpreted-frames-native-stack",
    )
};

/// It holds the name syntax for all four, which is tried whatever the runtime.
pub(super) static EMBEDDED: Runtime = Runtime {
    frame_type: Some("v8js"),
    is_program: |name| name == "d8",
    libraries: &["libv8.so"],
    split_unmistakable: split,
    respells,
    frame_pointers: FramePointers::Kept,
    ..Runtime::new(
        "V8",
        "give V8 the flags --perf-basic-prof --interpreted-frames-native-stack",
    )
};

const MAGLEV: Tier = Tier::optimized("maglev");
const TURBOFAN: Tier = Tier::optimized("turbofan");

/// Older versions write the last three in place of `JS:`.
const FUNCTION_TAGS: &[&str] = &[
    "JS:",
    "Eval:",
    "Script:",
    "Function:",
    "LazyCompile:",
    "InterpretedFunction:",
];

/// `o` marks on-stack replacement, and `'` code specialised to one closure.
const MARKS: &[(&str, Tier)] = &[
    ("~", Tier::INTERPRETER),
    ("^", Tier::baseline("sparkplug")),
    ("+'", MAGLEV),
    ("+", MAGLEV),
    ("o+'", MAGLEV),
    ("o+", MAGLEV),
    ("*'", TURBOFAN),
    ("*", TURBOFAN),
    ("o*'", TURBOFAN),
    ("o*", TURBOFAN),
];

const ENGINE_TAGS: &[(&str, Tier)] = &[
    ("BytecodeHandler:", Tier::INTERPRETER),
    ("Builtin:", Tier::STUB),
    ("Stub:", Tier::STUB),
    ("Handler:", Tier::STUB),
];

fn split(name: &str) -> Option<JitName<'_>> {
    if let Some((tier, _)) = strip_tier(name, ENGINE_TAGS) {
        return Some(JitName::new(name).in_tier(tier));
    }
    let text = FUNCTION_TAGS.iter().find_map(|t| name.strip_prefix(t))?;
    match strip_tier(text, MARKS) {
        // The position is lost where a name is cut at a line break or at 4096 bytes.
        Some((tier, text)) => {
            let parts = script::split_spaced(text).unwrap_or_else(|| JitName::new(text));
            Some(parts.in_tier(tier))
        }
        None => split_wasm(text).or_else(|| script::split_spaced(text)),
    }
}

/// The name of a builtin, as a symbol table or a JIT file has it.
fn builtin(name: &str) -> Option<&str> {
    name.strip_prefix("Builtins_")
        .or_else(|| name.strip_prefix("Builtin:"))
}

pub(super) fn role(name: &str) -> Option<Role> {
    Some(
        match builtin(name)?.starts_with("BaselineOutOfLinePrologue") {
            true => Role::Prologue,
            false => Role::Builtin,
        },
    )
}

/// Whether a file's name is that of a JavaScript function's machine code.
fn is_compiled(name: &str) -> bool {
    let text = FUNCTION_TAGS.iter().find_map(|tag| name.strip_prefix(tag));
    text.is_some_and(|text| strip_tier(text, MARKS).is_some())
}

/// Whether `code`, which was read from where a file has put the function `name`, has been freed. V8 gives
/// back the whole pages of it, and no instructions that it makes have so many zeros in a row.
pub(crate) fn is_freed(name: &str, code: &[u8]) -> bool {
    is_compiled(name) && memchr::memmem::find(code, &[0; 24]).is_some()
}

/// `NAME-INDEX-TIER`. The index stays, since a module's names need not be unique.
fn split_wasm(text: &str) -> Option<JitName<'_>> {
    let (head, tier) = match text.rsplit_once('-')? {
        (head, "liftoff") => (head, Tier::baseline("liftoff")),
        (head, "turbofan") => (head, TURBOFAN),
        _ => return None,
    };
    let parts = match trailing_number(head, '-') {
        Some((function, _)) if function.starts_with("wasm-function[") => JitName::new(function),
        Some((function, index)) => JitName::new(format!("{function}[{index}]")),
        None => JitName::new(head),
    };
    Some(parts.in_tier(tier))
}

/// V8 writes line breaks in names as they are, which ends the map's line early.
fn respells(map_name: &str, dump_name: &str) -> bool {
    dump_name
        .strip_prefix(map_name)
        .is_some_and(|rest| rest.starts_with(['\n', '\r']))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        None,
        &[
            ("JS:~f /a.js:2:15", "f|/a.js|2|interpreter"),
            ("JS:^f /a.js:2:15", "f|/a.js|2|sparkplug"),
            ("JS:+'f /a.js:2:15", "f|/a.js|2|maglev"),
            ("JS:o*f /a.js:2:15", "f|/a.js|2|turbofan"),
            ("JS:*of /a.js:2:15", "of|/a.js|2|turbofan"),
            ("LazyCompile:*fib /a.js:1", "fib|/a.js|1|turbofan"),
            ("JS:*set x node:url:6:1", "set x|node:url|6|turbofan"),
            ("JS:*f /my app/a.js:1:2", "f|/my app/a.js|1|turbofan"),
            ("JS:*f file:///a b.js:1:2", "f|file:///a b.js|1|turbofan"),
            ("JS:*f http://h:80/a:1:2", "f|http://h:80/a|1|turbofan"),
            ("JS:^gen :1:18", "gen||1|sparkplug"),
            ("JS:* a:1:9", "(anonymous, column 9)|a|1|turbofan"),
            ("JS:* a:1:30", "(anonymous, column 30)|a|1|turbofan"),
            ("JS:*e a.js:1:900", "e (column 900)|a.js|1|turbofan"),
            ("JS:^cut", "cut|||sparkplug"),
            ("JS:fib-3-liftoff", "fib[3]|||liftoff"),
            ("JS:fib-3-turbofan", "fib[3]|||turbofan"),
            (
                "JS:wasm-function[3]-3-liftoff",
                "wasm-function[3]|||liftoff",
            ),
            ("Builtin:ArrayMap", "Builtin:ArrayMap|||stub"),
            ("RegExp:a b:1:2", "RegExp:a b:1:2|||"),
            ("JS:*", "JS:*|||"),
        ],
    );
}
