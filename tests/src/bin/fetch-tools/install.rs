//! Installing a package from each origin.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use jitsym_tests::tools::{Origin, Tool};

pub(crate) fn describe(origin: Origin) -> &'static str {
    match origin {
        Origin::CondaForge => "from conda-forge",
        Origin::PyPi => "from PyPI",
    }
}

/// Installs `tool` in `folder`, which does not exist yet.
pub(crate) fn run(tool: Tool, folder: &Path, cache: &Path) -> Result<()> {
    let pin = tool.pin();
    let exactly = format!("{}=={}", pin.package, pin.version);
    match pin.origin {
        Origin::CondaForge => quietly(
            command("micromamba create --yes --quiet --override-channels --channel=conda-forge")
                .env("MAMBA_ROOT_PREFIX", cache.join("micromamba"))
                .env("MAMBA_REGISTER_ENVS", "false")
                .arg("--prefix")
                .arg(folder)
                .arg(exactly),
        ),
        Origin::PyPi => {
            quietly(command("python3 -m venv").arg(folder))?;
            quietly(Command::new(folder.join("bin/pip")).args(["install", &exactly]))
        }
    }
}

/// A program and its first arguments, from words between spaces.
fn command(words: &str) -> Command {
    let mut words = words.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

/// Runs `command`, and shows what it printed only if it fails.
fn quietly(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    ensure!(
        output.status.success(),
        "{name} failed ({}):\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
