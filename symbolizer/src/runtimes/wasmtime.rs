//! Wasmtime, alone or as a library. Functions bear their module's own names, which stay whole.

use super::name::{JitName, Tier};
use super::runtime::{FramePointers, Runtime, is_one_of};

pub(super) static WASMTIME: Runtime = Runtime {
    is_program: |name| is_one_of(name, &["wasmtime"]),
    // The second is the Python package's copy.
    libraries: &["libwasmtime", "_libwasmtime"],
    split_unmistakable: split,
    respells,
    frame_pointers: FramePointers::Kept,
    ..Runtime::new(
        "wasmtime",
        "run wasmtime with --profile=perfmap or --profile=jitdump, \
         or set the profiler in the embedder's Config",
    )
};

fn split(name: &str) -> Option<JitName<'_>> {
    let owners = ["wasm[", "wasm::", "signatures[", "component-"];
    let is_glue = owners.iter().any(|start| name.starts_with(start)) && name.contains("trampoline");
    (is_glue && !name.contains("::function[")).then(|| JitName::new(name).in_tier(Tier::STUB))
}

/// The map has `_` for each line break.
fn respells(map_name: &str, dump_name: &str) -> bool {
    let mapped = |byte| {
        if matches!(byte, b'\n' | b'\r') {
            b'_'
        } else {
            byte
        }
    };
    map_name.bytes().eq(dump_name.bytes().map(mapped))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        Some(&WASMTIME),
        &[
            ("hot_a", "hot_a|||"),
            ("wasm[0]::function[7]", "wasm[0]::function[7]|||"),
            ("wasm::trampoline[7]", "wasm::trampoline[7]|||stub"),
        ],
    );
}
