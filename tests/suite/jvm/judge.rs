//! Marks every sample of an unprepared JVM right or wrong. The VM's tests use it too.

use std::collections::BTreeSet;
use std::path::Path;

use jitsym::RecordedSample;
use jitsym_tests::{Lab, Profile, in_vm};

use crate::marks::{Marks, attach};
use crate::source::Source;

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
    pub(crate) fn attach(self, program: &str, flags: &[&str]) -> Profile {
        let lab = self.lab;
        let mut command = lab.command(self.java);
        command.args(["-XX:-UsePerfData", "-cp"]).arg(self.classes);
        command.args(self.options.split_whitespace());
        attach(lab, command.args(program.split(' ')), "2999", flags)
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
    // On a busy machine, one generation in 120 has been seen to go unnamed.
    marks.assert_none_wrong(50, 5);
    assert!(generations.len() >= 10, "{generations:?}");
}

fn defines(line: &str) -> Option<&str> {
    let (head, _) = line.strip_suffix('{')?.split_once('(')?;
    let is_method = ["static ", "public "]
        .iter()
        .any(|it| head.trim_start().starts_with(it));
    head.rsplit(' ').next().filter(|_| is_method)
}

fn judge_calls(sample: RecordedSample<'_>, source: &Source) -> Result<bool, String> {
    let mut methods = Method::all_of(sample);
    methods.retain(|it| {
        it.class.starts_with("Calls") && !it.class.contains("Lambda") && it.name != "<init>"
    });
    source.check(&Vec::from_iter(
        methods.iter().map(|it| (it.name, it.source)),
    ))?;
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
    let (source, mut threads) = (Source::new("Calls.java", CALLS, defines), BTreeSet::new());
    let marks = Marks::of(jvm.lab, |sample| {
        let is_driven = judge_calls(sample, &source)?;
        threads.extend(is_driven.then(|| sample.tid()));
        Ok(is_driven)
    });
    marks.assert_right(100);
    assert_eq!(threads.len(), 2, "{threads:?}");
    profile
}
