//! `cargo xtask fuzz`: runs the fuzz targets side by side, from seeds that the test JIT writes.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::cargo::{Built, cargo};
use crate::child::Child;
use crate::process::{Run as _, echo};
use crate::{debian, host};

const CARGO_FUZZ_VERSION: &str = "0.13.2";
const TARGETS: [&str; 4] = ["jitdump", "perf-map", "pending", "recording"];
const TRIPLE: &str = "x86_64-unknown-linux-gnu";

/// Each seed's fuzz target, and how the test JIT opens it.
const SEEDS: &[(&str, &str)] = &[
    ("jitdump", "dump"),
    ("jitdump", "dump debug=before unwind"),
    ("jitdump", "dump debug=after padded clock=tsc"),
    ("jitdump", "dump debug=damaged mono-header"),
    ("jitdump", "dump debug=before unwind big-endian"),
    ("perf-map", "map"),
];

/// Fuzz the readers of jitdumps, perf maps, stdio buffers and recordings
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
    seed(&fuzz.join("corpus"))?;
    let artifacts = fuzz.join("artifacts");
    fs::create_dir_all(&artifacts)?;

    let is_chosen = |name: &&str| args.targets.is_empty() || args.targets.contains(&(*name).into());
    let mut runs = Vec::new();
    for name in TARGETS.into_iter().filter(is_chosen) {
        let log = artifacts.join(format!("{name}.log"));
        let mut target = Command::new(fuzz.join("target").join(TRIPLE).join("debug").join(name));
        target
            .arg(format!("-max_total_time={}", args.seconds))
            .args(["-rss_limit_mb=1024", "-timeout=60", "-max_len=4096"])
            .args(["-print_final_stats=1", "-len_control=0"])
            .arg(format!("-artifact_prefix={}/{name}-", artifacts.display()))
            .arg(fuzz.join("corpus").join(name))
            .stderr(File::create(&log)?);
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
            "{name:<10}{runs:>10} runs{edges:>7} edges{memory:>5} MB  {verdict}"
        ));
        failures += usize::from(!status.success());
    }
    ensure!(failures == 0, "{failures} of the targets failed");
    Ok(())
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
    // The readers have no unsafe code, and without a sanitizer stable Rust will do.
    cargo("fuzz build --dev --sanitizer=none --no-cfg-fuzzing")
        .args(["--target", TRIPLE, "--target-dir"])
        .arg(fuzz.join("target"))
        .env("PATH", host::path_with(tool.join("bin"))?)
        .run()
}

fn seed(corpus: &Path) -> Result<()> {
    for name in TARGETS {
        fs::create_dir_all(corpus.join(name))?;
    }
    let mut build = cargo("build --locked --workspace --bin=test-jit");
    let jit = Built::by(&mut build)?.program("test-jit")?;
    for (number, (target, file)) in SEEDS.iter().enumerate() {
        let name = format!("seed-{number}");
        // A perf map cannot say that code has moved.
        let moved = if *target == "jitdump" {
            "move 1 at=0x100;"
        } else {
            ""
        };
        let script = format!(
            r"open {file} path={target}/{name}; load 0 size=32; load 1 size=48 name=JS:*f\s/a.js:1:2
            {moved} flood 3 addresses=2"
        );
        Command::new(&jit)
            .args(["run", &script])
            .current_dir(corpus)
            .run()?;
        let bytes = fs::read(corpus.join(target).join(&name))?;
        let memory = [stream(number.is_multiple_of(2)), bytes].concat();
        fs::write(corpus.join("pending").join(name), memory)?;
    }
    let recording = host::root().join("symbolizer/tests/fixtures/v1.jitsym");
    fs::copy(recording, corpus.join("recording/seed"))?;
    Ok(())
}

/// A `FILE` of glibc or of musl, for descriptor 3, with 200 bytes in its buffer.
fn stream(is_glibc: bool) -> Vec<u8> {
    let (start, pointer, end) = (0x2000, 0x2000 + 200, 0x3000);
    let words: [u64; 16] = match is_glibc {
        true => [
            0xfbad_0000,
            0,
            0,
            0,
            start,
            pointer,
            end,
            start,
            end,
            0,
            0,
            0,
            0,
            0,
            3,
            0,
        ],
        false => [
            0,
            0,
            0,
            0,
            end,
            pointer,
            0,
            start,
            0,
            0,
            0,
            start,
            end - start,
            0,
            0,
            3,
        ],
    };
    words.into_iter().flat_map(u64::to_ne_bytes).collect()
}
