//! Tests that profile the whole host or change its settings. `cargo xtask vm` runs them.
//!
//! Emulation makes each start of jitsym slow, so many scenarios share one recording.

mod agent;
mod container;
mod costs;
mod cpus;
#[path = "../suite/fsnotify.rs"]
mod fsnotify;
mod guest;
mod host;
mod jvm;
#[path = "../suite/marks.rs"]
mod marks;
mod privileges;
mod python;
mod rates;
mod scenarios;
#[path = "../suite/source.rs"]
mod source;
mod v8;
mod waits;
mod watch_limit;
// Tests run in the order of their names, and nothing can undo what this one does.
mod without_kernel_reads;

use jitsym_tests::{Lab, in_vm};

/// A lab, on a machine that exists only for the tests.
fn lab() -> Lab {
    assert!(in_vm(), "run these tests with `cargo xtask vm`");
    Lab::new()
}
