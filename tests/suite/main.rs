//! End-to-end tests, one module to a topic. They need root, and profile only their own processes.

/// Defines a test for each `name: expression`.
macro_rules! cases {
    ($($name:ident: $check:expr;)+) => {$(
        #[test]
        fn $name() {
            jitsym_tests::require!(root);
            $check;
        }
    )+};
}

mod agent;
mod annotate;
mod bad_input;
mod binaries;
mod callers;
mod capabilities;
mod cgroup;
mod clocks;
mod containers;
mod diff;
mod doctor;
mod dotnet;
mod exports;
mod faults;
mod fsnotify;
mod jvm;
mod lifetimes;
mod many_files;
mod marks;
mod memory;
mod native;
mod no_flags;
mod node;
mod perf_export;
mod perf_input;
mod programs;
mod ps;
mod python;
mod quirks;
mod record;
mod recovery;
mod rotation;
mod runc;
mod runtimes;
mod soak;
mod source;
mod stacks;
mod targets;
mod terminal;
mod time;
mod top;
mod trust;
mod unflushed;
mod unwinding;
mod v8;
mod variables;
mod views;
mod waits;
