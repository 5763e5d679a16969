//! `jitsym record`.

mod output;
mod progress;
mod rotation;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, bail};

pub(super) use self::output::Output;
use self::progress::Progress;
pub(super) use self::rotation::{RotationArgs, parse_size};
use super::live::{self, LiveArgs};
use super::{say, warn};
use crate::agent::sink::{Files, Sink};
use crate::agent::{Ending, Target};
use crate::profile::{Filter, Profile, Record, Run, Tally};
use crate::runtimes;
use crate::views::{label, report};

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
    #[arg(short, long, value_name = "FILE", default_value = crate::input::DEFAULT_FILE)]
    output: PathBuf,
    #[command(flatten)]
    limit: live::TimeLimit,
    #[command(flatten)]
    live: LiveArgs,
    #[command(flatten)]
    rotation: RotationArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if !args.live.has_target() {
        bail!("record needs a target: give --pid PID, --cgroup PATH, --all, or -- COMMAND");
    }
    let mut config = args.live.into_config(args.limit.duration);
    let output = Output::prepare(&args.output, args.rotation.policy()?, &mut config.target)?;
    let shares_terminal = matches!(config.target, Target::Command(_));
    let session = live::start(config, Some("recording"))?;

    let (name, mut tally) = (
        output.name(),
        Tally::new(runtimes::hints, runtimes::interpreting),
    );
    let written = output.begin(&session.run).and_then(|files| {
        let mut sink = Watched {
            files,
            tally: &mut tally,
            progress: Progress::new(shares_terminal),
        };
        session.records.feed(&mut sink)?;
        sink.files.finish()
    });
    let run = session.run.clone();
    let ending = session.finish()?;
    // A closed pipe is no quiet end here, as it is for a report.
    let files = written.map_err(|error| anyhow!("cannot write {name}, so the run was stopped; what came before opens: free some space, or give another -o: {error}"))?;
    conclude(run, &tally, &files.unwrap_or(name), ending)
}

/// A recording, and what the user is told of it.
struct Watched<'a> {
    files: Files,
    tally: &'a mut Tally,
    progress: Progress,
}

impl Sink for Watched<'_> {
    fn write(&mut self, record: &Record) -> io::Result<()> {
        self.files.write(record)?;
        self.tally.apply(record);
        if let Record::Notice(notice) = record {
            self.progress.warn(&notice.text);
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.files.flush()?;
        self.progress.show(self.tally, self.files.bytes());
        Ok(())
    }
}

/// Prints the closing lines, and picks the exit status.
fn conclude(run: Run, tally: &Tally, name: &str, ending: Ending) -> anyhow::Result<ExitCode> {
    let (counts, status) = (tally.counts(), tally.status());
    super::hint(tally.hints());
    if status.lost.events + status.lost.side_band > 0 {
        warn(format_args!(
            "{} events and {} side-band records were lost, and jitsym caught up from /proc and the files; either a buffer was full, which a larger --buffer-size helps, or the kernel skipped a hook",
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
        say(label::headline(tally.completeness(), counts.total));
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
