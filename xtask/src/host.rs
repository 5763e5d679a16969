//! The machine that the tasks run on: its directories, its programs and its user.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};

/// The top of the checkout.
pub(crate) fn root() -> PathBuf {
    let mut xtask = PathBuf::from(
        env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into()),
    );
    xtask.pop();
    xtask
}

/// Finds `program` on PATH.
pub(crate) fn which(program: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(is_program)
}

/// The value of PATH with `directory` in front.
pub(crate) fn path_with(directory: PathBuf) -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = [directory].into_iter().chain(env::split_paths(&path));
    Ok(env::join_paths(directories)?)
}

pub(crate) fn is_ci() -> bool {
    env::var_os("CI").is_some_and(|value| value == "true")
}

pub(crate) fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|it| it.uid() == 0)
}

/// A command that runs `program` as root, through sudo if need be.
///
/// sudo clears the environment, so the program is sure to see only `variables` and PATH.
pub(crate) fn as_root(
    program: impl AsRef<OsStr>,
    variables: &[(&str, OsString)],
) -> Result<Command> {
    if is_root() {
        let mut command = Command::new(program);
        command.envs(variables.iter().cloned());
        return Ok(command);
    }
    ensure!(
        which("sudo").is_some(),
        "{} must run as root, and sudo is not installed: install it, or run this task as root",
        program.as_ref().display()
    );
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new("sudo");
    command.arg("env");
    for (name, value) in [("PATH", path)].iter().chain(variables) {
        let mut assignment = OsString::from(format!("{name}="));
        assignment.push(value);
        command.arg(assignment);
    }
    command.arg(program);
    Ok(command)
}

/// The user's cache directory, of which jitsym's tools take one folder.
pub(crate) fn cache_home() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    chosen
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home directory to keep tools in: set XDG_CACHE_HOME")
}

/// The cache's folder `name`, which `fetch` fills the first time that it is asked for.
pub(crate) fn cached(name: &str, fetch: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    cached_in(&cache_home()?.join("jitsym"), name, fetch)
}

fn cached_in(cache: &Path, name: &str, fetch: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let unwritable = || format!("cannot write to {}: set XDG_CACHE_HOME", cache.display());
    fs::create_dir_all(cache).with_context(unwritable)?;
    let lock = File::create(cache.join(format!("{name}.lock"))).with_context(unwritable)?;
    lock.lock()?;

    // Installed tools record their own path, so they cannot be made elsewhere and renamed.
    let folder = cache.join(name);
    let unfinished = cache.join(format!("{name}.unfinished"));
    if folder.exists() && !unfinished.exists() {
        return Ok(folder);
    }
    eprintln!("xtask: fetching {name} into {}", cache.display());
    File::create(&unfinished)?;
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fetch(&folder).with_context(|| format!("cannot fetch {name}"))?;
    fs::remove_file(unfinished)?;
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn a_finished_fetch_is_reused_and_a_broken_one_is_redone() {
        let cache = tempfile::tempdir().unwrap();
        let broken = cached_in(cache.path(), "tool", |folder| {
            fs::create_dir_all(folder.join("half"))?;
            bail!("no network")
        });
        assert!(broken.is_err());

        let folder = cached_in(cache.path(), "tool", |it| Ok(fs::create_dir(it)?)).unwrap();
        assert!(!folder.join("half").exists());

        let again = cached_in(cache.path(), "tool", |_| bail!("fetched twice"));
        assert_eq!(again.unwrap(), folder);
    }
}
