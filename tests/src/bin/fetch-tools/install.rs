//! Installing a package from each origin.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use jitsym_tests::tools::{Origin, Tool};

use crate::rebuild;
use crate::shell::{command, output};

pub(crate) fn describe(origin: Origin) -> &'static str {
    match origin {
        Origin::CondaForge => "from conda-forge",
        Origin::PyPi => "from PyPI",
        Origin::DebianSource => "built from Debian's source",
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
        Origin::DebianSource => {
            let build = match tool {
                Tool::Mesa => rebuild::mesa,
                _ => rebuild::luajit,
            };
            let scratch = tempfile::tempdir_in(cache)?;
            let source = rebuild::unpack(pin.package, pin.version, scratch.path())?;
            build(&source, folder, jobs)?;
        }
    }
    Ok(())
}
