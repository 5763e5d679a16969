//! The Node program that the demo and the install check profile.

use std::fs;
use std::path::PathBuf;

use crate::host;

/// Runs `hot_a` and `hot_b` for as many seconds as its argument says, after printing `START pid`.
pub(crate) fn hot_js() -> PathBuf {
    host::root().join("tests/workloads/node/hot.js")
}

/// Removes the perf map of a workload that has ended. No runtime removes its own.
pub(crate) fn remove_perf_map(pid: u32) {
    let _ = fs::remove_file(format!("/tmp/perf-{pid}.map"));
}
