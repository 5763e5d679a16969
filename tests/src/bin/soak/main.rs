//! Runs `top --batch`, `record` and `agent` at once over churning JITs and runtimes, then judges every name and whether
//! memory and descriptors levelled off. `cargo xtask soak` builds and runs it, as root.

mod names;
mod runtimes;
mod usage;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use jitsym_tests::{Agent, Jit, Lab, NullBackend, Recorder};

use crate::runtimes::Shell;
use crate::usage::{History, Usage, WARM_ROUNDS};

const ADDRESSES: u32 = 10_000;
const LIVES_PER_ROUND: u32 = 10;
/// How many lines of usage are printed, and how many files are recorded.
const STAGES: u32 = 20;

/// Each round rewrites 10,000 addresses, and runs ten short-lived processes. Every third also runs Node,
/// Python or Java.
#[derive(Parser)]
struct Args {
    /// How many rounds to run
    #[arg(long, value_parser = clap::value_parser!(u32).range(8..))]
    rounds: u32,
    /// The time to spread them over
    #[arg(long)]
    seconds: u32,
}

/// Ten generations take turns among the addresses that the flood covers.
fn churn(round: u32) -> String {
    let (first, offset) = (round % 9 * 10, 0x8_0000 + round % 64 * 0x100);
    let (last, dumped) = (first + 10, ADDRESSES / 10);
    format!(
        "flood {ADDRESSES} to=map; flood {dumped} to=dump
        for g {first} {last} {{ load $g at={offset}; spin $g 15 }}"
    )
}

/// By fork alone and by exec, and with each kind of file.
fn lives(round: u32) -> String {
    let life = |number| {
        let generation = (round + number) % 100;
        let file = ["map", "dump path=/tmp/jit-$pid.dump"][number as usize % 2];
        let steps = format!("open {file}; load {generation}; spin {generation} 8");
        match number % 4 < 2 {
            true => format!("fork {{ {steps} }}; join;"),
            false => format!("fork {{ exec {{ {steps} }} }}; join;"),
        }
    };
    (0..LIVES_PER_ROUND).map(life).collect()
}

fn main() -> ExitCode {
    let Args { rounds, seconds } = Args::parse();
    let (lab, length) = (Lab::isolated(), Duration::from_secs(seconds.into()));
    let mut churner = Jit::start(&lab, "open map; open dump");
    let mut parent = Jit::start(&lab, "");
    let mut shell = Shell::start(&lab);
    let pids = format!("{},{},{}", churner.pid, parent.pid, shell.pid());
    let (switch, delay) = ((seconds / STAGES).max(4), (seconds / STAGES).clamp(1, 5));
    let (switch, delay) = (format!("--switch-output={switch}s"), delay.to_string());
    let target = ["--pid", &pids, "-F", "499"];
    let top = [&["top", "--batch", "--json", "-d", &delay], &target[..]].concat();
    let mut top = lab.spawn(&mut lab.jitsym_command(&top));
    let mut record = Recorder::start(&lab, &[&target[..], &[&switch]].concat()).process;
    top.await_stderr("jitsym: profiling ");
    let backend = NullBackend::start();
    let pushing = [
        "agent",
        "--otlp",
        &backend.url,
        "--interval",
        &delay,
        "--off-cpu",
    ];
    let agent = Agent::start(
        &lab,
        &mut lab.jitsym_command(&[&pushing, &target[..]].concat()),
    );

    println!(
        "seconds     lines  processes   top: MB  files   record: MB  files    agent: MB  files"
    );
    let (start, mut histories) = (Instant::now(), <[History; 3]>::default());
    for round in 1..=rounds {
        // In each quarter of the run, the backend is down for a while.
        backend.set_available(round * STAGES / rounds % 5 != 1);
        churner.run(&churn(round));
        parent.run(&lives(round));
        // A short run has each only once, or their warming up would hide a leak.
        if round % 3 == 1 && (round < 9 || rounds as usize >= WARM_ROUNDS) {
            shell.run_next();
        }
        sleep((length * round / rounds).saturating_sub(start.elapsed()));
        let now = [&top, &record, &agent.process].map(|jitsym| Usage::of(jitsym.pid()));
        for (history, usage) in histories.iter_mut().zip(now) {
            history.push(usage);
        }
        if round * STAGES / rounds > (round - 1) * STAGES / rounds {
            let level = |history: &History| history.recent_level(rounds.div_ceil(STAGES));
            let [top, record, agent] = histories.each_ref().map(level);
            let seconds = start.elapsed().as_secs();
            let (lines, lives) = (round * ADDRESSES, round * LIVES_PER_ROUND);
            println!("{seconds:7} {lines:9} {lives:10} {top}    {record}    {agent}");
        }
    }
    churner.finish();
    parent.finish();
    shell.process.finish().success();
    let (top, record) = (top.finish().success(), record.finish().success());
    println!("{}", record.stderr.lines().last().unwrap_or_default());
    let pushed = agent.finish();
    let delivery = format!("{} of {} samples", pushed.delivered, pushed.samples);
    let is_whole = pushed.samples > 0 && pushed.delivered == pushed.samples;

    let checks = [
        ("top's names", names::in_refreshes(&top.stdout)),
        ("record's names", names::in_recordings(&lab)),
        ("record's names in runtimes", names::in_runtimes(&lab)),
        ("top's use", histories[0].verdict()),
        ("record's use", histories[1].verdict()),
        (
            "agent's delivery",
            if is_whole {
                Ok(delivery)
            } else {
                Err(delivery)
            },
        ),
        ("agent's use", histories[2].verdict()),
    ];
    for (subject, Ok(text) | Err(text)) in &checks {
        println!("{subject}: {text}");
    }
    let failed = checks.iter().filter(|(_, check)| check.is_err());
    let failed: Vec<_> = failed.map(|(subject, _)| *subject).collect();
    if failed.is_empty() {
        println!("soak: PASS");
        ExitCode::SUCCESS
    } else {
        println!("soak: FAIL: {}", failed.join(", "));
        ExitCode::FAILURE
    }
}
