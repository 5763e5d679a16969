//! A live run: starts the probe, drives the pipeline from it, and decides when the run is over.

mod descendants;
mod launch;
mod live;
mod long_waits;
pub(crate) mod outlet;
pub(crate) mod pipeline;
#[cfg(test)]
mod replay_tests;
pub(crate) mod shards;
pub(crate) mod sink;
mod stops;
mod table;
mod ticker;

use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

pub(crate) use self::launch::{Launch, LaunchError};
use self::live::Live;
use self::outlet::Records;
use crate::jit_files::Ask;
use crate::profile::{HookSet, Run};
use crate::symbolize;
use crate::units::Pid;

/// How long an idle worker stays. The pool takes turns, and the fewer there are, the warmer.
const WORKER_LIFE: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub(crate) enum Target {
    All,
    Pids(Vec<Pid>),
    Cgroup(PathBuf),
    Command(Launch),
}

#[derive(Debug)]
pub(crate) struct Config {
    pub target: Target,
    /// Whether [`Target::Pids`] takes in the descendants that are running.
    pub children: bool,
    pub off_cpu: bool,
    pub frequency: u32,
    pub duration: Option<Duration>,
    /// `None` picks the best set that works.
    pub hooks: Option<HookSet>,
    pub ring_bytes: Option<u32>,
    pub stack_bytes: u32,
    pub ask: Ask,
    pub naming: symbolize::Options,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// By a signal, the time limit or [`Stopper::stop`].
    Stopped,
    /// The processes that were given have all exited.
    TargetsExited,
    /// The command ended, by itself or by a signal that it shared with jitsym.
    CommandExited(ExitStatus),
}

/// Ends a run from any thread.
#[derive(Clone)]
pub(crate) struct Stopper(UnboundedSender<()>);

impl Stopper {
    /// Stops sampling. Called again, it also gives up on files that are still being read.
    pub(crate) fn stop(&self) {
        let _ = self.0.send(());
    }
}

/// A run in progress. SIGINT, SIGTERM and SIGHUP stop it.
pub(crate) struct Session {
    pub run: Run,
    /// Everything that follows the run's own record.
    pub records: Records,
    pub stopper: Stopper,
    thread: JoinHandle<anyhow::Result<Ending>>,
}

impl Session {
    /// Returns once sampling has begun, or has failed to.
    pub(crate) fn start(config: Config) -> anyhow::Result<Self> {
        let (outlet, records) = outlet::channel();
        let (stopper, stops) = unbounded_channel();
        let (is_running, running) = mpsc::channel();
        let drive = move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .thread_name("jitsym-files")
                .thread_keep_alive(WORKER_LIFE)
                .build();
            let runtime = runtime.context("cannot start the event loop")?;
            let ending = runtime.block_on(async {
                let (mut live, run) = Live::start(config, outlet, stops)?;
                live.take_hold().await;
                let _ = is_running.send(run);
                live.run().await
            });
            // A worker may be stuck on a process's filesystem.
            runtime.shutdown_background();
            ending
        };
        let thread = std::thread::Builder::new()
            .name("jitsym-probe".into())
            .spawn(drive)
            .context("cannot start a thread")?;
        match running.recv() {
            Ok(run) => Ok(Self {
                run,
                records,
                stopper: Stopper(stopper),
                thread,
            }),
            Err(_) => Err(join(thread)
                .err()
                .unwrap_or_else(|| anyhow!("the run ended before it began"))),
        }
    }

    /// Stops the run if it is not over, and waits for it.
    pub(crate) fn finish(self) -> anyhow::Result<Ending> {
        self.stopper.stop();
        self.stopper.stop();
        drop(self.records);
        join(self.thread)
    }
}

fn join(thread: JoinHandle<anyhow::Result<Ending>>) -> anyhow::Result<Ending> {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
