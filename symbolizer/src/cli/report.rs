//! `jitsym report`.

use std::io::{self, BufWriter, Write as _};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, bail};

use super::filter;
use super::view::{RankArgs, ViewArgs};
use crate::input;
use crate::profile::{FunctionId, Functions};
use crate::runtimes;
use crate::views::cells::terminal_width;
use crate::views::report::{self, Options};
use crate::views::top::screen;

const DEFAULT_ROWS: usize = 40;

/// Rank the functions or source lines of a recording
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsym report                        The hottest functions in profile.jitsym
  jitsym report --tui app.jitsym       Browse a recording as in `jitsym top`
  jitsym report --sort total           Count what each function calls, too
  jitsym report --lines --pid 4242     The hottest source lines of one process
  jitsym report --callers parse        Who calls parse
  jitsym report --time 10..20 --json   Ten seconds of the run, for a script
  jitsym report --event off-cpu        Where it waited
  jitsym report logs/ --from 03:10 --to 03:15   Five minutes out of rotated files")]
pub(super) struct Args {
    /// Recordings or perf.data files, directories of them, or - for standard input
    #[arg(value_name = "FILE|DIR", default_value = input::DEFAULT_FILE)]
    files: Vec<PathBuf>,
    /// Rank source lines
    #[arg(long)]
    lines: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Browse it on the screen of `jitsym top`
    #[arg(long, conflicts_with_all = ["json", "lines", "callers", "callees", "limit"])]
    tui: bool,
    /// List what calls FUNCTION: a whole name, or else part of one
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<String>,
    /// List what FUNCTION calls
    #[arg(long, value_name = "FUNCTION")]
    callees: Option<String>,
    #[command(flatten)]
    rank: RankArgs,
    /// Show at most N rows, or all for 0 [default: 40, and all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    filter: filter::FilterArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.tui && !screen::is_available() {
        bail!("--tui needs a terminal; leave it out for plain text");
    }
    let (mut profile, filter) = args.filter.open(&args.files, args.lines)?;
    let filter = args.view.filter(profile.run(), filter)?;
    args.view.lens().apply(&mut profile);
    let selection = filter::select(&profile, &filter)?;
    let (order, tiers) = (args.rank.order(), args.rank.tiers());
    if args.tui {
        drop(selection);
        let said = screen::browse(profile, filter, order, tiers)?;
        said.into_iter().for_each(super::say);
        return Ok(ExitCode::SUCCESS);
    }
    let functions = Functions::new(&selection, tiers, runtimes::splitter);
    let limit = super::view::row_limit(args.limit, args.json, DEFAULT_ROWS);
    let options = Options {
        order,
        limit,
        room: limit.and(terminal_width()),
        lines: args.lines,
        callers: find(&functions, args.callers.as_deref())?,
        callees: find(&functions, args.callees.as_deref())?,
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let written = if args.json {
        report::write_json(&mut out, &functions, &options)
    } else {
        report::write_text(&mut out, &functions, &options)
    };
    written
        .and_then(|()| out.flush())
        .context("cannot write the report")?;
    filter::advise(&selection);
    // Freeing a large profile takes a tenth of the time, and the process is about to end.
    std::mem::forget(profile);
    Ok(ExitCode::SUCCESS)
}

fn find(functions: &Functions, name: Option<&str>) -> anyhow::Result<Vec<FunctionId>> {
    const MAX_MATCHES: usize = 10;
    let Some(name) = name else {
        return Ok(Vec::new());
    };
    let mut found = report::find(functions, name);
    if found.is_empty() {
        bail!("no sampled function has `{name}` in its name; `jitsym report --limit 0` lists them");
    }
    if found.len() > MAX_MATCHES {
        super::warn(format_args!(
            "{} functions match `{name}`, and the busiest {MAX_MATCHES} are shown; give more of the name, or --pid",
            found.len(),
        ));
        found.truncate(MAX_MATCHES);
    }
    Ok(found)
}
