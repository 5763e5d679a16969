//! pprof's format: one gzipped protocol buffer.

mod proto;
mod tables;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message as _;

use super::labels::roots;
use super::signed;
use crate::profile::{Counter, Event, Selection, Thread, Tiers, Unit};
use crate::units::Pid;
use tables::Tables;

pub(crate) fn write(out: &mut impl Write, selection: &Selection, tiers: Tiers) -> io::Result<()> {
    let (profile, stacks) = (selection.profile, selection.profile.stacks());
    let mut sums: BTreeMap<_, (i64, u64)> = BTreeMap::new();
    for stored in profile.samples(&selection.filter) {
        let (count, weight) = sums
            .entry((stored.thread, stored.stack, stored.event))
            .or_default();
        (*count, *weight) = (*count + 1, *weight + stored.weight);
    }
    let mut out = GzEncoder::new(out, Compression::default());
    let mut tables = Tables::new(profile, tiers);
    // Without --group-by, the labels say whose a sample is.
    let roots = roots(selection).into_iter().map(|name| {
        let name = name.filter(|_| selection.filter.group_by.is_some())?;
        Some(tables.root(&name))
    });
    let roots: Vec<_> = roots.collect();
    // Messages that follow each other merge into one, so only one stack is spelled out at a time.
    for ((thread, stack, event), (count, weight)) in sums {
        let frames = stacks
            .ancestry(stack)
            .map(|id| tables.location(stacks.leaf(id)));
        let root = roots[selection.group_of(thread).index()];
        let sample = proto::Sample {
            location_id: frames.chain(root).collect(),
            value: vec![count, signed(weight)],
            label: labels(&mut tables, selection, profile.thread(thread), event),
        };
        let part = proto::Profile {
            sample: vec![sample],
            ..proto::Profile::default()
        };
        out.write_all(&part.encode_to_vec())?;
    }
    out.write_all(&rest(tables, selection).encode_to_vec())?;
    out.finish().map(drop)
}

fn labels(
    tables: &mut Tables,
    selection: &Selection,
    thread: &Thread,
    event: Event,
) -> Vec<proto::Label> {
    let process = selection.profile.process(thread.process);
    let container = process.container().unwrap_or("");
    let state = match event {
        Event::Wait(wait) => wait.name(),
        _ if selection.measure.unit == Unit::Nanoseconds => "running",
        _ => "",
    };
    let labels = [
        ("pid", "", process.pid),
        ("tid", "", thread.tid),
        ("comm", &process.comm, Pid(0)),
        ("thread", &thread.name, Pid(0)),
        ("container", container, Pid(0)),
        ("state", state, Pid(0)),
    ];
    let known = labels
        .into_iter()
        .filter(|(_, text, id)| !text.is_empty() || id.0 != 0);
    let labels = known.map(|(key, text, id)| proto::Label {
        key: tables.string(key),
        text: tables.string(text),
        number: id.0.into(),
    });
    labels.collect()
}

/// Everything but the samples.
fn rest(mut tables: Tables, selection: &Selection) -> proto::Profile {
    let run = selection.profile.run();
    let mut value_type = |kind, unit| proto::ValueType {
        kind: tables.string(kind),
        unit: tables.string(unit),
    };
    let samples = value_type("samples", "count");
    let name = selection.filter.events.name(run);
    let weights = match selection.filter.events.single(run) {
        // perf's two clocks count nanoseconds.
        Some(Event::Counter(at)) if run.counter(at).is_some_and(Counter::is_clock) => {
            value_type("cpu", "nanoseconds")
        }
        Some(Event::Counter(_)) => value_type(name, "count"),
        _ => value_type(name, "nanoseconds"),
    };
    let is_even = selection.measure.unit == Unit::Samples;
    let period = selection.samples().next().filter(|_| is_even);
    let comment = vec![tables.string(&format!("Profile of {}", run.target))];
    let Range {
        start: from,
        end: to,
    } = selection.span();
    let busiest = selection.threads().first().map(|row| row.thread.process);
    proto::Profile {
        sample_type: vec![samples, weights],
        time_nanos: signed(run.unix_ns(from).unwrap_or(0)),
        duration_nanos: signed(to.since(from).as_nanos()),
        period_type: Some(weights),
        period: period.map_or(0, |(stored, _)| signed(stored.weight)),
        comment,
        ..tables.finish(busiest)
    }
}
