//! The words for things in a profile. All of them are safe to print.

use std::time::Duration;

use crate::profile::{
    CodeKind, Completeness, Frame, Group, GroupBy, GroupRow, JitFormat, Measure, Process, Profile,
    ProfiledFunction, Unit, Weight, file_name, unknown,
};
use crate::runtimes;
use crate::text::printable;
use crate::views::shorten::shorten;

/// Of a cell in a table. Off a terminal, a longer one is not cut: it pushes the rest of its row to the right.
pub(super) const MAX_WIDTH: usize = 60;
pub(crate) const DELEGATED: &str =
    "(N%) is time in the native code that the function calls directly.";

pub(crate) fn kind(kind: CodeKind) -> &'static str {
    match kind {
        CodeKind::Jit => "jit",
        CodeKind::Native => "native",
        CodeKind::Kernel => "kernel",
    }
}

/// How much of a profile lacks nothing. Shares are rounded down, so that 100% means all.
pub(crate) fn headline(counts: Completeness, total: u64) -> String {
    let [complete, nearly] = [counts.complete, counts.but_for_symbols]
        .map(|samples| samples.saturating_mul(1000) / total.max(1));
    let nearly = match nearly {
        0 => String::new(),
        _ => format!("; {} more lack only native symbols", percent(nearly, 1000)),
    };
    let complete = percent(complete, 1000);
    format!("{complete} of samples are complete (every frame named, whole stack){nearly}")
}

pub(super) fn format(format: JitFormat) -> &'static str {
    match format {
        JitFormat::Jitdump => "jitdump",
        JitFormat::PerfMap => "perf-map",
    }
}

/// `node 4242`, or in a container `node 4242 (1 in 0123456789ab)`.
pub(crate) fn process(process: &Process) -> String {
    let place = match (process.inner_pid, process.container()) {
        (Some(pid), Some(container)) => format!(" ({pid} in {container})"),
        (Some(pid), None) => format!(" ({pid} inside)"),
        (None, Some(container)) => format!(" (in {container})"),
        (None, None) => String::new(),
    };
    printable(&format!("{} {}{place}", process.comm, process.pid)).into_owned()
}

pub(crate) fn group(profile: &Profile, row: &GroupRow) -> String {
    match row.group {
        Group::Process(id) => process(profile.process(id)),
        Group::Thread(_, tid) => format!("{} {tid}", lasting_group(profile, row)),
        Group::All => "all".into(),
        Group::Program(_) | Group::Container(_) => lasting_group(profile, row),
    }
}

/// The same without ids, so that it holds for another run.
pub(crate) fn lasting_group(profile: &Profile, row: &GroupRow) -> String {
    let name = match row.group {
        Group::Process(id) => &*profile.process(id).comm,
        Group::Program(name) => name,
        Group::Container(id) => id.unwrap_or("host"),
        Group::Thread(..) => &profile.thread(row.thread).name,
        Group::All => "",
    };
    printable(name).into_owned()
}

/// The title of a column of groups.
pub(crate) fn groups_title(by: Option<GroupBy>) -> &'static str {
    match by.unwrap_or_default() {
        GroupBy::Process | GroupBy::None => "PROCESS",
        GroupBy::Program => "PROGRAM",
        GroupBy::Container => "CONTAINER",
        GroupBy::Thread => "THREAD",
    }
}

pub(crate) fn name(function: &ProfiledFunction) -> String {
    match &function.name {
        Ok(name) => printable(name).into_owned(),
        Err(reason) => printable(&unknown(*reason, function.module, function.address)).into_owned(),
    }
}

/// The name of the function that holds a frame of `process`.
pub(super) fn of_frame(process: &Process, frame: &Frame) -> String {
    match &frame.symbol {
        Ok(symbol) if symbol.kind == CodeKind::Jit => {
            let name = runtimes::split(&symbol.name, runtimes::recognise(process));
            printable(&name.function).into_owned()
        }
        _ => printable(&frame.label()).into_owned(),
    }
}

/// What tells it from others of its name.
fn mark(function: &ProfiledFunction) -> String {
    match function.address {
        Some(address) if function.name.is_ok() => format!(" @{address:#x}"),
        _ if function.inlined => " (inlined)".into(),
        _ => String::new(),
    }
}

/// The name, shortened if it would not fit a column.
pub(super) fn fitted(function: &ProfiledFunction) -> String {
    shorten(&name(function), MAX_WIDTH - mark(function).len()).into_owned()
}

pub(crate) fn full_name(function: &ProfiledFunction) -> String {
    name(function) + &mark(function)
}

pub(crate) fn short_name(function: &ProfiledFunction) -> String {
    fitted(function) + &mark(function)
}

/// The full name and the source.
pub(crate) fn title(function: &ProfiledFunction) -> String {
    [full_name(function), source(function)]
        .join(" ")
        .trim_end()
        .into()
}

/// Its tier if just one was sampled, or else its kind.
pub(super) fn tier(function: &ProfiledFunction) -> &'static str {
    match function.tiers[..] {
        [only] => only.name(),
        _ => kind(function.kind),
    }
}

/// `file:line`, or failing that the binary.
pub(crate) fn source(function: &ProfiledFunction) -> String {
    match (function.file, function.line, function.module) {
        (Some(file), Some(line), _) => format!("{}:{line}", printable(file)),
        (Some(file), None, _) => printable(file).into_owned(),
        (None, _, Some(module)) if function.name.is_ok() => {
            printable(file_name(module)).into_owned()
        }
        _ => String::new(),
    }
}

pub(crate) fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

/// A function's own share, or in brackets what it has delegated.
pub(crate) fn own_share(weight: Weight, delegated: Option<u64>, whole: u64) -> String {
    match delegated {
        Some(delegated) => format!("({})", percent(delegated, whole)),
        None => percent(weight.own, whole),
    }
}

/// ` at 99 Hz`, or nothing for samples that were not taken by time.
pub(crate) fn rate(frequency: u32) -> String {
    match frequency {
        0 => String::new(),
        _ => format!(" at {frequency} Hz"),
    }
}

/// `1 sample`, `2 samples`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `1.25 s`, `31 ms`.
pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.2} ms", seconds * 1e3),
        seconds @ ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        seconds @ ..100.0 => format!("{seconds:.2} s"),
        seconds => format!("{seconds:.0} s"),
    }
}

/// A weight in words: `12 samples`, `1.25 s`.
pub(crate) fn amount(measure: Measure, weight: u64) -> String {
    match measure.unit {
        Unit::Nanoseconds => cell(measure, weight),
        Unit::Samples => count(weight, "sample"),
        Unit::Periods => count(measure.count(weight), "weighted sample"),
    }
}

/// A weight in a column under [`cell_title`].
pub(crate) fn cell(measure: Measure, weight: u64) -> String {
    match measure.unit {
        Unit::Nanoseconds => duration(Duration::from_nanos(weight)),
        Unit::Samples | Unit::Periods => measure.count(weight).to_string(),
    }
}

pub(crate) fn cell_title(measure: Measure) -> &'static str {
    match measure.unit {
        Unit::Nanoseconds => "TIME",
        Unit::Samples | Unit::Periods => "SAMPLES",
    }
}

/// What a weight comes to over a `length` of time: `97% of a CPU`, `3.2 threads`.
pub(crate) fn load(measure: Measure, weight: u64, length: Duration) -> String {
    let seconds = length.as_secs_f64().max(1e-3);
    match (
        measure.unit,
        measure.time(weight).map(|it| it.as_secs_f64() / seconds),
    ) {
        (Unit::Nanoseconds, Some(threads)) => format!("{threads:.1} threads"),
        (_, Some(cpus)) => format!("{:.0}% of a CPU", cpus * 100.0),
        (_, None) => format!("{:.0} samples/s", measure.count(weight) as f64 / seconds),
    }
}
