//! The kernels that the guest boots.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{error, fmt};

use anyhow::{Context as _, Result, ensure};

use crate::process::Run as _;
use crate::{debian, host};

/// The Debian kernels that are tested by default: the oldest supported, and a recent one.
pub(super) const VERSIONS: &[&str] = &["6.1", "6.12"];

/// This machine's package sources have no such kernel, as opposed to failing to deliver it.
#[derive(Debug)]
pub(super) struct NotOffered;

impl fmt::Display for NotOffered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("this kernel comes from Debian 12's packages: give an image with --kernel")
    }
}

impl error::Error for NotOffered {}

/// The image for `kernel`, which is one of [`VERSIONS`] or a path.
pub(super) fn image(kernel: &str) -> Result<PathBuf> {
    if VERSIONS.contains(&kernel) {
        let folder = host::cached(&format!("kernel-{kernel}"), |it| fetch(kernel, it))?;
        return Ok(folder.join("vmlinuz"));
    }
    ensure!(
        Path::new(kernel).is_file(),
        "{kernel} is no file: give a kernel image, or one of {}",
        VERSIONS.join(", ")
    );
    Ok(kernel.into())
}

fn fetch(version: &str, folder: &Path) -> Result<()> {
    ensure!(debian::has_apt(), NotOffered);
    debian::install(debian::VM)?;
    debian::update()?;
    let mut depends = Command::new("apt-cache");
    let depends = depends.arg("depends").args(debian::KERNELS).output()?;
    let depends = String::from_utf8_lossy(&depends.stdout);
    let package = package(&depends, version).ok_or(NotOffered)?;

    let scratch = tempfile::tempdir()?;
    Command::new("sh")
        .arg("-c")
        .arg(r#"apt-get -qq download "$1" && dpkg-deb -x ./*.deb ."#)
        .args(["sh", package])
        .current_dir(&scratch)
        .run()?;
    let name = package.replace("linux-image-", "vmlinuz-");
    fs::create_dir(folder)?;
    fs::copy(
        scratch.path().join("boot").join(&name),
        folder.join("vmlinuz"),
    )
    .with_context(|| format!("{package} has no /boot/{name}"))?;
    // `xz --force` passes on a module that is not compressed.
    let unpack = r#"xz -dcf "$(find . -name 'overlay.ko*')" >"$1""#;
    let module = folder.join(format!(
        "overlay-{}.ko",
        package.replace("linux-image-", "")
    ));
    Command::new("sh")
        .args(["-c", unpack, "sh"])
        .arg(module)
        .current_dir(&scratch)
        .run()
}

/// The modules that lie beside an image: `overlay-RELEASE.ko`.
pub(super) fn modules(image: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(image.with_file_name("."))
        .into_iter()
        .flatten()
        .flatten();
    let is_module =
        |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with("overlay-");
    entries
        .filter(is_module)
        .map(|entry| entry.path())
        .collect()
}

/// Picks the package of one kernel version from the output of `apt-cache depends`.
fn package<'a>(depends: &'a str, version: &str) -> Option<&'a str> {
    let prefix = format!("linux-image-{version}.");
    let mut words = depends.split_whitespace();
    words.find(|word| word.starts_with(&prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_not_mistaken_for_a_longer_one() {
        let depends = "linux-image-6.12-cloud-amd64\n  Depends: linux-image-6.12.9-cloud-amd64\n";
        let found = package(depends, "6.12");
        assert_eq!(found, Some("linux-image-6.12.9-cloud-amd64"));
        assert_eq!(package(depends, "6.1"), None);
    }
}
