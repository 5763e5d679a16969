//! A real program with its work, and how to run that under a profiler.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;
use std::process::Command;

use jitsym_tests::{Lab, Process};

/// Puts a server under load, and then makes it end. The load is not profiled.
type Client = Box<dyn Fn(&Lab, &mut Process)>;

/// What a runtime must be told before a profiler can name or unwind its code.
#[derive(Clone, Copy)]
pub(super) struct Switches {
    /// These follow the name of the executable.
    pub options: &'static [&'static str],
    /// These are for `jitsym record`.
    pub flags: &'static [&'static str],
}

impl Switches {
    pub(super) const NONE: Self = Self {
        options: &[],
        flags: &[],
    };
}

pub(super) struct Program {
    pub lab: Lab,
    variables: Vec<OsString>,
    executable: OsString,
    arguments: Vec<OsString>,
    client: Option<Client>,
}

impl Program {
    pub(super) fn new(executable: impl AsRef<OsStr>) -> Self {
        Self {
            lab: Lab::isolated(),
            variables: Vec::new(),
            executable: executable.as_ref().to_owned(),
            arguments: Vec::new(),
            client: None,
        }
    }

    pub(super) fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().to_owned());
        self
    }

    /// Adds the arguments that are between spaces in `words`.
    pub(super) fn args(self, words: &str) -> Self {
        words.split_whitespace().fold(self, Self::arg)
    }

    pub(super) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut assignment = OsString::from(format!("{name}="));
        assignment.push(value);
        self.variables.push(assignment);
        self
    }

    /// Puts a file of tests/workloads/programs in the working directory.
    pub(super) fn file(self, name: &str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads/programs");
        let contents = fs::read(folder.join(name)).expect("the checkout has it");
        self.lab.write(name, contents);
        self
    }

    /// Runs a step that sets the work up, and is not profiled.
    pub(super) fn prepare(
        self,
        executable: impl AsRef<OsStr>,
        add: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let mut command = self.lab.command(executable);
        self.lab.spawn(add(&mut command)).finish().success();
        self
    }

    pub(super) fn client(mut self, client: impl Fn(&Lab, &mut Process) + 'static) -> Self {
        self.client = Some(Box::new(client));
        self
    }

    /// Does the work under `jitsym record`, and under the commands in `wrappers` too.
    pub(super) fn record(&self, wrappers: &str, switches: Switches) {
        let arguments = [&["record", "-F", "999"], switches.flags, &["--"]].concat();
        let mut command = self.lab.jitsym_command(&arguments);
        command
            .args(wrappers.split_whitespace())
            .arg("env")
            .args(&self.variables);
        command
            .arg(&self.executable)
            .args(switches.options)
            .args(&self.arguments);
        let mut process = self.lab.spawn(&mut command);
        if let Some(client) = &self.client {
            client(&self.lab, &mut process);
        }
        process.finish().success();
    }
}
