//! The measurements that need the inside of jitsym. Each prints lines of `KEY VALUE`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

use super::{day, replay, symbols};
use crate::profile::JitFormat;
use crate::views::top::bench::KeyTime;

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
    /// Press each key of the live view, with this many functions in it
    Keys { functions: u64 },
    /// Write a day of rotated files, with the stacks of a recording
    Day { source: PathBuf, template: PathBuf },
}

/// The slowest key of each kind, in milliseconds.
fn keys(functions: u64) -> super::Figures {
    let times = crate::views::top::bench::press_keys(functions);
    for time in &times {
        eprintln!(
            "{}: {:?}, settled in {:?}",
            time.action, time.answered, time.settled
        );
    }
    let slowest = |of: fn(&KeyTime) -> Duration| {
        times.iter().map(of).max().unwrap_or_default().as_secs_f64() * 1e3
    };
    vec![
        ("answered", slowest(|time| time.answered)),
        ("settled", slowest(|time| time.settled)),
    ]
}

/// Takes the measurement that the command line names.
pub fn measure() -> anyhow::Result<()> {
    let figures = match Measurement::parse() {
        Measurement::Symbols { format, count } => match format {
            Format::Map => symbols::measure(JitFormat::PerfMap, count)?,
            Format::Dump => symbols::measure(JitFormat::Jitdump, count)?,
        },
        Measurement::Replay { rate, seconds } => replay::measure(rate, seconds)?,
        Measurement::Keys { functions } => keys(functions),
        Measurement::Day { source, template } => day::write(&source, &template)?,
    };
    for (key, value) in figures {
        println!("{key} {value}");
    }
    Ok(())
}
