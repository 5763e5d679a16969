//! `cargo xtask vm`: runs the host-wide tests in QEMU, where they disturb nobody.

mod image;
mod kernel;
mod qemu;
mod verdict;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use self::qemu::Accelerator;
use self::verdict::Evidence;
use crate::cargo::{self, Built, cargo};
use crate::process::echo;
use crate::skips::Skips;
use crate::{debian, dist, host};

const HOOK_SETS: [&str; 2] = ["fentry", "tracepoint"];
/// Without `--full`: each kernel's one hook set, and the filters of its tests, with commas between.
/// The oldest verifier gets the runtimes' readers, and only the newest kernel has the fsnotify hook.
const BRIEF: [(&str, &str, &str); 4] = [
    (
        "5.10",
        "tracepoint",
        "costs::,jvm::each_thread,python::each_thread,v8::each_thread,waits::",
    ),
    (
        "6.1",
        "tracepoint",
        "costs::,agent::,cpus::,guest::,privileges::,scenarios::the_watchers",
    ),
    (
        "6.12",
        "fentry",
        "costs::,container::it_records,host::,rates::,without_kernel_reads::",
    ),
    ("newest", "fentry", "costs::,scenarios::,watch_limit::"),
];
const TIMEOUT_SECONDS: u64 = 1500;

/// Run the host-wide tests in QEMU, on each kernel with each hook set
#[derive(clap::Args, Default)]
pub(crate) struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Boot only this kernel: 5.10, 6.1, 6.12, newest or the path of an image with BTF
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
    /// Fail a boot that lasts longer than this [default: 1500]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// The jitsym to test, if it is built already.
    #[arg(skip)]
    jitsym: Option<PathBuf>,
    /// Boot each kernel only as [`BRIEF`] says.
    #[arg(skip)]
    is_brief: bool,
}

impl Args {
    pub(crate) fn of_tests(jitsym: PathBuf, full: bool) -> Self {
        Self {
            jitsym: Some(jitsym),
            is_brief: !full,
            ..Self::default()
        }
    }
}

/// Ends with exactly one verdict line, whatever went wrong. The error also has what the guest printed.
pub(crate) fn run(args: &Args, skips: &mut Skips) -> Result<()> {
    let outcome = boot_all(args, skips);
    let verdict = match &outcome {
        Ok(summary) => format!("vm: PASS: {summary}"),
        Err(error) => format!("vm: FAIL: {error:#}"),
    };
    echo(verdict.lines().next().unwrap_or_default());
    outcome.map(drop)
}

fn boot_all(args: &Args, skips: &mut Skips) -> Result<String> {
    let kernels = kernels(args, skips)?;
    let (_, first) = kernels.first().ok_or(kernel::NotOffered)?;
    debian::install(debian::VM)?;
    let modules = kernels.iter().flat_map(|(_, image)| kernel::modules(image));
    let initramfs = initramfs(args, &Vec::from_iter(modules))?;
    let accelerator = Accelerator::choose(first)?;
    let hook_sets = args
        .hooks
        .as_deref()
        .map_or(HOOK_SETS.to_vec(), |it| vec![it]);
    let mut boots = Vec::new();
    for &(kernel, ref image) in &kernels {
        let filter = args.filter.as_deref().unwrap_or_default();
        let runs: Vec<_> = match BRIEF.iter().find(|it| args.is_brief && it.0 == kernel) {
            Some(&(_, hooks, filter)) => vec![(hooks, filter)],
            None => hook_sets.iter().map(|&hooks| (hooks, filter)).collect(),
        };
        boots.extend(runs.into_iter().map(|(hooks, filter)| Boot {
            name: format!("{kernel} with {hooks}"),
            image,
            hooks,
            filter,
        }));
    }

    // An emulated guest keeps one core busy, however many CPUs it has.
    let at_once = match accelerator {
        Accelerator::Kvm => 1,
        Accelerator::Emulation => thread::available_parallelism()?.get(),
    };
    let run = |boot: &Boot<'_>| {
        let outcome = boot.run(args, accelerator, &initramfs);
        outcome.with_context(|| boot.name.clone())
    };
    let threads = ThreadPoolBuilder::new().num_threads(at_once).build()?;
    let outcomes: Result<Vec<_>> =
        threads.install(|| boots.par_iter().with_max_len(1).map(run).collect());
    let mut results = Vec::new();
    for (boot, (passed, skipped)) in boots.iter().zip(outcomes?) {
        skips.extend(skipped);
        results.push(format!("{passed} on {}", boot.name));
    }
    skips.forbid_in_ci()?;
    let skipped = skips.list().len();
    Ok(format!("{}; {skipped} skipped", results.join(", ")))
}

struct Boot<'a> {
    name: String,
    image: &'a Path,
    hooks: &'a str,
    filter: &'a str,
}

impl Boot<'_> {
    /// Returns how many tests passed, and those that were skipped.
    fn run(
        &self,
        args: &Args,
        accelerator: Accelerator,
        initramfs: &File,
    ) -> Result<(usize, Skips)> {
        let Self {
            name,
            image,
            hooks,
            filter,
        } = self;
        echo(&format!("xtask: booting {name} hooks, under {accelerator}"));
        let ci = if host::is_ci() { "CI=true" } else { "" };
        let dist = if args.dist {
            "JITSYM_TEST_STATIC=1"
        } else {
            ""
        };
        let variables =
            format!("JITSYM_TEST_HOOKS={hooks} JITSYM_TEST_FILTER={filter} {ci} {dist}");
        let limit = Duration::from_secs(args.timeout.unwrap_or(TIMEOUT_SECONDS));
        let (mut evidence, mut skips) = (Evidence::default(), Skips::default());
        let end = accelerator.boot(image, initramfs, &variables, limit, |line| {
            echo(&format!("{name}: {line}"));
            evidence.see(line);
            skips.see(line);
        })?;
        // A test that skips counts as passed for its runner.
        let passed = evidence.judge(end)?.saturating_sub(skips.list().len());
        ensure!(passed > 0, "every test was skipped");
        Ok((passed, skips))
    }
}

fn kernels<'a>(args: &'a Args, skips: &mut Skips) -> Result<Vec<(&'a str, PathBuf)>> {
    if let Some(kernel) = &args.kernel {
        return Ok(vec![(kernel, kernel::image(kernel)?)]);
    }
    let mut kernels = Vec::new();
    for version in kernel::names() {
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

fn initramfs(args: &Args, modules: &[PathBuf]) -> Result<File> {
    let built = Built::by(&mut cargo(
        "build --locked --workspace --bin=test-jit --test=vm",
    ))?;
    let jitsym = match &args.jitsym {
        Some(jitsym) => jitsym.clone(),
        None if args.dist => dist::binary()?,
        None if args.debug => cargo::dev_jitsym()?,
        None => cargo::optimised_jitsym()?,
    };
    let programs = [
        ("jitsym", jitsym),
        ("test-jit", built.program("test-jit")?),
        ("vm-tests", built.program("vm")?),
    ];
    image::pack(&programs, modules)
}

#[test]
fn every_file_of_tests_runs_without_full() {
    for file in std::fs::read_dir(host::root().join("tests/vm")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let module = name.replace(".rs", "::");
        let mut filters = BRIEF.iter().flat_map(|it| it.2.split(','));
        assert!(
            name == "main.rs" || filters.any(|it| it.starts_with(&module)),
            "add {module} to a kernel in BRIEF"
        );
    }
}
