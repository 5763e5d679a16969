//! `cargo xtask ebpf`: builds the committed eBPF object, the same from every checkout.

mod tools;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, bail, ensure};

use crate::cargo::{self, Built, cargo};
use crate::host;
use crate::process::Run as _;
use crate::skips::Skips;

const OBJECT: &str = "symbolizer/src/probe/jitsym.bpf.o";

/// Starts the line that names the compiler in the object's `.comment` section.
const STAMP: &str = "jitsym-ebpf built by ";

/// Rebuild the committed eBPF object
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Change nothing, and fail if the object is stale
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if args.check {
        let mut skips = Skips::default();
        check(&mut skips)?;
        return skips.forbid_in_ci();
    }
    let object = build()?;
    let path = host::root().join(OBJECT);
    // Writing the same bytes again would make cargo rebuild jitsym.
    if fs::read(&path).is_ok_and(|old| old == object) {
        eprintln!("xtask: {OBJECT} is up to date");
        return Ok(());
    }
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(&path, &object).with_context(|| format!("cannot write {OBJECT}"))?;
    eprintln!("xtask: wrote {OBJECT} ({} bytes)", object.len());
    Ok(())
}

/// Fails unless the source builds to the committed object.
pub(crate) fn check(skips: &mut Skips) -> Result<()> {
    let remedy = "run `cargo xtask ebpf` and commit the result";
    let committed = fs::read(host::root().join(OBJECT));
    let committed = committed.with_context(|| format!("cannot read {OBJECT} ({remedy})"))?;
    let theirs = built_by(&committed);
    let theirs = theirs.with_context(|| format!("{OBJECT} names no compiler: {remedy}"))?;
    let ours = tools::compiler()?;
    if theirs != ours {
        let reason = format!("the object was built by {theirs}, and this is {ours}");
        skips.add("ebpf --check", &reason);
        return Ok(());
    }
    ensure!(build()? == committed, "{OBJECT} is stale: {remedy}");
    eprintln!("xtask: {OBJECT} is up to date");
    Ok(())
}

/// Runs clippy on the kernel programs, which host builds leave out.
pub(crate) fn clippy() -> Result<()> {
    let mut command = Toolchain::fetch()?.cargo("clippy")?;
    command.args(["--", "-D", "warnings"]).run()
}

fn build() -> Result<Vec<u8>> {
    let toolchain = Toolchain::fetch()?;
    let linked = Built::by(&mut toolchain.cargo("build")?)?.program("jitsym-ebpf")?;

    let scratch = tempfile::tempdir()?;
    let stamp = format!("{STAMP}{}\0", tools::compiler()?);
    fs::write(scratch.path().join("stamp"), stamp)?;
    Command::new(toolchain.llvm.join("bin/llvm-objcopy"))
        .args(["--strip-debug", "--add-section=.comment=stamp"])
        .arg(linked)
        .arg("stripped")
        .current_dir(&scratch)
        .run()?;
    let object = fs::read(scratch.path().join("stripped"))?;

    let text = String::from_utf8_lossy(&object);
    for (local, _) in &toolchain.renames {
        let mut strings = text.split('\0');
        if let Some(path) = strings.find(|string| Path::new(string).starts_with(local)) {
            bail!("the object holds the local path {path}, so it cannot be reproduced");
        }
    }
    Ok(object)
}

fn built_by(object: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(object);
    let (_, rest) = text.rsplit_once(STAMP)?;
    Some(rest.split_once('\0')?.0.to_owned())
}

struct Toolchain {
    llvm: PathBuf,
    linker: PathBuf,
    target: PathBuf,
    sysroot: PathBuf,
    /// What BTF calls each local directory. The last that matches counts.
    renames: Vec<(PathBuf, &'static str)>,
}

impl Toolchain {
    fn fetch() -> Result<Self> {
        let llvm = tools::llvm()?;
        let linker = tools::linker(&llvm)?;
        let target = host::root().join("target/bpf");

        let sysroot = target.join("sysroot");
        tools::link_sysroot(&sysroot)?;

        let mut renames = vec![(host::root(), ".")];
        renames.extend(registries()?.into_iter().map(|path| (path, "/crates")));
        Ok(Self {
            llvm,
            linker,
            target,
            sysroot,
            renames,
        })
    }

    fn cargo(&self, subcommand: &str) -> Result<Command> {
        let mut flags = vec![
            r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
            "-Cdebuginfo=2".to_owned(),
            "-Clink-arg=--btf".to_owned(),
        ];
        for (local, name) in &self.renames {
            flags.push(format!("--remap-path-prefix={}={name}", local.display()));
        }
        let mut command = cargo(subcommand);
        cargo::forget(&mut command, &["CARGO_PROFILE_"]);
        command
            .args(["--locked", "--package=symbolizer-ebpf", "--features=bpf"])
            .args(["--profile=ebpf", "--target=bpfel-unknown-none"])
            .args(["-Zbuild-std=core", "--target-dir"])
            .arg(&self.target)
            .env("PATH", host::path_with(self.linker.clone())?)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("CARGO_INCREMENTAL", "0")
            // Stable Rust ships no `core` for this target, and building it is unstable.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("RUSTC", host::root().join("xtask/src/ebpf/rustc.sh"))
            // Cargo would not notice that the compiler behind the script has changed.
            .env("CARGO_CACHE_RUSTC_INFO", "0")
            // Read by that script, and by clippy.
            .env("SYSROOT", &self.sysroot);
        Ok(command)
    }
}

/// The directories into which cargo unpacks dependencies. Their names hold the registry's host.
fn registries() -> Result<BTreeSet<PathBuf>> {
    let metadata = cargo::metadata()?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    Ok(packages
        .filter(|package| !package["source"].is_null())
        .filter_map(|package| package["manifest_path"].as_str())
        .filter_map(|manifest| Some(Path::new(manifest).ancestors().nth(2)?.to_owned()))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_compiler_is_read_from_the_stamp() {
        let object = b"\x7fELF\xff\0jitsym-ebpf built by rustc 1.2.3 (abc)\0.text\0";
        assert_eq!(built_by(object).as_deref(), Some("rustc 1.2.3 (abc)"));
        assert_eq!(built_by(b"\x7fELF\0.text\0"), None);
    }
}
