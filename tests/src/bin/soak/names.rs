//! Judges the names that each profiler gave.

use std::collections::HashMap;
use std::fs;

use jitsym_tests::{Judge, Lab, Stack};
use serde_json::Value;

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
            let (side, generation) = match name.split_once('_') {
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

/// Opens each file alone. The judge panics at a wrong name, and shows it.
pub(crate) fn in_recordings(lab: &Lab) -> Result<String, String> {
    let (mut right, mut all) = (0, 0);
    let entries = fs::read_dir(lab.path(".")).map_err(|error| error.to_string())?;
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    for name in names.filter(|name| name.ends_with(".jitsym")) {
        let export = lab.jitsym(&["export", &name, "--format", "folded", "-o", "-"]);
        // The run may have ended just after the last file began.
        if export.stderr.contains("has no samples") {
            continue;
        }
        let stacks = Stack::parse(&export.success().stdout);
        let is_called = |stack: &&Stack| stack.frames.iter().any(|it| it.starts_with("caller_"));
        let called = stacks.iter().filter(is_called);
        all += called.map(|stack| stack.count).sum::<u64>();
        let verdict = Judge::new(stacks).verdict();
        right += (0..100).map(|it| verdict.right(it)).sum::<u64>();
    }
    tally(right, 0, all)
}
