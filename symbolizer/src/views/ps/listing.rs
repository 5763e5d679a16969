//! A survey as a table for people, or as JSON for programs.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indicatif::BinaryBytes;
use serde_json::{Value, json};

use super::files::{Contents, FoundFile};
use super::processes::{Found, Obstacle, Survey};
use crate::profile::{JitFormat, ReadRuntime};
use crate::text::printable;
use crate::units::Pid;
use crate::views::report;

/// Fields may be added, but none changes within a version.
const VERSION: u32 = 1;
/// A line names at most so many processes.
const MAX_NAMED: usize = 8;
const TITLES: [&str; 9] = [
    "PID",
    "COMMAND",
    "RUNTIME",
    "NAMES FROM",
    "CONTAINER",
    "SIZE",
    "SYMBOLS",
    "DAMAGE",
    "FILE",
];

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}

fn shortened(items: Vec<String>) -> String {
    match items.split_at_checked(MAX_NAMED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

/// One row for each file of a process, or one for the lack of any.
fn rows(found: &Found) -> Vec<[String; 9]> {
    let process = &found.process;
    let runtimes: Vec<_> = found.runtimes.iter().map(|runtime| runtime.name).collect();
    let inner_pid = process.inner_pid.map(|pid| format!("pid {pid}"));
    let place: Vec<_> = process
        .container()
        .map(|it| printable(it).into_owned())
        .into_iter()
        .chain(inner_pid)
        .collect();
    let row = |contents: Option<&Contents>, file: &str| {
        let cell = |text: fn(&Contents) -> String| or_dash(contents.map(text).unwrap_or_default());
        [
            process.pid.to_string(),
            printable(&process.comm).into_owned(),
            or_dash(runtimes.join(", ")),
            or_dash(found.named_from().join(", ")),
            or_dash(place.join(", ")),
            cell(|it| BinaryBytes(it.size).to_string()),
            cell(|it| format!("{}{}", it.symbols, if it.is_complete { "" } else { "+" })),
            cell(|it| it.damaged.to_string()),
            printable(file).into_owned(),
        ]
    };
    if found.files.is_empty() {
        let is_needed = found.switches().next().is_some();
        return vec![row(
            None,
            if is_needed {
                "(output is off)"
            } else {
                "(none is needed)"
            },
        )];
    }
    let file_row = |file: &FoundFile| row(file.contents.as_ref().ok(), &file.path);
    found.files.iter().map(file_row).collect()
}

/// Why a file is not used, or where it is first damaged.
fn problem(file: &FoundFile) -> Option<String> {
    let text = match &file.contents {
        Err(cause) => format!("not used: {cause}"),
        Ok(contents) => {
            let damage = contents.first_damage.as_ref()?;
            format!("damage at offset {}: {}", damage.offset, damage.kind)
        }
    };
    Some(printable(&text).into_owned())
}

/// What is wrong with files, and then one line for each switch that is off.
fn notes(survey: &Survey) -> Vec<String> {
    let mut notes = Vec::new();
    let mut silent = BTreeMap::<_, Vec<Pid>>::new();
    for found in &survey.found {
        let pid = found.process.pid;
        notes.extend(found.files.iter().filter_map(|file| {
            Some(format!(
                "{} of pid {pid}: {}",
                printable(&file.path),
                problem(file)?
            ))
        }));
        let unread = found
            .process
            .read_runtime
            .iter()
            .filter(|it| !it.is_supported);
        notes.extend(unread.map(|ReadRuntime { name, version, .. }| {
            format!("jitsym does not read the memory of {name} {version} (pid {pid})")
        }));
        for switch in found.switches() {
            silent.entry(switch).or_default().push(pid);
        }
    }
    notes.extend(silent.into_iter().map(|((runtime, switch), pids)| {
        let pids = shortened(pids.iter().map(Pid::to_string).collect());
        format!("To name the code of {runtime} (pid {pids}), {switch}")
    }));
    notes
}

pub(crate) fn write_text(out: &mut impl Write, survey: &Survey) -> io::Result<()> {
    if survey.found.is_empty() {
        return writeln!(
            out,
            "No process was found with a JIT file or a known runtime."
        );
    }
    let mut table = vec![TITLES.map(String::from)];
    table.extend(survey.found.iter().flat_map(rows));
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; 9] = std::array::from_fn(|column| width(column).unwrap_or(0));
    for [cells @ .., file] in &table {
        for (cell, width) in cells.iter().zip(widths) {
            write!(out, "{cell:width$}  ")?;
        }
        writeln!(out, "{file}")?;
    }
    let notes = notes(survey);
    if !notes.is_empty() {
        writeln!(out, "\n{}", notes.join("\n"))?;
    }
    Ok(())
}

/// A line for each obstacle that kept processes from being examined.
pub(crate) fn unseen_summaries(survey: &Survey) -> Vec<String> {
    let summary = |(obstacle, cause)| {
        let unseen = survey.unseen.iter().filter(|it| it.obstacle == obstacle);
        // The newest are the likeliest to be what the user is looking for.
        let names: Vec<_> = unseen
            .rev()
            .map(|it| format!("{} {}", it.comm, it.pid))
            .collect();
        (!names.is_empty()).then(|| format!("could not examine {}: {cause}", shortened(names)))
    };
    let causes = [
        (Obstacle::Denied, "permission denied; run jitsym with sudo"),
        (
            Obstacle::TimedOut,
            "no answer in time; look for a stalled filesystem",
        ),
    ];
    causes.into_iter().filter_map(summary).collect()
}

fn file_json(file: &FoundFile) -> Value {
    let contents = file.contents.as_ref().ok();
    json!({
        "path": printable(&file.path),
        "format": match file.format {
            JitFormat::Jitdump => "jitdump",
            JitFormat::PerfMap => "perf-map",
        },
        "size": contents.map(|it| it.size),
        "age": contents.map(|it| it.age.as_secs_f64()),
        "symbols": contents.map(|it| it.symbols),
        "damaged": contents.map(|it| it.damaged),
        "complete": contents.is_some_and(|it| it.is_complete),
        "problem": problem(file),
    })
}

/// Writes one object on one line.
pub(crate) fn write_json(out: &mut impl Write, survey: &Survey) -> io::Result<()> {
    let processes = survey.found.iter().map(|found| {
        let process = &found.process;
        let switch = |(runtime, switch)| json!({ "runtime": runtime, "switch": switch });
        json!({
            "pid": process.pid,
            "inner_pid": process.inner_pid,
            "comm": printable(&process.comm),
            "container": process.container(),
            "runtime": found.runtimes.first().map(|runtime| runtime.name),
            "reader": process.read_runtime.as_ref().map(report::reader_json),
            "names_from": found.named_from(),
            "jit_files": found.files.iter().map(file_json).collect::<Value>(),
            "switches": found.switches().map(switch).collect::<Value>(),
        })
    });
    let unseen = survey.unseen.iter().map(|unseen| {
        let reason = match unseen.obstacle {
            Obstacle::Denied => "denied",
            Obstacle::TimedOut => "timed-out",
        };
        json!({ "pid": unseen.pid, "comm": printable(&unseen.comm), "reason": reason })
    });
    let listing = json!({
        "version": VERSION,
        "processes": processes.collect::<Value>(),
        "unseen": unseen.collect::<Value>(),
    });
    writeln!(out, "{listing}")
}
