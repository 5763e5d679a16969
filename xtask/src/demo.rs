//! `cargo xtask demo`: shows `jitsym top` on a JIT workload.

use std::io::{self, IsTerminal as _};
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};

use crate::cargo::{Built, cargo};
use crate::child::{self, Child};
use crate::process::Run as _;
use crate::{host, workload};

/// How long the demo lasts if nobody ends it.
const SECONDS: &str = "3600";

/// Show `jitsym top` on a JIT workload
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Profile the test JIT even if Node is installed
    #[arg(long)]
    test_jit: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut build = cargo("build --locked --workspace --bin=jitsym --bin=test-jit");
    let built = Built::by(&mut build)?;
    if !host::is_root() {
        eprintln!("xtask: loading eBPF programs needs root, so jitsym will run through sudo");
        let asked = host::as_root("true", &[])?.run();
        asked.context("sudo refused: run the demo on a terminal, or as root")?;
    }

    let mut command;
    if host::which("node").is_some() && !args.test_jit {
        command = Command::new("node");
        command.arg(workload::hot_js()).arg(SECONDS);
    } else {
        command = Command::new(built.program("test-jit")?);
        command.args(["hot", "--format", "map", "--seconds", SECONDS]);
    }
    let name = command.get_program().display().to_string();
    let jitsym = built.program("jitsym")?;

    child::defer_signals();
    command.stdin(Stdio::null()).stdout(Stdio::null());
    // Keeps Ctrl-C from ending the workload under jitsym's feet.
    command.process_group(0);
    let mut target = Child::spawn(command)?;
    eprintln!("xtask: profiling {name}, in which hot_a does three times the work of hot_b");
    let outcome = show_top(&jitsym, &mut target);
    target.kill();
    workload::remove_perf_map(target.id());
    outcome
}

fn show_top(jitsym: &Path, target: &mut Child) -> Result<()> {
    let mut command = host::as_root(jitsym, &[])?;
    command.args(["top", "--pid", &target.id().to_string()]);
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        command.args(["--batch", "-n", "3", "-d", "1"]);
    }
    let mut top = Child::spawn(command)?;
    while !child::interrupted() {
        if let Some(status) = target.status()?.filter(|status| !status.success()) {
            top.terminate()?;
            bail!("the workload failed ({status})");
        }
        if let Some(status) = top.status()? {
            ensure!(status.success(), "jitsym top failed ({status})");
            return Ok(());
        }
        thread::sleep(Duration::from_millis(50));
    }
    // Under sudo, top may be out of a signal's reach. It ends with its target.
    target.kill();
    top.terminate()
}
