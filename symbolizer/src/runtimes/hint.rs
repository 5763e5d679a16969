//! Tells the user what a process's profile lacks, and how to get it.

use super::runtime::Runtime;
use crate::profile::{Process, Reason, Shortfall};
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
        EmptyJitFile, NoJitFile, NotAnnounced, NotReadYet, OverLimit, RefusedJitFile, Uncertain,
    };
    matches!(
        reason,
        NoJitFile
            | EmptyJitFile
            | RefusedJitFile
            | NotAnnounced
            | Uncertain
            | NotReadYet
            | OverLimit
    )
}

/// The line for `process`, which holds `runtimes`: one cause of missing names, the program's own
/// functions before all others, and then cut stacks.
pub(super) fn compose(
    process: &Process,
    runtimes: &[&Runtime],
    shortfall: &Shortfall,
) -> Option<String> {
    if shortfall.samples < FEWEST_SAMPLES {
        return None;
    }
    let unnamed = |about_jit| {
        let (reason, percent) = shortfall.worst(about_jit)?;
        Some(format!(
            "{percent}% of samples have unnamed frames because {}; {}",
            reason.explanation(),
            remedy(reason, process, runtimes),
        ))
    };
    let names = unnamed(true)
        .or_else(|| hidden_by_interpreter(process, runtimes))
        .or_else(|| unnamed(false));
    // JIT code is hard to unwind without its bounds, so stacks may be whole once it is announced.
    let has_no_file = matches!(shortfall.worst(true), Some((Reason::NoJitFile, _)));
    let stacks = shortfall
        .notable(shortfall.cut, NOTABLE_CUT)
        .map(|percent| {
            let remedy = runtimes.iter().find_map(|runtime| runtime.whole_stacks);
            let remedy = remedy.unwrap_or(
                "some code has neither frame pointers nor unwind data in reach, \
             so build it with -fno-omit-frame-pointer",
            );
            let condition = if has_no_file {
                "if that persists, "
            } else {
                ""
            };
            format!("{percent}% of stacks are cut short; {condition}{remedy}")
        });
    let text = match (names, stacks) {
        (Some(names), Some(stacks)) => format!("{names}. Also, {stacks}"),
        (names, stacks) => names.or(stacks)?,
    };
    Some(format!(
        "{} (pid {}): {text}",
        printable(&process.comm),
        process.pid
    ))
}

fn hidden_by_interpreter(process: &Process, runtimes: &[&Runtime]) -> Option<String> {
    let runtime = runtimes.first().filter(|runtime| runtime.only_interprets)?;
    process.jit_files.is_empty().then(|| {
        format!(
            "samples show {}'s interpreter and not the functions it runs because {}; {}",
            runtime.name,
            Reason::NoJitFile.explanation(),
            runtime.switch,
        )
    })
}

fn remedy(reason: Reason, process: &Process, runtimes: &[&Runtime]) -> String {
    let switch = || for_compilers(process, runtimes, |runtime| runtime.switch);
    let fixed = match reason {
        Reason::NoJitFile => {
            return switch().unwrap_or_else(|| {
                "turn on its JIT's perf map or jitdump output, if it has any".into()
            });
        }
        Reason::EmptyJitFile => {
            let switch = switch().unwrap_or_else(|| "check its JIT's perf options".into());
            return format!("its writer may not have flushed it yet; if it stays empty, {switch}");
        }
        Reason::NotAnnounced => {
            let advice = |runtime: &Runtime| runtime.missing_code.unwrap_or(runtime.switch);
            return for_compilers(process, runtimes, advice).unwrap_or_else(|| {
                "have its JIT announce all code, stubs included, from the start".into()
            });
        }
        Reason::RefusedJitFile => {
            "it must be a regular file that the process can read, owned by its user or by root: \
             remove any leftover of that name and restart the process"
        }
        Reason::Uncertain => {
            "have the runtime write a jitdump, whose records carry their time, \
             or flush its perf map after each line"
        }
        Reason::NotReadYet => "profile for longer, so that jitsym gets to the end of them",
        Reason::OverLimit => {
            "give `jitsym record` or `top` a higher --max-symbols and --max-memory"
        }
        Reason::NoMapping => {
            "if events were lost, lower the rate with -F; \
             otherwise these stacks went astray in code without frame pointers"
        }
        Reason::NoSymbol => {
            "install its debug symbols, set DEBUGINFOD_URLS, or use a build that is not stripped"
        }
        Reason::UnreadableBinary => {
            "run jitsym as root while the process lives, \
             and let the process's user read its binaries"
        }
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

/// The advice of each runtime that may have made unnamed code, labelled if there are several, and
/// with the word `PID` filled in.
fn for_compilers(
    process: &Process,
    runtimes: &[&Runtime],
    advice: impl Fn(&Runtime) -> &'static str,
) -> Option<String> {
    let compilers: Vec<_> = runtimes.iter().filter(|r| !r.only_interprets).collect();
    let text = match compilers.as_slice() {
        [] => return None,
        [only] if runtimes.len() == 1 => advice(only).to_owned(),
        several => {
            let label = |runtime: &&&Runtime| format!("for {}, {}", runtime.name, advice(runtime));
            several.iter().map(label).collect::<Vec<_>>().join("; ")
        }
    };
    Some(text.replace(" PID ", &format!(" {} ", process.pid)))
}
