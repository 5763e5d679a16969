//! `cargo xtask fuzz`: runs the fuzz targets side by side, each under a cap on memory.

mod seeds;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::cargo::cargo;
use crate::child::Child;
use crate::process::{Run as _, echo};
use crate::{debian, host};

const CARGO_FUZZ_VERSION: &str = "0.13.2";
const TARGETS: [&str; 13] = [
    "jitdump",
    "perf-map",
    "pending",
    "recording",
    "elf",
    "dwarf",
    "eh-frame",
    "gopclntab",
    "ready-to-run",
    "perf-data",
    "cpython",
    "hotspot",
    "v8",
];
const TRIPLE: &str = "x86_64-unknown-linux-gnu";

/// Fuzz the readers of jitdumps, perf maps, stdio buffers, recordings, binaries, perf.data and runtimes' memory
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these targets
    #[arg(value_name = "TARGET", value_parser = TARGETS)]
    targets: Vec<String>,
    /// How long to run
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let fuzz = host::root().join("fuzz");
    build(&fuzz)?;
    let corpus = fuzz.join("corpus");
    for name in TARGETS {
        fs::create_dir_all(corpus.join(name))?;
    }
    seeds::write(&corpus)?;
    let artifacts = fuzz.join("artifacts");
    fs::create_dir_all(&artifacts)?;

    let is_chosen = |name: &&str| args.targets.is_empty() || args.targets.contains(&(*name).into());
    let mut runs = Vec::new();
    for name in TARGETS.into_iter().filter(is_chosen) {
        let log = artifacts.join(format!("{name}.log"));
        let mut target = Command::new(fuzz.join("target").join(TRIPLE).join("debug").join(name));
        target
            .arg(format!("-max_total_time={}", args.seconds))
            .args(["-rss_limit_mb=1024", "-timeout=60"])
            .arg(format!("-max_len={}", max_length(name)))
            .args(["-print_final_stats=1", "-len_control=0"])
            .arg(format!("-artifact_prefix={}/{name}-", artifacts.display()))
            .arg(corpus.join(name))
            .stderr(File::create(&log)?)
            .env_remove("DEBUGINFOD_URLS");
        runs.push((name, log, Child::spawn(target)?));
    }
    echo(&format!("xtask: fuzzing for {} s", args.seconds));
    let mut failures = 0;
    for (name, log, mut child) in runs {
        let status = loop {
            match child.status()? {
                Some(status) => break status,
                None => thread::sleep(Duration::from_millis(500)),
            }
        };
        let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
        let last = |label| text.rsplit_once(label)?.1.split_whitespace().next();
        let [runs, edges, memory] =
            ["executed_units:", " cov:", "peak_rss_mb:"].map(|label| last(label).unwrap_or("?"));
        let verdict = match status.success() {
            true => "nothing found".to_owned(),
            false => format!("FAILED: see {}", log.display()),
        };
        echo(&format!(
            "{name:<13}{runs:>10} runs{edges:>7} edges{memory:>5} MB  {verdict}"
        ));
        failures += usize::from(!status.success());
    }
    ensure!(failures == 0, "{failures} of the targets failed");
    Ok(())
}

/// A whole file needs room for its headers.
fn max_length(target: &str) -> usize {
    match target {
        "elf" | "perf-data" => 16 << 10,
        "ready-to-run" => 64 << 10,
        _ => 4 << 10,
    }
}

fn build(fuzz: &Path) -> Result<()> {
    debian::install(debian::FUZZ)?;
    let tool = host::cached(&format!("cargo-fuzz-{CARGO_FUZZ_VERSION}"), |folder| {
        cargo("install --locked --debug")
            .arg(format!("cargo-fuzz@{CARGO_FUZZ_VERSION}"))
            .arg("--root")
            .arg(folder)
            .run()
    })?;
    // The targets must have the product's versions of its dependencies.
    fs::copy(host::root().join("Cargo.lock"), fuzz.join("Cargo.lock"))?;
    // The readers' only unsafe code maps files, and without a sanitizer stable Rust will do.
    cargo("fuzz build --dev --sanitizer=none --no-cfg-fuzzing")
        .args(["--target", TRIPLE, "--target-dir"])
        .arg(fuzz.join("target"))
        .env("PATH", host::path_with(tool.join("bin"))?)
        .run()
}
