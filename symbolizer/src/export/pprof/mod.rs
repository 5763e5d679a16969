//! pprof's format: one gzipped protocol buffer.

mod proto;
mod tables;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message as _;

use crate::profile::{Selection, Thread};
use crate::units::Pid;
use tables::Tables;

const SECOND: i64 = 1_000_000_000;

pub(crate) fn write(out: &mut impl Write, selection: &Selection) -> io::Result<()> {
    let (profile, stacks) = (selection.profile, selection.profile.stacks());
    let mut counts: BTreeMap<_, i64> = BTreeMap::new();
    for stored in profile.samples(&selection.filter) {
        *counts.entry((stored.thread, stored.stack)).or_default() += 1;
    }
    let period = SECOND.checked_div(profile.run().frequency.into());
    let mut out = GzEncoder::new(out, Compression::default());
    let mut tables = Tables::new(profile);
    // Messages that follow each other merge into one, so only one stack is spelled out at a time.
    for ((thread, stack), count) in counts {
        let (thread, frames) = (profile.thread(thread), stacks.ancestry(stack));
        let time = period.map(|period| period.saturating_mul(count));
        let sample = proto::Sample {
            location_id: frames.map(|id| tables.location(stacks.leaf(id))).collect(),
            value: [count].into_iter().chain(time).collect(),
            label: labels(&mut tables, selection, thread),
        };
        let part = proto::Profile {
            sample: vec![sample],
            ..proto::Profile::default()
        };
        out.write_all(&part.encode_to_vec())?;
    }
    out.write_all(&rest(tables, selection, period).encode_to_vec())?;
    out.finish().map(drop)
}

fn labels(tables: &mut Tables, selection: &Selection, thread: &Thread) -> Vec<proto::Label> {
    let process = selection.profile.process(thread.process);
    let container = process.container.as_deref().unwrap_or("");
    let labels = [
        ("pid", "", process.pid),
        ("tid", "", thread.tid),
        ("comm", &process.comm, Pid(0)),
        ("thread", &thread.name, Pid(0)),
        ("container", container, Pid(0)),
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
fn rest(mut tables: Tables, selection: &Selection, period: Option<i64>) -> proto::Profile {
    let run = selection.profile.run();
    let mut value_type = |kind, unit| proto::ValueType {
        kind: tables.string(kind),
        unit: tables.string(unit),
    };
    let samples = value_type("samples", "count");
    let cpu = period.map(|_| value_type("cpu", "nanoseconds"));
    let comment = vec![tables.string(&format!("Profile of {}", run.target))];
    let Range {
        start: from,
        end: to,
    } = selection.span();
    let signed = |nanos: u128| i64::try_from(nanos).unwrap_or(0);
    let time = match run.started_unix_ns {
        0 => 0,
        started => u128::from(started) + from.since(run.started).as_nanos(),
    };
    let busiest = selection.threads().first().map(|row| row.thread.process);
    proto::Profile {
        sample_type: [samples].into_iter().chain(cpu).collect(),
        time_nanos: signed(time),
        duration_nanos: signed(to.since(from).as_nanos()),
        period_type: cpu,
        period: period.unwrap_or(0),
        comment,
        ..tables.finish(busiest)
    }
}
