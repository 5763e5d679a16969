//! The files of the checkout.

use std::process::Command;

use anyhow::Result;

use crate::process::Run as _;
use crate::{debian, host};

/// What would be in the repository if every change were committed, relative to its top.
pub(crate) fn files() -> Result<Vec<String>> {
    debian::install(debian::GIT)?;
    let root = host::root();
    let listing = Command::new("git")
        .args([
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
        ])
        .current_dir(&root)
        .read()?;
    let files = listing.split('\0').filter(|it| root.join(it).is_file());
    Ok(files.map(str::to_owned).collect())
}
