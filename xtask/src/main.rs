//! Build, test and demo tasks, run as `cargo xtask TASK`.

mod bench;
mod cargo;
mod child;
mod debian;
mod demo;
mod dist;
mod ebpf;
mod fuzz;
mod host;
mod libtest;
mod picture;
mod process;
mod skips;
mod soak;
mod test;
mod tree;
mod vm;
mod workload;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::skips::Skips;

/// Build, test and demo tasks for jitsym
// A task is a module with an `Args` and a `run`, a variant here and an arm in `main`.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Demo(demo::Args),
    Test(test::Args),
    Ebpf(ebpf::Args),
    Vm(vm::Args),
    Bench(bench::Args),
    Picture(picture::Args),
    Fuzz(fuzz::Args),
    Soak(soak::Args),
    Dist(dist::Args),
}

fn main() -> ExitCode {
    match Task::parse() {
        Task::Demo(args) => report(demo::run(&args)),
        Task::Test(args) => test::run(&args),
        Task::Ebpf(args) => report(ebpf::run(&args)),
        Task::Picture(args) => report(picture::run(&args)),
        Task::Vm(args) => match vm::run(&args, &mut Skips::default()) {
            Ok(()) => ExitCode::SUCCESS,
            Err(_) => ExitCode::FAILURE,
        },
        Task::Bench(args) => report(bench::run(&args)),
        Task::Soak(args) => report(soak::run(&args)),
        Task::Dist(args) => report(dist::run(&args)),
        Task::Fuzz(args) => report(fuzz::run(&args)),
    }
}

fn report(outcome: Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
