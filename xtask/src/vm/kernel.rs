//! The kernels that the guest boots.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{error, fmt};

use anyhow::{Context as _, Result, ensure};

use crate::process::Run as _;
use crate::{debian, host};

/// The kernels that are tested by default, each with its suite and the package that depends on its latest build.
const KERNELS: [(&str, &str, &str); 4] = [
    ("5.10", "bullseye-security", "linux-image-cloud-amd64"),
    ("6.1", "bookworm-security", "linux-image-cloud-amd64"),
    ("6.12", "bookworm-security", "linux-image-6.12-cloud-amd64"),
    ("newest", "trixie-backports", "linux-image-cloud-amd64"),
];

pub(super) fn names() -> [&'static str; 4] {
    KERNELS.map(|(name, ..)| name)
}

/// This machine's package sources have no such kernel, as opposed to failing to deliver it.
#[derive(Debug)]
pub(super) struct NotOffered;

impl fmt::Display for NotOffered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("this kernel comes from Debian's packages: give an image with --kernel")
    }
}

impl error::Error for NotOffered {}

/// The image for `kernel`, which is one of [`names`] or a path.
pub(super) fn image(kernel: &str) -> Result<PathBuf> {
    if let Some((_, suite, package)) = KERNELS.iter().find(|(name, ..)| *name == kernel) {
        let folder = host::cached(&format!("kernel-{kernel}"), |it| fetch(suite, package, it))?;
        return Ok(folder.join("vmlinuz"));
    }
    ensure!(
        Path::new(kernel).is_file(),
        "{kernel} is no file: give a kernel image, or one of {}",
        names().join(", ")
    );
    Ok(kernel.into())
}

/// The packages are unpacked, never installed.
fn fetch(suite: &str, package: &str, folder: &Path) -> Result<()> {
    ensure!(debian::has_apt(), NotOffered);
    debian::install(debian::VM)?;
    let suite = debian::Suite::open(suite)?.ok_or(NotOffered)?;
    let mut image = suite.dependencies(package)?.into_iter();
    let image = image.find(|it| it.starts_with("linux-image-"));
    let image = image.with_context(|| format!("{package} depends on no image"))?;
    let release = image.replace("linux-image-", "");
    // Newer kernels have their image and their modules in packages of their own.
    let mut packages = suite.dependencies(&image)?;
    packages.retain(|it| it.ends_with(&release));
    packages.push(image);
    let unpacked = suite.unpack(&packages)?;
    fs::create_dir(folder)?;
    // `xz --force` passes on a module that is not compressed.
    let copy = r#"cp "$(find . -type f -name 'vmlinuz*' -size +1M)" "$1/vmlinuz"
        xz -dcf "$(find . -name 'overlay.ko*')" >"$1/overlay-$2.ko""#;
    Command::new("sh")
        .args(["-ec", copy, "sh"])
        .arg(folder)
        .arg(release)
        .current_dir(&unpacked)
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
