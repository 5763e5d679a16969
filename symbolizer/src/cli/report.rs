//! `jitsym report`.

use std::io::{self, BufWriter, Write as _};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, bail};

use super::{filter, input};
use crate::profile::{FunctionId, Functions, Order, Tiers};
use crate::runtimes;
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
  jitsym report --time 10..20 --json   Ten seconds of the run, for a script")]
pub(super) struct Args {
    /// The recording or perf.data, or - for standard input
    #[arg(default_value = input::DEFAULT_FILE)]
    file: PathBuf,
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
}

/// How functions are grouped and ranked, here and in `top`.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct RankArgs {
    /// What to rank by
    #[arg(short, long, value_name = "KEY", default_value = "self")]
    sort: Sort,
    /// Give each compilation tier of a function its own row
    #[arg(long)]
    split_tiers: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    #[value(name = "self")]
    Own,
    Total,
}

impl RankArgs {
    pub(super) fn order(&self) -> Order {
        match self.sort {
            Sort::Own => Order::Own,
            Sort::Total => Order::Total,
        }
    }

    pub(super) fn tiers(&self) -> Tiers {
        if self.split_tiers {
            Tiers::Split
        } else {
            Tiers::Merged
        }
    }
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.tui && !screen::is_available() {
        bail!("--tui needs a terminal; leave it out for plain text");
    }
    let profile = input::open(&args.file, args.lines)?;
    let selection = args.filter.select(&profile)?;
    let (order, tiers) = (args.rank.order(), args.rank.tiers());
    if args.tui {
        let filter = selection.filter;
        let said = screen::browse(profile, filter, order, tiers)?;
        said.into_iter().for_each(super::say);
        return Ok(ExitCode::SUCCESS);
    }
    let functions = Functions::new(&selection, tiers, runtimes::splitter);
    let limit = args
        .limit
        .or((!args.json).then_some(DEFAULT_ROWS))
        .filter(|&limit| limit > 0);
    let options = Options {
        order,
        limit,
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
