//! Recognises the code that starts a program or a thread.
//!
//! That code keeps no frame pointers, so a walk of a stack deeper than the copy ends inside it, with
//! none of the program's frames missing. It is known by its call to `main`, or from whole walks.

use super::context::ResolveContext;
use crate::host::proc;
use crate::index::{Mapping, Resolution};
use crate::recent::Recent;
use crate::runtimes;
use crate::units::Address;

/// How the file names of C libraries begin.
const C_LIBRARIES: [&str; 4] = ["libc.so", "libc-", "libpthread", "ld-musl"];
/// glibc has two frames between `_start` and `main`, and one between `clone` and a thread's function.
const MAX_FRAMES: usize = 2;
const MAX_CALLS: usize = 4096;

type Place<'a> = (Address, Resolution<'a>);

/// The calls by which C libraries start programs and threads, each as a binary and a file offset.
pub(super) struct StartUpCalls(Recent<(u64, u64), ()>);

fn mapping(code: Resolution<'_>) -> Option<&Mapping> {
    match code {
        Resolution::Native(entry) => Some(&entry.mapping),
        _ => None,
    }
}

fn in_c_library(
    (address, code): Place<'_>,
    context: &mut ResolveContext<'_>,
) -> Option<(u64, u64)> {
    let mapping = mapping(code)?;
    let name = proc::file_name(&mapping.region.path);
    C_LIBRARIES
        .iter()
        .find(|start| name.starts_with(start.as_bytes()))?;
    Some((
        context.ask(code, |binary| Ok(binary.serial())).ok()?,
        mapping.file_offset(address),
    ))
}

fn is_main((address, code): Place<'_>, context: &mut ResolveContext<'_>) -> bool {
    let offset = mapping(code)
        .filter(|it| it.is_program)
        .map(|it| it.file_offset(address));
    let symbol = offset.and_then(|offset| context.ask(code, |binary| binary.symbol(offset)).ok());
    symbol.is_some_and(|symbol| &*symbol.name == "main")
}

impl StartUpCalls {
    pub(super) fn new() -> Self {
        Self(Recent::new(MAX_CALLS))
    }

    /// Notes the C library's calls at the root of a whole stack, whose leaf comes first.
    pub(super) fn learn(&mut self, stack: &[Place<'_>], context: &mut ResolveContext<'_>) {
        let [_leaf, calls @ .., _outermost] = stack else {
            return;
        };
        let roots = calls.iter().rev().take(MAX_FRAMES);
        for call in roots.map_while(|&call| in_c_library(call, context)) {
            self.0.get_or_insert_with(call, || ());
        }
    }

    /// Whether the last frame of `stack` is start-up code or `main`.
    pub(super) fn is_reached(
        &mut self,
        stack: &[Place<'_>],
        context: &mut ResolveContext<'_>,
    ) -> bool {
        let Some(&last) = stack.last() else {
            return false;
        };
        matches!(last.1, Resolution::Jit(entry) if runtimes::is_stack_root(&context.jit_symbol(entry, None).0.name))
            || in_c_library(last, context).is_some_and(|call| self.0.get(call).is_some())
            || stack
                .iter()
                .rev()
                .take(2)
                .any(|&place| is_main(place, context))
    }
}
