//! What the profiler itself takes, for a busy target, for idle ones and for short processes.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use jitsym_tests::{Lab, NODE_HOT, Process, Profile};

use crate::Bench;
use crate::overhead::PERF_RECORD;
use crate::run::{all_memory_mb, command, jitsym, perf, sampler_seconds, tree_cpu_seconds};
use crate::table::{Figures, row};

/// Longer than any period of the agent's, so that a median hides no recurring cost.
pub(crate) const WINDOW: Duration = Duration::from_secs(32);
const WARM_UP: Duration = Duration::from_secs(6);

/// The CPU time that each of `processes` uses, with its helpers, while `wait` runs.
pub(crate) fn cpu_during<'a>(
    processes: impl IntoIterator<Item = &'a Process> + Clone,
    wait: impl FnOnce(),
) -> Result<Vec<f64>> {
    let read = || -> Result<Vec<_>> {
        let pids = processes.clone().into_iter().map(Process::pid);
        pids.map(tree_cpu_seconds).collect()
    };
    let before = read()?;
    wait();
    Ok(read()?.iter().zip(before).map(|(a, b)| a - b).collect())
}

/// `jitsym record`, and perhaps `perf record`, both on `pid` and the children that it starts.
fn start_recorders(bench: &Bench, lab: &Lab, pid: u32) -> Vec<(&'static str, Process)> {
    let ours = lab.spawn(&mut jitsym(lab, &format!("record --pid {pid}")));
    ours.await_stderr("jitsym: recording ");
    let peer = || lab.spawn(&mut perf(lab, &format!("{PERF_RECORD} -g -p {pid}")));
    let mut recorders = vec![("jitsym", ours)];
    recorders.extend((!bench.no_perf).then(|| ("perf", peer())));
    recorders
}

pub(crate) fn busy(bench: &Bench) -> Result<()> {
    busy_with(bench, "with a perf map", "--perf-basic-prof")?;
    busy_with(bench, "with no flags", "")
}

/// All the profilers watch one Node at once.
fn busy_with(bench: &Bench, kind: &str, flags: &str) -> Result<()> {
    let (lab, mut figures) = (Lab::new(), Figures::default());
    lab.write("hot.js", NODE_HOT);
    let node = lab.spawn(&mut command(&lab, "node", &format!("{flags} hot.js 600")));
    node.await_stdout("START");
    let pid = node.pid();
    let mut profilers: Vec<(_, Command)> = vec![
        ("record", jitsym(&lab, &format!("record -v --pid {pid}"))),
        ("top", jitsym(&lab, &format!("top --batch --pid {pid}"))),
    ];
    if !bench.no_perf {
        let perf_top = format!("top -g --stdio -e cpu-clock -F 99 -d 1 -p {pid}");
        profilers.push((
            "perf record",
            perf(&lab, &format!("{PERF_RECORD} -g -p {pid}")),
        ));
        profilers.push(("perf top", perf(&lab, &perf_top)));
    }
    let start = |(name, mut command)| (name, lab.spawn(&mut command));
    let mut profilers: Vec<_> = profilers.into_iter().map(start).collect();
    profilers[1].1.await_stdout("hot_a");
    sleep(WARM_UP);
    for _ in 0..bench.rounds(3) {
        let all = [&node].into_iter().chain(profilers.iter().map(|it| &it.1));
        let used = cpu_during(all, || sleep(WINDOW))?;
        for ((name, _), own) in profilers.iter().zip(&used[1..]) {
            figures.add(&format!("{name} CPU"), 100.0 * own / used[0]);
            figures.add(&format!("{name} sample"), 1e6 * own / (99.0 * used[0]));
        }
    }
    // Each is measured once the ones before it have gone, and no longer share its pages.
    while let Some((name, mut profiler)) = profilers.pop() {
        figures.add(&format!("{name} memory"), all_memory_mb(profiler.pid()));
        profiler.signal(libc::SIGINT);
        let outcome = profiler.finish();
        if name == "record" {
            let seconds = sampler_seconds(&outcome.stderr)?;
            let samples = Profile::read(&lab, outcome).number("/samples/total");
            figures.add("sampler", 1e6 * seconds / samples as f64);
        }
    }
    for (measure, key, unit) in [
        (
            &*format!("Profiler's CPU at 99 Hz, one busy Node {kind}"),
            "CPU",
            "%",
        ),
        ("The same for each sample", "sample", " µs"),
        ("All its memory", "memory", " MB"),
    ] {
        let show = |name| format!("`{name}` {}", figures.show(&format!("{name} {key}"), unit));
        let [ours, peers] = [["record", "top"], ["perf record", "perf top"]].map(|it| it.map(show));
        row(measure, &ours.join("; "), &peers.join("; "));
    }
    row(
        "The eBPF sampler's time for each sample",
        &figures.show("sampler", " µs"),
        "",
    );
    Ok(())
}

pub(crate) fn idle(bench: &Bench) -> Result<()> {
    const SLEEPER: &str = "node -e 'setTimeout(() => {}, 1e6)' &";
    let forker = "while sleep 5; do :; done";
    let cases = bench.sizes(3).map(|count| (count, "wait", ""));
    for (count, rest, more) in cases.chain([(3, forker, ", and a fork every 5 s")]) {
        let (lab, mut figures) = (Lab::isolated(), Figures::default());
        let script = format!("read -r go; {} {rest}", SLEEPER.repeat(count as usize));
        let mut shell = lab.spawn(
            lab.command("sh")
                .args(["-c", &format!("echo PID $$; {script}")]),
        );
        let recorders = start_recorders(bench, &lab, inner_pid(&shell)?);
        shell.send("go");
        sleep(2 * WARM_UP);
        for _ in 0..bench.rounds(3) {
            let used = cpu_during(recorders.iter().map(|it| &it.1), || sleep(WINDOW))?;
            for ((name, _), own) in recorders.iter().zip(used) {
                figures.add(name, 1e3 * own / WINDOW.as_secs_f64());
            }
        }
        row(
            &format!("Profiler's CPU with {count} idle Nodes{more}"),
            &figures.show("jitsym", " ms/s"),
            &format!("`perf record` {}", figures.show("perf", " ms/s")),
        );
    }
    Ok(())
}

fn inner_pid(shell: &Process) -> Result<u32> {
    let line = shell.await_stdout("PID ");
    line.replace("PID ", "").parse().context("no pid")
}

/// It announces one function, deletes its map and stays for a moment.
const SHORT_JIT: &str = r#"#include <stdio.h>
#include <unistd.h>
int main(void) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fputs("7a000000 f body\n", map);
    fflush(map);
    unlink(path);
    return usleep(200000);
}"#;

/// A shell starts so many processes for each line of its input, and says when they have ended.
pub(crate) fn processes(bench: &Bench) -> Result<()> {
    for (kind, start) in [("", "/bin/true;"), (" that write a map", "./jit &")] {
        for count in bench.sizes(2000) {
            let (lab, mut figures) = (Lab::isolated(), Figures::default());
            lab.write("jit.c", SHORT_JIT);
            lab.shell("gcc -O1 jit.c -o jit");
            let script = format!(
                "echo PID $$; while read -r turn; do for i in $(seq {count}); do {start} done; wait; echo DONE $turn.; done"
            );
            let mut shell = lab.spawn(lab.command("sh").args(["-c", &script]));
            let (pid, mut turns) = (inner_pid(&shell)?, 0..);
            let mut storm = |recorder: Option<&Process>| -> Result<_> {
                let (turn, began) = (turns.next().unwrap_or_default(), Instant::now());
                let shell_before = tree_cpu_seconds(shell.pid())?;
                let own = cpu_during(recorder, || {
                    shell.send(&turn.to_string());
                    shell.await_stdout(&format!("DONE {turn}."));
                    sleep(began.elapsed().min(Duration::from_secs(1)));
                })?;
                let theirs = tree_cpu_seconds(shell.pid())? - shell_before;
                Ok([own.iter().sum(), theirs].map(|it| 1e3 * it / count as f64))
            };
            for _ in 0..bench.rounds(3) {
                let [_, alone] = storm(None)?;
                figures.add("alone", alone);
                let peer = perf(&lab, &format!("{PERF_RECORD} -g -p {pid}"));
                let ours = jitsym(&lab, &format!("record --pid {pid}"));
                let peer = (!bench.no_perf).then_some(("perf", peer));
                for (name, mut recorder) in [("jitsym", ours)].into_iter().chain(peer) {
                    let mut recorder = lab.spawn(&mut recorder);
                    sleep(Duration::from_secs(1));
                    // The first turn has the binaries read.
                    storm(Some(&recorder))?;
                    let [own, theirs] = storm(Some(&recorder))?;
                    figures.add(name, own);
                    figures.add(&format!("{name} added"), theirs - alone);
                    recorder.signal(libc::SIGINT);
                    let outcome = recorder.finish();
                    // perf ends by the signal.
                    if name == "jitsym" {
                        outcome.success();
                    }
                }
            }
            let show = |name| {
                let added = figures.show(&format!("{name} added"), " ms");
                format!("{}; {added} more in the process", figures.show(name, " ms"))
            };
            row(
                &format!("Profiler's CPU for each of {count} short processes{kind}"),
                &show("jitsym"),
                &format!(
                    "`perf record` {}; alone it takes {}",
                    show("perf"),
                    figures.show("alone", " ms")
                ),
            );
        }
    }
    Ok(())
}
