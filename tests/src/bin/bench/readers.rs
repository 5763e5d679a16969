//! What it costs to name a runtime that has no flags, beside that runtime's own profiler.

use std::path::PathBuf;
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

/// A runtime's own profiler.
struct Peer<'a> {
    name: &'a str,
    /// A script that profiles the process `$1` until it is interrupted.
    script: String,
    /// It runs inside the process, so its slowdown is all of its cost.
    is_inside: bool,
}

fn compare(
    bench: &Bench,
    name: &str,
    lab: &Lab,
    program: &mut Command,
    peer: &Peer<'_>,
) -> Result<()> {
    let (process, mut figures) = (lab.spawn(program), Figures::default());
    let (pid, mut target) = (process.pid(), Target { process, turns: 0 });
    lab.write("peer.sh", &peer.script);
    // A background job ignores SIGINT, and a shell cannot trap a signal that it starts ignoring.
    let script = format!("--default-signal=INT sh peer.sh {pid}");
    // A compiler gets its work done first.
    target.spin(1)?;
    for _ in 0..bench.rounds(3) {
        for (name, mut profiler) in [
            ("jitsym", jitsym(lab, &format!("record --pid {pid}"))),
            ("peer", command(lab, "env", &script)),
        ] {
            let [slowdown, cpu] = target.measure(lab, &mut profiler)?;
            figures.add(&format!("{name} slowdown"), slowdown);
            figures.add(&format!("{name} CPU"), cpu);
        }
    }
    for (measure, key) in [("Slowdown", "slowdown"), ("Agent CPU", "CPU")] {
        let [ours, theirs] = ["jitsym", "peer"].map(|it| figures.show(&format!("{it} {key}"), "%"));
        let theirs = match peer.is_inside && key == "CPU" {
            true => "has no agent",
            false => &theirs,
        };
        let measure = format!("{measure} at 99 Hz, {name} with no flags, 50 functions deep");
        row(&measure, &ours, &format!("{} {theirs}", peer.name));
    }
    Ok(())
}

pub(crate) fn find(tool: Tool) -> Result<PathBuf> {
    let is_fetched = Tool::USUAL.contains(&tool) || Tool::BENCH.contains(&tool);
    anyhow::ensure!(is_fetched, "add {tool:?} to `Tool::BENCH`");
    let program = tools::cache().and_then(|cache| tool.find_in(&cache));
    program.with_context(|| format!("{} is not fetched", tool.name()))
}

fn python_rows(bench: &Bench) -> Result<()> {
    let (lab, py_spy) = (Lab::new(), find(Tool::PySpy)?);
    lab.write(
        "work.py",
        include_str!("../../../workloads/python/interrupted.py"),
    );
    let peer = Peer {
        name: "py-spy",
        script: format!(
            "exec {} record --rate 99 --output spy.svg --pid $1",
            py_spy.display()
        ),
        is_inside: false,
    };
    for (name, tool) in [
        ("CPython 3.11", Tool::Python311),
        ("CPython 3.13", Tool::Python313),
    ] {
        compare(
            bench,
            name,
            &lab,
            &mut command(&lab, find(tool)?, "work.py"),
            &peer,
        )?;
    }
    Ok(())
}

fn java_rows(bench: &Bench) -> Result<()> {
    let (lab, java) = (Lab::new(), find(Tool::Java)?);
    lab.write(
        "Interrupted.java",
        include_str!("../../../workloads/java/Interrupted.java"),
    );
    let [javac, jcmd] = ["javac", "jcmd"].map(|it| java.with_file_name(it));
    lab.spawn(&mut command(&lab, javac, "Interrupted.java"))
        .finish()
        .success();
    let tell = format!(
        "{} $1 JVMTI.agent_load {}",
        jcmd.display(),
        find(Tool::AsyncProfiler)?.display()
    );
    let peer = Peer {
        name: "async-profiler",
        script: format!(
            r#"set -e; {tell} '"start,event=cpu,interval=10101us"' | grep -q 'code: 0'
            sleep 600 & trap "kill $!" INT; wait || {tell} stop"#
        ),
        is_inside: true,
    };
    let mut program = command(&lab, java, "-XX:+EnableDynamicAgentLoading Interrupted");
    compare(bench, "Java 25", &lab, &mut program, &peer)
}

fn node_rows(bench: &Bench) -> Result<()> {
    let lab = Lab::new();
    lab.write(
        "work.js",
        include_str!("../../../workloads/node/interrupted.js"),
    );
    let peer = Peer {
        name: "V8's profiler",
        script: r#"touch peer.on; sleep 600 & trap "kill $!" INT; wait; rm peer.on"#.into(),
        is_inside: true,
    };
    compare(
        bench,
        "Node 26",
        &lab,
        &mut command(&lab, find(Tool::Node)?, "work.js"),
        &peer,
    )
}

pub(crate) fn rows(bench: &Bench) -> Result<()> {
    node_rows(bench)?;
    java_rows(bench)?;
    python_rows(bench)
}
