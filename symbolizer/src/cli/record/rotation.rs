//! When a run starts a new file, and how many it keeps. The units are perf's.

use std::time::Duration;

use anyhow::bail;

use crate::agent::sink::{Policy, SHORTEST};

const SMALLEST: u64 = 1 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Switch {
    Every(Duration),
    AtSize(u64),
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Rotation")]
pub(in crate::cli) struct RotationArgs {
    /// Start a new file after a time (30s, 10m, 1h, 1d) or a size (512K, 50M, 1G); give it twice for both
    #[arg(long, value_name = "TIME|SIZE", value_parser = parse_switch)]
    switch_output: Vec<Switch>,
    /// Keep only the newest N files of this run
    #[arg(long, value_name = "N", requires = "switch_output", value_parser = clap::value_parser!(u32).range(2..))]
    switch_max_files: Option<u32>,
    /// Delete this run's oldest files to keep their total under a size
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_total_size: Option<u64>,
}

impl RotationArgs {
    /// `None` where the run goes into one file.
    pub(in crate::cli) fn policy(&self) -> anyhow::Result<Option<Policy>> {
        let (mut period, mut size) = (None, None);
        for switch in &self.switch_output {
            match *switch {
                Switch::Every(time) => period = Some(time),
                Switch::AtSize(bytes) => size = Some(bytes),
            }
        }
        let total = self.max_total_size;
        if size
            .zip(total)
            .is_some_and(|(size, total)| size > total / 2)
        {
            bail!("--max-total-size must hold two files: raise it, or lower --switch-output");
        }
        let size = size.or(total.map(|total| total / 4));
        Ok((period.is_some() || size.is_some()).then(|| Policy {
            period: period.unwrap_or(Duration::MAX),
            file_bytes: size.unwrap_or(u64::MAX),
            files: self.switch_max_files.map_or(usize::MAX, |n| n as usize),
            total_bytes: total.unwrap_or(u64::MAX),
        }))
    }
}

fn scaled(text: &str, units: [(char, u32); 4]) -> Option<f64> {
    units.into_iter().find_map(|(unit, scale)| {
        let number: f64 = text.strip_suffix(unit)?.parse().ok()?;
        Some(number * f64::from(scale)).filter(|number| number.is_finite())
    })
}

pub(in crate::cli) fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = scaled(
        text,
        [('B', 1), ('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)],
    );
    let bytes = bytes.map(|bytes| bytes as u64);
    bytes
        .filter(|&bytes| bytes >= SMALLEST)
        .ok_or("give a size of 1K or more, ending in B, K, M or G")
}

fn parse_switch(text: &str) -> Result<Switch, &'static str> {
    let seconds = scaled(text, [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)]);
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = time.filter(|&time| time >= SHORTEST).map(Switch::Every);
    time.or_else(|| parse_size(text).ok().map(Switch::AtSize))
        .ok_or("give a time of 1s or more, ending in s, m, h or d, or a size of 1K or more, ending in B, K, M or G")
}

#[cfg(test)]
#[test]
fn a_switch_needs_a_unit() {
    assert_eq!(
        parse_switch("2m"),
        Ok(Switch::Every(Duration::from_mins(2)))
    );
    assert_eq!(parse_switch("1.5M"), Ok(Switch::AtSize(3 << 19)));
    for text in ["10", "0.5s", "-1G", "1B", "infK", "1e30d", "M", ""] {
        assert!(parse_switch(text).is_err(), "{text}");
    }
}
