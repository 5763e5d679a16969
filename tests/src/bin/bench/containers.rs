//! Thirty containers of one image, beside thirty processes on one mount.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Profile};

use crate::Bench;
use crate::run::{jitsym, tree_cpu_seconds, tree_mb};
use crate::table::{Figures, rounded, row};

const COUNT: usize = 30;
const RUN: Duration = Duration::from_secs(10);
/// Each Node is busy for 1% of the time.
const SCRIPT: &str = "setInterval(() => {
    for (const end = performance.now() + 2; performance.now() < end; ) JSON.stringify({ a: [1, 2, 3] });
}, 200);
console.log(`START ${process.pid}`);";

/// Profiles Nodes that are spread over so many overlay mounts of `image`.
fn trial(image: &Path, mounts: usize, name: &str, figures: &mut Figures) -> Result<()> {
    let lab = Lab::isolated();
    lab.write("tick.js", SCRIPT);
    lab.shell(&format!(
        "for n in $(seq 0 {}); do
            mkdir $n $n.top; mount -t tmpfs top $n.top; mkdir $n.top/files $n.top/work
            mount -t overlay overlay -o lowerdir={},upperdir=$n.top/files,workdir=$n.top/work $n
        done",
        mounts - 1,
        image.display()
    ));
    let nodes = Vec::from_iter((0..COUNT).map(|n| {
        let mut node = lab.command(format!("{}/bin/node", n % mounts));
        lab.spawn(node.args(["--perf-basic-prof", "tick.js"]))
    }));
    let pids = Vec::from_iter(
        nodes
            .iter()
            .map(|node| node.await_stdout("START").replace("START ", "")),
    );
    let mut record = lab.spawn(&mut jitsym(
        &lab,
        &format!("record --pid {}", pids.join(",")),
    ));
    sleep(RUN);
    figures.add(&format!("{name} CPU"), tree_cpu_seconds(record.pid())?);
    figures.add(&format!("{name} MB"), tree_mb(record.pid())?);
    record.signal(libc::SIGINT);
    let profile = Profile::read(&lab, record.finish().success());
    let [named, total] = ["named", "total"].map(|it| profile.number(&format!("/samples/{it}")));
    ensure!(
        total > 100 && 10 * named > 9 * total,
        "{named} of {total} samples were named"
    );
    Ok(())
}

/// This Node's library has no build id, which is the harder case.
pub(crate) fn rows(bench: &Bench) -> Result<()> {
    let node = fs::canonicalize(Tool::Node20.find_or_skip().context("there is no Node")?)?;
    let image = node.ancestors().nth(2).context("Node is not in a folder")?;
    let mut figures = Figures::default();
    for _ in 0..bench.rounds(5) {
        trial(image, COUNT, "containers", &mut figures)?;
        trial(image, 1, "processes", &mut figures)?;
    }
    for (measure, key, unit) in [("CPU time", "CPU", " s"), ("Memory", "MB", " MB")] {
        let [ours, peer] = ["containers", "processes"].map(|name| format!("{name} {key}"));
        let ratio = rounded(figures.median(&ours) / figures.median(&peer));
        row(
            &format!("{measure} for {COUNT} containers of one Node image"),
            &format!("{}, {ratio} times as much", figures.show(&ours, unit)),
            &format!("{COUNT} Nodes on one mount: {}", figures.show(&peer, unit)),
        );
    }
    Ok(())
}
