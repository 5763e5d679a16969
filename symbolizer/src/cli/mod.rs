//! The command line.

mod export;
mod report;

use std::io::{self, Write as _};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::text::printable;

#[derive(Parser)]
#[command(name = "jitsym", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Report(report::Args),
    Export(export::Args),
}

/// Runs the `jitsym` command. This is the binary's entry point, not part of the library's API.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Report(args) => report::run(args),
        Command::Export(args) => export::run(args),
    };
    match outcome {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes one line to standard error. There is nowhere to report a failure to do so.
fn say(message: impl std::fmt::Display) {
    let line = format!("jitsym: {}\n", printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

fn warn(message: impl std::fmt::Display) {
    say(format_args!("warning: {message}"));
}
