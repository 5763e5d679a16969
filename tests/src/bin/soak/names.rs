//! Judges the names that each profiler gave.

use std::collections::HashMap;
use std::fs;

use jitsym::Recording;
use jitsym_tests::{Judge, Lab, Stack};
use serde_json::Value;

use crate::runtimes::RUNTIMES;

/// The rest may be unnamed, with a reason, where a busy machine made jitsym lose events.
const NAMED: f64 = 0.9;

fn tally(right: u64, wrong: u64, all: u64) -> Result<String, String> {
    let text = format!("of {all} samples in JIT code, {right} are right and {wrong} wrong");
    match wrong == 0 && right > 0 && right as f64 >= NAMED * all as f64 {
        true => Ok(text),
        false => Err(text),
    }
}

/// A refresh has no stacks. But `gen_07` runs only under `caller_07`, so in no process can it have
/// more samples than that has, and no filler ever runs.
pub(crate) fn in_refreshes(lines: &str) -> Result<String, String> {
    let (mut right, mut wrong, mut all) = (0, 0, 0);
    for line in lines.lines() {
        let refresh: Value = serde_json::from_str(line).map_err(|error| error.to_string())?;
        let mut totals = HashMap::<_, [u64; 2]>::new();
        for row in refresh["functions"].as_array().into_iter().flatten() {
            let name = row["name"].as_str().unwrap_or_default();
            let total = row["total"].as_u64().unwrap_or_default();
            let numbered = name.split_once('_');
            let numbered =
                numbered.filter(|(_, it)| it.starts_with(|it: char| it.is_ascii_digit()));
            let (side, generation) = match numbered {
                Some(("caller", generation)) => (0, generation),
                Some(("gen", generation)) => (1, generation),
                Some(("filler", _)) => (1, name),
                _ => continue,
            };
            totals.entry((row["pid"].as_u64(), generation)).or_default()[side] += total;
        }
        for [called, named] in totals.into_values() {
            right += named.min(called);
            wrong += named.saturating_sub(called);
            all += called;
        }
    }
    tally(right, wrong, all)
}

fn recordings(lab: &Lab) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(lab.path(".")).expect("the lab is there");
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    names.filter(|name| name.ends_with(".jitsym"))
}

pub(crate) fn in_runtimes(lab: &Lab) -> Result<String, String> {
    let mut counts = RUNTIMES.each_ref().map(|runtime| (runtime, 0, 0));
    for name in recordings(lab) {
        let recording = Recording::open(lab.path(&name)).map_err(|error| error.to_string())?;
        for (runtime, right, wrong) in &mut counts {
            for is_right in recording.samples().filter_map(|it| runtime.is_right(it)) {
                *if is_right { &mut *right } else { &mut *wrong } += 1;
            }
        }
    }
    let texts =
        counts.map(|(it, right, wrong)| format!("{} {right} right and {wrong} wrong", it.name));
    match counts
        .iter()
        .all(|&(_, right, wrong)| right > 0 && wrong == 0)
    {
        true => Ok(texts.join(", ")),
        false => Err(texts.join(", ")),
    }
}

/// Opens each file alone. The judge panics at a wrong name, and shows it.
pub(crate) fn in_recordings(lab: &Lab) -> Result<String, String> {
    let (mut right, mut all) = (0, 0);
    for name in recordings(lab) {
        let export = lab.jitsym(&["export", &name, "--format", "folded", "-o", "-"]);
        // The run may have ended just after the last file began.
        if export.stderr.contains("has no samples") {
            continue;
        }
        let mut stacks = Stack::parse(&export.success().stdout);
        // CPython has functions whose names start as the test JIT's do.
        stacks.retain(|stack| !stack.comm.starts_with("python"));
        let is_called = |stack: &&Stack| stack.frames.iter().any(|it| it.starts_with("caller_"));
        let called = stacks.iter().filter(is_called);
        all += called.map(|stack| stack.count).sum::<u64>();
        let verdict = Judge::new(stacks).verdict();
        right += (0..100).map(|it| verdict.right(it)).sum::<u64>();
    }
    tally(right, 0, all)
}
