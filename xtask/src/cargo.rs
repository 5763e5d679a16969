//! Running cargo, and finding what it built.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, Result};
use serde_json::Value;

use crate::host;
use crate::process::Run as _;

/// `cargo` with the space-separated `arguments`, at the top of the checkout.
pub(crate) fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(arguments.split(' ')).current_dir(host::root());
    // `cargo run` sets these for xtask. Build scripts that watch them would be run again.
    forget(&mut command, &["CARGO_PKG_", "CARGO_MANIFEST_"]);
    command
}

/// Like [`cargo`], for the release builds of the tests, which compile their dependencies once.
pub(crate) fn optimised(arguments: &str) -> Command {
    let mut command = cargo(arguments);
    command.arg("--target-dir").arg(optimised_directory());
    command
}

/// Makes the next [`optimised`] build compile jitsym again. Cargo takes a build of another copy of
/// the source for fresh, unless the files of this copy are newer.
pub(crate) fn clean_optimised_jitsym() -> Result<()> {
    optimised("clean --release --package=jitsym").run()
}

pub(crate) fn optimised_jitsym() -> Result<PathBuf> {
    let mut build = optimised("build --release --locked --package=jitsym");
    Built::by(&mut build)?.program("jitsym")
}

pub(crate) fn dev_jitsym() -> Result<PathBuf> {
    Built::by(&mut cargo("build --locked --workspace --bin=jitsym"))?.program("jitsym")
}

pub(crate) fn optimised_directory() -> PathBuf {
    host::root().join("target/optimised")
}

/// Keeps from `command` the environment variables that start with one of `prefixes`.
pub(crate) fn forget(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if prefixes.iter().any(|prefix| text.starts_with(prefix)) {
            command.env_remove(&name);
        }
    }
}

/// The programs that one cargo command built, by the name of their target.
pub(crate) struct Built(BTreeMap<String, PathBuf>);

impl Built {
    pub(crate) fn by(command: &mut Command) -> Result<Self> {
        command.arg("--message-format=json-render-diagnostics");
        let program = |line| {
            let message: Value = serde_json::from_str(line).ok()?;
            let name = message["target"]["name"].as_str()?;
            Some((name.to_owned(), message["executable"].as_str()?.into()))
        };
        Ok(Self(command.read()?.lines().filter_map(program).collect()))
    }

    pub(crate) fn program(&self, name: &str) -> Result<PathBuf> {
        let path = self.0.get(name).cloned();
        path.with_context(|| format!("cargo built no program named {name}"))
    }
}

/// What `cargo metadata` says of the workspace and its dependencies.
pub(crate) fn metadata() -> Result<Value> {
    let json = cargo("metadata --locked --format-version=1 --filter-platform=host-tuple").read()?;
    Ok(serde_json::from_str(&json)?)
}
