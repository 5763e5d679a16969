//! `jitsym record`.

mod output;

use std::io::IsTerminal as _;
use std::os::fd::AsFd as _;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use self::output::Output;
use super::live::{self, LiveArgs};
use super::{say, warn};
use crate::agent::{Ending, Session, Target};
use crate::model::Record;
use crate::profile::{Filter, Profile, Tally};
use crate::recording::Writer;
use crate::report;

/// With the time that a sample may wait for its name, this bounds what a crash loses.
const FLUSH_EVERY: Duration = Duration::from_millis(500);

/// Sample processes into a recording
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo jitsym record -- node --perf-basic-prof app.js   A command, from start to end
  sudo jitsym record --pid 4242 --duration 30           A running process, for 30 s
  sudo jitsym record --cgroup /sys/fs/cgroup/app.slice  A service or container, until Ctrl-C
  sudo jitsym record -a -F 499 -o host.jitsym           Everything, at a higher rate")]
pub(super) struct Args {
    /// Where to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = super::report::input::DEFAULT_FILE)]
    output: PathBuf,
    /// Stop after this long, ending the command if there is one
    #[arg(long, value_name = "SECONDS", value_parser = live::parse_seconds)]
    duration: Option<Duration>,
    #[command(flatten)]
    live: LiveArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if !args.live.has_target() {
        bail!("record needs a target: give --pid PID, --cgroup PATH, --all, or -- COMMAND");
    }
    let mut config = args.live.into_config(args.duration);
    let output = Output::prepare(&args.output)?;
    let mut shares_terminal = false;
    if let Target::Command(launch) = &mut config.target {
        shares_terminal = true;
        if output.is_stdout() {
            launch.stdout = Some(std::io::stderr().as_fd().try_clone_to_owned()?.into());
        }
    }
    let session = Session::start(config)?;
    say(format_args!("recording {}", live::describe(&session.run)));

    let (name, mut tally) = (output.name(), Tally::default());
    let progress = Progress::new(shares_terminal);
    let written = write(&session, output, &mut tally, &progress);
    progress.bar.finish_and_clear();
    let run = session.run.clone();
    let ending = session.finish()?;
    written.with_context(|| format!("cannot write {name}, so the run was stopped; what came before opens: free some space, or give another -o"))?;
    conclude(run, &tally, &name, ending)
}

fn write(
    session: &Session,
    output: Output,
    tally: &mut Tally,
    progress: &Progress,
) -> anyhow::Result<()> {
    let mut writer = Writer::new(output.begin()?)?;
    writer.write(&Record::Run(session.run.clone()))?;
    let mut next_flush = Instant::now();
    loop {
        let records = match session.records.recv_timeout(FLUSH_EVERY) {
            Ok(records) => records,
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => break,
        };
        for record in &records {
            writer.write(record)?;
            tally.apply(record);
            if let Record::Notice(notice) = record {
                progress.bar.suspend(|| warn(&notice.text));
            }
        }
        if Instant::now() >= next_flush {
            next_flush = Instant::now() + FLUSH_EVERY;
            writer.flush()?;
            progress.show(tally, writer.bytes_written());
        }
    }
    writer.finish()?;
    Ok(())
}

struct Progress {
    bar: ProgressBar,
    /// The line must be left for a launched command's output to overwrite.
    shares_terminal: bool,
}

impl Progress {
    fn new(shares_terminal: bool) -> Self {
        let is_shown = std::io::stderr().is_terminal() && !log::log_enabled!(log::Level::Debug);
        let bar = if is_shown {
            ProgressBar::no_length()
        } else {
            ProgressBar::hidden()
        };
        Self {
            bar: bar.with_style(
                ProgressStyle::with_template("{wide_msg}")
                    .unwrap_or_else(|_| ProgressStyle::default_spinner()),
            ),
            shares_terminal,
        }
    }

    fn show(&self, tally: &Tally, bytes: u64) {
        let (counts, status) = (tally.counts(), tally.status());
        let mut line = format!(
            "jitsym: {} s, {} samples, {} named, {} lost, {}",
            self.bar.elapsed().as_secs(),
            counts.total,
            counts.named,
            status.lost.samples,
            HumanBytes(bytes)
        );
        if status.backlog_bytes > 0 {
            line += &format!(
                "; {} of JIT files left to read",
                HumanBytes(status.backlog_bytes)
            );
        }
        if !self.shares_terminal {
            self.bar.set_message(line);
        } else if !self.bar.is_hidden() {
            let _ = std::io::Write::write_all(
                &mut std::io::stderr(),
                format!("\x1b7{line}\x1b[K\x1b8").as_bytes(),
            );
        }
    }
}

/// Prints the closing lines, and picks the exit status.
fn conclude(
    run: crate::model::Run,
    tally: &Tally,
    name: &str,
    ending: Ending,
) -> anyhow::Result<ExitCode> {
    let (counts, status) = (tally.counts(), tally.status());
    tally.hints().iter().for_each(warn);
    if status.lost.events + status.lost.side_band > 0 {
        warn(format_args!(
            "{} events and {} side-band records were lost, and jitsym caught up from /proc and the files; raise --buffer-size to lose fewer",
            status.lost.events, status.lost.side_band
        ));
    }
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
    say(format_args!(
        "{} samples: {} named, {} unnamed, {} lost; wrote {name}",
        counts.total, counts.named, counts.unnamed, status.lost.samples
    ));
    match (command_status, emptiness) {
        (Some(status), _) => Ok(status),
        (None, Some(reason)) => bail!(reason),
        (None, None) => Ok(ExitCode::SUCCESS),
    }
}
