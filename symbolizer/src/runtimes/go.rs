//! Go, which has no JIT. Its runtime moves between stacks in ways that no instruction shows.

use crate::unwind::Role;

/// The role of the function with this name in a Go program.
pub(super) fn role(name: &str) -> Option<Role> {
    let name = name.strip_prefix("runtime.")?;
    // A symbol table marks the functions that are written in assembly.
    Some(match name.strip_suffix(".abi0").unwrap_or(name) {
        // `mcall` starts the system stack anew, and lets go of the goroutine that called it.
        "goexit" | "mstart" | "rt0_go" | "mcall" => Role::Root,
        "morestack" => Role::GrowsStack,
        "systemstack" => Role::SystemStack,
        "schedule" | "goschedImpl" | "preemptPark" => Role::Scheduler,
        "asyncPreempt" | "sigpanic" | "sigpanic0" => Role::Injected,
        _ => return None,
    })
}
