//! Marks every sample of an unprepared Python right or wrong. The VM's tests use it too.

use std::collections::BTreeSet;
use std::path::Path;

use jitsym::{RecordedFrame, RecordedSample};
use jitsym_tests::{Lab, Profile, Recorder, in_vm};

use crate::marks::Marks;

const CHURN: &str = include_str!("../../workloads/python/churn.py");
const CALLS: &str = include_str!("../../workloads/python/calls.py");

/// A frame of a Python function.
pub(crate) struct Function<'a> {
    /// With its class, from 3.11.
    pub name: &'a str,
    pub file: &'a str,
    /// Zero if the instruction has none.
    pub line: usize,
}

impl<'a> Function<'a> {
    pub(crate) fn of(frame: RecordedFrame<'a>) -> Option<Self> {
        let (name, file) = frame.name().ok()?.strip_prefix("py::")?.split_once(':')?;
        let line = frame.source().map_or(0, |(_, line)| line as usize);
        Some(Self { name, file, line })
    }

    fn short_name(&self) -> &'a str {
        self.name.rsplit('.').next().unwrap_or_default()
    }
}

/// Starts `source`, and attaches once the interpreter is up.
pub(crate) fn attach(lab: &Lab, python: &Path, source: &str, words: &str, rate: &str) -> Profile {
    lab.write("work.py", source);
    let mut command = lab.command(python);
    command
        .args(["-S", "-B", "work.py"])
        .args(words.split_whitespace());
    let mut target = lab.spawn(&mut command);
    target.await_stdout("START");
    let pid = target.pid().to_string();
    let rate = if in_vm() { "199" } else { rate };
    let recorder = Recorder::start(lab, &["-F", rate, "--pid", &pid]);
    target.send("go");
    target.finish().success();
    let profile = recorder.finish();
    let is_refused = profile.outcome.stderr.contains("will not capture");
    assert!(!is_refused, "{}", profile.outcome);
    profile
}

/// Each function lives for 5 ms, and the next takes its memory.
pub(crate) fn check_churn(python: &Path, has_qualified_names: bool) {
    let lab = Lab::new();
    attach(&lab, python, CHURN, "160 5", "1999");
    let mut generations = BTreeSet::new();
    let marks = Marks::of(&lab, |sample| {
        let mut functions = sample.frames().filter_map(Function::of);
        let Some(made) = functions.find(|it| it.file.starts_with("<made")) else {
            return Ok(false);
        };
        let truth = sample.thread_name();
        let numbers = truth.split(' ').filter_map(|word| word.parse().ok());
        let [class, method, file, blank_lines] = numbers.collect::<Vec<usize>>()[..] else {
            return Err(format!("the thread is {truth}"));
        };
        let (class, mut method) = (format!("Job{class:03}"), format!("run{method:03}"));
        if has_qualified_names {
            method = format!("{class}.{method}");
        }
        let is_method =
            made.name == method && [0, 2, 3 + blank_lines, 4 + blank_lines].contains(&made.line);
        let is_definition = [&class, "<module>"].contains(&made.name);
        generations.insert(truth.to_owned());
        match (is_method || is_definition) && made.file == format!("<made {file:03}>") {
            true => Ok(true),
            false => Err(format!("it is not of {truth}")),
        }
    });
    marks.assert_right(50);
    assert!(generations.len() >= 40, "{generations:?}");
}

/// Whether `function` stands at one of its own lines of calls.py.
fn is_at_own_line(function: &Function<'_>, lines: &[&str]) -> bool {
    let name_of = |line: &&'_ str| {
        let (name, _) = line.trim_start().strip_prefix("def ")?.split_once('(')?;
        Some(name.to_owned())
    };
    // A decorator's line is that of the definition after it.
    let is_decorator = lines[function.line.max(1) - 1]
        .trim_start()
        .starts_with('@');
    let above = lines[..function.line + usize::from(is_decorator)].iter();
    let owner = above.rev().find_map(name_of);
    function.line == 0
        || function.name.ends_with('>')
        || owner.as_deref() == Some(function.short_name())
}

fn judge_calls(sample: RecordedSample<'_>, lines: &[&str]) -> Result<bool, String> {
    let is_own = |function: &Function<'_>| function.file.ends_with("work.py");
    // What follows a frame with no name is no caller of what precedes it.
    let named = sample
        .frames()
        .take_while(|it| !it.is_jit() || it.name().is_ok());
    let functions: Vec<_> = named.filter_map(Function::of).collect();
    if let Some(stray) = functions
        .iter()
        .find(|it| is_own(it) && !is_at_own_line(it, lines))
    {
        return Err(format!("line {} is not in {}", stray.line, stray.name));
    }
    for pair in functions.windows(2).filter(|pair| is_own(&pair[0])) {
        let (callee, caller) = (&pair[0], &pair[1]);
        let is_called = match is_own(caller) {
            true => caller.line > 0 && lines[caller.line - 1].contains(callee.short_name()),
            false => callee.name == "drive" && caller.short_name() == "run",
        };
        if !is_called && !callee.name.ends_with("<listcomp>") {
            return Err(format!("{} does not call {}", caller.name, callee.name));
        }
    }
    let is_driven = functions.iter().any(|it| it.name == "drive");
    let root = functions.last().map(Function::short_name);
    let is_named = sample.frames().all(|it| !it.is_jit() || it.name().is_ok());
    if is_driven && is_named && !matches!(root, Some("<module>" | "_bootstrap")) {
        return Err(format!("the outermost function is {root:?}"));
    }
    Ok(is_driven)
}

/// Every function has a caller and a line that the source allows, in each thread and process.
pub(crate) fn check_calls(python: &Path) -> (Lab, Profile) {
    let lab = Lab::new();
    let profile = attach(&lab, python, CALLS, "1.6", "4999");
    let (lines, mut threads) = (CALLS.lines().collect::<Vec<_>>(), BTreeSet::new());
    let marks = Marks::of(&lab, |sample| {
        let is_driven = judge_calls(sample, &lines)?;
        threads.extend(is_driven.then(|| (sample.pid(), sample.tid())));
        Ok(is_driven)
    });
    marks.assert_right(100);
    assert_eq!(threads.len(), 3, "two threads and a child: {threads:?}");
    (lab, profile)
}
