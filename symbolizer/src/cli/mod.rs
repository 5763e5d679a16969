//! The command line.

use std::process::ExitCode;

/// Runs the `jitsym` command. This is the binary's entry point, not part of the library's API.
pub fn main() -> ExitCode {
    ExitCode::FAILURE
}
