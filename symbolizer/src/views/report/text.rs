//! The report for people.

use std::io::{self, Write};

use super::label::{self, count, percent};
use super::shorten::shorten;
use super::{Options, table};
use crate::profile::TierClass;
use crate::profile::{
    CodeKind, Completeness, FunctionId, Functions, JitFile, JitFormat, Order, Profile,
    ProfiledFunction, Selection, Weight,
};
use crate::runtimes;
use crate::text::printable;

/// How many JIT functions are shown for their total time alone, and from what percentage.
const JIT_CALLERS: usize = 20;
const JIT_CALLER_PERCENT: u64 = 5;
/// A table that is cut anyway drops its rows of a single sample, beyond this many rows.
const MIN_ROWS: usize = 10;
const MAX_JIT_FILES: usize = 20;

pub(crate) fn write_text(
    out: &mut impl Write,
    functions: &Functions,
    options: &Options,
) -> io::Result<()> {
    let mut page = Page {
        out,
        functions,
        selection: functions.selection,
        total: functions.selection.total(),
        options,
    };
    page.header()?;
    if options.lines {
        page.lines()?;
    } else if options.callers.is_empty() && options.callees.is_empty() {
        page.functions()?;
    }
    for &id in &options.callers {
        page.neighbours("Callers", id, functions.callers(id))?;
    }
    for &id in &options.callees {
        page.neighbours("Callees", id, functions.callees(id))?;
    }
    page.unnamed()?;
    page.cuts()?;
    page.jit_files()
}

struct Page<'a, W> {
    out: &'a mut W,
    functions: &'a Functions<'a>,
    selection: &'a Selection<'a>,
    total: u64,
    options: &'a Options,
}

impl<W: Write> Page<'_, W> {
    fn header(&mut self) -> io::Result<()> {
        let profile = self.selection.profile;
        let (run, lost, counts) = (
            profile.run(),
            profile.status().lost,
            self.selection.counts(),
        );
        let seconds = profile.duration().as_secs_f64();
        write!(
            self.out,
            "Profile of {}: {seconds:.1} s{}",
            printable(&run.target),
            label::rate(run.frequency)
        )?;
        if !run.kernel_release.is_empty() {
            write!(self.out, ", Linux {}", printable(&run.kernel_release))?;
        }
        if let Some(hooks) = run.hooks {
            write!(self.out, ", {} hooks", hooks.name())?;
        }
        if counts.total > 0 {
            let complete = self.selection.completeness(runtimes::interpreting);
            let headline = label::headline(Completeness::sum(complete.values()), counts.total);
            write!(self.out, "\n{headline}")?;
        }
        let filtered = if self.selection.filter == Default::default() {
            ""
        } else {
            " after filtering"
        };
        let unjudged = match self.selection.unjudged() {
            0 => String::new(),
            samples => format!(" and {samples} that may have one"),
        };
        write!(
            self.out,
            "\n{}{filtered}: {} named ({}), {} unnamed, {} with a cut stack{unjudged}; {} lost",
            count(counts.total, "sample"),
            counts.named,
            percent(counts.named, counts.total),
            counts.unnamed,
            counts.cut,
            lost.samples,
        )?;
        let events = lost.events.saturating_add(lost.side_band);
        if events > 0 {
            write!(self.out, ", and {}", count(events, "other event"))?;
        }
        if profile.shed() > 0 {
            write!(
                self.out,
                "; {} in old, rare stacks left out",
                profile.shed()
            )?;
        }
        writeln!(self.out)
    }

    fn process(&self, function: &ProfiledFunction) -> String {
        label::process(self.selection.profile.process(function.process))
    }

    fn name(&self, function: &ProfiledFunction) -> String {
        match self.options.limit {
            Some(_) => label::short_name(function),
            None => label::full_name(function),
        }
    }

    fn rows(&mut self, rows: impl Iterator<Item = (FunctionId, Weight, String)>) -> io::Result<()> {
        let rows = rows.map(|(id, weight, source)| {
            let function = &self.functions[id];
            [
                percent(weight.own, self.total),
                percent(weight.total, self.total),
                weight.own.to_string(),
                self.process(function),
                label::tier(function).into(),
                self.name(function),
                source,
            ]
        });
        let rows: Vec<_> = rows.collect();
        let titles = [
            "SELF", "TOTAL", "SAMPLES", "PROCESS", "KIND", "FUNCTION", "SOURCE",
        ];
        table::write(self.out, titles, 3, rows)
    }

    /// How many of `rows` rows to show.
    fn shown(&self, rows: usize) -> usize {
        self.options.limit.map_or(rows, |limit| rows.min(limit))
    }

    fn rest(&mut self, rows: usize) -> io::Result<()> {
        let rest = rows - self.shown(rows);
        table::write_rest(self.out, rest)
    }

    /// Writes the head of `ranked`, and returns how many rows that is.
    fn ranking<T>(
        &mut self,
        ranked: &[T],
        row: impl Fn(&T) -> (FunctionId, Weight, String),
    ) -> io::Result<usize> {
        let mut shown = self.shown(ranked.len());
        if shown < ranked.len() {
            let order = self.options.order;
            let repeated = ranked.partition_point(|item| order.key(row(item).1).0.0 > 1);
            shown = shown.min(repeated.max(MIN_ROWS));
        }
        writeln!(self.out)?;
        self.rows(ranked[..shown].iter().map(&row))?;
        if let rest @ [_, ..] = &ranked[shown..] {
            let share = percent(rest.iter().map(|item| row(item).1.own).sum(), self.total);
            writeln!(
                self.out,
                "... and {} more, with {share} of the samples",
                rest.len()
            )?;
        }
        Ok(shown)
    }

    fn functions(&mut self) -> io::Result<()> {
        let (functions, ranked) = (self.functions, self.functions.ranked(self.options.order));
        let row = |&id: &FunctionId| (id, functions[id].weight, label::source(&functions[id]));
        let hidden = &ranked[self.ranking(&ranked, row)?..];

        // Some runtimes' frames are never the leaf, so by self time they would not show at all.
        let is_heavy = |id: &FunctionId| {
            let ProfiledFunction {
                kind,
                name,
                weight,
                tiers,
                ..
            } = &functions[*id];
            *kind == CodeKind::Jit
                && name.is_ok()
                && tiers
                    .first()
                    .is_none_or(|tier| tier.class() != TierClass::Stub)
                && weight.total * 100 >= self.total * JIT_CALLER_PERCENT
        };
        let mut callers: Vec<_> = hidden.iter().copied().filter(is_heavy).collect();
        if callers.is_empty() || self.options.order == Order::Total {
            return Ok(());
        }
        callers.sort_by_key(|&id| Order::Total.key(functions[id].weight));
        callers.truncate(JIT_CALLERS);
        writeln!(self.out, "\nMore JIT functions, by total time:")?;
        self.rows(callers.iter().map(row))
    }

    fn lines(&mut self) -> io::Result<()> {
        let lines = self.functions.lines(self.options.order);
        self.ranking(&lines, |row| {
            let source = format!("{}:{}", printable(&row.source.file), row.source.line);
            (row.function, row.weight, source)
        })?;
        match self.total - lines.iter().map(|row| row.weight.own).sum::<u64>() {
            0 => Ok(()),
            rest => writeln!(
                self.out,
                "No line is known for {} ({}). Lines come from a jitdump's debug records and from debug info; a perf map has none.",
                count(rest, "sample"),
                percent(rest, self.total),
            ),
        }
    }

    fn neighbours(
        &mut self,
        title: &str,
        id: FunctionId,
        rows: Vec<(FunctionId, u64)>,
    ) -> io::Result<()> {
        let function = &self.functions[id];
        let Weight { own, total } = function.weight;
        let (names, process) = (label::title(function), self.process(function));
        writeln!(
            self.out,
            "\n{title} of {names} in {process} ({}, {own} in itself):",
            count(total, "sample")
        )?;
        if rows.is_empty() {
            return writeln!(self.out, "none was sampled");
        }
        let shown = rows[..self.shown(rows.len())]
            .iter()
            .map(|&(other, samples)| {
                let other = &self.functions[other];
                [
                    percent(samples, total),
                    samples.to_string(),
                    label::tier(other).into(),
                    self.name(other),
                    label::source(other),
                ]
            });
        let shown: Vec<_> = shown.collect();
        table::write(
            self.out,
            ["SHARE", "SAMPLES", "KIND", "FUNCTION", "SOURCE"],
            2,
            shown,
        )?;
        self.rest(rows.len())
    }

    fn unnamed(&mut self) -> io::Result<()> {
        let reasons = self.selection.unnamed();
        if reasons.is_empty() {
            return Ok(());
        }
        let rows = reasons.into_iter().map(|(reason, samples)| {
            [
                percent(samples, self.total),
                samples.to_string(),
                reason.key().into(),
                reason.explanation().into(),
            ]
        });
        writeln!(self.out, "\nSamples with no name:")?;
        table::write(self.out, ["SHARE", "SAMPLES", "REASON", "MEANING"], 2, rows)
    }

    fn cuts(&mut self) -> io::Result<()> {
        let cuts = self.selection.cuts(label::of_frame);
        if cuts.is_empty() {
            return Ok(());
        }
        let rows = cuts.into_iter().map(|row| {
            let commonest = row.ends_in.into_iter().next();
            [
                percent(row.samples, self.total),
                row.samples.to_string(),
                row.cause.key().into(),
                row.cause.explanation().into(),
                commonest
                    .map(|(name, _)| shorten(&name, table::MAX_WIDTH).into_owned())
                    .unwrap_or_default(),
            ]
        });
        writeln!(self.out, "\nSamples with a cut stack:")?;
        table::write(
            self.out,
            ["SHARE", "SAMPLES", "CAUSE", "MEANING", "MOST END IN"],
            2,
            rows,
        )
    }

    fn jit_files(&mut self) -> io::Result<()> {
        let processes = self.selection.processes();
        let files = processes
            .iter()
            .flat_map(|row| row.process.jit_files.iter().map(|file| (row.process, file)));
        let mut files: Vec<_> = files.collect();
        if files.is_empty() {
            return Ok(());
        }
        files.sort_by_key(|(_, file)| file.damaged == 0);
        let shown = self
            .options
            .limit
            .map_or(files.len(), |_| files.len().min(MAX_JIT_FILES));
        let rows = files[..shown].iter().map(|(process, file)| {
            let (loads, damaged) = (file.loads.to_string(), file.damaged.to_string());
            [
                loads,
                damaged,
                label::process(process),
                describe(file, self.selection.profile),
            ]
        });
        writeln!(self.out, "\nJIT files:")?;
        table::write(self.out, ["LOADS", "DAMAGED", "PROCESS", "FILE"], 2, rows)?;
        table::write_rest(self.out, files.len() - shown)
    }
}

/// The path, and for a map that did not change during the run, how old it was.
fn describe(file: &JitFile, profile: &Profile) -> String {
    let path = printable(&file.path);
    let written = file.written.filter(|_| file.format == JitFormat::PerfMap);
    let Some(age) = written
        .map(|time| profile.run().started.since(time).as_secs())
        .filter(|&age| age > 0)
    else {
        return path.into_owned();
    };
    let age = match age {
        ..120 => format!("{age} s"),
        120..7200 => format!("{} min", age / 60),
        7200.. => format!("{} h", age / 3600),
    };
    format!("{path} (last written {age} before the run)")
}
