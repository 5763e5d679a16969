//! `jitsym doctor`.

use std::io::{self, Write as _};
use std::process::ExitCode;

use anyhow::Context as _;

use crate::text::printable;
use crate::views::doctor::{self, Check, Grade};

/// Check that this machine can be profiled, and say what to change
#[derive(clap::Args)]
#[command(after_help = "\
It exits with 1 if profiling cannot work.

Examples:
  sudo jitsym doctor      Check the kernel, the privileges and the hooks
  sudo jitsym doctor -v   Also show why the kernel refuses a program")]
pub(super) struct Args {}

pub(super) fn run(_: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.context("cannot start the event loop")?;
    let checks = runtime.block_on(async { doctor::run() });
    let has = |grade| checks.iter().any(|check| check.grade == grade);
    let (verdict, code) = if has(Grade::Fatal) {
        (
            "Profiling cannot work until each failure is mended.",
            ExitCode::FAILURE,
        )
    } else if has(Grade::Limited) {
        ("Profiling works, with the limits above.", ExitCode::SUCCESS)
    } else {
        ("Profiling works.", ExitCode::SUCCESS)
    };
    let lines: String = checks.iter().map(line).collect();
    match writeln!(io::stdout(), "{lines}\n{verdict}") {
        // The status is the verdict, whether or not anyone reads on.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(code),
    }
}

fn line(check: &Check) -> String {
    let grade = match check.grade {
        Grade::Fine => "ok",
        Grade::Limited => "limited",
        Grade::Fatal => "FAILED",
        Grade::Absent => "absent",
        Grade::Untried => "untried",
    };
    format!(
        "{grade:<9}{:<18}{}\n",
        check.subject,
        printable(&check.text)
    )
}
