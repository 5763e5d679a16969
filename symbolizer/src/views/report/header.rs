//! The lines above a report's tables: what was sampled, when, and how well.

use std::io::{self, Write};

use crate::profile::{Completeness, Event, Events, Selection, Step, Wait};
use crate::runtimes;
use crate::text::printable;
use crate::views::clock;
use crate::views::label::{self, count, percent};

/// With its labels, a timeline fits in 80 columns.
const TIMELINE_STEPS: u64 = 48;

pub(super) fn write(out: &mut impl Write, selection: &Selection) -> io::Result<()> {
    writeln!(out, "{}", run(selection))?;
    let samples = selection.sample_count();
    if samples > 0 {
        let complete = selection.completeness(runtimes::interpreting);
        let complete = Completeness::sum(complete.values());
        writeln!(out, "{}", label::headline(complete, samples))?;
    }
    writeln!(out, "{}", counts(selection))?;
    writeln!(out, "{}", when(selection))?;
    let lines = [kinds(selection), timeline(selection)];
    let mut lines = lines.into_iter().flatten();
    lines.try_for_each(|line| writeln!(out, "{line}"))
}

fn run(selection: &Selection) -> String {
    let (profile, run) = (selection.profile, selection.profile.run());
    let length = profile.recorded_within(&(run.started..profile.end()));
    let mut text = format!(
        "Profile of {}: {:.1} s{}",
        printable(&run.target),
        length.as_secs_f64(),
        label::rate(run.frequency)
    );
    if !run.kernel_release.is_empty() {
        text += &format!(", Linux {}", printable(&run.kernel_release));
    }
    text.extend(run.hooks.map(|it| format!(", {} hooks", it.name())));
    text
}

fn counts(selection: &Selection) -> String {
    let (profile, counts) = (selection.profile, selection.counts());
    let lost = profile.status().lost;
    let mut text = count(counts.total, "sample");
    text.extend(selection.filter.narrows().then_some(" after filtering"));
    text += &format!(
        ": {} named ({}), {} unnamed, {} with a cut stack",
        counts.named,
        percent(counts.named, counts.total),
        counts.unnamed,
        counts.cut,
    );
    if let samples @ 1.. = selection.unjudged() {
        text += &format!(" and {samples} that may have one");
    }
    text += &format!("; {} lost", lost.samples);
    if let events @ 1.. = lost.events.saturating_add(lost.side_band) {
        text += &format!(", and {}", count(events, "other event"));
    }
    if let shed @ 1.. = profile.shed() {
        text += &format!("; {shed} in old, rare stacks left out");
    }
    text
}

/// `2026-12-27 03:10:05 to 03:15:00 CET: event cpu, 97% of a CPU`
fn when(selection: &Selection) -> String {
    let (run, events) = (selection.profile.run(), selection.filter.events);
    let load = label::load(selection.measure, selection.total(), selection.length());
    let mut text = clock::span(run, &selection.span()).map_or("Event".into(), |it| it + ": event");
    text += &format!(" {}, {load}", printable(events.name(run)));
    text.extend(events.has_waits().then_some(" on average"));
    if let (Events::Main, others @ [_, ..]) = (events, run.counters.get(1..).unwrap_or_default()) {
        let others: Vec<_> = others.iter().map(|it| printable(&it.name)).collect();
        text += &format!("; --event shows {}", others.join(", "));
    } else if events == Events::Main && run.has_waits {
        text += "; --event off-cpu shows the waits";
    }
    text
}

/// `Threads spent 9.10 s sleeping, 200 ms preempted`
fn kinds(selection: &Selection) -> Option<String> {
    let waits = Wait::ALL.map(|wait| (Event::Wait(wait), wait.name()));
    let kinds = [(Event::Cpu, "running")].into_iter().chain(waits);
    let parts = kinds.filter_map(|(event, word)| {
        let weight = Some(selection.weight_of(event)).filter(|&weight| weight > 0)?;
        Some(format!(
            "{} {word}",
            label::amount(selection.measure, weight)
        ))
    });
    let parts = parts.reduce(|parts, next| format!("{parts}, {next}"))?;
    let is_waiting = selection.filter.events.has_waits();
    is_waiting.then(|| format!("Threads spent {parts}"))
}

pub(super) fn steps(selection: &Selection) -> Vec<Step> {
    let (run, span) = (selection.profile.run(), selection.span());
    selection.timeline(clock::edges(run, &span, TIMELINE_STEPS))
}

/// A bar for each step, between the first time and the last, and then the highest step.
fn timeline(selection: &Selection) -> Option<String> {
    const BARS: [char; 9] = ['_', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let (steps, span) = (steps(selection), selection.span());
    let peak = steps
        .iter()
        .rev()
        .max_by(|a, b| a.rate().total_cmp(&b.rate()));
    let peak = peak.filter(|peak| steps.len() > 2 && peak.weight > 0)?;
    let bars = steps.iter().map(|step| match step.length.is_zero() {
        true => ' ',
        false => BARS[(step.rate() / peak.rate() * 8.0).ceil().min(8.0) as usize],
    });
    let [from, to, when] = [span.start, span.end, peak.times.start]
        .map(|time| clock::moment(selection.profile.run(), time, &span));
    Some(format!(
        "{from} {} {to}\nThe peak is {}, at {when}",
        String::from_iter(bars),
        label::load(selection.measure, peak.weight, peak.length),
    ))
}
