//! The arguments that `top`, `record` and `agent` share.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt as _;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;

use crate::agent::{Config, Ending, Launch, Session, Target};
use crate::index::Limits;
use crate::jit_files::Ask;
use crate::probe::{DEFAULT_STACK_BYTES, MAX_FREQUENCY, MAX_STACK_BYTES};
use crate::profile::{HookSet, Run};
use crate::runtimes::Additions;
use crate::symbolize;
use crate::units::Pid;

#[derive(clap::Args)]
#[group(id = "target", multiple = false)]
#[command(next_help_heading = "Target")]
struct TargetArgs {
    /// Profile these processes, and the children that they start
    #[arg(short, long, value_name = "PID[,PID...]", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    pid: Vec<u32>,
    /// Profile the processes in this cgroup2 directory and below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Profile every process in this pid namespace
    #[arg(short, long)]
    all: bool,
    /// Run and profile this command
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub(super) struct TimeLimit {
    /// Stop after this long, ending the command if there is one
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub duration: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Hooks {
    Auto,
    Fentry,
    Tracepoint,
    Fsnotify,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct LiveArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// With --pid, also profile the descendants that are already running
    #[arg(long, requires = "pid", help_heading = "Target")]
    children: bool,
    /// Also record where threads wait
    #[arg(long, help_heading = "Sampling")]
    off_cpu: bool,
    /// Samples per second of CPU time, and of waiting
    #[arg(
        short = 'F',
        long = "freq",
        value_name = "HZ",
        default_value_t = 99,
        help_heading = "Sampling"
    )]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    frequency: u32,
    /// How to watch mmaps and writes
    #[arg(
        long,
        value_name = "SET",
        default_value = "auto",
        help_heading = "Sampling"
    )]
    hooks: Hooks,
    /// Do not read unflushed records, code or runtimes' frames from the targets' memory
    #[arg(long, help_heading = "Sampling")]
    no_read_memory: bool,
    /// Ask JVMs to write their perf maps, which signals them and pauses them briefly. Java 8, 11, 17, 21 and 25 need none
    #[arg(long, help_heading = "Sampling")]
    ask_jvm: bool,
    /// Ask running .NET processes to write their perf maps until the run ends, through their diagnostics sockets. It can crash one that is unloading an assembly just then
    #[arg(long, help_heading = "Sampling")]
    ask_dotnet: bool,
    /// Do not give COMMAND the variables that make .NET, Julia, QEMU and Erlang name their code
    #[arg(long, help_heading = "Sampling")]
    no_switches: bool,
    /// Give native frames their source lines and inlined calls, from debug info
    #[arg(long, visible_alias = "inline", help_heading = "Sampling")]
    lines: bool,
    /// The most bytes to copy of each user stack, for code without frame pointers
    #[arg(long, value_name = "BYTES", default_value_t = DEFAULT_STACK_BYTES, help_heading = "Sampling")]
    #[arg(value_parser = value_parser!(u32).range(640..=i64::from(MAX_STACK_BYTES)))]
    stack_size: u32,
    /// The size of each kernel ring buffer [default: by CPUs and rate]
    #[arg(long, value_name = "KIB", value_parser = value_parser!(u32).range(4..=1 << 20), help_heading = "Limits")]
    buffer_size: Option<u32>,
    /// The most JIT symbols to keep for one process
    #[arg(long, value_name = "N", default_value_t = Limits::DEFAULT.symbols_per_process, help_heading = "Limits")]
    max_symbols: usize,
    /// The most memory for all JIT symbols
    #[arg(long, value_name = "MIB", default_value_t = Limits::DEFAULT.total_bytes >> 20, help_heading = "Limits")]
    max_memory: usize,
}

impl LiveArgs {
    pub(super) fn has_target(&self) -> bool {
        let target = &self.target;
        target.all
            || target.cgroup.is_some()
            || !target.pid.is_empty()
            || !target.command.is_empty()
    }

    /// With no target given, it is every process.
    pub(super) fn into_config(self, duration: Option<Duration>) -> Config {
        let target = match self.target {
            TargetArgs {
                cgroup: Some(path), ..
            } => Target::Cgroup(path),
            TargetArgs { pid, .. } if !pid.is_empty() => {
                Target::Pids(pid.into_iter().map(Pid).collect())
            }
            TargetArgs { command: words, .. } if !words.is_empty() => Target::Command(Launch {
                additions: match self.no_switches {
                    true => Additions::default(),
                    false => Additions::choose(&words, std::env::vars_os()),
                },
                words,
                stdin: None,
                stdout: None,
                stderr: None,
            }),
            _ => Target::All,
        };
        let limits = Limits {
            symbols_per_process: self.max_symbols,
            total_bytes: self.max_memory.saturating_mul(1 << 20),
        };
        Config {
            target,
            children: self.children,
            off_cpu: self.off_cpu,
            frequency: self.frequency,
            duration,
            hooks: match self.hooks {
                Hooks::Auto => None,
                Hooks::Fentry => Some(HookSet::Fentry),
                Hooks::Tracepoint => Some(HookSet::Tracepoint),
                Hooks::Fsnotify => Some(HookSet::Fsnotify),
            },
            ring_bytes: self.buffer_size.map(|kib| kib << 10),
            stack_bytes: self.stack_size,
            ask: Ask {
                jvm: self.ask_jvm,
                dotnet: self.ask_dotnet,
            },
            naming: symbolize::Options {
                limits,
                read_memory: !self.no_read_memory,
                native_lines: self.lines,
            },
        }
    }
}

/// Starts the run, and says what was added to its command's environment. With `verb`, a line on the
/// run itself comes first.
pub(super) fn start(mut config: Config, verb: Option<&str>) -> anyhow::Result<Session> {
    let additions = match &config.target {
        Target::Command(launch) => launch.additions.describe(),
        _ => None,
    };
    let asked = config.frequency;
    config.frequency = asked.min(MAX_FREQUENCY);
    let session = Session::start(config)?;
    let lowered = (asked > MAX_FREQUENCY).then(|| {
        format!(
            "warning: -F is lowered to {MAX_FREQUENCY}, since {asked} interrupts a second on each CPU would slow the whole host"
        )
    });
    let run = verb.map(|verb| format!("{verb} {}", describe(&session.run)));
    let lines = [run, lowered, additions].into_iter();
    lines.flatten().for_each(super::say);
    Ok(session)
}

pub(super) fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .filter(|seconds| !seconds.is_zero())
        .ok_or("give a number of seconds above 0")
}

/// `pid 42 at 99 Hz on cpu-clock, with fentry hooks`
fn describe(run: &Run) -> String {
    let hooks = run.hooks.map_or("no", HookSet::name);
    let waits = if run.has_waits { " and off it" } else { "" };
    format!(
        "{} at {} Hz on cpu-clock{waits}, with {hooks} hooks",
        run.target, run.frequency
    )
}

/// A launched command's status, as a shell would give it.
pub(super) fn command_status(ending: Ending) -> Option<ExitCode> {
    let Ending::CommandExited(status) = ending else {
        return None;
    };
    Some(ExitCode::from(
        status
            .code()
            .or(status.signal().map(|signal| 128 + signal))? as u8,
    ))
}
