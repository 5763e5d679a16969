//! Drives the test JIT a few steps at a time.

use std::path::Path;

use crate::environment::test_jit_path;
use crate::lab::Lab;
use crate::process::Process;

/// Where the test JIT's code area starts, in every process.
pub const CODE_BASE: u64 = 0x1000_0000_0000;

/// A perf map's line for code of the default size at `offset`.
pub fn map_line(offset: u64, name: &str) -> String {
    format!("{:x} 100 {name}\n", CODE_BASE + offset)
}

/// A test JIT that takes its steps from the test.
pub struct Jit {
    /// The process.
    pub process: Process,
    /// Its pid, as the lab's other processes see it.
    pub pid: String,
    requests: u32,
}

impl Jit {
    /// Starts a JIT, and has it run `steps`.
    pub fn start(lab: &Lab, steps: &str) -> Self {
        Self::launch(lab, &test_jit_path(), steps)
    }

    /// Like [`Jit::start`], with `comm` as the name of the process and of its children.
    pub fn named(lab: &Lab, comm: &str, steps: &str) -> Self {
        std::os::unix::fs::symlink(test_jit_path(), lab.path(comm)).expect("the name is free");
        Self::launch(lab, &lab.path(comm), steps)
    }

    fn launch(lab: &Lab, program: &Path, steps: &str) -> Self {
        Self::adopt(lab.spawn(lab.command(program).arg("run")), steps)
    }

    /// Takes over a `test-jit run` that was just started, and has it run `steps`.
    pub(crate) fn adopt(process: Process, steps: &str) -> Self {
        let mut jit = Self {
            process,
            pid: String::new(),
            requests: 0,
        };
        jit.send("say pid $pid");
        jit.pid = jit.said("pid");
        jit.run(steps);
        jit
    }

    /// Hands it `steps`, which also ends a `wait` or a `spin G input`. A `wait` swallows them.
    pub fn send(&mut self, steps: &str) {
        self.process.send(&steps.replace('\n', ";"));
    }

    /// Has it run `steps`, and waits until it has.
    #[track_caller]
    pub fn run(&mut self, steps: &str) {
        self.requests += 1;
        let done = format!("done-{}.", self.requests);
        self.send(&format!("{steps}; say {done}"));
        self.process.await_stdout(&done);
    }

    /// Waits for `say LABEL VALUE`, and returns the value.
    #[track_caller]
    pub fn said(&self, label: &str) -> String {
        let line = self.process.await_stdout(&format!("{label} "));
        line.rsplit(' ').next().unwrap_or_default().to_owned()
    }

    /// Where it writes its perf map.
    pub fn map_path(&self) -> String {
        format!("/tmp/perf-{}.map", self.pid)
    }

    /// Lets it end, and asserts that no step failed.
    #[track_caller]
    pub fn finish(&mut self) {
        let outcome = self.process.finish();
        assert_eq!(outcome.stderr, "", "the JIT failed");
        // A `kill` step leaves no exit code.
        assert_eq!(outcome.status.code().unwrap_or(0), 0, "{outcome}");
    }
}
