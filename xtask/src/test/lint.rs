//! The linter and type checker of each language in the tree.

use std::fs::File;
use std::io::Read as _;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo::cargo;
use crate::process::{Run as _, echo};
use crate::{debian, host, tree};

const NPM_PACKAGES: &[&str] = &[
    "eslint@9.39.1",
    "@eslint/js@9.39.1",
    "globals@16.5.0",
    "typescript@5.9.3",
    "@types/node@20.19.25",
];

const PIP_PACKAGES: &[&str] = &["ruff==0.17.8", "mypy==2.5.0"];

pub(super) fn rust() -> Result<()> {
    // `--all-targets` leaves out the VM's tests, which plain `cargo test` must not run.
    let clippy = "clippy --locked --workspace --features=jitsym/internals,jitsym-tests/full";
    for targets in ["--all-targets", "--test=vm"] {
        cargo(&format!("{clippy} {targets} -- -D warnings")).run()?;
    }
    cargo("check --locked --workspace").run()?;
    cargo("doc --locked --workspace --no-deps --document-private-items")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()
}

/// Checks each language that has files, and fetches tools for no other.
///
/// The other workloads are checked in the suite, by their own runtimes with warnings denied.
pub(super) fn other_languages() -> Result<()> {
    type Check = fn(&[&str]) -> Result<()>;
    let languages: [(&str, &[&str], Check); 6] = [
        ("shell", &["sh"], shell),
        ("JavaScript", &["js", "cjs", "mjs"], javascript),
        ("C and C++", &["c", "cc"], c),
        ("Go", &["go"], go),
        ("Python", &["py"], python),
        ("Lua", &["lua"], lua),
    ];
    let files = tree::files()?;
    let mut faulty = Vec::new();
    for (language, extensions, check) in languages {
        let files = files.iter().map(String::as_str);
        let files: Vec<_> = files.filter(|it| extensions.contains(&kind(it))).collect();
        if files.is_empty() {
            continue;
        }
        echo(&format!("xtask: checking {language}: {}", files.join(" ")));
        if let Err(error) = check(&files) {
            echo(&format!("xtask: {error:#}"));
            faulty.push(language);
        }
    }
    ensure!(faulty.is_empty(), "{}", faulty.join(", "));
    Ok(())
}

/// A file's extension, or `sh` for a shell script that has none.
fn kind(file: &str) -> &str {
    if let Some(extension) = Path::new(file).extension() {
        return extension.to_str().unwrap_or_default();
    }
    let mut start = String::new();
    let read =
        File::open(host::root().join(file)).and_then(|it| it.take(64).read_to_string(&mut start));
    let first = start.lines().next().unwrap_or_default();
    let is_shell = read.is_ok() && first.starts_with("#!") && first.contains("sh");
    if is_shell { "sh" } else { "" }
}

fn tool(program: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments.split(' ')).current_dir(host::root());
    command
}

/// A folder name that changes with any of the pinned `packages`.
fn folder_name(packages: &[&str]) -> String {
    let name = packages.join("+").replace("==", "-");
    name.replace("+@", "+").replace(['@', '/'], "-")
}

fn shell(files: &[&str]) -> Result<()> {
    debian::install(debian::SHELL_LINTERS)?;
    tool("shellcheck", "--external-sources").args(files).run()
}

fn javascript(files: &[&str]) -> Result<()> {
    debian::install(debian::NPM)?;
    let folder = host::cached(&folder_name(NPM_PACKAGES), |folder| {
        tool(
            "npm",
            "install --ignore-scripts --no-audit --no-fund --prefix",
        )
        .arg(folder)
        .args(NPM_PACKAGES)
        .run()
    })?;
    let modules = folder.join("node_modules");
    let options = "--config=xtask/eslint.config.cjs --max-warnings=0";
    tool(modules.join(".bin/eslint"), options)
        .args(files)
        .env("NODE_PATH", &modules)
        .run()?;
    // The linter's own configuration needs modules that only the linter can find.
    let programs: Vec<_> = files
        .iter()
        .filter(|it| !it.starts_with("xtask/"))
        .collect();
    if programs.is_empty() {
        return Ok(());
    }
    tool(
        modules.join(".bin/tsc"),
        "--allowJs --checkJs --noEmit --skipLibCheck",
    )
    .args([
        "--target", "es2022", "--lib", "es2022", "--module", "node16",
    ])
    .args([
        "--moduleDetection",
        "force",
        "--types",
        "node",
        "--typeRoots",
    ])
    .arg(modules.join("@types"))
    .args(programs)
    .run()
}

fn c(files: &[&str]) -> Result<()> {
    debian::install(debian::C_LINTERS)?;
    // Some warnings come only from the optimiser.
    let options = "-Wall -Wextra -Werror -O2 -S -o /dev/null";
    for file in files {
        let standard = file.ends_with(".cc").then_some("-std=c++20");
        tool("gcc", options).args(standard).arg(file).run()?;
    }
    let options = "--enable=warning,portability --error-exitcode=1 --inline-suppr --quiet";
    tool("cppcheck", options).args(files).run()
}

fn go(files: &[&str]) -> Result<()> {
    debian::install(debian::GO_LINTERS)?;
    let unformatted = tool("gofmt", "-l").args(files).read()?;
    ensure!(unformatted.is_empty(), "run gofmt on {unformatted}");
    // Each workload is a program of its own. The Collector's modules are vetted when it is built.
    let vet = |file| {
        tool("go", "vet")
            .arg(file)
            .env("GOTOOLCHAIN", "local")
            .run()
    };
    let mut workloads = files.iter().filter(|it| it.contains("/workloads/"));
    workloads.try_for_each(vet)
}

fn lua(files: &[&str]) -> Result<()> {
    debian::install(debian::LUA_LINTERS)?;
    tool("luacheck", "--std=luajit --no-color")
        .args(files)
        .run()
}

fn python(files: &[&str]) -> Result<()> {
    let folder = host::cached(&folder_name(PIP_PACKAGES), |folder| {
        debian::install(debian::PIP)?;
        tool("python3", "-m venv").arg(folder).run()?;
        let options = "install --quiet --disable-pip-version-check";
        tool(folder.join("bin/pip"), options)
            .args(PIP_PACKAGES)
            .run()
    })?;
    tool(folder.join("bin/ruff"), "check --no-cache")
        .args(files)
        .run()?;
    // Workloads are separate programs that may share a name, and import their runtime's modules.
    let options = "--check-untyped-defs --ignore-missing-imports --cache-dir=target/mypy";
    for file in files {
        tool(folder.join("bin/mypy"), options).arg(file).run()?;
    }
    Ok(())
}
