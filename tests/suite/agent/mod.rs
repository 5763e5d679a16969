//! `jitsym agent` and `jitsym export --format otlp`, against backends on 127.0.0.1.

mod backends;
mod delivery;
mod deploy;
mod failures;
mod labels;
mod requests;
mod tls;

use std::process::Command;

use jitsym_tests::{Jit, Lab};

/// A process whose `gen_00` runs until it is told anything.
fn spinner(lab: &Lab) -> Jit {
    let mut jit = Jit::start(lab, "open map; load 0");
    jit.send("spin 0 input");
    jit
}

/// An agent that pushes often, and records to the lab's default file. `flags` are between spaces.
fn agent_command(lab: &Lab, url: &str, flags: &str) -> Command {
    let usual = "agent -F 499 -o profile.jitsym --metrics 127.0.0.1:0 --otlp";
    let interval = (!flags.contains("--interval")).then_some("--interval=0.2");
    let words = usual.split(' ').chain([url]).chain(interval);
    lab.jitsym_command(&Vec::from_iter(words.chain(flags.split_whitespace())))
}

/// How many samples of CPU time the local recording has.
fn recorded(lab: &Lab) -> u64 {
    crate::marks::open(lab).samples().count() as u64
}
