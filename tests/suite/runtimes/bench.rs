//! Runs one workload under jitsym and perf at once.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use jitsym_tests::{Lab, Outcome, Process, Stack};
use serde_json::Value;

use super::measured::Measured;

/// With these, the ratio's bounds are five standard deviations from 3:1.
const CPU_SECONDS: &str = "1.2";
const JITSYM_HZ: &str = "1999";
const PERF_HZ: &str = "499";

/// A lab whose /tmp goes with it, and what is to run there.
pub(crate) struct Bench {
    pub lab: Lab,
    /// Arguments for `env`: variables, and then the command.
    words: Vec<OsString>,
    variables: Vec<OsString>,
    call_graph: &'static str,
}

impl Bench {
    /// A bench with these files of tests/workloads in its working directory.
    pub(crate) fn with(files: &[&str]) -> Self {
        Self::in_lab(Lab::isolated(), files)
    }

    pub(crate) fn in_lab(lab: Lab, files: &[&str]) -> Self {
        for file in files {
            let source = Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("workloads")
                .join(file);
            let name = file.rsplit('/').next().unwrap_or(file);
            lab.write(name, std::fs::read(source).expect("the checkout has it"));
        }
        Self {
            lab,
            words: Vec::new(),
            variables: Vec::new(),
            call_graph: "fp",
        }
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut assignment = OsString::from(format!("{name}="));
        assignment.push(value);
        self.variables.push(assignment);
        self
    }

    /// Arguments for `env`.
    pub(crate) fn variables(&self) -> &[OsString] {
        &self.variables
    }

    /// Runs a compiler, with `arguments` between spaces. A warning is a failure.
    pub(crate) fn build(self, program: impl AsRef<OsStr>, arguments: &str) -> Self {
        let mut command = self.lab.command("env");
        command
            .args(&self.variables)
            .arg(program)
            .args(arguments.split(' '));
        let outcome = self.lab.spawn(&mut command).finish().success();
        let said = format!("{}{}", outcome.stdout, outcome.stderr).to_lowercase();
        assert!(
            !said.contains("warning") && !said.contains("deprecated"),
            "{outcome}"
        );
        self
    }

    /// Sets the workload's command, less the CPU seconds that end it.
    pub(crate) fn command(mut self, program: impl AsRef<OsStr>, arguments: &str) -> Self {
        let arguments = arguments.split_whitespace().map(OsString::from);
        self.words = [program.as_ref().to_owned()]
            .into_iter()
            .chain(arguments)
            .collect();
        self
    }

    /// Has perf unwind a copy of the stack, where that serves it better than frame pointers.
    pub(crate) fn perf_unwinds(mut self) -> Self {
        self.call_graph = "dwarf";
        self
    }

    fn append_workload(&self, command: &mut Command, cpu_seconds: &str) {
        command
            .args(&self.variables)
            .args(&self.words)
            .arg(cpu_seconds);
    }

    /// Starts the workload by itself, to run until it is dropped, and gives its pid in the lab.
    pub(crate) fn start(&self) -> (Process, String) {
        let mut command = self.lab.command("env");
        self.append_workload(&mut command, "1000");
        let process = self.lab.spawn_urgent(&mut command);
        let pid = started_pid(&process.await_stdout("START "));
        (process, pid)
    }

    /// Runs the workload to its end under a jitsym command, whose `arguments` are between spaces.
    pub(crate) fn under_jitsym(&self, arguments: &str) -> Outcome {
        let arguments: Vec<_> = arguments.split(' ').chain(["--", "env"]).collect();
        let mut command = self.lab.jitsym_command(&arguments);
        self.append_workload(&mut command, CPU_SECONDS);
        self.lab.spawn(&mut command).finish().success()
    }

    /// Runs the workload to its end, sampled by both profilers.
    pub(crate) fn measure(self) -> Measured {
        let (hz, call_graph) = (PERF_HZ, self.call_graph);
        let outcome = self.under_jitsym(&format!(
            "record -F {JITSYM_HZ} -- perf record --quiet --no-buildid --no-buildid-cache \
             --no-bpf-event -o perf.data -k mono -e cpu-clock -F {hz} --call-graph {call_graph}"
        ));
        let pid = started_pid(&outcome.stdout);
        let report = self.report(&["--lines", "--pid", &pid]);
        let stacks = Stack::export(&self.lab, &["--pid", &pid]);
        let files = report["processes"].as_array().into_iter().flatten();
        let mut files = files
            .flat_map(|process| process["jit_files"].as_array())
            .flatten();
        let perf_stacks = self.perf_stacks(files.any(|file| file["format"] == "jitdump"));
        Measured {
            report,
            stacks,
            perf_stacks,
        }
    }

    /// What `report --json` gives with `flags`.
    pub(crate) fn report(&self, flags: &[&str]) -> Value {
        let report = self.lab.jitsym(&[&["report", "--json"], flags].concat());
        serde_json::from_str(&report.success().stdout).expect("the report is JSON")
    }

    fn perf(&self, arguments: &str) -> String {
        let mut command = self.lab.command("perf");
        command.arg("--buildid-dir").arg(self.lab.path("build-ids"));
        command
            .args(arguments.split(' '))
            .env("DEBUGINFOD_URLS", "");
        self.lab.spawn(&mut command).finish().success().stdout
    }

    fn perf_stacks(&self, has_dump: bool) -> Vec<Stack> {
        let mut data = "perf.data";
        if has_dump {
            self.perf("inject --jit -i perf.data -o injected.data");
            data = "injected.data";
        }
        let script = self.perf(&format!("script --no-inline -F comm,ip,sym -i {data}"));
        let stack = |sample: &str| {
            let mut lines = sample.lines().map(str::trim);
            let comm = lines.next()?.to_owned();
            let names = lines.rev().filter_map(|line| line.split_once(' '));
            let frames = names.map(|(_, name)| name.to_owned()).collect();
            Some(Stack {
                comm,
                frames,
                count: 1,
            })
        };
        script.split("\n\n").filter_map(stack).collect()
    }
}

fn started_pid(output: &str) -> String {
    let pid = output.lines().find_map(|line| line.strip_prefix("START "));
    pid.expect("the workload says its pid").to_owned()
}
