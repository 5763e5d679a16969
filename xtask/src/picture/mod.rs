//! `cargo xtask picture`: draws the README's picture from a real run of `jitsym top`.

mod svg;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};

use crate::cargo::{Built, cargo, optimised};
use crate::process::Run as _;
use crate::{child, debian, host};

const COLUMNS: usize = 124;
const ROWS: usize = 22;
/// A function of each service, and a window that has filled.
const EXPECTED: [&str; 4] = ["verifyToken", "settle", "score", "last 10 s"];
const START_TIMEOUT: Duration = Duration::from_secs(180);

/// Redraw docs/images/top.svg from a run on Node, a JVM and CPython
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Use the dev build of jitsym instead of an optimised one
    #[arg(long)]
    debug: bool,
    /// CPython 3.10 or later [default: the one that the tests fetched]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    debian::install(debian::TESTS)?;
    ensure!(
        host::which("java").is_some(),
        "put java of JDK 17, 21 or 25 on PATH"
    );
    let python = args.python.clone().or_else(fetched_python).context(
        "there is no CPython: give --python, or run `cargo run -p jitsym-tests --bin fetch-tools`",
    )?;
    let mut build = match args.debug {
        true => cargo("build --locked --workspace --bin=jitsym"),
        false => optimised("build --locked --release --bin=jitsym"),
    };
    let jitsym = Built::by(&mut build)?.program("jitsym")?;

    child::defer_signals();
    let screen = photograph(&jitsym, &python)?;
    let path = host::root().join("docs/images/top.svg");
    fs::create_dir_all(host::root().join("docs/images"))?;
    fs::write(&path, svg::draw(&screen, COLUMNS, ROWS))?;
    eprintln!("xtask: wrote {}", path.display());
    Ok(())
}

fn fetched_python() -> Option<PathBuf> {
    let folders = fs::read_dir(host::cache_home().ok()?.join("jitsym")).ok()?;
    let is_python = |folder: &fs::DirEntry| {
        folder
            .file_name()
            .to_string_lossy()
            .starts_with("python-3.1")
    };
    let programs = folders
        .flatten()
        .filter(is_python)
        .map(|folder| folder.path().join("bin/python"));
    programs.filter(|program| program.exists()).max()
}

/// A tmux server of its own, run by root. Ending it ends the workloads.
struct Tmux(tempfile::TempDir);

impl Tmux {
    fn command(&self, words: &str) -> Result<Command> {
        let mut command = host::as_root("tmux", &[("LC_ALL", OsString::from("C.UTF-8"))])?;
        command.env_remove("NO_COLOR");
        command
            .args(["-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"));
        command.args(words.split(' '));
        Ok(command)
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.command("kill-server").and_then(|mut it| it.run());
    }
}

/// Returns the screen with its colours as escape sequences.
fn photograph(jitsym: &Path, python: &Path) -> Result<String> {
    let tmux = Tmux(tempfile::tempdir()?);
    let mut start = tmux.command(&format!(
        "set -g status off ; set -g remain-on-exit on ; new-session -d -x {COLUMNS} -y {ROWS} \
         unshare --pid --fork --mount-proc --kill-child sh"
    ))?;
    start.arg(host::root().join("xtask/src/picture/workloads/start.sh"));
    start.args([jitsym, python]).run()?;
    eprintln!("xtask: waiting for three services to warm up, and for ten seconds of samples");
    let began = Instant::now();
    loop {
        thread::sleep(Duration::from_secs(2));
        let screen = tmux.command("capture-pane -p -e -N")?.read()?;
        if EXPECTED.iter().all(|text| screen.contains(text)) {
            return Ok(screen);
        }
        ensure!(!child::interrupted(), "interrupted");
        let is_hopeful = began.elapsed() < START_TIMEOUT && !screen.contains("Pane is dead");
        ensure!(
            is_hopeful,
            "the screen never showed {EXPECTED:?}:\n{screen}"
        );
    }
}
