//! `jitsym top`.

use std::io::{self, IsTerminal as _, Write as _};
use std::process::ExitCode;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::bail;

use super::live::{self, LiveArgs};
use crate::agent::Session;
use crate::model::Record;
use crate::profile::{Filter, Profile};
use crate::report;

const ROWS: usize = 20;
const WINDOW: Duration = Duration::from_secs(10);

/// Show the hottest functions, live
#[derive(clap::Args)]
pub(super) struct Args {
    /// Time between refreshes
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = live::parse_seconds)]
    delay: Duration,
    /// Print plain text, as happens anyway off a terminal
    #[arg(short, long)]
    batch: bool,
    /// Stop after this many refreshes
    #[arg(short = 'n', long, value_name = "REFRESHES", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    #[command(flatten)]
    live: LiveArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let session = Session::start(args.live.into_config(None))?;
    super::say(format_args!("profiling {}", live::describe(&session.run)));
    let mut profile = Profile::default();
    profile.apply(Record::Run(session.run.clone()));
    let clears = !args.batch && io::stdout().is_terminal();
    let (mut shown, mut has_samples) = (Ok(()), false);
    for _ in 0..args.iterations.unwrap_or(u64::MAX) {
        let is_over = collect(&session, &mut profile, Instant::now() + args.delay);
        profile.forget_before(profile.end() - WINDOW.max(args.delay));
        has_samples |= profile.select(&Filter::default()).total() > 0;
        let mut screen = if clears {
            b"\x1b[H\x1b[2J".to_vec()
        } else {
            Vec::new()
        };
        report::write_table(&mut screen, &profile, ROWS)?;
        screen.push(b'\n');
        shown = io::stdout().write_all(&screen);
        if is_over || shown.is_err() {
            break;
        }
    }
    let ending = session.finish()?;
    shown?;
    if let Some(reason) =
        report::why_empty(&profile.select(&Filter::default())).filter(|_| !has_samples)
    {
        bail!(reason);
    }
    Ok(live::command_status(ending).unwrap_or(ExitCode::SUCCESS))
}

/// Takes in records up to `deadline`, and says whether the run is over.
fn collect(session: &Session, profile: &mut Profile, deadline: Instant) -> bool {
    loop {
        match session
            .records
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            Ok(records) => records.into_iter().for_each(|record| {
                if let Record::Notice(notice) = &record {
                    super::warn(&notice.text);
                }
                profile.apply(record);
            }),
            Err(ended) => return ended == RecvTimeoutError::Disconnected,
        }
    }
}
