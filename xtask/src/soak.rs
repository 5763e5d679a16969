//! `cargo xtask soak`: a long run of `top`, `record` and `agent` over churning JITs.

use std::process::Command;

use anyhow::Result;

use crate::cargo::{self, Built, cargo};
use crate::host;
use crate::process::Run as _;

/// Twenty minutes make 5 million lines and 5,000 processes.
const ROUNDS_PER_MINUTE: u32 = 25;

/// Run top, record and agent over churning JITs, and judge their names, memory and descriptors
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long to run
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    minutes: u32,
    /// Test the dev build of jitsym, which is quicker to build and slower to run
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let built = Built::by(&mut cargo(
        "build --locked --workspace --bin=test-jit --bin=soak --bin=fetch-tools",
    ))?;
    Command::new(built.program("fetch-tools")?).run()?;
    let jitsym = match args.debug {
        true => cargo::dev_jitsym()?,
        false => cargo::optimised_jitsym()?,
    };
    let variables = [
        ("JITSYM_BIN", jitsym.into()),
        ("JITSYM_TEST_JIT", built.program("test-jit")?.into()),
        ("XDG_CACHE_HOME", host::cache_home()?.into()),
    ];
    host::as_root(built.program("soak")?, &variables)?
        .arg(format!("--rounds={}", args.minutes * ROUNDS_PER_MINUTE))
        .arg(format!("--seconds={}", args.minutes * 60))
        .run()
}
