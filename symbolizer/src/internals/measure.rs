//! The measurements that need the inside of jitsym. Each prints lines of `KEY VALUE`.

use clap::Parser;

use super::{replay, symbols};
use crate::model::JitFormat;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Map,
    Dump,
}

#[derive(Parser)]
enum Measurement {
    /// Read a file of this many functions into the index, and look them up
    Symbols { format: Format, count: u64 },
    /// Replay a large host that takes this many samples a second
    Replay { rate: u64, seconds: u32 },
}

/// Takes the measurement that the command line names.
pub fn measure() -> anyhow::Result<()> {
    let figures = match Measurement::parse() {
        Measurement::Symbols { format, count } => match format {
            Format::Map => symbols::measure(JitFormat::PerfMap, count)?,
            Format::Dump => symbols::measure(JitFormat::Jitdump, count)?,
        },
        Measurement::Replay { rate, seconds } => replay::measure(rate, seconds)?,
    };
    for (key, value) in figures {
        println!("{key} {value}");
    }
    Ok(())
}
