//! A JIT for tests: it generates x86-64 code, runs it, and announces it in a perf map or a jitdump.
//!
//! It shares no code with jitsym, so that the two cannot agree on a mistake.

mod arena;
mod compiler;
mod interpreter;
mod jitdump;
mod native;
mod output;
mod script;
mod system;
mod x86;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::compiler::Compiler;
use crate::interpreter::Interpreter;

/// Generates machine code, runs it, and announces it in a perf map or a jitdump.
#[derive(Parser)]
#[command(name = "test-jit")]
enum Command {
    /// Run hot_a and hot_b under driver, at 3:1.
    Hot {
        /// Write /tmp/perf-PID.map, or jit-PID.dump in the current directory.
        #[arg(long, default_value = "map", value_parser = ["map", "dump"])]
        format: String,
        /// How much CPU time to use.
        #[arg(long, default_value_t = 2.0)]
        seconds: f64,
    },
    /// Follow a script.
    #[command(after_help = include_str!("steps.txt"))]
    Run {
        /// The steps. With none, they are read from standard input, a line at a time.
        steps: Vec<String>,
    },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Hot { format, seconds } => hot(&format, Duration::try_from_secs_f64(seconds)?),
        Command::Run { steps } => {
            let mut interpreter = Interpreter::new()?;
            if steps.is_empty() {
                while let Some(line) = system::read_line()? {
                    interpreter.run(&line)?;
                }
            }
            interpreter.run(&steps.join("\n"))
        }
    }
}

fn hot(format: &str, duration: Duration) -> Result<()> {
    let mut compiler = Compiler::new()?;
    compiler.open(format, &script::Step::default())?;
    let driver = compiler.compile_hot()?;
    println!("START {}", std::process::id());
    let end = system::cpu_time() + duration;
    while system::cpu_time() < end {
        // SAFETY: `driver` was just generated, and nothing replaces it.
        unsafe { native::call(&[native::enter_jit(), driver], 0) };
    }
    Ok(())
}
