//! What it costs to read large recordings of a real program.

use anyhow::{Context as _, Result, ensure};
use jitsym_tests::Lab;
use jitsym_tests::tools::Tool;
use serde_json::Value;

use crate::Bench;
use crate::readers::find;
use crate::run::{command, jitsym, perf, run};
use crate::table::{Figures, row};

/// At this rate, two CPUs give about a million samples in so many seconds.
const RECORD: &str = "record -F 4900";
const WORK: &str = "-- bash work.sh 165";

/// Has the TypeScript compiler check its own declarations, again and again, for `$1` seconds.
fn write_compilers(lab: &Lab) -> Result<()> {
    let (node, tsc) = (find(Tool::Node20)?, find(Tool::TypeScript)?);
    let input = tsc.with_file_name("typescript.d.ts");
    let [node, tsc, input] = [&node, &tsc, &input].map(|it| it.display());
    let flags = "--noEmit --strict --lib es2022 --typeRoots .";
    let script = format!("while ((SECONDS < $1)); do {node} {tsc} {flags} {input}; done");
    lab.write("work.sh", script);
    Ok(())
}

/// Has an Express server answer requests for `$1` seconds.
fn write_service(lab: &Lab) -> Result<()> {
    lab.write(
        "server.js",
        include_str!("../../../workloads/programs/server.js"),
    );
    lab.write(
        "load.js",
        include_str!("../../../workloads/programs/load.js"),
    );
    let (node, modules) = (find(Tool::Node)?, find(Tool::Express)?);
    let (node, modules) = (node.display(), modules.display());
    let script = format!(
        "coproc NODE_PATH={modules} exec {node} server.js
        read -r _ port <&${{COPROC[0]}}
        timeout $1 {node} load.js $port 1e8
        kill $COPROC_PID"
    );
    lab.write("work.sh", script);
    Ok(())
}

fn count(lab: &Lab, input: &str) -> Result<u64> {
    let report = run(lab, &mut jitsym(lab, &format!("report --json {input}")))?;
    let report: Value = serde_json::from_str(&report.stdout)?;
    report["samples"]["total"].as_u64().context("no total")
}

pub(crate) fn million(bench: &Bench) -> Result<()> {
    report_on(bench, "an Express server and its client", write_service)?;
    report_on(bench, "tsc, started anew each second", write_compilers)
}

fn report_on(bench: &Bench, name: &str, write: fn(&Lab) -> Result<()>) -> Result<()> {
    let (lab, mut figures) = (Lab::new(), Figures::default());
    write(&lab)?;
    run(&lab, &mut jitsym(&lab, &format!("{RECORD} {WORK}")))?;
    let mut readers = vec![("jitsym", jitsym(&lab, "report"))];
    if !bench.no_perf {
        run(
            &lab,
            &mut perf(&lab, &format!("{RECORD} -e cpu-clock -g {WORK}")),
        )?;
        readers.push(("perf", perf(&lab, "report --stdio -g none")));
    }
    for (name, mut reader) in readers {
        for _ in 0..bench.rounds(3) {
            let cost = run(&lab, &mut reader)?;
            figures.add(name, cost.seconds);
            figures.add(&format!("{name} MB"), cost.resident_mb);
        }
    }
    let both = |name: &str| {
        let memory = figures.show(&format!("{name} MB"), " MB");
        format!("{}; {memory}", figures.show(name, " s"))
    };
    row(
        &format!("Report on {} samples of {name}", count(&lab, "")?),
        &both("jitsym"),
        &format!("`perf report` {}", both("perf")),
    );
    Ok(())
}

pub(crate) fn day(bench: &Bench) -> Result<()> {
    let (lab, mut figures) = (Lab::new(), Figures::default());
    write_service(&lab)?;
    run(&lab, &mut jitsym(&lab, "record -F 999 -- bash work.sh 30"))?;
    std::fs::create_dir(lab.path("day"))?;
    let mut write = command(&lab, &bench.internals, "day profile.jitsym day/app.jitsym");
    figures.add_lines(&run(&lab, &mut write)?.stdout);
    let middle = lab.shell("date -u -d '12 hours' +%FT%TZ; date -u -d '725 minutes' +%FT%TZ");
    let (from, to) = middle.trim().split_once('\n').context("two dates")?;
    let part = format!("day --from {from} --to {to}");
    ensure!(count(&lab, &part)?.abs_diff(300 * 99) <= 1, "a wrong sum");
    for _ in 0..bench.rounds(3) {
        let cost = run(&lab, &mut jitsym(&lab, &format!("report {part}")))?;
        figures.add("part", cost.seconds);
    }
    figures.add("all", run(&lab, &mut jitsym(&lab, "report day"))?.seconds);
    let [size, part, all] = [("megabytes", " MB"), ("part", " s"), ("all", " s")]
        .map(|(name, unit)| figures.show(name, unit));
    let measure = format!("Report on five minutes of a day's rotated files, {size} in all");
    row(&measure, &part, &format!("the whole day: {all}"));
    Ok(())
}
