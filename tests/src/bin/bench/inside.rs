//! The rows that `jitsym-internals` measures, each time in a new process.

use anyhow::{Result, ensure};
use jitsym_tests::Lab;

use crate::Bench;
use crate::run::{command, run};
use crate::table::{Figures, rounded, row};

/// 256 CPUs at 99 Hz.
const HOST_RATE: u64 = 256 * 99;
const REPLAY_SECONDS: u32 = 8;
/// The kernel's ring holds half a second, and the end of a run takes about as long again.
const MAX_BEHIND_SECONDS: f64 = 1.0;

fn measure(bench: &Bench, rounds: usize, arguments: &str) -> Result<Figures> {
    let (lab, mut figures) = (Lab::new(), Figures::default());
    for _ in 0..bench.rounds(rounds) {
        figures.add_lines(&run(&lab, &mut command(&lab, &bench.internals, arguments))?.stdout);
    }
    Ok(figures)
}

pub(crate) fn symbols(bench: &Bench) -> Result<()> {
    for (format, name) in [("map", "perf map"), ("dump", "jitdump")] {
        for (count, rounds) in bench.sizes(1_000_000).zip([3, 1]) {
            let figures = measure(bench, rounds, &format!("symbols {format} {count}"))?;
            let millions = count / 1_000_000;
            row(
                &format!("Ingest of a {name} of {millions} million functions, on one core"),
                &figures.show("ingest", " million/s"),
                &format!("reading the file: {}", figures.show("read", " million/s")),
            );
            let bytes = figures.show("bytes", " bytes");
            row("Memory for each, besides its name", &bytes, "");
            let [random, hot] = ["random", "hot"].map(|name| figures.show(name, " ns"));
            let times = format!("{random} at random; {hot} for 1,000 hot ones");
            let miss = format!("one random read of memory: {}", figures.show("miss", " ns"));
            row("Look-up among them", &times, &miss);
        }
    }
    Ok(())
}

pub(crate) fn keys(bench: &Bench) -> Result<()> {
    let figures = measure(bench, 3, "keys 100000")?;
    let [answered, settled] = ["answered", "settled"].map(|name| figures.show(name, " ms"));
    let times = format!("{answered} to redraw; {settled} until new sums show");
    row(
        "The slowest key of `top`, with 100,000 functions",
        &times,
        "",
    );
    Ok(())
}

pub(crate) fn replay(bench: &Bench) -> Result<()> {
    let at = |rate| measure(bench, 1, &format!("replay {rate} {REPLAY_SECONDS}"));
    let keeps_up = |figures: &Figures| {
        figures.median("lost") == 0.0 && figures.median("behind") < MAX_BEHIND_SECONDS
    };
    let host = at(HOST_RATE)?;
    let is_real = host.median("named") > 0.99 && host.median("depth") > 15.0;
    ensure!(is_real, "the replayed stacks were not walked and named");
    let [cores, behind] = [("cores", " cores"), ("behind", " s")].map(|(n, u)| host.show(n, u));
    let lost = rounded(100.0 * host.median("lost"));
    row(
        &format!("Replay of 256 CPUs and 2,000 JITs, {HOST_RATE} samples/s"),
        &format!("{lost}% lost; {cores}; done {behind} after the last"),
        "",
    );
    row(
        "The rate while every stack is new to it",
        &host.show("cold", " samples/s"),
        "",
    );
    // Doubles the rate until it fails, and then halves the gap.
    let (mut good, mut bad) = match keeps_up(&host) {
        true => (HOST_RATE, None),
        false => (0, Some(HOST_RATE)),
    };
    let mut refinements = bench.rounds(3);
    while refinements > 0 {
        refinements -= usize::from(bad.is_some());
        let rate = bad.map_or(2 * good, |bad| good.midpoint(bad));
        match keeps_up(&at(rate)?) {
            true => good = rate,
            false => bad = Some(rate),
        }
    }
    let limit = format!("between {good} and {} samples/s", bad.unwrap_or(good));
    row(
        "The rate at which it starts to lose samples or fall behind",
        &limit,
        "",
    );
    Ok(())
}
