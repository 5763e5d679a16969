//! A Node run that compiles many functions: the wait for its report, its files and their export.

use std::fs;

use anyhow::{Context as _, Result, ensure};
use jitsym_tests::Lab;
use serde_json::Value;

use crate::Bench;
use crate::run::{Cost, command, jitsym, perf, run};
use crate::table::{Figures, row};

const FUNCTIONS: u64 = 10_000;
const SCRIPT: &str = include_str!("../../../workloads/node/compile.js");

/// The size of the files whose names end in one of `endings`.
fn megabytes(lab: &Lab, endings: &[&str]) -> Result<f64> {
    let mut bytes = 0;
    for entry in fs::read_dir(lab.path("."))? {
        let entry = entry?;
        let name = entry.file_name();
        if endings
            .iter()
            .any(|it| name.to_string_lossy().ends_with(it))
        {
            bytes += entry.metadata()?.len();
        }
    }
    Ok(bytes as f64 / 1e6)
}

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("compile.js", SCRIPT);
    lab
}

struct Trial {
    /// Node's arguments.
    node: String,
    figures: Figures,
}

impl Trial {
    fn note(&mut self, name: &str, cost: &Cost) {
        self.figures.add(name, cost.seconds);
        self.figures.add(&format!("{name} MB"), cost.resident_mb);
    }

    fn alone(&mut self) -> Result<()> {
        let lab = lab();
        let cost = run(&lab, &mut command(&lab, "node", &self.node))?;
        self.note("alone", &cost);
        Ok(())
    }

    fn with_jitsym(&mut self) -> Result<()> {
        let (lab, record) = (lab(), format!("record -F 999 -- node {}", self.node));
        let record = run(&lab, &mut jitsym(&lab, &record))?;
        let report = run(&lab, &mut jitsym(&lab, "report"))?;
        ensure!(report.stdout.contains("compile.js"), "{}", report.stdout);
        let figures = &mut self.figures;
        let added = record.seconds + report.seconds - figures.median("alone");
        figures.add("added", added);
        figures.add("heap", record.heap_mb);
        figures.add("size", megabytes(&lab, &[".jitsym"])?);

        let json = run(&lab, &mut jitsym(&lab, "report --json"))?.stdout;
        let json: Value = serde_json::from_str(&json)?;
        let files = json["processes"][0]["jit_files"][0]["loads"].as_f64();
        figures.add("loads", files.context("the report lists no dump")?);
        Ok(())
    }

    /// The exports start from perf's own recording, as `perf inject` does.
    fn with_perf(&mut self, injects: bool) -> Result<()> {
        let record = "record -e cpu-clock -k mono -g -F 999 -o perf.data";
        let (lab, record) = (lab(), format!("{record} -- node {}", self.node));
        let record = run(&lab, &mut perf(&lab, &record))?;
        let size = megabytes(&lab, &["perf.data", ".dump"])?;
        self.figures.add("perf size", size);
        for (name, flag) in [("sampled", ""), ("all", "--all-code")] {
            let export = format!("export perf.data --format perf -o {name} {flag}");
            self.note(name, &run(&lab, &mut jitsym(&lab, &export))?);
        }
        if injects {
            let inject = "inject --jit -i perf.data -o jit.data";
            let inject = run(&lab, &mut perf(&lab, inject))?;
            let report = run(&lab, &mut perf(&lab, "report --stdio -i jit.data"))?;
            ensure!(report.stdout.contains("compile.js"), "perf named nothing");
            let seconds = record.seconds + inject.seconds + report.seconds;
            let added = seconds - self.figures.median("alone");
            self.figures.add("perf added", added);
            self.note("inject", &inject);
        }
        Ok(())
    }

    fn print(&self) {
        let (figures, loads) = (&self.figures, self.figures.median("loads"));
        let alone = figures.show("alone", " s");
        row(
            &format!("Time added to a Node run of {loads:.0} functions, up to the printed report"),
            &figures.versus("added", "perf added", " s"),
            &format!(
                "perf record, inject and report: {}; Node alone takes {alone}",
                figures.show("perf added", " s")
            ),
        );
        row("Heap in that run", &figures.show("heap", " MB"), "");
        row(
            "Size of its recording",
            &figures.versus("size", "perf size", " MB"),
            &format!("perf.data and dump: {}", figures.show("perf size", " MB")),
        );
        let inject = [("inject", " s"), ("inject MB", " MB")];
        let inject = inject.map(|(name, unit)| figures.show(name, unit));
        for name in ["sampled", "all"] {
            let time = figures.versus(name, "inject", " s");
            let memory = figures.versus(&format!("{name} MB"), "inject MB", " MB");
            row(
                &format!("Its export for perf, {name} functions"),
                &format!("{time}; {memory}"),
                &format!("`perf inject`: {}", inject.join("; ")),
            );
        }
    }
}

pub(crate) fn rows(bench: &Bench) -> Result<()> {
    for count in bench.sizes(FUNCTIONS) {
        let is_small = count == FUNCTIONS;
        let mut trial = Trial {
            node: format!("--always-sparkplug --perf-prof compile.js {count}"),
            figures: Figures::default(),
        };
        let (rounds, perf_rounds) = if is_small { (5, 2) } else { (2, 1) };
        (0..bench.rounds(rounds)).try_for_each(|_| trial.alone())?;
        (0..bench.rounds(rounds)).try_for_each(|_| trial.with_jitsym())?;
        let injects = is_small && !bench.no_perf;
        (0..bench.rounds(perf_rounds)).try_for_each(|_| trial.with_perf(injects))?;
        trial.print();
    }
    Ok(())
}
