//! The event loop of a live run.

use std::fs::File;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use rustix::process::Signal;
use tokio::process::Child;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, timeout};

use super::descendants::{self, LeftOut};
use super::outlet::Outlet;
use super::pipeline::Pipeline;
use super::stops::Stops;
use super::ticker::Ticker;
use super::{Config, Ending, Target, shards};
use crate::event::{EventKind, Task};
use crate::formats::names::MAP_DIRECTORY;
use crate::host::{ProcessHandle, clock, heap, open};
use crate::jit_files::{self, Progress, Watch, Watches};
use crate::probe::{self, Probe, Scope, preflight};
use crate::profile::{HookSet, Run};
use crate::units::Pid;

/// Samples are collected this often. A wake-up costs about as much as a sample does.
const TICK: Duration = Duration::from_millis(100);
/// The pace once nothing but samples has come for so long. Ticks are then most of the agent's cost.
const QUIET_TICK: Duration = Duration::from_millis(250);
const QUIET_AFTER: Duration = Duration::from_secs(3);
/// The pace once not even a sample has come for so long. The next one wakes the loop.
const DOZING_TICK: Duration = Duration::from_secs(1);
const DOZE_AFTER: Duration = Duration::from_millis(700);
/// How long the start waits for a process that does not show its mappings.
const HOLD_LIMIT: Duration = Duration::from_secs(2);
/// A program has usually mapped its libraries so long after its exec. One of them may be a runtime,
/// whose script would be over by the next tick.
const LINKING: Duration = Duration::from_millis(3);
const TICKS_BETWEEN_REAPS: u32 = 10;
/// How long a command gets to end and flush its files, once it has been told to.
const COMMAND_GRACE: Duration = Duration::from_secs(2);
/// How long the end of a run waits for a filesystem that makes no progress.
const STALL_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Live {
    probe: Probe,
    pipeline: Pipeline,
    stops: Stops,
    ticker: Ticker,
    command: Option<Child>,
    ends_with_targets: bool,
    /// The given processes, until their mappings have been read.
    unscanned: Vec<Arc<Progress>>,
    /// Until they have been warned of.
    left_out: Option<LeftOut>,
    duration: Option<Duration>,
    /// jitsym's own /tmp is most often its targets' too, and is watched before they can write there.
    _map_directory: Option<Watch>,
}

fn find_process(pid: Pid) -> anyhow::Result<Task> {
    let found = ProcessHandle::identify(pid).map(|(task, _)| task);
    found.ok_or_else(|| anyhow!("no such process: pid {pid} is not running in this pid namespace; `jitsym ps` or `ps` lists those that are"))
}

/// The processes that are given, what the kernel is to report on, and that in words.
fn choose(config: &Config) -> anyhow::Result<(Vec<Task>, Scope, String)> {
    let (scope, words) = match &config.target {
        Target::All => (Scope::All, Run::ALL_PROCESSES.into()),
        Target::Cgroup(path) => (
            Scope::Cgroup(path.clone()),
            format!("cgroup {}", path.display()),
        ),
        Target::Command(launch) => {
            let line = launch.words.join(" ".as_ref());
            (Scope::Launched, line.to_string_lossy().into_owned())
        }
        Target::Pids(pids) => {
            preflight::pid_namespace()?;
            let given = pids.iter().map(|&pid| find_process(pid));
            let given: Vec<_> = given.collect::<Result<_, _>>()?;
            let mut pids: Vec<_> = given.iter().map(|task| task.pid).collect();
            let mut words = format!(
                "pid {}",
                Vec::from_iter(pids.iter().map(Pid::to_string)).join(", ")
            );
            if config.children {
                pids.extend(descendants::of(&given).iter().map(|task| task.pid));
                words += " and children";
            }
            return Ok((given, Scope::Pids(pids), words));
        }
    };
    Ok((Vec::new(), scope, words))
}

fn describe_run(config: &Config, probe: &Probe, target: String) -> Run {
    let started = probe.started();
    Run {
        started,
        started_unix_ns: clock::unix_now_ns().saturating_sub(clock::now().0 - started.0),
        frequency: config.frequency,
        target,
        kernel_release: preflight::kernel_release(),
        hooks: Some(probe.hooks()),
        machine: preflight::machine(),
        has_waits: config.off_cpu,
        counters: Vec::new(),
    }
}

fn file_settings(
    config: &Config,
    probe: &Probe,
    watches: Option<Arc<Watches>>,
) -> jit_files::Settings {
    let capturers = probe.capturers();
    jit_files::Settings {
        started: probe.started(),
        clock: Box::new(clock::now),
        read_memory: config.naming.read_memory,
        ask: config.ask,
        watch_pointers: Box::new(probe.pointer_watcher()),
        sampler: Arc::new(move |pid, wanted| capturers.request(pid, wanted)),
        mark_runtime: Box::new(probe.runtime_marker()),
        watches,
    }
}

impl Live {
    /// Starts sampling.
    pub(super) fn start(
        config: Config,
        outlet: Outlet,
        stops: UnboundedReceiver<()>,
    ) -> anyhow::Result<(Self, Run)> {
        let open_files = open::raise_open_files_limit();
        let stops = Stops::new(stops).context("cannot handle signals")?;
        let ticker = Ticker::every(TICK).context("cannot make a timer")?;
        let (running, scope, target) = choose(&config)?;
        let Config {
            frequency,
            hooks,
            ring_bytes,
            stack_bytes,
            ..
        } = config;
        let watches = (hooks == Some(HookSet::Fsnotify)).then(Watches::new);
        let watches = watches.transpose().context(
            "cannot use inotify: raise fs.inotify.max_user_instances, or leave --hooks out",
        )?;
        let map_directory = watches.as_ref().zip(File::open(MAP_DIRECTORY).ok());
        let map_directory = map_directory.and_then(|(watches, it)| watches.add(&it).ok());
        let mut probe = Probe::start(probe::Config {
            scope,
            frequency,
            hooks,
            ring_bytes,
            stack_bytes,
            captures: config.naming.read_memory,
            off_cpu: config.off_cpu,
        })?;
        let run = describe_run(&config, &probe, target);
        let settings = file_settings(&config, &probe, watches);
        let lookup = probe.kernel_lookup().map(|it| Arc::new(it) as _);
        let mut pipeline = Pipeline::new(settings, config.naming, lookup, shards::count(), outlet)
            .context("cannot start a thread")?;
        pipeline.period = run.period();
        let mut unscanned = Vec::new();
        for task in &running {
            // One that exited before the probe was up would never be heard of.
            unscanned.push(pipeline.table.adopt(find_process(task.pid)?));
        }
        let mut left_out = None;
        if config.children {
            // Some may have been forked while the probe was starting.
            for task in descendants::of(&running) {
                probe.add_target(task.pid)?;
                unscanned.push(pipeline.table.adopt(task));
            }
        } else if !running.is_empty() {
            left_out = LeftOut::of(&running, run.started);
        }
        let command = match config.target {
            Target::Command(launch) => Some(launch.spawn(open_files)?),
            _ => None,
        };
        if let Some((task, _)) = command
            .as_ref()
            .and_then(|command| ProcessHandle::identify(Pid(command.id()?)))
        {
            pipeline.table.note_launched(task);
        }
        // Parsing the kernel's BTF has left tens of megabytes with the allocator.
        heap::trim();
        let live = Self {
            probe,
            pipeline,
            stops,
            ticker,
            command,
            ends_with_targets: !running.is_empty(),
            unscanned,
            left_out,
            duration: config.duration,
            _map_directory: map_directory,
        };
        Ok((live, run))
    }

    /// Waits until the processes that were given could exit and still be named.
    pub(super) async fn take_hold(&mut self) {
        let deadline = Instant::now() + HOLD_LIMIT;
        let mut is_first = true;
        while !self.unscanned.is_empty() && Instant::now() < deadline {
            self.pipeline
                .apply(self.probe.drain(), std::mem::take(&mut is_first));
            sleep(Duration::from_millis(1)).await;
            self.unscanned.retain(|progress| !progress.is_scanned());
        }
    }

    pub(super) async fn run(mut self) -> anyhow::Result<Ending> {
        let (mut ending, signal) = self.sample().await;
        self.probe.stop_sampling();
        self.check_children();
        self.end_waits().await;
        if ending == Ending::Stopped {
            ending = self
                .end_command(signal)
                .await
                .filter(|_| signal.is_some())
                .map_or(ending, Ending::CommandExited);
        }
        self.pipeline.apply(self.probe.drain(), true);
        self.pipeline.wind_down();
        self.read_the_rest().await;
        // The probe goes last: samples may lie in its programs, and detaching waits for the kernel.
        let finished = self.pipeline.finish();
        drop(self.probe);
        finished.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok(ending)
    }

    /// Runs until there is a reason to stop.
    async fn sample(&mut self) -> (Ending, Option<Signal>) {
        let time_limit = sleep(self.duration.unwrap_or(Duration::MAX));
        let linking = sleep(LINKING);
        tokio::pin!(time_limit, linking);
        let (mut until_reap, mut is_linking) = (TICKS_BETWEEN_REAPS, false);
        loop {
            let is_tick = tokio::select! {
                biased;
                signal = self.stops.next() => return (Ending::Stopped, signal),
                Some(status) = async { self.command.as_mut()?.wait().await.ok() } => return (Ending::CommandExited(status), None),
                () = &mut time_limit => return (Ending::Stopped, None),
                () = self.ticker.tick() => true,
                () = self.probe.urgent(), if !self.pipeline.is_full() => false,
                () = &mut linking, if is_linking && !self.pipeline.is_full() => false,
            };
            if self.pipeline.is_full() {
                continue;
            }
            let batch = self.probe.drain();
            let mut kinds = batch.events.iter().map(|event| &event.kind);
            is_linking &= !linking.is_elapsed();
            if kinds.any(|kind| {
                matches!(
                    kind,
                    EventKind::ExecDone {
                        is_routine: false,
                        ..
                    }
                )
            }) {
                linking.as_mut().reset(Instant::now() + LINKING);
                is_linking = true;
            }
            let dropped = self.pipeline.dropped_samples;
            self.pipeline.apply(batch, is_tick);
            if self.pipeline.dropped_samples > dropped {
                self.probe.forget_blocked();
            }
            self.set_pace();
            if self.ends_with_targets && !self.pipeline.table.has_living_target() {
                return (Ending::TargetsExited, None);
            }
            if !is_tick {
                continue;
            }
            if self.pipeline.is_unwanted() {
                return (Ending::Stopped, None);
            }
            until_reap -= 1;
            if until_reap == 0 {
                until_reap = TICKS_BETWEEN_REAPS;
                self.pipeline
                    .table
                    .reap(clock::now(), ProcessHandle::is_gone);
                self.check_children();
            }
        }
    }

    fn set_pace(&mut self) {
        let period = if self.pipeline.idle_for() >= DOZE_AFTER {
            DOZING_TICK
        } else if self.pipeline.quiet_for() >= QUIET_AFTER {
            QUIET_TICK
        } else {
            TICK
        };
        let was_dozing = self.ticker.set_period(period) == DOZING_TICK;
        if was_dozing != (period == DOZING_TICK) {
            self.probe.set_dozing(!was_dozing);
        }
    }

    fn check_children(&mut self) {
        if let Some(notice) = self.left_out.as_mut().and_then(LeftOut::check) {
            self.pipeline.warn(notice);
            self.left_out = None;
        }
    }

    /// Counts the waits that are still open up to now, and no further ones.
    async fn end_waits(&mut self) {
        let deadline = Instant::now() + STALL_LIMIT;
        while !self.probe.finish_waits() && Instant::now() < deadline {
            sleep(Duration::from_millis(1)).await;
            self.pipeline.apply(self.probe.drain(), false);
        }
        self.probe.stop_waits();
    }

    /// Ends the launched command, and goes on watching its writes until it has gone: some runtimes
    /// announce their code only at exit. Returns its status if it ended in time.
    async fn end_command(&mut self, signal: Option<Signal>) -> Option<ExitStatus> {
        let command = self.command.as_mut()?;
        let pid = rustix::process::Pid::from_raw(command.id()?.cast_signed())?;
        // A terminal sends its interrupt to the whole foreground group, and twice means more than once.
        let terminal = File::open("/dev/tty").ok();
        let is_in_foreground = terminal.is_some_and(|terminal| {
            rustix::termios::tcgetpgrp(terminal).ok() == rustix::process::getpgid(Some(pid)).ok()
        });
        let mut signals = [signal.unwrap_or(Signal::TERM), Signal::TERM].into_iter();
        if signal == Some(Signal::INT) && is_in_foreground {
            signals.next();
        } else {
            let _ = rustix::process::kill_process(pid, signals.next()?);
        }
        let mut deadline = Instant::now() + COMMAND_GRACE;
        loop {
            tokio::select! {
                status = command.wait() => return status.ok(),
                () = self.probe.urgent() => {}
                () = sleep(TICK) => {}
            }
            self.pipeline.apply(self.probe.drain(), true);
            if Instant::now() >= deadline {
                let _ = rustix::process::kill_process(pid, signals.next()?);
                deadline += COMMAND_GRACE;
            }
        }
    }

    /// Waits for the file workers, unless they are stuck or a second stop is asked for.
    async fn read_the_rest(&mut self) {
        let (mut backlog, mut progressed) = (0, Instant::now());
        while progressed.elapsed() < STALL_LIMIT {
            tokio::select! {
                biased;
                settled = timeout(TICK, self.pipeline.settle()) => if settled.is_ok() { return },
                // sudo and a terminal may each deliver the signal that stopped the run.
                _ = self.stops.next(), if backlog > 0 => return,
            }
            let left = self.pipeline.report_backlog();
            if std::mem::replace(&mut backlog, left) != left {
                progressed = Instant::now();
            }
        }
    }
}
