//! `jitsym record`.

mod output;
mod progress;
mod rotation;

use std::io;
use std::os::fd::AsFd as _;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};

use self::output::Output;
use self::progress::Progress;
use self::rotation::RotationArgs;
use super::live::{self, LiveArgs};
use super::{say, warn};
use crate::agent::sink::{Policy, Sink};
use crate::agent::{Ending, Session, Target};
use crate::profile::{Filter, Profile, Record, Run, Tally};
use crate::runtimes;
use crate::views::report;

/// With the time that a sample may wait for its name, this bounds what a crash loses.
const FLUSH_EVERY: Duration = Duration::from_millis(500);

/// How many batches of records are taken at a time.
const MANY_BATCHES: usize = 64;

/// Sample processes into a recording
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo jitsym record -- node app.js                     A command, from start to end
  sudo jitsym record --pid 4242 --duration 30           A running process, for 30 s
  sudo jitsym record --pid 4242 --children --off-cpu    With its workers, and where they wait
  sudo jitsym record --cgroup /sys/fs/cgroup/app.slice  A service or container, until Ctrl-C
  sudo jitsym record -a -F 499 -o host.jitsym           Everything, at a higher rate
  sudo jitsym record -a --switch-output 10m --max-total-size 1G   Left on, in a ring of files")]
pub(super) struct Args {
    /// Where to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = super::input::DEFAULT_FILE)]
    output: PathBuf,
    /// Stop after this long, ending the command if there is one
    #[arg(long, value_name = "SECONDS", value_parser = live::parse_seconds)]
    duration: Option<Duration>,
    #[command(flatten)]
    live: LiveArgs,
    #[command(flatten)]
    rotation: RotationArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if !args.live.has_target() {
        bail!("record needs a target: give --pid PID, --cgroup PATH, --all, or -- COMMAND");
    }
    let mut config = args.live.into_config(args.duration);
    let policy = args.rotation.policy()?;
    let output = Output::prepare(&args.output)?;
    if policy.is_some() && !matches!(output, Output::File(..)) {
        bail!(
            "{} cannot be split into files: give -o a file's name",
            output.name()
        );
    }
    let mut shares_terminal = false;
    if let Target::Command(launch) = &mut config.target {
        shares_terminal = true;
        if output.is_stdout() {
            launch.stdout = Some(io::stderr().as_fd().try_clone_to_owned()?.into());
        }
    }
    let session = live::start(config, Some("recording"))?;

    let (name, mut tally) = (
        output.name(),
        Tally::new(runtimes::hints, runtimes::interpreting),
    );
    let mut progress = Progress::new(shares_terminal);
    let written = begin(output, policy, &session.run)
        .and_then(|sink| write(&session, sink, &mut tally, &mut progress));
    drop(progress);
    let run = session.run.clone();
    let ending = session.finish()?;
    // A closed pipe is no quiet end here, as it is for a report.
    let files = written.map_err(|error| anyhow!("cannot write {name}, so the run was stopped; what came before opens: free some space, or give another -o: {error}"))?;
    conclude(run, &tally, &files.unwrap_or(name), ending)
}

fn begin(output: Output, policy: Option<Policy>, run: &Run) -> io::Result<Sink> {
    match (&output, policy) {
        (Output::File(path, _), Some(policy)) => Sink::series(path, policy, run),
        _ => Sink::one(output.begin()?, run),
    }
}

fn write(
    session: &Session,
    mut sink: Sink,
    tally: &mut Tally,
    progress: &mut Progress,
) -> io::Result<Option<String>> {
    let (mut next_flush, mut rest) = (Instant::now(), Duration::ZERO);
    loop {
        session.rest(rest);
        let mut batches: Vec<_> = session.records.try_iter().take(MANY_BATCHES).collect();
        match session.records.try_recv() {
            Ok(batch) => batches.push(batch),
            Err(TryRecvError::Disconnected) if batches.is_empty() => return sink.finish(),
            Err(_) => {}
        }
        for record in batches.iter().flatten() {
            sink.write(record)?;
            tally.apply(record);
            if let Record::Notice(notice) = record {
                progress.warn(&notice.text);
            }
        }
        if Instant::now() >= next_flush {
            next_flush = Instant::now() + FLUSH_EVERY;
            progress.show(tally, sink.flush()?);
        }
        rest = match batches.len() < MANY_BATCHES {
            true => next_flush.saturating_duration_since(Instant::now()),
            false => Duration::ZERO,
        };
    }
}

/// Prints the closing lines, and picks the exit status.
fn conclude(run: Run, tally: &Tally, name: &str, ending: Ending) -> anyhow::Result<ExitCode> {
    let (counts, status) = (tally.counts(), tally.status());
    super::hint(tally.hints());
    if status.lost.events + status.lost.side_band > 0 {
        warn(format_args!(
            "{} events and {} side-band records were lost, and jitsym caught up from /proc and the files; raise --buffer-size to lose fewer",
            status.lost.events, status.lost.side_band
        ));
    }
    let cpu = Duration::from_nanos(run.period().saturating_mul(counts.total - tally.waits()));
    if let Some(text) = report::mostly_waited(&run, cpu, status.time.since(run.started)) {
        say(format_args!("hint: {text}"));
    }
    let waits = run
        .has_waits
        .then(|| format!(" ({} of waits)", tally.waits()));
    let mut empty = Profile::default();
    [Record::Run(run), Record::Status(status)]
        .into_iter()
        .for_each(|record| empty.apply(record));
    let emptiness =
        report::why_empty(&empty.select(&Filter::default())).filter(|_| counts.total == 0);
    let command_status = live::command_status(ending);
    if let (Some(reason), Some(_)) = (&emptiness, command_status) {
        warn(reason);
    }
    if counts.total > 0 {
        say(report::label::headline(tally.completeness(), counts.total));
    }
    say(format_args!(
        "{} samples{}: {} named, {} unnamed, {} lost; wrote {name}",
        counts.total,
        waits.unwrap_or_default(),
        counts.named,
        counts.unnamed,
        status.lost.samples
    ));
    match (command_status, emptiness) {
        (Some(status), _) => Ok(status),
        (None, Some(reason)) => bail!(reason),
        (None, None) => Ok(ExitCode::SUCCESS),
    }
}
