//! What `--off-cpu` costs a target whose threads do little but switch.

use std::io::{Read as _, Write as _};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use jitsym_tests::Lab;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use serde_json::Value;

use crate::Bench;
use crate::overhead::launch;
use crate::run::{command, jitsym, perf, run};
use crate::table::{Figures, rounded, row};

const TURN: Duration = Duration::from_micros(10);
const LENGTH: Duration = Duration::from_secs(3);
const BATCH: u32 = 1000;

/// Two threads on one CPU take turns through pipes, and each is `busy` before it hands over. Returns the
/// nanoseconds of a turn.
pub(crate) fn take_turns(busy: Duration) -> Result<f64> {
    let mut cpu = CpuSet::new();
    cpu.set(sched_getcpu());
    sched_setaffinity(None, &cpu)?;
    let ((mut pings, mut ping), (mut pongs, mut pong)) = (std::io::pipe()?, std::io::pipe()?);
    let work = move || {
        let start = Instant::now();
        while start.elapsed() < busy {}
    };
    thread::spawn(move || {
        while pings.read_exact(&mut [0]).is_ok() {
            work();
            let _ = pong.write(&[0]);
        }
    });
    let mut turns_in = |length| {
        let (start, mut turns) = (Instant::now(), 0);
        while start.elapsed() < length {
            for _ in 0..BATCH {
                work();
                ping.write_all(&[0])?;
                pongs.read_exact(&mut [0])?;
            }
            turns += 2 * BATCH;
        }
        Ok(start.elapsed().as_nanos() as f64 / f64::from(turns))
    };
    turns_in(LENGTH / 6).and_then(|_| turns_in(LENGTH))
}

pub(crate) fn rows(bench: &Bench) -> Result<()> {
    let (lab, mut figures) = (Lab::new(), Figures::default());
    let alone = |work: &str| launch(&lab, &mut command(&lab, "env", ""), work);
    let busy = (TURN.as_nanos() as u64).saturating_sub(alone("turns 0")? as u64);
    let work = format!("turns {busy}");
    for _ in 0..bench.rounds(7) {
        let alone = alone(&work)?;
        figures.add("rate", 1e9 / alone);
        let mut profilers = vec![
            ("cpu", jitsym(&lab, "record")),
            ("waits", jitsym(&lab, "record --off-cpu")),
        ];
        let peer = perf(&lab, "record -e context-switches -c 1 -g");
        profilers.extend((!bench.no_perf).then_some(("perf", peer)));
        for (name, mut profiler) in profilers {
            let turn = launch(&lab, &mut profiler, &work)?;
            figures.add(name, 100.0 * (turn / alone - 1.0));
        }
        let report = run(&lab, &mut jitsym(&lab, "report --json --event off-cpu"))?;
        let report: Value = serde_json::from_str(&report.stdout)?;
        let number = |pointer| report.pointer(pointer)?.as_f64();
        let number = |pointer| number(pointer).context(pointer);
        // One of the two threads waits at any moment.
        let counted = number("/event/seconds")? / number("/run/duration")?;
        figures.add("counted", 100.0 * counted);
        figures.add("lost", number("/lost/samples")?);
    }
    let [cpu, waits, perf] = ["cpu", "waits", "perf"].map(|name| figures.show(name, "%"));
    let rate = rounded(figures.median("rate"));
    row(
        &format!("Slowdown of a target that switches {rate} times a second"),
        &format!("`--off-cpu` {waits}; without it {cpu}"),
        &format!("`perf record -e context-switches -c 1 -g` {perf}"),
    );
    let [counted, lost] = [("counted", "%"), ("lost", "")].map(|(n, u)| figures.show(n, u));
    let outcome = format!("{counted}; samples lost: {lost}");
    row("Its waits that are counted", &outcome, "");
    Ok(())
}
