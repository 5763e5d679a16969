//! Measures jitsym beside perf, and prints a Markdown table. `cargo xtask bench` builds and runs
//! it, as root. docs/performance.md gives each row's method.

mod agent;
mod attach;
mod compiling;
mod containers;
mod host;
mod inside;
mod overhead;
mod readers;
mod reports;
mod run;
mod switches;
mod table;
mod work;

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Print one row of the table, or a few that come from the same runs
    Row(Bench),
    /// Be the program that is profiled
    #[command(subcommand)]
    Work(work::Work),
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Row {
    Node,
    Cpu,
    Idle,
    Processes,
    Host,
    Slowdown,
    Readers,
    Syscall,
    Start,
    Symbols,
    Attach,
    Containers,
    Replay,
    Keys,
    Switches,
    Million,
    Day,
}

#[derive(clap::Args)]
struct Bench {
    row: Row,
    /// The jitsym-internals program
    #[arg(long)]
    internals: PathBuf,
    /// One round, and not at ten times the size
    #[arg(long)]
    quick: bool,
    /// Leave perf out
    #[arg(long)]
    no_perf: bool,
}

impl Bench {
    fn rounds(&self, usual: usize) -> usize {
        if self.quick { 1 } else { usual }
    }

    /// The size, and ten times the size.
    fn sizes(&self, size: u64) -> impl Iterator<Item = u64> + use<> {
        [size, 10 * size].into_iter().take(self.rounds(2))
    }
}

fn main() -> Result<()> {
    let bench = match Command::parse() {
        Command::Work(work) => return work.run(),
        Command::Row(bench) => bench,
    };
    let row = match bench.row {
        Row::Node => compiling::rows,
        Row::Cpu => agent::busy,
        Row::Idle => agent::idle,
        Row::Processes => agent::processes,
        Row::Host => host::rows,
        Row::Slowdown => overhead::slowdown,
        Row::Readers => readers::rows,
        Row::Syscall => overhead::syscall,
        Row::Start => overhead::start,
        Row::Symbols => inside::symbols,
        Row::Attach => attach::rows,
        Row::Containers => containers::rows,
        Row::Replay => inside::replay,
        Row::Keys => inside::keys,
        Row::Switches => switches::rows,
        Row::Million => reports::million,
        Row::Day => reports::day,
    };
    row(&bench).context("the benchmark failed")
}
