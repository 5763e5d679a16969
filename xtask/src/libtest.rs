//! Reading the output of Rust's test runner.

/// How many tests passed, if `line` closes a run in which none failed.
pub(crate) fn passed(line: &str) -> Option<usize> {
    let counts = line.strip_prefix("test result: ok. ")?;
    counts.split_once(" passed;")?.0.parse().ok()
}

/// The name of the test that `line` reports as failed.
pub(crate) fn failed(line: &str) -> Option<&str> {
    line.strip_prefix("---- ")?.strip_suffix(" stdout ----")
}
