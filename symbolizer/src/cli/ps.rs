//! `jitsym ps`.

use std::io::{self, BufWriter, Write as _};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context as _;

use crate::probe::preflight;
use crate::views::ps::{self, Survey};

/// List the processes that have a JIT, and how to turn on those that name no code
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo jitsym ps          Every JIT process, with its perf map or jitdump
  jitsym ps               Only your own, which needs no privileges
  sudo jitsym ps --json   The same, for a script")]
pub(super) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    preflight::pid_namespace()?;
    let survey = Survey::take().context("cannot list the processes in /proc")?;
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        ps::write_json(&mut out, &survey)?;
    } else {
        ps::write_text(&mut out, &survey)?;
    }
    out.flush()?;
    ps::unseen_summaries(&survey).iter().for_each(super::warn);
    if !Path::new("/proc/1").exists() {
        super::warn("/proc hides other users' processes: run jitsym with sudo");
    }
    Ok(ExitCode::SUCCESS)
}
