//! `jitsym agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};

use super::live::{self, LiveArgs};
use super::record::{Output, RotationArgs, parse_size};
use super::{say, warn};
use crate::export::otlp::{Backend, Labelling, Variables};
use crate::push::{self, Metrics, Push, Recorded, Server};

/// Sample without end, and push the profiles to an OpenTelemetry backend
#[derive(clap::Args)]
#[command(mut_arg("frequency", |it| it.default_value("19")))]
#[command(after_help = "\
With no target, it profiles every process. It honours OTEL_SERVICE_NAME, OTEL_RESOURCE_ATTRIBUTES, and
OTEL_EXPORTER_OTLP_ENDPOINT, _HEADERS, _TIMEOUT, _COMPRESSION, _CERTIFICATE, _CLIENT_CERTIFICATE and _CLIENT_KEY.

Examples:
  sudo jitsym agent --otlp http://127.0.0.1:4318            To a Collector
  sudo jitsym agent --otlp http://127.0.0.1:4040 --off-cpu  To Pyroscope, with waits
  sudo jitsym agent --otlp URL --metrics 127.0.0.1:9464     With metrics and a health check
  sudo jitsym agent --otlp URL -o host.jitsym --switch-output 10m --max-total-size 1G   With local files too")]
pub(super) struct Args {
    /// The backend's base address, for OTLP over HTTP [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// How much time each push covers, up to 600
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_interval)]
    interval: Duration,
    /// Also label by pid and thread id, which makes many more series
    #[arg(long)]
    with_ids: bool,
    /// The most memory for requests that wait for the backend. It must hold an interval's. Past it, the oldest are dropped
    #[arg(long, value_name = "SIZE", default_value = "16M", value_parser = parse_size)]
    max_queue: u64,
    /// Serve /metrics and /healthz here, such as 127.0.0.1:9464
    #[arg(long, value_name = "IP:PORT")]
    metrics: Option<SocketAddr>,
    /// Also keep a full recording
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    limit: live::TimeLimit,
    #[command(flatten)]
    live: LiveArgs,
    #[command(flatten)]
    rotation: RotationArgs,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(600);
    let interval = live::parse_seconds(text).ok();
    interval
        .filter(|it| allowed.contains(it))
        .ok_or("give a number of seconds from 0.1 to 600")
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let variables = Variables::of_environment();
    let settings = push::Settings {
        backend: Backend::new(args.otlp.as_deref(), &variables)?,
        labelling: Labelling::new(&variables, args.with_ids)?,
        interval: args.interval,
        max_queue: args.max_queue as usize,
        say: |line| say(line),
    };
    let (mut config, policy) = (
        args.live.into_config(args.limit.duration),
        args.rotation.policy()?,
    );
    ensure!(
        policy.is_none() || args.output.is_some(),
        "there is no recording to rotate: give -o FILE too"
    );
    let output = args
        .output
        .map(|it| Output::prepare(&it, policy, &mut config.target));
    let output = output.transpose()?;
    let metrics = Arc::<Metrics>::default();
    let server = args.metrics.map(|address| {
        Server::start(address, Arc::clone(&metrics)).map_err(|error| {
            anyhow!("cannot listen on {address}: {error}; give --metrics another address")
        })
    });
    let server = server.transpose()?;

    let session = live::start(config, Some("profiling"))?;
    let (backend, seconds) = (settings.backend.to_string(), args.interval.as_secs_f64());
    if let Some(Server { address }) = server {
        say(format_args!("serving metrics at http://{address}/metrics"));
    }
    say(format_args!("pushing to {backend} every {seconds} s"));
    let push = Push::start(settings, &session.run, Arc::clone(&metrics));
    let mut push = push.context("cannot start a thread")?;
    let written = match output {
        Some(output) => {
            let (name, run) = (output.name(), session.run.clone());
            let both = Recorded::start(push, name, move || output.begin(&run));
            let mut both = both.context("cannot start a thread")?;
            session.records.feed(&mut both)?;
            both.finish()
        }
        None => {
            session.records.feed(&mut push)?;
            push.finish();
            None
        }
    };
    conclude(&metrics, &backend, written);
    let status = match metrics.recording_failures.get() {
        0 => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    };
    Ok(live::command_status(session.finish()?).unwrap_or(status))
}

/// Prints the closing lines.
fn conclude(metrics: &Metrics, backend: &str, written: Option<String>) {
    let dropped = metrics.dropped();
    if !dropped.is_empty() {
        let causes = dropped
            .iter()
            .map(|(cause, samples)| format!("{samples} {cause}"));
        let causes = Vec::from_iter(causes).join(", ");
        warn(format_args!("not all samples reached {backend}: {causes}"));
    }
    if let late @ 1.. = metrics.late_corrections.get() {
        say(format_args!(
            "{late} corrections of names came after their samples had been pushed; a recording made with -o has them"
        ));
    }
    say(format_args!(
        "{} samples: {} named, {} delivered, {} dropped, {} lost{}",
        metrics.samples.get(),
        metrics.named.get(),
        metrics.delivered.get(),
        dropped.iter().map(|(_, samples)| samples).sum::<u64>(),
        metrics.lost_samples.get(),
        written
            .map(|it| format!("; wrote {it}"))
            .unwrap_or_default()
    ));
}
