//! A mixed host under `--all`: containers of Node, Java and Python, and a parallel build.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Process, Profile};

use crate::Bench;
use crate::agent::{WINDOW, cpu_during};
use crate::readers::find;
use crate::run::{all_memory_mb, command, jitsym, sampler_seconds};
use crate::table::{Figures, rounded, row};

const WARM_UP: Duration = Duration::from_secs(30);
/// The requests that all the servers together get in a second.
const REQUESTS: u64 = 300;
const SERVER: &str = include_str!("../../../workloads/programs/server.js");
const VISITOR: &str = include_str!("../../../workloads/programs/visit.js");

/// Starts a server with its own pids, /tmp and overlay mount of its runtime. It returns the server's port.
fn start_container(lab: &Lab, number: u64) -> Result<(Process, String)> {
    let (tool, arguments) = match number % 3 {
        0 => (Tool::Node, "server.js"),
        1 => (
            Tool::Java,
            "-Xmx64m -m jdk.httpserver -b 127.0.0.1 -p 0 -o none",
        ),
        _ => (
            Tool::Python313,
            "-um http.server -b 127.0.0.1 0 2>/dev/null",
        ),
    };
    let program = fs::canonicalize(find(tool)?)?;
    let image = program.ancestors().nth(2).context("it is in no folder")?;
    let script = format!(
        "mkdir {number}; mount -t tmpfs top {number}; mkdir {number}/files {number}/work
        mount -t overlay overlay -o lowerdir={0},upperdir={number}/files,workdir={number}/work {0}
        mount --bind . /mnt; cd /mnt; mount -t tmpfs tmp /tmp; exec {1} {arguments}",
        image.display(),
        program.display()
    );
    let mut unshare = command(lab, "unshare", "-mpf --kill-child sh -ec");
    let server = lab.spawn(unshare.arg(script).env("NODE_PATH", find(Tool::Express)?));
    let line = server.await_stdout(if tool == Tool::Node {
        "PORT"
    } else {
        "http://"
    });
    let mut numbers = line.split(|c: char| !c.is_ascii_digit());
    let port = numbers
        .rfind(|it| !it.is_empty())
        .context("no port")?
        .to_owned();
    Ok((server, port))
}

pub(crate) fn rows(bench: &Bench) -> Result<()> {
    for count in bench.sizes(30) {
        let (lab, mut figures) = (Lab::isolated(), Figures::default());
        lab.write("server.js", SERVER);
        lab.write("visit.js", VISITOR);
        lab.shell("mkdir files; cp server.js files");
        let servers = (0..count).map(|number| start_container(&lab, number));
        let (_servers, ports): (Vec<_>, Vec<_>) = servers.collect::<Result<_>>()?;
        let visits = format!("visit.js {REQUESTS} 600 {}", ports.join(" "));
        let _visitor = lab.spawn(&mut command(&lab, find(Tool::Node)?, &visits));
        let build = "$0 telemetry off; for turn in $(seq 50); do $0 build -a std; done";
        let mut shell = command(&lab, "sh", "-ec");
        shell
            .env("GOCACHE", lab.path("cache"))
            .env("CGO_ENABLED", "0");
        let _build = lab.spawn(shell.arg(build).arg(find(Tool::Go)?));
        let mut record = lab.spawn(&mut jitsym(&lab, "record -v --all"));
        sleep(WARM_UP);
        // The build leaves no CPU idle.
        let all = WINDOW.as_secs_f64() * std::thread::available_parallelism()?.get() as f64;
        for _ in 0..bench.rounds(3) {
            let own = cpu_during([&record], || sleep(WINDOW))?[0];
            figures.add("CPU", 100.0 * own / (all - own));
            figures.add("memory", all_memory_mb(record.pid()));
        }
        record.signal(libc::SIGINT);
        let outcome = record.finish().success();
        let sampler = sampler_seconds(&outcome.stderr)?;
        let profile = Profile::read(&lab, outcome);
        let [total, named, lost] = ["samples/total", "samples/named", "lost/samples"]
            .map(|it| profile.number(&format!("/{it}")) as f64);
        let cost = format!(
            "{} of the CPU, and {}% in the sampler; {}",
            figures.show("CPU", "%"),
            rounded(100.0 * sampler / (total / 99.0)),
            figures.show("memory", " MB")
        );
        row(
            &format!(
                "A host with {count} containers of Node, Java and Python, and a parallel build"
            ),
            &cost,
            &format!(
                "{}% of the samples are named, and {lost} lost",
                rounded(100.0 * named / total)
            ),
        );
    }
    Ok(())
}
