//! The tests that run on this machine's own kernel.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::cargo::{Built, cargo};
use crate::process::Run as _;
use crate::skips::Skips;
use crate::{debian, dist, host, libtest};

/// The caller's settings that the suite must see on the far side of sudo.
const PASSED_ON: &[&str] = &["CI", "JITSYM_TEST_HOOKS", "RUST_BACKTRACE"];

/// Every test that needs no privileges.
pub(super) fn unit(skips: &mut Skips) -> Result<()> {
    debian::install(debian::TESTS)?;
    // Naming packages would change their dependencies' features, and build those again.
    let passed = ["--lib --bins", "--doc"].map(|targets| {
        let tests = format!("test --locked --no-fail-fast --workspace {targets}");
        count(cargo(&tests), skips)
    });
    let passed: usize = passed.into_iter().sum::<Result<_>>()?;
    ensure!(passed > 0, "no test ran");
    Ok(())
}

/// The end-to-end tests. Only their binary runs as root, so cargo's files stay the user's.
pub(super) fn suite(
    build_jitsym: impl FnOnce() -> Result<PathBuf> + Send,
    full: bool,
    skips: &mut Skips,
) -> Result<()> {
    debian::install(debian::TESTS)?;
    debian::install(debian::PIP)?;
    debian::install(debian::NPM)?;
    let mut build = cargo("build --locked --workspace --bin=test-jit --test=suite");
    build.arg("--bin=fetch-tools");
    if full {
        debian::install(debian::REBUILDS)?;
        build.arg("--features=jitsym-tests/full");
    }
    let built = Built::by(&mut build)?;
    // The tests that have their tools still run if another tool cannot be fetched.
    let mut fetch = Command::new(built.program("fetch-tools")?);
    fetch.args(full.then_some("--full"));
    let (fetched, jitsym) = rayon::join(|| fetch.run(), build_jitsym);

    run_suite(&built, jitsym?, "", skips)?;
    if full {
        run_suite(&built, dist::binary()?, "agent::", skips)?;
    }
    fetched
}

/// Runs the tests whose names have `filter` in them.
fn run_suite(built: &Built, jitsym: PathBuf, filter: &str, skips: &mut Skips) -> Result<()> {
    let mut variables = vec![
        ("JITSYM_BIN", jitsym.into_os_string()),
        ("JITSYM_TEST_JIT", built.program("test-jit")?.into()),
        ("XDG_CACHE_HOME", host::cache_home()?.into()),
    ];
    variables.extend(
        PASSED_ON
            .iter()
            .filter_map(|&name| Some((name, env::var_os(name)?))),
    );

    let scratch = tempfile::tempdir()?;
    let mut suite = host::as_root("env", &variables)?;
    // With these set, jitsym would give its commands and files back to the user.
    suite
        .args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"])
        .arg(built.program("suite")?)
        .args(["--test-threads=2", "--color=never", filter])
        .current_dir(&scratch);
    ensure!(count(suite, skips)? > 0, "no test ran");
    Ok(())
}

/// Runs tests and returns how many passed. The error names those that failed.
fn count(mut tests: Command, skips: &mut Skips) -> Result<usize> {
    let mut passed = 0;
    let mut failures = libtest::Failures::default();
    let outcome = tests.watch(|line| {
        skips.see(line);
        passed += libtest::passed(line).unwrap_or(0);
        failures.see(line);
    });
    if let Some(report) = failures.report() {
        bail!(report);
    }
    outcome.map(|()| passed)
}
