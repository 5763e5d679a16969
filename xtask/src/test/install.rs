//! Installs jitsym as users do, and makes each copy do the main job outside the checkout.

use std::ffi::OsStr;
use std::fs;
use std::io::{Seek as _, Write as _};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};

use crate::process::{Run as _, echo};
use crate::{cargo, debian, host, tree, workload};

/// Every package in the workspace has this version.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The release build that the tests run. It is the copy installed from the package, so that one
/// build serves the install step, the suite and the VM.
#[derive(Default)]
pub(super) struct Release(Option<PathBuf>);

impl Release {
    pub(super) fn jitsym(&mut self) -> Result<PathBuf> {
        if let Some(jitsym) = &self.0 {
            return Ok(jitsym.clone());
        }
        let scratch = tempfile::tempdir()?;
        let package = unpacked_package(scratch.path())?;
        let jitsym = install("package", ["--path".as_ref(), package.as_os_str()])?;
        Ok(self.0.insert(jitsym).clone())
    }

    /// With `full`, it also installs from git.
    pub(super) fn check(&mut self, full: bool) -> Result<()> {
        debian::install(debian::TESTS)?;
        profile_node(&self.jitsym()?).context("the copy installed from the package")?;
        if full {
            let repository = format!("file://{}", snapshot()?.display());
            let jitsym = install("git", ["--git".as_ref(), repository.as_ref()])?;
            profile_node(&jitsym).context("the copy installed from git")?;
        }
        Ok(())
    }
}

fn install(name: &str, source: [&OsStr; 2]) -> Result<PathBuf> {
    cargo::clean_optimised_jitsym()?;
    let prefix = cargo::optimised_directory().join("installed").join(name);
    cargo::optimised("install --locked --force jitsym")
        .args(source)
        .arg("--root")
        .arg(&prefix)
        .run()?;
    Ok(prefix.join("bin/jitsym"))
}

fn unpacked_package(directory: &Path) -> Result<PathBuf> {
    // Installing from the package verifies it.
    cargo::optimised("package --locked --package=jitsym --allow-dirty --no-verify").run()?;
    let name = format!("jitsym-{VERSION}");
    let archive = cargo::optimised_directory().join(format!("package/{name}.crate"));
    Command::new("tar")
        .args(["--extract", "--no-same-owner", "--file"])
        .arg(archive)
        .current_dir(directory)
        .run()?;
    Ok(directory.join(name))
}

/// A repository whose one commit is the working tree, uncommitted changes included.
fn snapshot() -> Result<PathBuf> {
    // Cargo keeps a clone for each address that it has seen, so the address stays the same.
    let repository = cargo::optimised_directory().join("snapshot.git");
    if repository.exists() {
        fs::remove_dir_all(&repository)?;
    }
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        cargo::forget(&mut git, &["GIT_"]);
        git.args(["-c", "user.name=xtask", "-c", "user.email=xtask@localhost"])
            .args(arguments.split(' '))
            .env("GIT_DIR", &repository)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_AUTHOR_DATE", "2000-01-01T00:00:00Z")
            .env("GIT_COMMITTER_DATE", "2000-01-01T00:00:00Z")
            .current_dir(host::root());
        git
    };
    let mut list = tempfile::tempfile()?;
    write!(list, "{}\0", tree::files()?.join("\0"))?;
    list.rewind()?;
    git("init --quiet --bare --initial-branch=main").run()?;
    git("--work-tree=. update-index --add -z --stdin")
        .stdin(list)
        .run()?;
    git("--work-tree=. commit --quiet --message=snapshot").run()?;
    Ok(repository)
}

fn profile_node(installed: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (prefix, jitsym) = (scratch.path(), scratch.path().join("jitsym"));
    fs::copy(installed, &jitsym)?;
    fs::copy(workload::hot_js(), prefix.join("hot.js"))?;
    host::as_root(&jitsym, &[])?
        .args(["record", "--", "node", "hot.js", "3"])
        .current_dir(prefix)
        .run()?;

    let report = Command::new(jitsym)
        .arg("report")
        .current_dir(prefix)
        .read()?;
    report.lines().take(15).for_each(echo);
    for function in ["hot_a", "hot_b"] {
        ensure!(report.contains(function), "its report lacks {function}");
    }
    Ok(())
}
