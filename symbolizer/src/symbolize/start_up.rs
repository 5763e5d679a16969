//! Recognises the code that starts a program or a thread.
//!
//! That code keeps no frame pointers, so a walk of a stack deeper than the copy ends inside it, with
//! none of the program's frames missing. It is known by its call to `main`, or from whole walks.

use super::context::ResolveContext;
use crate::binary::Binary;
use crate::host::proc;
use crate::index::{Mapping, Resolution};
use crate::runtimes;
use crate::units::Address;

/// How the file names of C libraries begin.
const C_LIBRARIES: [&str; 4] = ["libc.so", "libc-", "libpthread", "ld-musl"];
/// glibc has two frames between `_start` and `main`, and one between `clone` and a thread's function.
const MAX_FRAMES: usize = 2;
const MAX_CALLS: usize = 16;

/// The binary at a place and the offset in it, if `wanted` accepts the mapping.
fn locate<'a>(
    context: &'a mut ResolveContext<'_>,
    (address, code): (Address, Resolution<'_>),
    wanted: fn(&Mapping) -> bool,
) -> Option<(&'a mut Binary, u64)> {
    match code {
        Resolution::Native(entry) if wanted(&entry.mapping) => Some((
            context.binary(&entry.mapping)?,
            entry.mapping.file_offset(address),
        )),
        _ => None,
    }
}

fn is_c_library(mapping: &Mapping) -> bool {
    let name = proc::file_name(&mapping.region.path);
    C_LIBRARIES
        .iter()
        .any(|start| name.starts_with(start.as_bytes()))
}

/// Notes the C library's calls at the root of a whole stack, whose leaf comes first.
pub(crate) fn learn(stack: &[(Address, Resolution<'_>)], context: &mut ResolveContext<'_>) {
    let [_leaf, calls @ .., _outermost] = stack else {
        return;
    };
    for &call in calls.iter().rev().take(MAX_FRAMES) {
        let Some((binary, offset)) = locate(context, call, is_c_library) else {
            return;
        };
        let known = &mut binary.start_up_calls;
        if known.len() < MAX_CALLS && !known.contains(&offset) {
            known.push(offset);
        }
    }
}

/// Whether the last frame of `stack` is start-up code or `main`.
pub(crate) fn is_reached(
    stack: &[(Address, Resolution<'_>)],
    context: &mut ResolveContext<'_>,
) -> bool {
    let Some(&last) = stack.last() else {
        return false;
    };
    let is_known = |(binary, offset): (&mut Binary, u64)| binary.start_up_calls.contains(&offset);
    let is_main = |(binary, offset): (&mut Binary, u64)| {
        binary
            .symbol(offset)
            .is_ok_and(|symbol| &*symbol.name == "main")
    };
    matches!(last.1, Resolution::Jit(entry) if runtimes::is_stack_root(&context.jit_symbol(entry).name))
        || locate(context, last, is_c_library).is_some_and(is_known)
        || stack
            .iter()
            .rev()
            .take(2)
            .any(|&place| locate(context, place, |mapping| mapping.is_program).is_some_and(is_main))
}
