//! Installing a package from each origin.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result};
use jitsym_tests::tools::{Origin, Tool};

use crate::rebuild;
use crate::shell::{command, output};

pub(crate) fn describe(origin: Origin) -> &'static str {
    match origin {
        Origin::CondaForge => "from conda-forge",
        Origin::PyPi | Origin::PyPiLibrary => "from PyPI",
        Origin::Npm => "from npm",
        Origin::Maven(_) => "from Maven Central",
        Origin::DebianSource => "built from Debian's source",
        Origin::GoModules => "built from its Go modules",
    }
}

/// Installs `tool` in `folder`, which does not exist yet.
pub(crate) fn run(tool: Tool, folder: &Path, cache: &Path, jobs: usize) -> Result<()> {
    let pin = tool.pin();
    let exactly = format!("{}=={}", pin.package, pin.version);
    match pin.origin {
        Origin::CondaForge => {
            let create = "micromamba create --yes --override-channels --channel=conda-forge";
            let mut create = command(create);
            create.env("MAMBA_ROOT_PREFIX", cache.join("micromamba"));
            create.env("MAMBA_REGISTER_ENVS", "false");
            output(create.arg("--prefix").arg(folder).arg(exactly))?;
        }
        Origin::PyPi => {
            output(command("python3 -m venv").arg(folder))?;
            output(Command::new(folder.join("bin/pip")).args(["install", &exactly]))?;
        }
        Origin::PyPiLibrary => {
            // Debian's Python has pip only inside a virtual environment.
            let scratch = tempfile::tempdir_in(cache)?;
            output(command("python3 -m venv").arg(scratch.path()))?;
            let mut pip = Command::new(scratch.path().join("bin/pip"));
            output(
                pip.args(["install", "--no-compile", &exactly, "--target"])
                    .arg(folder),
            )?;
        }
        Origin::Npm => {
            let install =
                "npm install --ignore-scripts --no-audit --no-fund --no-update-notifier --prefix";
            let exactly = format!("{}@{}", pin.package, pin.version);
            output(command(install).arg(folder).arg(exactly))?;
        }
        Origin::Maven(group) => {
            let artifact = format!("-Dartifact={group}:{}:{}", pin.package, pin.version);
            let mut unpack = command("mvn --batch-mode dependency:unpack");
            fs::create_dir(folder)?;
            output(
                unpack
                    .args([&artifact, "-DoutputDirectory=."])
                    .current_dir(folder),
            )?;
        }
        Origin::DebianSource => {
            let build = match tool {
                Tool::Mesa => rebuild::mesa,
                Tool::PythonMusl => rebuild::python_on_musl,
                _ => rebuild::luajit,
            };
            let scratch = tempfile::tempdir_in(cache)?;
            let source = rebuild::unpack(pin.package, pin.version, scratch.path())?;
            build(&source, folder, jobs)?;
        }
        Origin::GoModules => {
            let program = Tool::Go
                .find_in(cache)
                .context("it needs Go, which was not fetched")?;
            let go = |step| {
                let mut go = Command::new(&program);
                go.args([step, "-buildvcs=false"]);
                go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/collector"));
                go.envs([("GOTOOLCHAIN", "local"), ("CGO_ENABLED", "0")]);
                go
            };
            output(go("build").arg("-o").arg(folder.join(pin.program)))?;
            output(&mut go("vet"))?;
        }
    }
    Ok(())
}
