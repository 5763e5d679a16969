//! What it costs to name a runtime that has no flags, beside that runtime's own profiler.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result};
use jitsym_tests::tools::{self, Tool};
use jitsym_tests::{Lab, Process};

use crate::Bench;
use crate::run::{command, jitsym, tree_cpu_seconds};
use crate::table::{Figures, row};

/// In seconds. jitsym's ticks slow down once nothing has changed for three.
const WARM_UP: u32 = 4;
const SPIN: u32 = 8;

/// A program that spins on request, and says by how much it was interrupted.
struct Target {
    process: Process,
    turns: u32,
}

impl Target {
    fn spin(&mut self, seconds: u32) -> Result<f64> {
        let label = format!("LOST {} ", self.turns);
        self.turns += 1;
        self.process.send(&seconds.to_string());
        Ok(self
            .process
            .await_stdout(&label)
            .replace(&label, "")
            .parse()?)
    }

    /// The slowdown and the profiler's CPU, both as percentages.
    fn measure(&mut self, lab: &Lab, profiler: &mut Command) -> Result<[f64; 2]> {
        let alone = self.spin(SPIN)?;
        let mut profiler = lab.spawn(profiler);
        self.spin(WARM_UP)?;
        let pids = [self.process.pid(), profiler.pid()];
        let before = pids.map(tree_cpu_seconds);
        let slowdown = self.spin(SPIN)? - alone;
        let ([target, own], [target_before, own_before]) = (pids.map(tree_cpu_seconds), before);
        profiler.signal(libc::SIGINT);
        profiler.finish();
        Ok([
            slowdown,
            100.0 * (own? - own_before?) / (target? - target_before?),
        ])
    }
}

fn python_rows(bench: &Bench, name: &str, python: &Path, py_spy: &Path) -> Result<()> {
    let (lab, mut figures) = (Lab::new(), Figures::default());
    lab.write(
        "work.py",
        include_str!("../../../workloads/python/interrupted.py"),
    );
    let process = lab.spawn(&mut command(&lab, python, "work.py"));
    let (pid, mut target) = (process.pid(), Target { process, turns: 0 });
    let spy = format!("record --rate 99 --output spy.svg --pid {pid}");
    for _ in 0..bench.rounds(3) {
        for (name, mut profiler) in [
            ("jitsym", jitsym(&lab, &format!("record --pid {pid}"))),
            ("py-spy", command(&lab, py_spy, &spy)),
        ] {
            let [slowdown, cpu] = target.measure(&lab, &mut profiler)?;
            figures.add(&format!("{name} slowdown"), slowdown);
            figures.add(&format!("{name} CPU"), cpu);
        }
    }
    for (measure, key, target) in [
        ("Slowdown", "slowdown", "under 1%"),
        ("Agent CPU", "CPU", "under 0.5%"),
    ] {
        let [ours, peer] = ["jitsym", "py-spy"].map(|it| figures.show(&format!("{it} {key}"), "%"));
        let measure = format!("{measure} at 99 Hz, {name} with no flags, 50 functions deep");
        row(&measure, &ours, &format!("py-spy {peer}"), target);
    }
    Ok(())
}

pub(crate) fn rows(bench: &Bench) -> Result<()> {
    let find = |tool: Tool| {
        let program = tools::cache().and_then(|cache| tool.find_in(&cache));
        program.with_context(|| format!("{} is not fetched", tool.name()))
    };
    let py_spy = find(Tool::PySpy)?;
    for (name, tool) in [
        ("CPython 3.11", Tool::Python311),
        ("CPython 3.13", Tool::Python313),
    ] {
        python_rows(bench, name, &find(tool)?, &py_spy)?;
    }
    Ok(())
}
