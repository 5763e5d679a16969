//! `cargo xtask bench`: builds what the benchmarks need, and prints their rows as one table.

use std::fs;
use std::process::Command;

use anyhow::{Context as _, Result};

use crate::cargo::{Built, cargo, optimised};
use crate::process::{Run as _, echo};
use crate::{debian, host};

const ROWS: [&str; 10] = [
    "node", "cpu", "slowdown", "syscall", "start", "symbols", "attach", "replay", "keys", "fentry",
];

/// Measure jitsym beside perf, and print a Markdown table
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Measure only these
    #[arg(value_name = "ROW", value_parser = ROWS)]
    rows: Vec<String>,
    /// Run each once, and not at ten times the size
    #[arg(long)]
    quick: bool,
    /// Leave out perf's baselines
    #[arg(long)]
    no_perf: bool,
    /// Measure the dev build, which shows only that the benchmarks work
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    debian::install(debian::BENCH)?;
    let tools = Built::by(&mut cargo(
        "build --locked --workspace --bin=test-jit --bin=bench",
    ))?;
    let build = "build --locked --features=jitsym/internals --bin=jitsym --bin=jitsym-internals";
    let product = Built::by(&mut if args.debug {
        cargo(&format!("{build} --workspace"))
    } else {
        optimised(&format!("{build} --release"))
    })?;
    let variables = [
        ("JITSYM_BIN", product.program("jitsym")?.into()),
        ("JITSYM_TEST_JIT", tools.program("test-jit")?.into()),
    ];
    echo(&machine()?);
    echo("\n| Measure | jitsym | Baseline | Target |\n|---|---|---|---|");
    let mut failed = Vec::new();
    let is_chosen = |row: &&str| args.rows.is_empty() || args.rows.contains(&(*row).into());
    for row in ROWS.into_iter().filter(is_chosen) {
        let outcome = match row {
            "fentry" => fentry(),
            _ => host::as_root(tools.program("bench")?, &variables)?
                .args(["row", row, "--internals"])
                .arg(product.program("jitsym-internals")?)
                .args(args.quick.then_some("--quick"))
                .args(args.no_perf.then_some("--no-perf"))
                .run(),
        };
        if let Err(error) = outcome {
            eprintln!("xtask: {error:#}");
            failed.push(row);
        }
    }
    anyhow::ensure!(failed.is_empty(), "no figures for {}", failed.join(", "));
    Ok(())
}

fn machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let models = cpus.lines().filter_map(|it| it.strip_prefix("model name"));
    let model = models.clone().next().unwrap_or_default();
    let version = |program, flag| Command::new(program).arg(flag).read();
    Ok(format!(
        "{} CPUs of {}; Linux {}; {}; Node {}.",
        models.count(),
        model.trim_start_matches(['\t', ' ', ':']),
        version("uname", "-r")?.trim(),
        version("perf", "version")?.trim(),
        version("node", "--version")?.trim(),
    ))
}

/// Emulation distorts time, so a test in the VM counts how often the programs run. That is the same
/// for every build.
fn fentry() -> Result<()> {
    let mut vm = Command::new(std::env::current_exe()?);
    let console = vm
        .args(["vm", "--debug", "--kernel=6.12", "bystander"])
        .read()?;
    let [fentry, tracepoint] = ["fentry", "tracepoint"].map(|hooks| {
        let counts = console.split_once(&format!("runs with {hooks} hooks: "));
        let line = counts.and_then(|(_, rest)| rest.lines().next());
        line.context("the test printed no counts")
    });
    echo(&format!(
        "| eBPF program runs for each call by a bystander, in the VM | fentry hooks: {} | tracepoint hooks: {} | only writes and mmaps pay |",
        fentry?, tracepoint?
    ));
    Ok(())
}
