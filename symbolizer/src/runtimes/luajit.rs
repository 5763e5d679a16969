//! LuaJIT.

use super::command_line::CommandLine;
use super::name::{JitName, Tier, is_decimal, trailing_number};
use super::runtime::{FramePointers, Runtime, is_one_of};

pub(super) static LUAJIT: Runtime = Runtime {
    command_line: Some(CommandLine {
        naming: "",
        valued: "-l -j",
        plain: "",
        inline: "-e",
        extensions: "lua",
    }),
    is_program: |name| is_one_of(name, &["luajit"]),
    libraries: &["libluajit"],
    frame_pointers: FramePointers::Absent,
    whole_stacks: Some("LuaJIT's traces keep no frame pointer, so their callers cannot be found"),
    split_unmistakable: split,
    ..Runtime::new(
        "LuaJIT",
        "rebuild LuaJIT with XCFLAGS=-DLUAJIT_USE_PERFTOOLS",
    )
};

/// `TRACE_SERIAL::FILE:LINE`. It names no function, so the place where the trace starts stands in.
fn split(name: &str) -> Option<JitName<'_>> {
    let (serial, place) = name.strip_prefix("TRACE_")?.split_once("::")?;
    let (file, line) = trailing_number(place, ':')?;
    let parts = JitName::new(place.rsplit('/').next()?).at(file, Some(line));
    is_decimal(serial).then(|| parts.in_tier(Tier::optimized("trace")))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        None,
        &[
            ("TRACE_1::/x/a.lua:4", "a.lua:4|/x/a.lua|4|trace"),
            ("TRACE_27::/x/a.lua:4", "a.lua:4|/x/a.lua|4|trace"),
            ("TRACE_x::a:4", "TRACE_x::a:4|||"),
        ],
    );
}
