//! The report for programs. Fields may be added, but none changes within a version.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Options, header};
use crate::profile::{
    Completeness, CutRow, Event, Events, FunctionId, Functions, Hint, HookSet, ProcessRow,
    ReadRuntime, Selection, Unit, Wait,
};
use crate::runtimes;
use crate::text::printable;
use crate::units::{Pid, Timestamp};
use crate::views::label;

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    run: Value,
    event: Value,
    timeline: Vec<Value>,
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
    /// `None` in a group that may have several processes.
    pid: Option<Pid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    charged: u64,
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
    pid: Option<Pid>,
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
    let measure = selection.measure;
    let neighbours = |id, rows| {
        let row = |(other, weight)| json!({ "function": function(functions, other), "samples": measure.count(weight) });
        let rows: Vec<_> = options.limited(rows).into_iter().map(row).collect();
        json!({ "of": function(functions, id), "calls": rows })
    };
    let threads = selection.threads().iter().map(|row| {
        let pid = profile.process(row.thread.process).pid;
        json!({ "pid": pid, "tid": row.thread.tid, "name": printable(&row.thread.name), "samples": row.samples, "weight": measure.count(row.weight) })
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
            "architecture": printable(&run.machine.architecture),
            "host": Some(&run.machine.name).filter(|it| !it.is_empty()).map(|it| printable(it)),
            "events": Vec::from_iter(Events::of(run).iter().map(|it| printable(it.name(run)))),
        }),
        event: event(selection),
        timeline: timeline(selection),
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
                    selection,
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

/// Seconds since the run began.
fn offset(selection: &Selection, time: Timestamp) -> f64 {
    time.since(selection.profile.run().started).as_secs_f64()
}

fn event(selection: &Selection) -> Value {
    let (measure, span, events) = (selection.measure, selection.span(), selection.filter.events);
    let waits = Wait::ALL.map(|it| {
        (
            it.name(),
            measure.count(selection.weight_of(Event::Wait(it))),
        )
    });
    json!({
        "name": printable(events.name(selection.profile.run())),
        "unit": if measure.unit == Unit::Nanoseconds { "microseconds" } else { "samples" },
        "total": measure.count(selection.total()),
        "seconds": measure.time(selection.total()).map(|it| it.as_secs_f64()),
        "from": offset(selection, span.start),
        "to": offset(selection, span.end),
        "recorded": selection.length().as_secs_f64(),
        "waits": events.has_waits().then(|| BTreeMap::from(waits)),
    })
}

fn timeline(selection: &Selection) -> Vec<Value> {
    let steps = header::steps(selection).into_iter().map(|step| {
        let [from, to] = [step.times.start, step.times.end].map(|it| offset(selection, it));
        json!({ "from": from, "to": to, "weight": selection.measure.count(step.weight) })
    });
    steps.collect()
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
        weight,
        shortfall,
    }: &ProcessRow,
    selection: &Selection,
    completeness: Completeness,
) -> Value {
    let files = process.jit_files.iter().map(|file| {
        let started = selection.profile.run().started;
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
        "container": process.container().map(printable),
        "runtime": runtimes::recognise(process).map(|runtime| runtime.name),
        "reader": process.read_runtime.as_ref().map(reader),
        "samples": counts.total,
        "weight": selection.measure.count(*weight),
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
    let (function, selection) = (&functions[id], functions.selection);
    let (profile, measure) = (selection.profile, selection.measure);
    let group = |_| label::group(profile, &selection.groups()[function.group_id.index()]);
    JsonFunction {
        name: label::name(function),
        file: function.file.map(printable),
        line: function.line,
        kind: label::kind(function.kind),
        pid: function.group.process().map(|id| profile.process(id).pid),
        group: selection.filter.group_by.map(group),
        own: measure.count(function.weight.own),
        total: measure.count(function.weight.total),
        charged: measure.count(function.charged),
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
            own: functions.selection.measure.count(row.weight.own),
            total: functions.selection.measure.count(row.weight.total),
        }
    })
    .collect()
}
