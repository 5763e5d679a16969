//! `jitsym top`.

use std::io::{self, IsTerminal as _, Write as _};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, bail};

use super::live::{self, LiveArgs};
use super::view::{RankArgs, ViewArgs};
use super::{say, warn};
use crate::agent::{Config, Target};
use crate::profile::{Filter, Run};
use crate::views::top::screen::{self, Output};
use crate::views::top::{Options, Outcome, Pace, plain};

const DEFAULT_DELAY: Duration = Duration::from_secs(1);
const DEFAULT_WINDOW: Duration = Duration::from_secs(10);

/// Show which processes and functions are using the CPUs, live
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo jitsym top                            Every process; ? lists the keys
  sudo jitsym top --pid 4242                 One process and its children
  sudo jitsym top -- node app.js             A command, from its start
  sudo jitsym top --off-cpu --pid 4242       Its waits too; e switches to them
  sudo jitsym top --batch -d 10 -n 1         Ten seconds as text to paste
  sudo jitsym top --json -d 60 >> top.jsonl  A line of JSON each minute")]
pub(super) struct Args {
    /// Time between refreshes [default: 1]
    #[arg(short, long, value_name = "SECONDS", value_parser = live::parse_seconds)]
    delay: Option<Duration>,
    /// Stop after this many refreshes
    #[arg(short = 'n', long, value_name = "REFRESHES", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    /// How far back each refresh looks [default: 10, or the delay if that is longer]
    #[arg(long, value_name = "SECONDS", value_parser = live::parse_seconds)]
    window: Option<Duration>,
    /// Print plain text, as happens anyway off a terminal
    #[arg(short, long)]
    batch: bool,
    /// Print each refresh as a JSON object on one line
    #[arg(long)]
    json: bool,
    /// Print at most N functions, or all for 0 [default: 20, and all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    rank: RankArgs,
    #[command(flatten)]
    live: LiveArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let delay = args.delay.unwrap_or(DEFAULT_DELAY);
    let config = args.live.into_config(None);
    let run = Run {
        has_waits: config.off_cpu,
        ..Run::default()
    };
    let options = Options {
        filter: args.view.filter(&run, Filter::default())?,
        lens: args.view.lens(),
        pace: Pace {
            delay,
            eager: args.delay.is_none() && args.iterations != Some(1),
        },
        refreshes: args.iterations,
        window: args.window.unwrap_or(DEFAULT_WINDOW.max(delay)),
        order: args.rank.order(),
        tiers: args.rank.tiers(),
    };
    let (json, limit) = (args.json, args.limit);
    // Log lines would be drawn over.
    let is_logging = log::log_enabled!(log::Level::Debug) && io::stderr().is_terminal();
    let outcome = if args.batch || json || is_logging || !screen::is_available() {
        let width = plain::width();
        print(config, &options, plain::Format { json, limit, width })?
    } else {
        draw(config, &options)?
    };
    match (live::command_status(outcome.ending), outcome.emptiness) {
        (Some(status), emptiness) => {
            emptiness.into_iter().for_each(warn);
            Ok(status)
        }
        (None, Some(reason)) => bail!(reason),
        (None, None) => Ok(ExitCode::SUCCESS),
    }
}

fn print(mut config: Config, options: &Options, format: plain::Format) -> anyhow::Result<Outcome> {
    if let (Target::Command(launch), true) = (&mut config.target, format.json) {
        launch.stdout = Some(io::stderr().into());
    }
    let session = live::start(config, Some("profiling"))?;
    plain::run(session, options, format, say)
}

fn draw(mut config: Config, options: &Options) -> anyhow::Result<Outcome> {
    let output = match &mut config.target {
        Target::Command(launch) => {
            Some(Output::capture(launch).context("cannot capture the command's output")?)
        }
        _ => None,
    };
    let farewell = screen::watch(live::start(config, None)?, options, output.clone());
    // The terminal may have hung up, and then there is nobody to tell.
    let mut out = io::stdout();
    if let Some((mut bytes, dropped)) = output.map(Output::finish) {
        if dropped > 0 {
            warn(format_args!(
                "the first {dropped} bytes of the command's output were not kept; --batch passes all of it on"
            ));
        }
        bytes.extend(bytes.last().filter(|&&last| last != b'\n').map(|_| b'\n'));
        let _ = out.write_all(&bytes);
    }
    let farewell = farewell?;
    let _ = out.write_all(farewell.summary.as_bytes());
    farewell.advice.into_iter().for_each(say);
    Ok(farewell.outcome)
}
