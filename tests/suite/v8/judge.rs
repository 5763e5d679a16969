//! Marks every sample of an unprepared Node right or wrong. The VM's tests use it too.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use jitsym::RecordedSample;
use jitsym_tests::{Lab, Profile, in_vm, skip};

use crate::marks::{Marks, attach};
use crate::source::{Call, Source};

const CALLS: &str = include_str!("../../workloads/node/calls.js");
const CHURN: &str = include_str!("../../workloads/node/churn.js");

#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub lab: &'a Lab,
    pub node: &'a Path,
    /// Between spaces.
    pub options: &'a str,
}

/// The machine's own Node. Unlike conda-forge's, that is as a rule one program with no `libnode.so`.
pub(crate) fn installed() -> Option<&'static Path> {
    let output = Command::new("node").arg("--version").output();
    let version = output.map(|it| it.stdout).unwrap_or_default();
    let is_read = ["v20.", "v22.", "v24.", "v26."]
        .iter()
        .any(|it| version.starts_with(it.as_bytes()));
    if !is_read {
        skip("`node` on PATH is not version 20, 22, 24 or 26");
    }
    is_read.then_some(Path::new("node"))
}

impl Node<'_> {
    /// `program` is a file with this text, and its arguments.
    fn attach(self, text: &str, program: &str) -> Profile {
        let words: Vec<_> = program.split(' ').collect();
        std::fs::write(self.lab.path(words[0]), text).expect("the script is written");
        let mut command = self.lab.command(self.node);
        attach(
            self.lab,
            command.args(self.options.split_whitespace()).args(words),
            "999",
            &[],
        )
    }
}

/// A JavaScript function in a stack, inlined or not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Function<'a> {
    pub name: &'a str,
    /// `FILE:LINE:COLUMN`, or the file alone.
    pub place: &'a str,
    pub source: Option<(&'a str, u32)>,
}

impl<'a> Function<'a> {
    pub(crate) fn of((name, source): Call<'a>) -> Option<Self> {
        let (head, place) = name
            .split_once(':')
            .filter(|(tag, _)| ["JS", "Eval"].contains(tag))?
            .1
            .rsplit_once(' ')?;
        let name = head.trim_start_matches(['~', '^', '+', '*', '\'']);
        Some(Self {
            name,
            place,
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

/// Each function lives for some milliseconds, and the next takes its memory.
pub(crate) fn check_churn(node: Node<'_>, percent_unnamed: usize) {
    node.attach(
        CHURN,
        if in_vm() {
            "churn.js 12 150"
        } else {
            "churn.js 80 8"
        },
    );
    let mut generations = BTreeSet::new();
    let marks = Marks::of(node.lab, |sample| {
        let mut made = Function::all_of(sample);
        let is_astray = |it: &Function<'_>| it.name == "churn" && !it.place.contains("/churn.js");
        if made.iter().any(is_astray) {
            return Err("`churn` is in another file".into());
        }
        made.retain(|it| it.place.starts_with("/job"));
        if made.is_empty() {
            return Ok(false);
        }
        let truth = sample.thread_name();
        let number: u32 = truth
            .trim_start_matches("job ")
            .parse()
            .map_err(|_| format!("the thread is {truth}"))?;
        let file = format!("/job{number}.js");
        let is_right = |it: &Function<'_>| {
            let lines = match it.name.strip_suffix(&number.to_string()) {
                Some("outer") => 1..=11,
                Some("inner") => 2..=5,
                _ if it.name.is_empty() => 0..=11,
                _ => return false,
            };
            let is_there = |(path, line): (&str, u32)| {
                path == file && lines.contains(&line.saturating_sub(number % 10))
            };
            it.place.split(':').next() == Some(&file) && it.source.is_none_or(is_there)
        };
        generations.insert(number);
        match made.iter().all(is_right) {
            true => Ok(true),
            false => Err(format!("it is not of {truth}")),
        }
    });
    // Code that is freed before it is read may leave no trace of whether it had built its frame.
    marks.assert_none_wrong(50, percent_unnamed);
    let of_each = [1000..5000, 5000..9000].map(|it| generations.range(it).count());
    assert!(of_each.iter().all(|&count| count >= 5), "{generations:?}");
}

fn defines(line: &str) -> Option<&str> {
    let (head, _) = line.strip_suffix(") {")?.split_once('(')?;
    let name = head.trim_end_matches(" = function ").rsplit(' ').next();
    name.filter(|name| !name.is_empty())
}

fn judge_calls<'a>(sample: RecordedSample<'a>, source: &Source) -> Result<bool, String> {
    let mut functions = Function::all_of(sample);
    functions.retain(|it| it.place.contains("calls.js") && !it.name.is_empty());
    let in_folder = |(path, line): (&'a str, u32)| (path.rsplit('/').next().unwrap_or(path), line);
    source.check(&Vec::from_iter(
        functions
            .iter()
            .map(|it| (it.name, it.source.map(in_folder))),
    ))?;
    let is_named = sample.frames().all(|it| !it.is_jit() || it.name().is_ok());
    let root = functions.last().map(|it| it.name);
    if is_named && !sample.is_cut() && !matches!(root, None | Some("main" | "drive" | "pause")) {
        return Err(format!("the outermost function is {root:?}"));
    }
    Ok(functions.iter().any(|it| it.name == "drive"))
}

/// Every function has a caller and a line that the source allows, in each thread.
pub(crate) fn check_calls(node: Node<'_>) -> Profile {
    let profile = node.attach(CALLS, if in_vm() { "calls.js 4" } else { "calls.js 2" });
    let (source, mut threads) = (Source::new("calls.js", CALLS, defines), BTreeSet::new());
    let marks = Marks::of(node.lab, |sample| {
        let is_driven = judge_calls(sample, &source)?;
        threads.extend(is_driven.then(|| sample.tid()));
        Ok(is_driven)
    });
    // If jitsym is behind, code that was deoptimized is freed before it is read.
    marks.assert_none_wrong(100, if in_vm() { 20 } else { 5 });
    assert_eq!(threads.len(), 2, "{threads:?}");
    profile
}
