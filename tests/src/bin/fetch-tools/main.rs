//! Puts the pinned tools that the end-to-end tests need in the user's cache.

mod install;
mod rebuild;
mod shell;

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context as _, Result, ensure};
use clap::Parser;
use jitsym_tests::has_program;
use jitsym_tests::tools::{self, Origin, Tool};

/// Fetch the tools of jitsym's tests into ${XDG_CACHE_HOME:-~/.cache}/jitsym
#[derive(Parser)]
struct Args {
    /// Also fetch every version of each runtime and all the real programs, and build LuaJIT, Mesa, a CPython on musl and a Collector, which takes minutes
    #[arg(long)]
    full: bool,
    /// Also fetch what only the benchmarks use
    #[arg(long, conflicts_with = "full")]
    bench: bool,
    /// Run this many compilers at once [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let more = match (args.full, args.bench) {
        (true, _) => Tool::FULL,
        (_, true) => Tool::BENCH,
        _ => &[],
    };
    let jobs = args.jobs.or(thread::available_parallelism().ok());
    match fetch_missing(&[Tool::USUAL, more].concat(), jobs.map_or(1, usize::from)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fetch-tools: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Goes on after a failure, so that one tool does not hold back the tests of the others.
fn fetch_missing(wanted: &[Tool], jobs: usize) -> Result<()> {
    let cache = tools::cache().context("there is no home directory: set XDG_CACHE_HOME")?;
    let missing = wanted.iter().filter(|it| it.find_in(&cache).is_none());
    let (possible, impossible): (Vec<Tool>, _) = missing.partition(|tool| {
        !matches!(tool.pin().origin, Origin::CondaForge) || has_program("micromamba")
    });
    if !impossible.is_empty() {
        let names = names(&impossible);
        eprintln!("fetch-tools: micromamba is not on PATH, so tests will skip these: {names}");
    }
    if possible.is_empty() {
        return Ok(());
    }
    eprintln!("fetch-tools: fetching into {}:", cache.display());
    for tool in &possible {
        let origin = install::describe(tool.pin().origin);
        eprintln!("  {:<36} {origin}", tool.name());
    }
    let mut failed = Vec::new();
    for tool in possible {
        let fill = |folder: &Path| install::run(tool, folder, &cache, jobs);
        if let Err(error) = fetch(tool, &cache, fill) {
            eprintln!("fetch-tools: {}: {error:#}", tool.name());
            failed.push(tool);
        }
    }
    ensure!(failed.is_empty(), "cannot fetch {}", names(&failed));
    Ok(())
}

fn names(tools: &[Tool]) -> String {
    let names: Vec<_> = tools.iter().map(|tool| tool.name()).collect();
    names.join(", ")
}

/// Has `fill` make the tool's folder, unless another run has done so meanwhile.
///
/// Installed tools record their own path, so they cannot be made elsewhere and renamed. What makes
/// the step atomic is the seal: no test looks into a folder that has none.
fn fetch(tool: Tool, cache: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let unwritable = || format!("cannot write to {}: set XDG_CACHE_HOME", cache.display());
    fs::create_dir_all(cache).with_context(unwritable)?;
    let lock = match tool.pin().origin {
        // These share micromamba's store of packages.
        Origin::CondaForge => "micromamba".to_owned(),
        _ => tool.name(),
    };
    let lock = File::create(cache.join(format!("{lock}.lock"))).with_context(unwritable)?;
    lock.lock()?;
    if tool.find_in(cache).is_some() {
        return Ok(());
    }
    let (folder, seal) = (cache.join(tool.name()), tool.seal(cache));
    if seal.exists() {
        fs::remove_file(&seal)?;
    }
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fill(&folder)?;
    let program = tool.pin().program;
    ensure!(folder.join(program).exists(), "it has no {program}");
    File::create(seal)?;
    eprintln!("fetch-tools: {} is ready", tool.name());
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use anyhow::bail;

    use super::*;

    fn make_go(folder: &Path) -> Result<()> {
        fs::create_dir_all(folder.join("bin"))?;
        Ok(fs::write(folder.join("bin/go"), "")?)
    }

    #[test]
    fn a_fetch_that_breaks_off_is_not_used_and_is_redone_from_nothing() {
        let cache = tempfile::tempdir().unwrap();
        let broken = fetch(Tool::Go, cache.path(), |folder| {
            make_go(folder)?;
            fs::write(folder.join("bin/half"), "")?;
            bail!("no network")
        });
        assert!(broken.is_err());
        assert_eq!(Tool::Go.find_in(cache.path()), None);

        fetch(Tool::Go, cache.path(), make_go).unwrap();
        let go = Tool::Go.find_in(cache.path()).unwrap();
        assert!(!go.with_file_name("half").exists());
    }

    #[test]
    fn runs_at_the_same_time_fetch_once() {
        let cache = tempfile::tempdir().unwrap();
        let fetches = AtomicUsize::new(0);
        let fill = |folder: &Path| {
            fetches.fetch_add(1, Ordering::Relaxed);
            thread::yield_now();
            make_go(folder)
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| fetch(Tool::Go, cache.path(), fill).unwrap());
            }
        });
        assert_eq!(fetches.into_inner(), 1);
    }
}
