//! What profiling costs its target and everyone else.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use jitsym_tests::{Jit, Lab};

use crate::run::{command, jitsym, perf, run};
use crate::table::{Figures, row};
use crate::{Bench, work};

pub(crate) const PERF_RECORD: &str = "record -e cpu-clock -F 99 -o perf.data";

/// Has `profiler` launch a piece of work, and returns the number that it printed.
pub(crate) fn launch(lab: &Lab, profiler: &mut Command, work: &str) -> Result<f64> {
    let command = profiler.arg("--").arg(std::env::current_exe()?);
    Ok(run(lab, command.arg("work").args(work.split(' ')))?
        .stdout
        .trim()
        .parse()?)
}

pub(crate) fn slowdown(bench: &Bench) -> Result<()> {
    let shallow = "Slowdown of a CPU-bound target at 99 Hz";
    slowdown_of(bench, "spin", shallow, "dwarf")?;
    let deep = "The same with 120 KiB of stack, of which perf can copy 64";
    slowdown_of(bench, "spin-deep", deep, "dwarf,65528")
}

fn slowdown_of(bench: &Bench, work: &str, measure: &str, dwarf: &str) -> Result<()> {
    let (lab, mut figures) = (Lab::new(), Figures::default());
    for _ in 0..bench.rounds(3) {
        let alone = launch(&lab, &mut command(&lab, "env", ""), work)?;
        figures.add("alone", alone);
        let profilers = [
            ("jitsym", jitsym(&lab, "record")),
            ("fp", perf(&lab, &format!("{PERF_RECORD} -g"))),
            (
                "dwarf",
                perf(&lab, &format!("{PERF_RECORD} --call-graph {dwarf}")),
            ),
        ];
        for (name, mut profiler) in profilers {
            if name == "jitsym" || !bench.no_perf {
                figures.add(name, launch(&lab, &mut profiler, work)? - alone);
            }
        }
    }
    let [ours, fp, dwarf] = ["jitsym", "fp", "dwarf"].map(|name| figures.show(name, "%"));
    let peers = format!("`perf record -g` {fp}; `--call-graph dwarf` {dwarf}");
    row(measure, &ours, &peers);
    Ok(())
}

pub(crate) fn syscall(bench: &Bench) -> Result<()> {
    const CALLS: [&str; 3] = ["`getppid`", "`write`", "`write` to a file in /tmp itself"];
    let (lab, mut figures) = (Lab::new(), Figures::default());
    let idle = Jit::start(&lab, "open map");
    let doctor = lab.jitsym(&["doctor"]).stdout;
    let mut sets = vec!["fentry", "tracepoint", "fsnotify"];
    sets.retain(|hooks| doctor.contains(&format!("ok       {hooks} hooks")));
    for _ in 0..bench.rounds(7) {
        for hooks in &sets {
            let alone = work::syscalls(&lab)?;
            let record = format!("record --hooks {hooks} --pid {}", idle.pid);
            let mut profiler = lab.spawn(&mut jitsym(&lab, &record));
            profiler.await_stderr("jitsym: recording ");
            let watched = work::syscalls(&lab)?;
            for ((name, watched), alone) in CALLS.into_iter().zip(watched).zip(alone) {
                figures.add(&format!("{hooks} {name}"), watched - alone);
                figures.add(name, alone);
            }
            profiler.signal(libc::SIGINT);
            profiler.finish();
            // The kernel takes a moment to remove the tracepoint.
            sleep(Duration::from_millis(300));
        }
    }
    for name in CALLS {
        let show = |hooks| {
            format!(
                "{hooks} {}",
                figures.show(&format!("{hooks} {name}"), " ns")
            )
        };
        row(
            &format!("Added to a bystander's {name}, by hook set"),
            &Vec::from_iter(sets.iter().map(show)).join("; "),
            &format!("the call alone: {}", figures.show(name, " ns")),
        );
    }
    Ok(())
}

/// Both profilers sample a command from its first instruction.
pub(crate) fn start(bench: &Bench) -> Result<()> {
    let (lab, mut figures) = (Lab::new(), Figures::default());
    for _ in 0..bench.rounds(5) {
        let peer = (!bench.no_perf).then(|| ("perf", perf(&lab, &format!("{PERF_RECORD} -g"))));
        for (name, mut profiler) in [("jitsym", jitsym(&lab, "record"))].into_iter().chain(peer) {
            let start = work::now()?;
            figures.add(name, 1e3 * (launch(&lab, &mut profiler, "now")? - start));
        }
    }
    let [ours, peer] = ["jitsym", "perf"].map(|name| figures.show(name, " ms"));
    let peer = format!("`perf record` {peer}");
    row("From start until a command is being sampled", &ours, &peer);
    Ok(())
}
