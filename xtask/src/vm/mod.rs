//! `cargo xtask vm`: runs the host-wide tests in QEMU, where they disturb nobody.

mod image;
mod kernel;
mod qemu;
mod verdict;

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use self::qemu::Accelerator;
use self::verdict::Evidence;
use crate::cargo::{self, Built, cargo};
use crate::process::echo;
use crate::skips::Skips;
use crate::{debian, dist, host};

const HOOK_SETS: [&str; 2] = ["fentry", "tracepoint"];
const TIMEOUT_SECONDS: u64 = 900;

/// Run the host-wide tests in QEMU, on each kernel with each hook set
#[derive(clap::Args, Default)]
pub(crate) struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Boot only this kernel: 6.1, 6.12 or the path of an image with BTF
    #[arg(long, value_name = "IMAGE")]
    kernel: Option<String>,
    /// Test only this hook set
    #[arg(long, value_parser = HOOK_SETS)]
    hooks: Option<String>,
    /// Test the dev build of jitsym, which is quicker to build and slower to run
    #[arg(long)]
    debug: bool,
    /// Test the static binary of `cargo xtask dist`, also in a root with no libraries
    #[arg(long, conflicts_with = "debug")]
    dist: bool,
    /// Fail a boot that lasts longer than this [default: 900]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
}

impl Args {
    /// Every test, on every kernel, with every hook set.
    pub(crate) fn everything(debug: bool) -> Self {
        Self {
            debug,
            ..Self::default()
        }
    }
}

/// Ends with exactly one verdict line, whatever went wrong.
pub(crate) fn run(args: &Args, skips: &mut Skips) -> ExitCode {
    match boot_all(args, skips) {
        Ok(summary) => {
            echo(&format!("vm: PASS: {summary}"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            echo(&format!("vm: FAIL: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn boot_all(args: &Args, skips: &mut Skips) -> Result<String> {
    let kernels = kernels(args, skips)?;
    let (_, first) = kernels.first().ok_or(kernel::NotOffered)?;
    debian::install(debian::VM)?;
    let initramfs = initramfs(args)?;
    let accelerator = Accelerator::choose(first)?;
    let limit = Duration::from_secs(args.timeout.unwrap_or(TIMEOUT_SECONDS));
    let hook_sets = args
        .hooks
        .as_deref()
        .map_or(HOOK_SETS.to_vec(), |it| vec![it]);

    let mut results = Vec::new();
    for (kernel, image) in &kernels {
        for hooks in &hook_sets {
            let name = format!("{kernel} with {hooks}");
            echo(&format!("xtask: booting {name} hooks, under {accelerator}"));
            let ci = if host::is_ci() { "CI=true" } else { "" };
            let dist = if args.dist {
                "JITSYM_TEST_STATIC=1"
            } else {
                ""
            };
            let variables = format!("JITSYM_TEST_HOOKS={hooks} {ci} {dist}");
            let mut evidence = Evidence::default();
            let skipped_before = skips.list().len();
            let end = accelerator.boot(image, &initramfs, &variables, limit, |line| {
                echo(line);
                evidence.see(line);
                skips.see(line);
            })?;
            // A test that skips counts as passed for its runner.
            let skipped = skips.list().len() - skipped_before;
            let passed = evidence.judge(end).with_context(|| name.clone())?;
            ensure!(passed > skipped, "{name}: every test was skipped");
            results.push(format!("{} on {name}", passed - skipped));
        }
    }
    skips.forbid_in_ci()?;
    let skipped = skips.list().len();
    Ok(format!("{}; {skipped} skipped", results.join(", ")))
}

fn kernels<'a>(args: &'a Args, skips: &mut Skips) -> Result<Vec<(&'a str, PathBuf)>> {
    if let Some(kernel) = &args.kernel {
        return Ok(vec![(kernel, kernel::image(kernel)?)]);
    }
    let mut kernels = Vec::new();
    for &version in kernel::VERSIONS {
        match kernel::image(version) {
            Ok(image) => kernels.push((version, image)),
            Err(error) => {
                let reason: kernel::NotOffered = error.downcast()?;
                skips.add(&format!("vm on {version}"), &reason.to_string());
            }
        }
    }
    Ok(kernels)
}

fn initramfs(args: &Args) -> Result<File> {
    let mut build = cargo("build --locked --workspace --bin=test-jit --test=vm");
    let built = Built::by(build.args(args.debug.then_some("--bin=jitsym")))?;
    let jitsym = match (args.dist, args.debug) {
        (true, _) => dist::binary()?,
        (_, true) => built.program("jitsym")?,
        _ => cargo::optimised_jitsym()?,
    };
    let programs = [
        ("jitsym", jitsym),
        ("test-jit", built.program("test-jit")?),
        ("vm-tests", built.program("vm")?),
    ];
    image::pack(&programs, args.filter.as_deref().unwrap_or_default())
}
