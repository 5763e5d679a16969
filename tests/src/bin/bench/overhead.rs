//! What profiling costs the profiler, its target and everyone else.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use jitsym_tests::{Jit, Lab, NODE_HOT};

use crate::run::{command, heap_mb, jitsym, perf, run, tree_cpu_seconds};
use crate::table::{Figures, row};
use crate::{Bench, work};

const PERF_RECORD: &str = "record -e cpu-clock -F 99 -o perf.data";

/// Longer than any period of the agent's, so that a median hides no recurring cost.
const CPU_WINDOW: Duration = Duration::from_secs(32);

/// All the profilers watch one Node at once.
pub(crate) fn agent_cpu(bench: &Bench) -> Result<()> {
    let (lab, mut figures) = (Lab::new(), Figures::default());
    lab.write("hot.js", NODE_HOT);
    let node = lab.spawn(&mut command(&lab, "node", "--perf-basic-prof hot.js 600"));
    node.await_stdout("START");
    let pid = node.pid();
    let perf_top = format!("top -g --stdio -e cpu-clock -F 99 -d 1 -p {pid}");
    let mut profilers = vec![
        ("record", jitsym(&lab, &format!("record --pid {pid}"))),
        ("top", jitsym(&lab, &format!("top --batch --pid {pid}"))),
    ];
    profilers.extend((!bench.no_perf).then(|| ("perf", perf(&lab, &perf_top))));
    let start = |(name, mut command): (_, Command)| (name, lab.spawn(&mut command));
    let profilers: Vec<_> = profilers.into_iter().map(start).collect();
    for (_, profiler) in &profilers[1..] {
        profiler.await_stdout("hot_a");
    }
    sleep(Duration::from_secs(5));
    let read = || -> Result<Vec<f64>> {
        let pids = profilers.iter().map(|(_, profiler)| profiler.pid());
        [pid]
            .into_iter()
            .chain(pids)
            .map(tree_cpu_seconds)
            .collect()
    };
    for _ in 0..bench.rounds(3) {
        let before = read()?;
        sleep(CPU_WINDOW);
        let used: Vec<_> = read()?.iter().zip(before).map(|(a, b)| a - b).collect();
        for ((name, profiler), own) in profilers.iter().zip(&used[1..]) {
            let heap = heap_mb(profiler.pid());
            ensure!(heap.is_some(), "{name} has ended");
            figures.add(name, 100.0 * own / used[0]);
            figures.add(&format!("{name} heap"), heap.unwrap_or_default());
        }
    }
    for (measure, key, unit, target) in [
        (
            "Agent CPU at 99 Hz, as a share of the CPU profiled",
            "",
            "%",
            "under 0.5%, and below perf's",
        ),
        ("Heap while profiling Node", " heap", " MB", "under 64 MB"),
    ] {
        let [record, top, perf] =
            ["record", "top", "perf"].map(|name| figures.show(&format!("{name}{key}"), unit));
        let ours = format!("`record` {record}; `top` {top}");
        row(measure, &ours, &format!("`perf top -g` {perf}"), target);
    }
    Ok(())
}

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
    row(measure, &ours, &peers, "under 1%");
    Ok(())
}

pub(crate) fn syscall(bench: &Bench) -> Result<()> {
    const CALLS: [&str; 2] = ["getppid", "write"];
    let (lab, mut figures) = (Lab::new(), Figures::default());
    let idle = Jit::start(&lab, "open map");
    let record = format!("record --hooks tracepoint --pid {}", idle.pid);
    for _ in 0..bench.rounds(5) {
        let alone = work::syscalls()?;
        let mut profiler = lab.spawn(&mut jitsym(&lab, &record));
        profiler.await_stderr("jitsym: recording ");
        for ((name, watched), alone) in CALLS.into_iter().zip(work::syscalls()?).zip(alone) {
            figures.add(name, watched - alone);
            figures.add(&format!("bare {name}"), alone);
        }
        profiler.signal(libc::SIGINT);
        profiler.finish();
        // The kernel takes a moment to remove the tracepoint.
        sleep(Duration::from_millis(300));
    }
    for name in CALLS {
        row(
            &format!("Added to a bystander's `{name}` by the tracepoint hooks"),
            &figures.show(name, " ns"),
            &format!(
                "the call alone: {}",
                figures.show(&format!("bare {name}"), " ns")
            ),
            "under 60 ns",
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
    row(
        "From start until a command is being sampled",
        &ours,
        &peer,
        "under 150 ms",
    );
    Ok(())
}
