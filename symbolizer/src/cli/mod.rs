//! The command line.

mod agent;
mod annotate;
mod diff;
mod doctor;
mod export;
mod filter;
mod live;
mod manual;
mod ps;
mod record;
mod report;
mod top;
mod view;

use std::io::{self, Write as _};
use std::process::ExitCode;

use clap::{CommandFactory as _, Parser, Subcommand};

use crate::agent::LaunchError;
use crate::host::helper::Spawner;
use crate::profile::Hint;
use crate::text::printable;
use crate::{binary, host};

#[derive(Parser)]
#[command(
    name = "jitsym",
    version,
    about,
    after_help = "\
Examples:
  sudo jitsym top                    What is using the CPUs, live
  sudo jitsym record -- node app.js  Record a command
  jitsym report                      Its hottest functions
  jitsym export -o flame.svg         Its flame graph
  jitsym diff old.jitsym new.jitsym  What has changed
  sudo jitsym agent --otlp URL       Push every profile to a backend"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show what jitsym and its eBPF programs are doing
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    Top(top::Args),
    Record(record::Args),
    Agent(agent::Args),
    Report(report::Args),
    Diff(diff::Args),
    Annotate(annotate::Args),
    Export(export::Args),
    Ps(ps::Args),
    Doctor(doctor::Args),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

/// Runs the `jitsym` command. This is the binary's entry point, not part of the library's API.
pub fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    host::name_services::use_only_built_in();
    host::heap::share_arenas(1 + crate::agent::shards::count());
    let cli = Cli::parse();
    if cli.verbose && log::set_logger(&VerboseLog).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
    // It must come before any thread or open file.
    let _spawner = Spawner::start(&[&binary::WORKER, &binary::DEMANGLER, &host::PROXY]);
    let outcome = match cli.command {
        Command::Top(args) => top::run(args),
        Command::Record(args) => record::run(args),
        Command::Agent(args) => agent::run(args),
        Command::Report(args) => report::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Annotate(args) => annotate::run(args),
        Command::Export(args) => export::run(args),
        Command::Ps(args) => ps::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions(args) => manual::completions(args, Cli::command()),
        Command::Man(args) => manual::man(args, Cli::command()),
    };
    match outcome {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("error: {error:#}"));
            error
                .downcast_ref()
                .map_or(ExitCode::FAILURE, |error: &LaunchError| {
                    error.exit_code().into()
                })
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

/// Prints each different hint once, up to a few.
fn hint(hints: impl IntoIterator<Item = Hint>) {
    const MAX_HINTS: usize = 5;
    let mut hints = Hint::once_each(hints).into_iter();
    for [missing, remedy] in hints.by_ref().take(MAX_HINTS) {
        say(format_args!("hint: {missing}"));
        say(format_args!("      {remedy}"));
    }
    if let more @ 1.. = hints.count() {
        say(format_args!("hint: `jitsym report --json` has {more} more"));
    }
}

/// Shows jitsym's own log lines, and not those of its libraries.
struct VerboseLog;

impl log::Log for VerboseLog {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            say(record.args());
        }
    }

    fn flush(&self) {}
}
