//! Tells the user what a process's profile lacks, and how to get it.

use super::runtime::Runtime;
use super::switches::{ASK_DOTNET, NO_READ_MEMORY};
use crate::profile::{Cut, Hint, Process, ReadRuntime, Reason, Shortfall};
use crate::text::printable;

/// Fewer samples than this say too little about a process.
const FEWEST_SAMPLES: u64 = 20;
const FEWEST_AFFECTED: u64 = 5;
/// Percentages from which a shortfall is worth a line. Most programs have some stripped library.
const NOTABLE_UNNAMED: u64 = 5;
const NOTABLE_CUT: u64 = 10;
const NOTABLE_STRIPPED: u64 = 50;

impl Shortfall {
    /// `count` as a percentage of the samples, if it reaches `threshold`.
    fn notable(&self, count: u64, threshold: u64) -> Option<u64> {
        let percent = (u128::from(count) * 100).checked_div(self.samples.into())?;
        let percent = u64::try_from(percent.min(100)).ok()?;
        (count >= FEWEST_AFFECTED && percent >= threshold).then_some(percent)
    }

    /// The commonest notable reason among those that are, or are not, about JIT code.
    fn worst(&self, about_jit: bool) -> Option<(Reason, u64)> {
        self.unnamed
            .iter()
            .filter(|(reason, _)| is_about_jit(**reason) == about_jit)
            .filter(|(reason, _)| **reason != Reason::NoJitFrame)
            .filter_map(|(&reason, &count)| {
                let threshold = match reason {
                    Reason::NoSymbol => NOTABLE_STRIPPED,
                    _ => NOTABLE_UNNAMED,
                };
                Some((reason, self.notable(count, threshold)?))
            })
            .max_by_key(|(_, percent)| *percent)
    }
}

fn is_about_jit(reason: Reason) -> bool {
    use Reason::{
        BinaryOverLimit, KernelSymbolsHidden, NoKernelSymbol, NoMapping, NoSymbol, OtherKernel,
        UnreadableBinary,
    };
    !matches!(
        reason,
        NoMapping
            | NoSymbol
            | UnreadableBinary
            | BinaryOverLimit
            | KernelSymbolsHidden
            | NoKernelSymbol
            | OtherKernel
    )
}

/// The hints for `process`, which holds `runtimes`: one cause of missing names, the program's own
/// functions before all others, and then the commonest cause of cut stacks.
pub(super) fn compose(
    process: &Process,
    runtimes: &[&Runtime],
    shortfall: &Shortfall,
) -> Vec<Hint> {
    if shortfall.samples < FEWEST_SAMPLES {
        return Vec::new();
    }
    let hint = |percent, missing, remedy| Hint {
        comm: process.comm.clone(),
        pid: process.pid,
        percent,
        missing,
        remedy,
    };
    let unnamed = |about_jit| {
        let (reason, percent) = shortfall.worst(about_jit)?;
        let missing = match (reason, &process.read_runtime) {
            (Reason::UnsupportedRuntime, Some(ReadRuntime { name, version, .. })) => {
                let runtime = format!("{name} {version}");
                format!(
                    "samples lack names: jitsym does not read {}",
                    printable(&runtime)
                )
            }
            _ => format!("samples lack names: {}", reason.explanation()),
        };
        Some(hint(
            Some(percent),
            missing,
            for_names(reason, process, runtimes),
        ))
    };
    let hidden_by_interpreter = || {
        let has_no_source = process.jit_files.is_empty() && process.read_runtime.is_none();
        let runtime = runtimes
            .first()
            .filter(|it| it.only_interprets && has_no_source)?;
        let missing = format!(
            "samples show {}'s interpreter, not the functions that it runs",
            runtime.name
        );
        Some(hint(
            None,
            missing,
            runtime.remedy(process, Reason::NoJitFile).into(),
        ))
    };
    let names = unnamed(true)
        .or_else(hidden_by_interpreter)
        .or_else(|| unnamed(false));
    let commonest = shortfall.cuts.iter().max_by_key(|(_, count)| **count);
    let stacks = commonest.and_then(|(&cut, &count)| {
        let percent = shortfall.notable(count, NOTABLE_CUT)?;
        let missing = format!("stacks are cut: {}", cut.explanation());
        Some(hint(
            Some(percent),
            missing,
            for_stacks(cut, process, runtimes).into(),
        ))
    });
    names.into_iter().chain(stacks).collect()
}

fn for_stacks(cut: Cut, process: &Process, runtimes: &[&Runtime]) -> &'static str {
    const SEE_WHERE: &str = "no switch helps; `jitsym report` shows where they end";
    let of_runtime = || {
        let mut advice = runtimes.iter();
        advice.find_map(|runtime| runtime.unless_on(runtime.whole_stacks?, process))
    };
    match cut {
        Cut::StackTooLarge => "record with a larger --stack-size",
        Cut::BufferFull => "raise --buffer-size, or lower the rate with -F",
        Cut::TooDeep => "no switch helps; each keeps its innermost frames",
        Cut::OtherStack | Cut::BadReturnAddress => SEE_WHERE,
        Cut::NoUnwindData => {
            "`jitsym report` shows where they end; that code needs an .eh_frame entry"
        }
        Cut::JitFrame => of_runtime().unwrap_or(SEE_WHERE),
        Cut::UnreadCode if process.has_switch(NO_READ_MEMORY) => {
            "run jitsym without --no-read-memory"
        }
        Cut::UnreadCode => of_runtime()
            .unwrap_or("have it write a jitdump, or let it live while jitsym reads its code"),
        Cut::NotReadYet => "profile for longer, so that jitsym gets to the end of them",
        Cut::UnreadableBinary => READ_BINARIES,
        Cut::NoMapping => LOWER_RATE,
        Cut::ForeignCode => "no switch helps; the innermost frame is right",
        Cut::PerfChain => "record with `perf record --call-graph dwarf`, or with `jitsym record`",
        Cut::Unrecorded => "record again with this jitsym",
    }
}

const READ_BINARIES: &str =
    "run jitsym as root while the process lives, and let the process's user read its binaries";
const LOWER_RATE: &str =
    "if events were lost, lower the rate with -F; in a perf.data, the call chains went astray";

fn for_names(reason: Reason, process: &Process, runtimes: &[&Runtime]) -> String {
    if matches!(
        reason,
        Reason::NoJitFile | Reason::EmptyJitFile | Reason::NotAnnounced
    ) && let Some(remedy) = for_compilers(runtimes, |runtime| runtime.remedy(process, reason))
    {
        return remedy;
    }
    let fixed = match reason {
        Reason::NoJitFile => "turn on its JIT's perf map or jitdump output, if it has any",
        Reason::EmptyJitFile => {
            "its writer may not have flushed it yet; if it stays empty, check its JIT's perf options"
        }
        Reason::NotAnnounced => "have its JIT announce all code, stubs included, from the start",
        Reason::RefusedJitFile => {
            "remove any leftover of that name that is not owned by its user or root, and restart it"
        }
        Reason::Uncertain if process.has_switch(ASK_DOTNET) => {
            "profile for longer: samples from before .NET had listed its code stay unnamed"
        }
        Reason::Uncertain => {
            "have the runtime write a jitdump, or flush its perf map after each line"
        }
        Reason::NotReadYet => "profile for longer, so that jitsym gets to the end of them",
        Reason::OverLimit if process.read_runtime.is_some() && process.jit_files.is_empty() => {
            "lower the rate with -F, so that fewer new functions are met each second"
        }
        Reason::OverLimit => "record with a higher --max-symbols and --max-memory",
        Reason::UnsupportedRuntime => {
            let mut readable = runtimes.iter().filter(|runtime| runtime.attach.is_some());
            readable
                .next()
                .map_or("use a version that jitsym's manual lists", |runtime| {
                    runtime.remedy(process, Reason::NoJitFile)
                })
        }
        Reason::NotCaptured => {
            "profile for longer; if a warning says that the kernel refused, use a newer one"
        }
        Reason::UnreadableFrame => {
            "no switch helps with greenlets and subinterpreters; otherwise raise --buffer-size, and keep it out of swap"
        }
        Reason::Changed => "raise --buffer-size, so that each name comes with its first sample",
        Reason::MissingFrames => "`jitsym report` shows why their stacks are cut",
        Reason::NoJitFrame => "leave out --only jit to see where that time goes",
        Reason::NoMapping => LOWER_RATE,
        Reason::NoSymbol => {
            "install its debug symbols, set DEBUGINFOD_URLS, or use a build that is not stripped"
        }
        Reason::UnreadableBinary => READ_BINARIES,
        Reason::BinaryOverLimit => "the warning about that binary says which",
        Reason::KernelSymbolsHidden => {
            "run jitsym as root or with CAP_SYSLOG, with the sysctl kernel.kptr_restrict below 2"
        }
        Reason::NoKernelSymbol => {
            "if that code is eBPF, set the sysctl net.core.bpf_jit_kallsyms=1"
        }
        Reason::OtherKernel => "read the perf.data as root where it was recorded, before a reboot",
    };
    fixed.into()
}

/// The advice of each runtime that may have made unnamed code, labelled if there are several.
fn for_compilers(
    runtimes: &[&Runtime],
    advice: impl Fn(&Runtime) -> &'static str,
) -> Option<String> {
    let compilers: Vec<_> = runtimes.iter().filter(|r| !r.only_interprets).collect();
    Some(match compilers.as_slice() {
        [] => return None,
        [only] if runtimes.len() == 1 => advice(only).to_owned(),
        several => {
            let label = |runtime: &&&Runtime| format!("for {}, {}", runtime.name, advice(runtime));
            several.iter().map(label).collect::<Vec<_>>().join("; ")
        }
    })
}
