//! `cargo xtask dist`: one static binary, with its manual page, completions and files for deploying it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};

use crate::cargo::{Built, cargo};
use crate::process::{Run as _, echo};
use crate::{debian, host};

/// With a target named, build scripts and procedural macros are not made static too.
const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Each file under the prefix, and the arguments that make jitsym print it.
const PRINTED: &[(&str, &str)] = &[
    ("share/man/man1/jitsym.1", "man"),
    (
        "share/bash-completion/completions/jitsym",
        "completions bash",
    ),
    (
        "share/fish/vendor_completions.d/jitsym.fish",
        "completions fish",
    ),
    ("share/zsh/site-functions/_jitsym", "completions zsh"),
];

/// Build a static jitsym, with its manual page and completions, into target/dist
#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(Args {}: &Args) -> Result<()> {
    let binary = binary()?;
    let name = format!("jitsym-{}-x86_64-linux", env!("CARGO_PKG_VERSION"));
    let (dist, root) = (host::root().join("target/dist"), host::root());
    let prefix = dist.join(&name);
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    let place = |path: &str| -> Result<PathBuf> {
        let path = prefix.join(path);
        fs::create_dir_all(path.with_file_name(""))?;
        Ok(path)
    };
    let size = fs::copy(&binary, place("bin/jitsym")?)?;
    for (path, arguments) in PRINTED {
        let text = Command::new(&binary).args(arguments.split(' ')).read()?;
        fs::write(place(path)?, text)?;
    }
    for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
        fs::copy(root.join(file), place(&format!("share/doc/jitsym/{file}"))?)?;
    }
    for file in fs::read_dir(root.join("deploy"))? {
        let name = format!("deploy/{}", file?.file_name().display());
        fs::copy(root.join(&name), place(&format!("share/jitsym/{name}"))?)?;
    }
    let archive = dist.join(format!("{name}.tar.gz"));
    Command::new("tar")
        .args([
            "--create",
            "--gzip",
            "--sort=name",
            "--owner=0",
            "--group=0",
        ])
        .arg("--file")
        .arg(&archive)
        .arg(&name)
        .current_dir(&dist)
        .run()?;
    let megabytes = size as f64 / 1e6;
    echo(&format!(
        "{}: its binary has {megabytes:.1} MB",
        archive.display()
    ));
    Ok(())
}

/// Builds the stripped binary, and checks that it needs no loader or library.
pub(crate) fn binary() -> Result<PathBuf> {
    debian::install(debian::DIST)?;
    let mut build = cargo("build --release --locked --package=jitsym --bin=jitsym");
    build
        .args(["--target", TARGET])
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("CARGO_PROFILE_RELEASE_STRIP", "symbols");
    let built = Built::by(&mut build).context("a static build needs glibc's libc.a")?;
    let binary = built.program("jitsym")?;
    let mut readelf = Command::new("readelf");
    let headers = readelf
        .args(["--segments", "--dynamic"])
        .arg(&binary)
        .read()?;
    let is_static = !headers.contains("INTERP") && !headers.contains("NEEDED");
    ensure!(is_static, "{} is not static", binary.display());
    Ok(binary)
}
