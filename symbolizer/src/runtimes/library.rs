//! Tells a program's own functions from its runtime's, and from those that only wait for work.

use super::name::JitName;
use crate::profile::Usage;

/// Native functions in which a thread waits for work: the kernel's, and Go's.
const NATIVE_IDLERS: [&str; 6] = [
    "do_epoll_wait",
    "inet_csk_accept",
    "unix_accept",
    "runtime.findRunnable",
    "runtime.stopm",
    "runtime.sysmon",
];

#[derive(Debug)]
pub(super) struct Library {
    /// Whether a function is in the runtime's standard library.
    pub has: fn(&JitName<'_>) -> bool,
    /// How the names end, less their parameters, of the functions in which pools and event loops wait.
    pub idlers: &'static [&'static str],
}

impl Library {
    pub(super) fn usage(&self, name: &JitName<'_>) -> Usage {
        let function = name.function.split('(').next().unwrap_or_default();
        let is_it = |idler: &&str| {
            let scope = function.strip_suffix(idler);
            scope.is_some_and(|scope| scope.is_empty() || scope.ends_with(['.', '$', ':']))
        };
        match self.idlers.iter().any(is_it) {
            true => Usage::Idle,
            false if (self.has)(name) => Usage::Library,
            false => Usage::Program,
        }
    }
}

pub(crate) fn waits_for_work(native_name: &str) -> bool {
    NATIVE_IDLERS.contains(&native_name)
}

#[cfg(test)]
#[test]
fn each_runtime_knows_its_library_and_its_pools() {
    use super::{cpython::CPYTHON, dotnet::DOTNET, jvm::JVM, v8::NODE};
    use Usage::{Idle, Library, Program};
    for (runtime, name, usage) in [
        (
            &CPYTHON,
            "py::Event.wait:/usr/lib/python3.11/threading.py",
            Library,
        ),
        (
            &CPYTHON,
            "py::get:/usr/lib/python3/dist-packages/a.py",
            Program,
        ),
        (&CPYTHON, "py::BaseServer.serve_forever:/s.py", Idle),
        (&CPYTHON, "py::observe_forever:/s.py", Program),
        (&NODE, "JS:~readSync node:fs:700:18", Library),
        (&NODE, "JS:*load /app/node_modules/a.js:1:1", Program),
        (&JVM, "void java.lang.Object.wait(long)", Library),
        (&JVM, "void javalin.App.run()", Program),
        (
            &JVM,
            "void java.util.concurrent.ThreadPoolExecutor.getTask()",
            Idle,
        ),
        (
            &DOTNET,
            "void [System.Private.CoreLib] A::Wait()[PreJIT]",
            Library,
        ),
        (&DOTNET, "void [Shop] A::Pay()[Optimized]", Program),
    ] {
        assert_eq!(super::split(name, Some(runtime)).usage, usage, "{name}");
    }
}
