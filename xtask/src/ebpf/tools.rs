//! What stable Rust lacks to build for the bpf target: a linker, and the source of `core`.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context as _, Result};

use crate::cargo::cargo;
use crate::process::Run as _;
use crate::{debian, host};

const LINKER_VERSION: &str = "0.13.0";
const SOURCE: &str = "lib/rustlib/src";

/// The compiler's version, commit and date.
pub(super) fn compiler() -> Result<String> {
    rustc("--version")
}

fn rustc(argument: &str) -> Result<String> {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let answer = rustc.arg(argument).current_dir(host::root()).read()?;
    Ok(answer.trim().to_owned())
}

/// Where LLVM 22 is installed.
pub(super) fn llvm() -> Result<PathBuf> {
    if let Some(prefix) = env::var_os("LLVM_PREFIX") {
        return Ok(prefix.into());
    }
    debian::install(debian::LLVM)?;
    Ok("/usr/lib/llvm-22".into())
}

/// The directory that holds bpf-linker.
pub(super) fn linker(llvm: &Path) -> Result<PathBuf> {
    let folder = host::cached(&format!("bpf-linker-{LINKER_VERSION}"), |folder| {
        debian::install(debian::LLVM_HEADERS)?;
        cargo("install --locked --no-default-features --features llvm-22")
            .arg(format!("bpf-linker@{LINKER_VERSION}"))
            .arg("--root")
            .arg(folder)
            .env("LLVM_PREFIX", llvm)
            .env("PATH", host::path_with(llvm.join("bin"))?)
            .run()
            .context("bpf-linker needs LLVM 22 with its headers; LLVM_PREFIX says where it is")
    })?;
    Ok(folder.join("bin"))
}

/// Makes `sysroot` a copy, in links, of the compiler's own with the library's source added.
///
/// Cargo hashes the source's path into every symbol, unless it lies inside the sysroot.
pub(super) fn link_sysroot(sysroot: &Path) -> Result<()> {
    let real = PathBuf::from(rustc("--print=sysroot")?);
    let host = format!("lib/rustlib/{}", rustc("--print=host-tuple")?);
    for (name, original) in [
        ("bin/rustc", real.join("bin/rustc")),
        (&host, real.join(&host)),
        (SOURCE, library_source(&real)?),
    ] {
        let link = sysroot.join(name);
        if fs::read_link(&link).is_ok_and(|old| old == original) {
            continue;
        }
        fs::create_dir_all(link.with_file_name(""))?;
        if link.is_symlink() {
            fs::remove_file(&link)?;
        }
        symlink(original, link)?;
    }
    Ok(())
}

/// The source of the standard library of the compiler that is installed in `sysroot`.
fn library_source(sysroot: &Path) -> Result<PathBuf> {
    let in_sysroot = sysroot.join(SOURCE);
    if in_sysroot.join("rust/library").exists() {
        return Ok(in_sysroot);
    }
    if host::which("micromamba").is_none() {
        eprintln!("xtask: adding the rust-src component with rustup");
        Command::new("rustup")
            .args(["component", "add", "rust-src"])
            .run()
            .context(
                "the source of `core` is missing: install rust-src, or micromamba to fetch it",
            )?;
        return Ok(in_sysroot);
    }
    let compiler = compiler()?;
    let version = compiler.split(' ').nth(1);
    let version = version.with_context(|| format!("no version in `{compiler}`"))?;
    let prefix = host::cached(&format!("rust-src-{version}"), |folder| {
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge"])
            .arg("--prefix")
            .arg(folder)
            .arg(format!("rust-src={version}"))
            .run()
    })?;
    Ok(prefix.join(SOURCE))
}
