//! Building Debian's source of a runtime in a way that nobody packages.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context as _, Result};

use crate::shell::{command, output};

/// Unpacks the upstream part of a Debian source package in `scratch`, and returns its folder.
///
/// apt is given lists of its own, so this needs no root and changes nothing in the system.
pub(crate) fn unpack(package: &str, version: &str, scratch: &Path) -> Result<PathBuf> {
    let mut archives = command("apt-get indextargets --format");
    archives.args(["deb-src $(REPO_URI) $(RELEASE) main", "Label: Debian"]);
    let archives = output(&mut archives)?;
    let mut archives: Vec<_> = archives.lines().collect();
    archives.dedup();
    fs::write(scratch.join("sources.list"), archives.join("\n"))?;
    fs::create_dir_all(scratch.join("lists/partial"))?;
    for action in ["update", &format!("source --download-only {package}")] {
        let mut apt = command(&format!("apt-get {action}"));
        for (option, name) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("State::Lists", "lists"),
            ("Cache", "."),
        ] {
            apt.arg(format!("-oDir::{option}={}", scratch.join(name).display()));
        }
        output(apt.current_dir(scratch))?;
    }
    let tarballs = ["gz", "xz"].map(|kind| format!("{package}_{version}.orig.tar.{kind}"));
    let tarball = tarballs.iter().find(|name| scratch.join(name).exists());
    let tarball = tarball.context("this release of Debian has another version: use Debian 12")?;
    let source = scratch.join("source");
    fs::create_dir(&source)?;
    let mut tar = command("tar --extract --directory=source --file");
    output(tar.arg(tarball).current_dir(scratch))?;
    // Some tarballs have a folder at the top, and some do not.
    let entries: Vec<_> = fs::read_dir(&source)?.collect::<Result<_, _>>()?;
    Ok(match &entries[..] {
        [only] => only.path(),
        _ => source,
    })
}

pub(crate) fn luajit(source: &Path, folder: &Path, jobs: usize) -> Result<()> {
    let options = "BUILDMODE=static CCOPT=-O0 XCFLAGS=-DLUAJIT_USE_PERFTOOLS";
    output(command(&format!("make -j{jobs} luajit {options}")).current_dir(source.join("src")))?;
    fs::create_dir(folder)?;
    fs::copy(source.join("src/luajit"), folder.join("luajit"))?;
    Ok(())
}

/// As Alpine has it, but with only the modules that are built in.
pub(crate) fn python_on_musl(source: &Path, folder: &Path, jobs: usize) -> Result<()> {
    // musl-gcc wraps gcc, which answers this question for glibc.
    let script = fs::read_to_string(source.join("configure"))?;
    let script = script.replace("$CC --print-multiarch", "true");
    fs::write(source.join("configure"), script)?;
    // The compiler needs this module for a name that is not ASCII.
    fs::write(
        source.join("Modules/Setup.local"),
        "unicodedata unicodedata.c\n",
    )?;
    let options = "--enable-shared --disable-test-modules --without-ensurepip";
    let mut configure = command(&format!("sh configure {options} CC=musl-gcc OPT=-O1"));
    configure.arg(format!("--prefix={}", folder.display()));
    configure.arg(format!("LDFLAGS=-Wl,-rpath,{}/lib", folder.display()));
    output(configure.current_dir(source))?;
    for target in ["all", "install"] {
        output(command(&format!("make -j{jobs} {target}")).current_dir(source))?;
    }
    Ok(())
}

/// Builds only the llvmpipe driver, which the system's libEGL then loads.
pub(crate) fn mesa(source: &Path, folder: &Path, jobs: usize) -> Result<()> {
    const DRIVER: &str = "src/gallium/targets/dri/libgallium_dri.so";
    // The build needs Debian's LLVM 15, and Debian's Python for its Mako.
    let mut path = std::ffi::OsString::from("/usr/lib/llvm-15/bin:/usr/bin:");
    path.push(env::var_os("PATH").unwrap_or_default());
    let setup = "meson setup build --buildtype=plain -Dc_args=-DPROFILE -Dcpp_args=-DPROFILE \
        -Dgallium-drivers=swrast -Dvulkan-drivers= -Dplatforms= -Dglx=disabled -Degl=enabled \
        -Dgbm=disabled -Dllvm=enabled -Dshared-llvm=enabled";
    for step in [setup, &format!("ninja -j{jobs} -C build {DRIVER}")] {
        output(command(step).env("PATH", &path).current_dir(source))?;
    }
    fs::create_dir(folder)?;
    let driver = source.join("build").join(DRIVER);
    fs::copy(driver, folder.join("swrast_dri.so"))?;
    Ok(())
}
