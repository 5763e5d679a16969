//! Every Debian package that the tasks need, and their installation.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::host;
use crate::process::Run as _;

/// For the end-to-end tests. Add what a new test needs here.
pub(crate) const TESTS: &[Package] = &[
    program("binutils", "readelf"),
    program("bindfs", "bindfs"),
    files("btrfs-progs"),
    program("busybox-static", "busybox"),
    program("debuginfod", "debuginfod"),
    program("dwz", "dwz"),
    program("fuse-overlayfs", "fuse-overlayfs"),
    program("fuse3", "fusermount3"),
    program("g++", "g++"),
    program("gcc", "gcc"),
    files("libc6-dbg"),
    files("libc6-dev"),
    program("linux-perf", "perf"),
    program("musl-tools", "musl-gcc"),
    program("nodejs", "node"),
    files("openjdk-17-jdk-headless"),
    files("openssl"),
    files("php-cli"),
    files("python3"),
    program("runc", "runc"),
    program("sudo", "sudo"),
    program("systemd", "systemd-analyze"),
    program("tmux", "tmux"),
    program("util-linux", "unshare"),
    program("xz-utils", "xz"),
];

/// For building LuaJIT, Mesa and CPython, running Mesa's workload, and fetching async-profiler.
pub(crate) const REBUILDS: &[Package] = &[
    program("bison", "bison"),
    program("flex", "flex"),
    program("g++", "g++"),
    files("libdrm-dev"),
    files("libegl-dev"),
    files("libelf-dev"),
    files("libexpat1-dev"),
    files("llvm-15-dev"),
    program("make", "make"),
    program("maven", "mvn"),
    files("meson"),
    program("musl-tools", "musl-gcc"),
    program("pkgconf", "pkg-config"),
    files("python3-mako"),
    files("zlib1g-dev"),
];

/// For the test VM.
pub(crate) const VM: &[Package] = &[
    program("binutils", "strip"),
    program("busybox-static", "busybox"),
    program("cpio", "cpio"),
    files("libfaketime"),
    program("nodejs", "node"),
    files("openjdk-17-jdk-headless"),
    files("python3"),
    program("qemu-system-x86", "qemu-system-x86_64"),
    program("xz-utils", "xz"),
];

/// For linking and stripping the eBPF object.
pub(crate) const LLVM: &[Package] = &[files("llvm-22")];

/// For building bpf-linker.
pub(crate) const LLVM_HEADERS: &[Package] = &[
    files("libpolly-22-dev"),
    files("libzstd-dev"),
    files("llvm-22-dev"),
    files("zlib1g-dev"),
];

/// For the benchmarks.
pub(crate) const BENCH: &[Package] = &[program("linux-perf", "perf"), program("nodejs", "node")];

/// For the static binary.
pub(crate) const DIST: &[Package] = &[program("binutils", "readelf"), files("libc6-dev")];

/// For building libFuzzer.
pub(crate) const FUZZ: &[Package] = &[
    program("binutils", "objcopy"),
    program("g++", "c++"),
    program("linux-perf", "perf"),
    program("xz-utils", "xz"),
];

/// For listing and cloning the checkout.
pub(crate) const GIT: &[Package] = &[program("git", "git")];

pub(crate) const SHELL_LINTERS: &[Package] = &[program("shellcheck", "shellcheck")];
pub(crate) const C_LINTERS: &[Package] = &[
    program("cppcheck", "cppcheck"),
    program("g++", "g++"),
    program("gcc", "gcc"),
    files("libegl-dev"),
];
pub(crate) const GO_LINTERS: &[Package] = &[program("golang-go", "gofmt")];
pub(crate) const LUA_LINTERS: &[Package] = &[program("lua-check", "luacheck")];
pub(crate) const NPM: &[Package] = &[program("nodejs", "node"), program("npm", "npm")];
pub(crate) const PIP: &[Package] = &[program("python3", "python3"), files("python3-venv")];

pub(crate) struct Package {
    name: &'static str,
    /// A program that makes the package needless if it is on PATH, wherever it came from.
    program: Option<&'static str>,
}

const fn program(name: &'static str, program: &'static str) -> Package {
    let program = Some(program);
    Package { name, program }
}

const fn files(name: &'static str) -> Package {
    let program = None;
    Package { name, program }
}

impl Package {
    fn is_present(&self) -> bool {
        if self.program.and_then(host::which).is_some() {
            return true;
        }
        let mut query = Command::new("dpkg-query");
        query.args(["--show", "--showformat=${db:Status-Status}\n", self.name]);
        query.output().is_ok_and(|output| {
            let states = String::from_utf8_lossy(&output.stdout);
            states.lines().any(|state| state == "installed")
        })
    }
}

pub(crate) fn has_apt() -> bool {
    host::which("apt-get").is_some()
}

/// Installs those of `packages` that are missing, saying so first.
pub(crate) fn install(packages: &[Package]) -> Result<()> {
    let missing: Vec<_> = packages.iter().filter(|it| !it.is_present()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = missing.iter().map(|package| package.name).collect();
    let list = names.join(" ");
    if !has_apt() {
        // Without dpkg, only programs can be seen to be missing.
        ensure!(
            missing.iter().all(|package| package.program.is_none()),
            "this is not Debian: install your distribution's equivalents of these packages: {list}"
        );
        eprintln!("xtask: assuming that the equivalents of these Debian packages are here: {list}");
        return Ok(());
    }
    eprintln!("xtask: installing Debian packages, as root: {list}");
    update()?;
    apt_get()?
        .args(["install", "--yes", "--no-install-recommends"])
        .args(names)
        .run()
}

/// Refreshes apt's lists, which a new machine lacks and an old one has let go stale.
fn update() -> Result<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if DONE.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    eprintln!("xtask: updating apt's package lists, as root");
    if let Err(error) = apt_get()?.arg("update").run() {
        // One broken source fails the update, though the others may have all that is needed.
        eprintln!("xtask: warning: {error:#}");
    }
    Ok(())
}

fn apt_get() -> Result<Command> {
    let mut command = host::as_root("apt-get", &[("DEBIAN_FRONTEND", "noninteractive".into())])?;
    command.args(["-qq", "-o", "DPkg::Lock::Timeout=300"]);
    Ok(command)
}

/// Any suite of Debian, read through a private state of apt that changes nothing on the system.
pub(crate) struct Suite(TempDir);

impl Suite {
    /// It uses the system's mirror. `None` if that has no source of Debian's.
    pub(crate) fn open(name: &str) -> Result<Option<Self>> {
        update()?;
        let label = match name.ends_with("-security") {
            true => "Label: Debian-Security",
            false => "Label: Debian",
        };
        let mut query = Command::new("apt-get");
        let query = query.args(["indextargets", "--format=$(REPO_URI)", label]);
        let mirrors = query.read()?;
        let Some(mirror) = mirrors.lines().next() else {
            return Ok(None);
        };
        let suite = Self(tempfile::tempdir()?);
        let path = |name| suite.0.path().join(name);
        fs::create_dir_all(path("lists/partial"))?;
        fs::create_dir(path("parts"))?;
        fs::write(path("status"), "")?;
        let key = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let source = format!("deb [signed-by={key}] {mirror} {name} main\n");
        fs::write(path("sources.list"), source)?;
        suite.apt("apt-get").arg("update").run()?;
        Ok(Some(suite))
    }

    fn apt(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (option, name) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "parts"),
            ("State::Lists", "lists"),
            ("State::Status", "status"),
            ("Cache", ""),
        ] {
            let path = self.0.path().join(name);
            command.arg(format!("-oDir::{option}={}", path.display()));
        }
        command.args(["-qq", "-oAPT::Sandbox::User=root"]);
        command
    }

    pub(crate) fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listing = self.apt("apt-cache").args(["depends", package]).read()?;
        let lines = listing.lines();
        let names = lines.filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(Into::into).collect())
    }

    /// A directory that has the files of `packages`.
    pub(crate) fn unpack(&self, packages: &[String]) -> Result<TempDir> {
        let root = tempfile::tempdir()?;
        let mut download = self.apt("apt-get");
        download
            .arg("download")
            .args(packages)
            .current_dir(&root)
            .run()?;
        let unpack = r#"for package in ./*.deb; do dpkg-deb -x "$package" .; done"#;
        Command::new("sh")
            .args(["-ec", unpack])
            .current_dir(&root)
            .run()?;
        Ok(root)
    }
}
