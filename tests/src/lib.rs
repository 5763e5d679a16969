//! Support for jitsym's end-to-end tests.
//!
//! A test takes a [`Lab`], starts the test JIT and jitsym in it, and has a [`Judge`] mark every
//! sample. `test-jit run --help` describes the JIT's scripts. Nothing here returns an error: a
//! failure panics with what the processes printed.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `JITSYM_BIN`, `JITSYM_TEST_JIT` | The programs, if they are not in the target directory. |
//! | `JITSYM_TEST_HOOKS` | `fentry` or `tracepoint`, to force a hook set. |
//! | `JITSYM_TEST_VM` | `1` in a machine that exists only for the tests. |
//! | `CI` | `true` makes a test that cannot run a failure. |

mod agent;
mod environment;
mod jit;
mod judge;
mod lab;
mod process;
mod profile;
mod recorder;
pub mod scenarios;
pub mod tools;

pub use agent::{Agent, Ending, NullBackend};
pub use environment::{has_program, hooks, in_vm, is_root, jitsym_path, skip, test_jit_path};
pub use jit::{CODE_BASE, Jit, map_line};
pub use judge::{Judge, Verdict};
pub use lab::Lab;
pub use process::{Outcome, Process, eventually};
pub use profile::{Profile, Stack};
pub use recorder::{Recorder, Session};

/// A Node program that prints `START PID`, then runs `hot_a` and `hot_b` at 3:1 for some seconds.
pub const NODE_HOT: &str = include_str!("../workloads/node/hot.js");
