//! Marks every sample of an unprepared JVM right or wrong. The VM's tests use it too.

use std::collections::BTreeSet;
use std::path::Path;

use jitsym::RecordedSample;
use jitsym_tests::{Lab, Profile, Recorder, in_vm};

use crate::marks::Marks;

const CALLS: &str = include_str!("../../workloads/java/Calls.java");

/// A JVM, and the folder that has the classes of Calls.java and Churn.java.
#[derive(Clone, Copy)]
pub(crate) struct Jvm<'a> {
    pub lab: &'a Lab,
    pub java: &'a Path,
    pub classes: &'a Path,
    /// Between spaces. None of them helps a profiler.
    pub options: &'a str,
}

impl Jvm<'_> {
    /// Starts a program, and records it from when it is up until it is done.
    pub(crate) fn attach(self, program: &str, flags: &[&str]) -> Profile {
        let lab = self.lab;
        let mut command = lab.command(self.java);
        command.args(["-XX:-UsePerfData", "-cp"]).arg(self.classes);
        command.args(self.options.split_whitespace());
        let mut target = lab.spawn(command.args(program.split(' ')));
        let pid = target.await_stdout("START ").replace("START ", "");
        let rate = if in_vm() { "199" } else { "2999" };
        let recorder = Recorder::start(lab, &[&["-F", rate, "--pid", &pid], flags].concat());
        target.send("go");
        target.await_stdout("DONE");
        let profile = recorder.interrupt();
        target.send("end");
        target.finish().success();
        let is_refused = profile.outcome.stderr.contains("will not capture");
        assert!(!is_refused, "{}", profile.outcome);
        profile
    }
}

/// A Java method in a stack, inlined or not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Method<'a> {
    pub class: &'a str,
    pub name: &'a str,
    pub source: Option<(&'a str, u32)>,
}

impl<'a> Method<'a> {
    fn of((name, source): (&'a str, Option<(&'a str, u32)>)) -> Option<Self> {
        let (_result, rest) = name.split_once(' ')?;
        let (class, name) = rest.split_once('(')?.0.rsplit_once('.')?;
        Some(Self {
            class,
            name,
            source,
        })
    }

    /// Leaf first, up to the first frame that has no name.
    pub(crate) fn all_of(sample: RecordedSample<'a>) -> Vec<Self> {
        let generated = sample.frames().filter(|frame| frame.is_jit());
        let named =
            generated.map_while(|it| Some(it.inlined().chain([(it.name().ok()?, it.source())])));
        named.flatten().filter_map(Self::of).collect()
    }
}

/// Each class lives for some milliseconds, and the next takes its memory.
pub(crate) fn check_churn(jvm: Jvm<'_>, flags: &[&str]) {
    jvm.attach(
        if in_vm() {
            "Churn 24 60"
        } else {
            "Churn 120 6"
        },
        flags,
    );
    let mut generations = BTreeSet::new();
    let marks = Marks::of(jvm.lab, |sample| {
        let mut made = Method::all_of(sample);
        made.retain(|it| it.class.starts_with("Job"));
        if made.is_empty() {
            return Ok(false);
        }
        let truth = sample.thread_name();
        let numbers = truth.split(' ').filter_map(|word| word.parse().ok());
        let [class, method, file] = numbers.collect::<Vec<usize>>()[..] else {
            return Err(format!("the thread is {truth}"));
        };
        let [inner, outer] = ["inner", "outer"].map(|it| format!("{it}{method:03}"));
        let is_right = |it: &Method<'_>| {
            it.class == format!("Job{class:03}")
                && [&inner, &outer, "applyAsInt", "<init>"].contains(&it.name)
                && it
                    .source
                    .is_none_or(|(path, _)| path == format!("Fi{file:03}.java"))
        };
        generations.insert(truth.to_owned());
        match made.iter().all(is_right) {
            true => Ok(true),
            false => Err(format!("it is not of {truth}")),
        }
    });
    marks.assert_right(50);
    assert!(generations.len() >= 10, "{generations:?}");
}

/// The method that a line of Calls.java belongs to.
fn owner<'a>(lines: &[&'a str], line: u32) -> Option<&'a str> {
    let name_of = |line: &&'a str| {
        let (head, _) = line.strip_suffix('{')?.split_once('(')?;
        let is_method = ["static ", "public "]
            .iter()
            .any(|it| head.trim_start().starts_with(it));
        head.rsplit(' ').next().filter(|_| is_method)
    };
    lines.get(..line as usize)?.iter().rev().find_map(name_of)
}

/// The methods that a line of Calls.java names.
fn named_on<'a>(lines: &[&'a str], line: u32) -> impl Iterator<Item = &'a str> {
    lines[line as usize - 1].split(|c: char| !c.is_alphanumeric())
}

/// Whether `caller` leads to `callee` by any of its lines, and through any other methods.
fn leads_to(lines: &[&str], caller: &str, callee: &str) -> bool {
    let body = (1..=lines.len() as u32).filter(|&line| owner(lines, line) == Some(caller));
    let mut words = body.flat_map(|line| named_on(lines, line));
    let is_method = |word| lines.iter().any(|it| it.contains(&format!("int {word}(")));
    words.any(|word| {
        word == callee || word != caller && is_method(word) && leads_to(lines, word, callee)
    })
}

fn judge_calls(sample: RecordedSample<'_>, lines: &[&str]) -> Result<bool, String> {
    let mut methods = Method::all_of(sample);
    methods.retain(|it| {
        it.class.starts_with("Calls") && !it.class.contains("Lambda") && it.name != "<init>"
    });
    for method in &methods {
        if let Some((file, line)) = method.source
            && (file, owner(lines, line)) != ("Calls.java", Some(method.name))
        {
            return Err(format!("{file}:{line} is not in {}", method.name));
        }
    }
    for pair in methods.windows(2) {
        let (callee, caller) = (&pair[0], &pair[1]);
        let is_called = match caller.source {
            Some((_, line)) => named_on(lines, line).any(|word| word == callee.name),
            // Inlined calls may lie between the two.
            None => leads_to(lines, caller.name, callee.name),
        };
        if !is_called {
            return Err(format!("{} does not call {}", caller.name, callee.name));
        }
    }
    let is_named = sample.frames().all(|it| !it.is_jit() || it.name().is_ok());
    let root = methods.last().map(|it| it.name);
    if is_named && !sample.is_cut() && !matches!(root, None | Some("main" | "run")) {
        return Err(format!("the outermost method is {root:?}"));
    }
    // The thread runs nothing else, so a whole stack that stops short of it has skipped its callers.
    let is_driven = methods.iter().any(|it| it.name == "drive");
    let is_inner = |it: &Method<'_>| !["main", "run"].contains(&it.name);
    match is_driven || !is_named || sample.is_cut() || !methods.iter().any(is_inner) {
        true => Ok(is_driven),
        false => Err("drive is missing".into()),
    }
}

/// Every method has a caller and a line that the source allows, in each thread.
pub(crate) fn check_calls(jvm: Jvm<'_>) -> Profile {
    let profile = jvm.attach(if in_vm() { "Calls 4" } else { "Calls 1.5" }, &[]);
    let (lines, mut threads) = (CALLS.lines().collect::<Vec<_>>(), BTreeSet::new());
    let marks = Marks::of(jvm.lab, |sample| {
        let is_driven = judge_calls(sample, &lines)?;
        threads.extend(is_driven.then(|| sample.tid()));
        Ok(is_driven)
    });
    marks.assert_right(100);
    assert_eq!(threads.len(), 2, "{threads:?}");
    profile
}
