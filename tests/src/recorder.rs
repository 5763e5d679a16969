//! Runs `jitsym record`.

use crate::environment::{hooks, in_vm};
use crate::jit::Jit;
use crate::judge::Judge;
use crate::lab::Lab;
use crate::process::{Process, eventually};
use crate::profile::{Profile, Stack};

/// A `jitsym record` that has begun sampling.
pub struct Recorder<'lab> {
    lab: &'lab Lab,
    /// jitsym itself.
    pub process: Process,
}

impl<'lab> Recorder<'lab> {
    /// Records to the lab's default file. Unless `arguments` give a rate, it is a high one.
    #[track_caller]
    pub fn start(lab: &'lab Lab, arguments: &[&str]) -> Self {
        let rate: &[&str] = match arguments.contains(&"-F") {
            true => &[],
            false if in_vm() => &["-F", "199"],
            false => &["-F", "999"],
        };
        let mut command = lab.jitsym_command(&[&["record"], rate, arguments].concat());
        Self::adopt(lab, lab.spawn(&mut command))
    }

    /// Takes over a `jitsym record` that was just started.
    #[track_caller]
    pub fn adopt(lab: &'lab Lab, process: Process) -> Self {
        Self::adopt_with(lab, process, hooks())
    }

    /// The same for one that was given a hook set of its own.
    #[track_caller]
    pub fn adopt_with(lab: &'lab Lab, process: Process, hooks: Option<String>) -> Self {
        let line = process.await_stderr("jitsym: recording ");
        let expected = hooks.map_or(" hooks".into(), |hooks| format!("with {hooks} hooks"));
        assert!(line.contains(&expected), "`{line}` lacks `{expected}`");
        Self { lab, process }
    }

    /// Waits until the unfinished recording names samples of `generation`.
    #[track_caller]
    pub fn await_named(&self, generation: u32) {
        eventually(&format!("generation {generation} to be named"), || {
            let stacks = Stack::parse(&Stack::try_export(self.lab, &[]).stdout);
            Judge::new(stacks).mark().has_seen(generation).then_some(())
        });
    }

    /// Waits until the recording has a stack with this frame in it.
    #[track_caller]
    pub fn await_frame(&self, name: &str) {
        eventually(&format!("a sample in {name}"), || {
            let stacks = Stack::try_export(self.lab, &[]).stdout;
            stacks.contains(name).then_some(())
        });
    }

    /// Waits for it to end by itself, with success.
    #[track_caller]
    pub fn finish(mut self) -> Profile {
        Profile::read(self.lab, self.process.finish().success())
    }

    /// Ends it as Ctrl-C does.
    #[track_caller]
    pub fn interrupt(self) -> Profile {
        self.process.signal(libc::SIGINT);
        self.finish()
    }
}

/// One test JIT, recorded by its pid.
pub struct Session<'lab> {
    /// The target.
    pub jit: Jit,
    /// Its profiler.
    pub recorder: Recorder<'lab>,
}

impl<'lab> Session<'lab> {
    /// Has a JIT run `before`, and then attaches to it with `flags`.
    #[track_caller]
    pub fn start(lab: &'lab Lab, before: &str, flags: &[&str]) -> Self {
        Self::attach(lab, Jit::start(lab, before), flags)
    }

    /// Attaches to `jit` with `flags`.
    #[track_caller]
    pub fn attach(lab: &'lab Lab, jit: Jit, flags: &[&str]) -> Self {
        let recorder = Recorder::start(lab, &[&["--pid", &jit.pid], flags].concat());
        Self { jit, recorder }
    }

    /// Has the JIT run `steps` and end, which ends the recording.
    #[track_caller]
    pub fn finish(mut self, steps: &str) -> Profile {
        self.jit.send(steps);
        self.jit.finish();
        self.recorder.finish()
    }

    /// The profile of a JIT that runs `steps`, all of them after jitsym has attached.
    #[track_caller]
    pub fn profile(steps: &str) -> Profile {
        Self::profile_after("", steps)
    }

    /// The profile of a JIT that runs `before` unobserved, and then `steps`.
    #[track_caller]
    pub fn profile_after(before: &str, steps: &str) -> Profile {
        Session::start(&Lab::new(), before, &[]).finish(steps)
    }
}
