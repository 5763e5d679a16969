//! `cargo xtask bench`: builds what the benchmarks need, and prints their rows as one table.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};

use crate::cargo::{Built, cargo, clean_optimised_jitsym, optimised};
use crate::process::{Run as _, echo};
use crate::{debian, host};

const ROWS: [&str; 18] = [
    "node",
    "cpu",
    "idle",
    "processes",
    "host",
    "slowdown",
    "readers",
    "syscall",
    "start",
    "symbols",
    "attach",
    "containers",
    "replay",
    "keys",
    "switches",
    "million",
    "day",
    "fentry",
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
    /// After each row, measure the jitsym of this commit too
    #[arg(long, value_name = "COMMIT")]
    against: Option<String>,
}

/// The programs that are measured.
struct Product {
    jitsym: PathBuf,
    internals: PathBuf,
}

impl Product {
    /// Builds the checkout at `source`, and copies the programs to `folder`, where no later build replaces them.
    fn build(source: &Path, is_debug: bool, folder: &Path) -> Result<Self> {
        let build =
            "build --locked --features=jitsym/internals --bin=jitsym --bin=jitsym-internals";
        let mut build = match is_debug {
            true => cargo(&format!("{build} --workspace")),
            false => {
                clean_optimised_jitsym()?;
                optimised(&format!("{build} --release"))
            }
        };
        let built = Built::by(build.current_dir(source))?;
        fs::create_dir_all(folder)?;
        let keep = |name| {
            anyhow::Ok(
                fs::copy(built.program(name)?, folder.join(name)).map(|_| folder.join(name))?,
            )
        };
        Ok(Self {
            jitsym: keep("jitsym")?,
            internals: keep("jitsym-internals")?,
        })
    }

    fn of_commit(commit: &str, is_debug: bool, folder: &Path) -> Result<Self> {
        let source = tempfile::tempdir()?;
        let unpack = r#"git archive -o "$2/tree.tar" "$1" && tar -xmf "$2/tree.tar" -C "$2""#;
        let mut shell = Command::new("sh");
        shell.args(["-c", unpack, "sh", commit]).arg(source.path());
        shell.current_dir(host::root()).run()?;
        Self::build(source.path(), is_debug, folder)
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    debian::install(debian::BENCH)?;
    let tools = Built::by(&mut cargo(
        "build --locked --workspace --bin=test-jit --bin=bench --bin=fetch-tools",
    ))?;
    let is_chosen = |row: &&str| args.rows.is_empty() || args.rows.contains(&(*row).into());
    if ["host", "containers", "readers", "million", "day"]
        .iter()
        .any(is_chosen)
    {
        Command::new(tools.program("fetch-tools")?)
            .arg("--bench")
            .run()?;
    }
    let folder = host::root().join("target/bench");
    let other = args
        .against
        .as_ref()
        .map(|commit| Product::of_commit(commit, args.debug, &folder.join("other")));
    let (other, product) = (
        other.transpose()?,
        Product::build(&host::root(), args.debug, &folder.join("this"))?,
    );
    let measure = |row: &str, product: &Product| {
        let variables = [
            ("JITSYM_BIN", product.jitsym.clone().into()),
            ("JITSYM_TEST_JIT", tools.program("test-jit")?.into()),
            ("XDG_CACHE_HOME", host::cache_home()?.into()),
        ];
        host::as_root(tools.program("bench")?, &variables)?
            .args(["row", row, "--internals"])
            .arg(&product.internals)
            .args(args.quick.then_some("--quick"))
            .args(args.no_perf.then_some("--no-perf"))
            .run()
    };
    echo(&machine()?);
    echo("\n| Measure | jitsym | Beside it |\n|---|---|---|");
    let mut failed = Vec::new();
    for row in ROWS.into_iter().filter(is_chosen) {
        let outcome = match (row, args.against.as_ref().zip(other.as_ref())) {
            ("fentry", _) => fentry(),
            (_, None) => measure(row, &product),
            (_, Some((commit, other))) => measure(row, &product).and_then(|()| {
                echo(&format!("| *The same at {commit}:* | | |"));
                measure(row, other)
            }),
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
        "| eBPF program runs for each call by a bystander, in the VM | fentry hooks: {} | tracepoint hooks: {} |",
        fentry?, tracepoint?
    ));
    Ok(())
}
