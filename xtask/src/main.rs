//! Build, test and demo tasks, run as `cargo xtask TASK`.

mod cargo;
mod debian;
mod ebpf;
mod host;
mod process;
mod skips;

use std::process::ExitCode;

use clap::Parser;

/// Build, test and demo tasks for jitsym
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Ebpf(ebpf::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Ebpf(args) => ebpf::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
