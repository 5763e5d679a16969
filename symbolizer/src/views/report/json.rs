//! The report for programs. Fields may be added, but none changes within a version.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Options, label};
use crate::profile::{
    Completeness, CutRow, FunctionId, Functions, Hint, HookSet, ProcessRow, Profile, ReadRuntime,
};
use crate::runtimes;
use crate::text::printable;
use crate::units::Pid;

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    run: Value,
    samples: Value,
    lost: Value,
    watchers: Value,
    processes: Vec<Value>,
    threads: Vec<Value>,
    functions: Vec<JsonFunction<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lines: Option<Vec<Line<'a>>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    callers: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    callees: Vec<Value>,
    unnamed: Vec<Value>,
    cuts: Vec<Value>,
    warnings: Vec<Cow<'a, str>>,
}

#[derive(Serialize)]
struct JsonFunction<'a> {
    name: String,
    file: Option<Cow<'a, str>>,
    line: Option<u32>,
    kind: &'static str,
    pid: Pid,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    tiers: Vec<&'static str>,
    module: Option<Cow<'a, str>>,
    inlined: bool,
    address: Option<String>,
    reason: Option<&'static str>,
}

#[derive(Serialize)]
struct Line<'a> {
    file: Cow<'a, str>,
    line: u32,
    function: String,
    kind: &'static str,
    pid: Pid,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
}

/// Writes one object on one line.
pub(crate) fn write_json(
    out: &mut impl Write,
    functions: &Functions,
    options: &Options,
) -> io::Result<()> {
    let selection = functions.selection;
    let profile = selection.profile;
    let (run, status, counts) = (profile.run(), profile.status(), selection.counts());
    let neighbours = |id, rows| {
        let row = |(other, samples)| json!({ "function": function(functions, other), "samples": samples });
        let rows: Vec<_> = options.limited(rows).into_iter().map(row).collect();
        json!({ "of": function(functions, id), "calls": rows })
    };
    let threads = selection.threads().iter().map(|row| {
        let pid = profile.process(row.thread.process).pid;
        json!({ "pid": pid, "tid": row.thread.tid, "name": printable(&row.thread.name), "samples": row.samples })
    });
    let unnamed = selection.unnamed().into_iter().map(|(reason, samples)| {
        json!({ "reason": reason.key(), "samples": samples, "explanation": reason.explanation() })
    });
    let complete = selection.completeness(runtimes::interpreting);
    let all = Completeness::sum(complete.values());
    let ranked = options.limited(functions.ranked(options.order));
    let report = Report {
        version: VERSION,
        run: json!({
            "target": printable(&run.target),
            "frequency": run.frequency,
            "hooks": run.hooks.map(HookSet::name),
            "kernel": printable(&run.kernel_release),
            "started": (run.started_unix_ns > 0).then(|| run.started_unix_ns as f64 / 1e9),
            "duration": profile.duration().as_secs_f64(),
        }),
        samples: json!({
            "total": counts.total,
            "complete": all.complete,
            "complete_but_for_symbols": all.but_for_symbols,
            "named": counts.named,
            "unnamed": counts.unnamed,
            "cut": counts.cut,
            "unjudged": selection.unjudged(),
            "lost": status.lost.samples,
        }),
        lost: json!({
            "samples": status.lost.samples,
            "events": status.lost.events,
            "side_band": status.lost.side_band,
        }),
        watchers: json!({ "markers": status.markers_seen, "writes": status.writes_seen }),
        processes: selection
            .processes()
            .iter()
            .map(|row| {
                process(
                    row,
                    profile,
                    complete.get(&row.process.id).copied().unwrap_or_default(),
                )
            })
            .collect(),
        threads: threads.collect(),
        functions: ranked
            .into_iter()
            .map(|id| function(functions, id))
            .collect(),
        lines: options.lines.then(|| lines(functions, options)),
        callers: options
            .callers
            .iter()
            .map(|&id| neighbours(id, functions.callers(id)))
            .collect(),
        callees: options
            .callees
            .iter()
            .map(|&id| neighbours(id, functions.callees(id)))
            .collect(),
        unnamed: unnamed.collect(),
        cuts: selection
            .cuts(label::of_frame)
            .into_iter()
            .map(|row| cut(row, options))
            .collect(),
        warnings: profile
            .notices_for(&selection.filter)
            .map(|notice| printable(&notice.text))
            .collect(),
    };
    serde_json::to_writer(&mut *out, &report)?;
    writeln!(out)
}

fn cut(row: CutRow, options: &Options) -> Value {
    let function = |(name, samples)| json!({ "name": name, "samples": samples });
    let ends_in: Vec<_> = options
        .limited(row.ends_in)
        .into_iter()
        .map(function)
        .collect();
    json!({
        "cause": row.cause.key(),
        "samples": row.samples,
        "explanation": row.cause.explanation(),
        "ends_in": ends_in,
    })
}

fn process(
    ProcessRow {
        process,
        counts,
        shortfall,
    }: &ProcessRow,
    profile: &Profile,
    completeness: Completeness,
) -> Value {
    let files = process.jit_files.iter().map(|file| {
        let started = profile.run().started;
        json!({
            "path": printable(&file.path),
            "format": label::format(file.format),
            "bytes_read": file.bytes_read,
            "loads": file.loads,
            "damaged": file.damaged,
            "written": file.written.map(|time| time.since(started).as_secs_f64() - started.since(time).as_secs_f64()),
        })
    });
    json!({
        "pid": process.pid,
        "inner_pid": process.inner_pid,
        "comm": printable(&process.comm),
        "container": process.container.as_deref().map(printable),
        "runtime": runtimes::recognise(process).map(|runtime| runtime.name),
        "reader": process.read_runtime.as_ref().map(reader),
        "samples": counts.total,
        "complete": completeness.complete,
        "complete_but_for_symbols": completeness.but_for_symbols,
        "named": counts.named,
        "unnamed": counts.unnamed,
        "cut": counts.cut,
        "jit_files": files.collect::<Vec<_>>(),
        "cuts": shortfall.cuts.iter().map(|(cause, samples)| (cause.key(), samples)).collect::<BTreeMap<_, _>>(),
        "hint": Hint::in_one_line(&runtimes::hints(process, shortfall)),
    })
}

pub(crate) fn reader(runtime: &ReadRuntime) -> Value {
    json!({
        "runtime": printable(&runtime.name),
        "version": printable(&runtime.version),
        "supported": runtime.is_supported,
    })
}

fn function<'a>(functions: &Functions<'a>, id: FunctionId) -> JsonFunction<'a> {
    let function = &functions[id];
    JsonFunction {
        name: label::name(function),
        file: function.file.map(printable),
        line: function.line,
        kind: label::kind(function.kind),
        pid: functions.selection.profile.process(function.process).pid,
        own: function.weight.own,
        total: function.weight.total,
        tiers: function.tiers.iter().map(|tier| tier.name()).collect(),
        module: function.module.map(|module| printable(&module.path)),
        inlined: function.inlined,
        address: function.address.map(|address| format!("{address:#x}")),
        reason: function.name.as_ref().err().map(|reason| reason.key()),
    }
}

fn lines<'a>(functions: &Functions<'a>, options: &Options) -> Vec<Line<'a>> {
    let rows = options.limited(functions.lines(options.order)).into_iter();
    rows.map(|row| {
        let JsonFunction {
            name, kind, pid, ..
        } = function(functions, row.function);
        let (file, line) = (printable(&row.source.file), row.source.line);
        Line {
            file,
            line,
            function: name,
            kind,
            pid,
            own: row.weight.own,
            total: row.weight.total,
        }
    })
    .collect()
}
