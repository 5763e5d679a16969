//! The guest's initramfs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};

use crate::host;
use crate::process::Run as _;

/// Debian's Node does not start without these parts of itself, kept in /usr/share/nodejs.
const NODE_BUILTINS: &[&str] = &[
    "acorn",
    "acorn-walk",
    "cjs-module-lexer",
    "minimatch",
    "undici",
];

/// Packs `programs`, each under its name, with Node, Python, Java, busybox and the kernels' `modules`.
///
/// The file has no name, so nothing is left behind however the run ends.
pub(super) fn pack(programs: &[(&str, PathBuf)], modules: &[PathBuf]) -> Result<File> {
    let stage = tempfile::tempdir()?;
    let initramfs = Tree(stage.path().to_owned());
    let guest = Tree(stage.path().join("guest"));

    let busybox = host::which("busybox").context("busybox is not on PATH")?;
    for tree in [&initramfs, &guest] {
        tree.add_program(&busybox, "/bin/busybox")?;
        symlink("busybox", tree.place("/bin/sh")?)?;
    }
    let init = initramfs.place("/init")?;
    fs::write(&init, include_str!("init.sh"))?;
    fs::set_permissions(init, Permissions::from_mode(0o755))?;
    fs::write(guest.place("/run-tests")?, include_str!("run-tests.sh"))?;

    for (name, program) in programs {
        let copy = guest.add_program(program, format!("/usr/local/bin/{name}"))?;
        // Symbols stay, since tests name native frames.
        Command::new("strip").arg("--strip-debug").arg(copy).run()?;
    }
    for module in modules {
        guest.add_file(
            module,
            Path::new("/modules").join(module.file_name().unwrap_or_default()),
        )?;
    }
    add_node(&guest)?;
    add_python(&guest)?;
    add_java(&guest)?;

    let image = tempfile::tempfile()?;
    let archive = "chmod -R a+rX . && find . | cpio --create --format=newc --owner=0:0 --quiet";
    Command::new("sh")
        .args(["-c", archive])
        .current_dir(&stage)
        .stdout(image.try_clone()?)
        .run()?;
    Ok(image)
}

fn add_node(guest: &Tree) -> Result<()> {
    // What is on PATH may be a version manager's shim.
    let node = Command::new("node")
        .args(["-p", "process.execPath"])
        .read()?;
    let node = Path::new(node.trim());
    // It keeps its path, by which it may find its libraries.
    guest.add_program(node, node)?;
    let link = guest.place("/usr/local/bin/node")?;
    if !link.exists() {
        symlink(node, link)?;
    }
    for builtin in NODE_BUILTINS {
        let folder = Path::new("/usr/share/nodejs").join(builtin);
        if folder.exists() {
            let copy = guest.place(&folder)?;
            Command::new("cp").arg("-RL").arg(folder).arg(copy).run()?;
        }
    }
    Ok(())
}

/// Debian's, with the modules that the tests' programs import.
fn add_python(guest: &Tree) -> Result<()> {
    const PYTHON: &str = "/usr/bin/python3";
    let list = "import sys, threading
for module in list(sys.modules.values()):
    for name in ['__file__', '__cached__']: print(getattr(module, name, None) or '')";
    let files = Command::new(PYTHON).args(["-IS", "-c", list]).read()?;
    for file in files.lines().map(Path::new).filter(|it| it.is_file()) {
        guest.add_file(file, file)?;
    }
    guest.add_program(Path::new(PYTHON), PYTHON).map(drop)
}

/// Debian's, cut down to its base module, with the classes of the tests' programs.
fn add_java(guest: &Tree) -> Result<()> {
    let tool = |name| Command::new(Path::new("/usr/lib/jvm/java-17-openjdk-amd64/bin").join(name));
    let java = guest.place("/opt/java")?;
    let options = ["--add-modules=java.base", "--output"];
    tool("jlink").args(options).arg(&java).run()?;
    let sources =
        ["Calls.java", "Churn.java"].map(|it| host::root().join("tests/workloads/java").join(it));
    let options = ["-encoding", "UTF-8", "-d"];
    tool("javac")
        .args(options)
        .arg(java.join("classes"))
        .args(sources)
        .run()?;
    for user in ["bin/java", "lib/server/libjvm.so", "lib/libzip.so"] {
        guest.add_libraries(&java.join(user))?;
    }
    Ok(())
}

/// A directory that will be a root.
struct Tree(PathBuf);

impl Tree {
    /// Where the guest's `path` is on the host. Its directory is created.
    fn place(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let place = self.0.join(path.as_ref().strip_prefix("/")?);
        fs::create_dir_all(place.with_file_name(""))?;
        Ok(place)
    }

    fn add_file(&self, file: &Path, path: impl AsRef<Path>) -> Result<PathBuf> {
        let copy = self.place(path)?;
        if !copy.exists() {
            fs::copy(file, &copy).with_context(|| format!("cannot copy {}", file.display()))?;
        }
        Ok(copy)
    }

    /// Copies a program to `path`, and its shared libraries to where they are on the host.
    fn add_program(&self, program: &Path, path: impl AsRef<Path>) -> Result<PathBuf> {
        self.add_libraries(program)?;
        self.add_file(program, path)
    }

    fn add_libraries(&self, program: &Path) -> Result<()> {
        // For a static program, ldd fails and lists nothing.
        let ldd = Command::new("ldd").arg(program).output();
        let listing = ldd.context("cannot start ldd")?.stdout;
        for library in libraries(&String::from_utf8_lossy(&listing)).map(Path::new) {
            if !library.starts_with(&self.0) {
                self.add_file(library, library)?;
            }
        }
        Ok(())
    }
}

fn libraries(ldd: &str) -> impl Iterator<Item = &str> {
    let paths = ldd.lines().filter_map(|line| {
        let (library, _address) = line.trim().rsplit_once(" (")?;
        library.rsplit(" => ").next()
    });
    paths.filter(|path| path.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ldd_gives_libraries_and_the_loader_but_not_the_vdso() {
        let ldd = "\tlinux-vdso.so.1 (0x7f01)\n\
                   \tlibc.so.6 => /my libs/libc.so.6 (0x7f02)\n\
                   \t/lib64/ld-linux-x86-64.so.2 (0x7f03)\n";
        let expected = ["/my libs/libc.so.6", "/lib64/ld-linux-x86-64.so.2"];
        assert_eq!(libraries(ldd).collect::<Vec<_>>(), expected);
    }
}
