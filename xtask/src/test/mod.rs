//! `cargo xtask test`: every check, in steps that can be picked by name.

mod imports;
mod install;
mod lint;
mod native;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;

use self::install::Release;
use crate::cargo::{cargo, dev_jitsym};
use crate::process::{Run as _, echo};
use crate::skips::Skips;
use crate::{ebpf, vm};

/// Fetch what is missing and run every check
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these steps
    #[arg(value_name = "STEP")]
    steps: Vec<Step>,
    /// Test the dev build of jitsym in the suite and the VM
    #[arg(long)]
    debug: bool,
    /// Test every version of each runtime, LuaJIT and Mesa, every kernel and every install
    #[arg(long, alias = "rebuilt")]
    full: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Step {
    /// rustfmt
    Format,
    /// clippy, cargo check, rustdoc, and that no modules import each other
    Lint,
    /// The linters and type checkers of shell, JavaScript, C, Python and Lua
    Scripts,
    /// clippy on the kernel programs, and whether their committed object is stale
    Ebpf,
    /// Unit and documentation tests
    Unit,
    /// End-to-end tests on this machine, as root
    Suite,
    /// Install from the package, and profile Node with that
    Install,
    /// Host-wide tests in QEMU
    Vm,
}

impl Step {
    fn run(self, args: &Args, release: &mut Release, skips: &mut Skips) -> Result<()> {
        let mut jitsym = || match args.debug {
            true => dev_jitsym(),
            false => release.jitsym(),
        };
        match self {
            Self::Format => cargo("fmt --all --check")
                .run()
                .and_then(|()| cargo("fmt --manifest-path=fuzz/Cargo.toml --check").run()),
            Self::Lint => imports::check().and_then(|()| lint::rust()),
            Self::Scripts => lint::other_languages(),
            Self::Ebpf => ebpf::clippy().and_then(|()| ebpf::check(skips)),
            Self::Unit => native::unit(skips),
            Self::Suite => native::suite(jitsym, args.full, skips),
            Self::Install => release.check(args.full),
            Self::Vm => vm::run(&vm::Args::of_tests(jitsym()?, args.full), skips),
        }?;
        skips.forbid_in_ci()
    }

    fn name(self) -> String {
        let value = self.to_possible_value();
        value.map_or_else(String::new, |it| it.get_name().to_owned())
    }
}

struct Outcome {
    name: String,
    time: Duration,
    result: Result<()>,
    skips: Skips,
}

impl Outcome {
    fn line(&self) -> String {
        let result = match &self.result {
            Ok(()) => "ok".to_owned(),
            Err(error) => format!("FAILED: {error:#}"),
        };
        format!("{:<8}{:>5} s  {result}", self.name, self.time.as_secs())
    }
}

/// Runs every chosen step, even after one has failed.
pub(crate) fn run(args: &Args) -> ExitCode {
    let steps = match args.steps.as_slice() {
        [] => Step::value_variants(),
        chosen => chosen,
    };
    let (mut outcomes, mut release) = (Vec::new(), Release::default());
    for step in steps {
        echo(&format!("\n=== {}", step.name()));
        let start = Instant::now();
        let mut skips = Skips::default();
        let result = step.run(args, &mut release, &mut skips);
        let outcome = Outcome {
            name: step.name(),
            time: start.elapsed(),
            result,
            skips,
        };
        echo(&format!(
            "=== {}",
            outcome.line().lines().next().unwrap_or_default()
        ));
        outcomes.push(outcome);
    }
    summarise(&outcomes)
}

fn summarise(outcomes: &[Outcome]) -> ExitCode {
    let time: Duration = outcomes.iter().map(|outcome| outcome.time).sum();
    echo(&format!("\n=== summary, after {} s", time.as_secs()));
    for outcome in outcomes {
        echo(&outcome.line());
        for skip in outcome.skips.list() {
            echo(&format!("    skipped {skip}"));
        }
    }
    let failed = outcomes.iter().filter(|it| it.result.is_err()).count();
    let passed = outcomes.len() - failed;
    echo(&format!("steps: {passed} passed, {failed} failed"));
    if failed == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
