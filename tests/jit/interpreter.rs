//! Runs a script: control flow, processes and threads, and the steps that use CPU time.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::compiler::Compiler;
use crate::script::{self, Step};
use crate::{native, system};

/// A fraction of a millisecond: long beside the system call that reads the clock.
const TURNS: u64 = 200_000;

pub(crate) struct Interpreter {
    compiler: Arc<Mutex<Compiler>>,
    threads: Vec<JoinHandle<Result<()>>>,
}

impl Interpreter {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self::sharing(Arc::new(Mutex::new(Compiler::new()?))))
    }

    fn sharing(compiler: Arc<Mutex<Compiler>>) -> Self {
        let threads = Vec::new();
        Self { compiler, threads }
    }

    pub(crate) fn run(&mut self, script: &str) -> Result<()> {
        for step in script::parse(script)? {
            let result = self.step(&step);
            result.with_context(|| format!("in `{}`", step.words.join(" ")))?;
        }
        Ok(())
    }

    fn compiler(&self) -> MutexGuard<'_, Compiler> {
        self.compiler.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        match step.word(0)? {
            "spin" => self.spin(step),
            "maze" => self.maze(step.number(1)?),
            "for" => {
                let variable = format!("${}", step.word(1)?);
                (step.number(2)?..step.number(3)?)
                    .try_for_each(|n| self.run(&step.block.replace(&variable, &n.to_string())))
            }
            "fork" => system::fork(|| self.run(&step.block)),
            "thread" => {
                let (mut other, block) = (Self::sharing(self.compiler.clone()), step.block.clone());
                self.threads.push(thread::spawn(move || other.run(&block)));
                Ok(())
            }
            "join" => {
                for thread in self.threads.drain(..) {
                    thread.join().map_err(|_| anyhow!("a thread panicked"))??;
                }
                system::wait_for_children()
            }
            "exec" => {
                // By the path that it was started with, which gives the process its name.
                let mut command = Command::new(std::env::args_os().next().context("no argv[0]")?);
                Err(command.args(["run", &step.block]).exec().into())
            }
            "become" => Err(Command::new(step.path(1)?)
                .args(step.paths(2)?)
                .exec()
                .into()),
            "say" => {
                let line = script::bytes(&(step.words[1..].join(" ") + "\n"))?;
                Ok(std::io::stdout().write_all(&line)?)
            }
            "wait" => system::read_line().map(drop),
            "sleep" => step
                .number(1)
                .map(|ms| thread::sleep(Duration::from_millis(ms))),
            _ => match system::apply(step)? {
                true => Ok(()),
                false => self.compiler().apply(step),
            },
        }
    }

    /// The innermost frames for running `generation`.
    fn stack_of(&self, generation: u64) -> Result<[u64; 3]> {
        let code = self.compiler().function(generation)?.address;
        Ok([native::caller(generation)?, native::enter_jit(), code])
    }

    fn spin(&self, step: &Step) -> Result<()> {
        let mut stack = vec![native::recurse(); step.number_or("depth", 0)? as usize];
        stack.extend(self.stack_of(step.number(1)?)?);
        let end = match step.word(2)? {
            "input" => None,
            _ => Some(system::cpu_time() + Duration::from_millis(step.number(2)?)),
        };
        while end.map_or_else(|| !system::has_input(), |end| system::cpu_time() < end) {
            // SAFETY: the stack is links and then code. Scripts run only code that is in place.
            unsafe { native::call(&stack, TURNS) };
        }
        Ok(())
    }

    fn maze(&self, count: u64) -> Result<()> {
        for number in 0..count {
            let digits = [12, 8, 4, 0].map(|shift| (number >> shift) % 16);
            let mut stack = digits.map(native::link).to_vec();
            stack.extend(self.stack_of(digits.iter().sum::<u64>() % 8)?);
            // SAFETY: as in `spin`.
            unsafe { native::call(&stack, TURNS / 2) };
        }
        Ok(())
    }
}
