//! Opens the files that a command reads.

mod files;
pub(crate) mod time;

use std::fs::File;
use std::io::{self, IsTerminal as _, Read as _};
use std::os::fd::AsFd as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(crate) use self::files::{of_one, open};
use crate::perf_data::{self, Files, Kernel, PerfData};
use crate::profile::{Module, Profile};
use crate::recording;
use crate::symbolize::name_afterwards;

pub(crate) const DEFAULT_FILE: &str = "profile.jitsym";
/// A smaller file is read before anyone could read a progress bar.
const LARGE_FILE: u64 = 4 << 20;
/// In either byte order.
const JITDUMP_MAGICS: [&[u8; 4]; 2] = [b"DTiJ", b"JiTD"];

/// A file, by what its first bytes say it is.
pub(crate) enum Input {
    Recording(Box<Profile>),
    PerfData(PerfData),
    Jitdump(File),
}

/// Reads the recording or perf.data at `path`, or on standard input for `-`.
fn read(path: &Path) -> anyhow::Result<Profile> {
    match identify(path)? {
        Input::Recording(profile) => Ok(*profile),
        Input::PerfData(data) => Ok(symbolize(&data, path)?.0),
        Input::Jitdump(_) => bail!(
            "{} is a jitdump, which has no samples; name a recording or a perf.data, or get its code with `jitsym export --format perf`",
            describe(path)
        ),
    }
}

/// A recording, with the native names that binaries and debug files can give it now.
fn completed(mut profile: Profile, path: &Path, wants_lines: bool) -> Profile {
    let files = Arc::new(Files::new(directory(path).as_deref()));
    let find = move |module: &Module| files.binary(Path::new(&*module.path), &module.build_id);
    name_afterwards(&mut profile, find, wants_lines, &progress("naming"));
    profile
}

pub(crate) fn symbolize(data: &PerfData, path: &Path) -> anyhow::Result<(Profile, Kernel)> {
    perf_data::read(data, &progress("reading"))
        .with_context(|| format!("cannot read {}", describe(path)))
}

/// A bar on a terminal, which is cleared when it is dropped. Its user adds to its length.
pub(crate) fn progress(verb: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent}%");
    ProgressBar::new(0)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(verb)
        .with_finish(ProgressFinish::AndClear)
}

fn describe(path: &Path) -> String {
    match path == "-" {
        true => "standard input".into(),
        false => path.display().to_string(),
    }
}

pub(crate) fn identify(path: &Path) -> anyhow::Result<Input> {
    let file = open_file(path)?;
    read_start(file, path).with_context(|| format!("cannot read {}", describe(path)))
}

fn open_file(path: &Path) -> anyhow::Result<File> {
    if path == "-" {
        if io::stdin().is_terminal() {
            bail!("standard input is a terminal; pipe a recording in, or name a file");
        }
        return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    let name = path.display();
    File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!("{name} does not exist; name a recording, or make one with `jitsym record`"),
        io::ErrorKind::PermissionDenied => anyhow!("cannot read {name}: permission denied; a recording is private, so read it as its owner or with sudo"),
        _ => anyhow!("cannot read {name}: {error}"),
    })
}

fn read_start(mut file: File, path: &Path) -> anyhow::Result<Input> {
    let (metadata, mut start) = (file.metadata()?, Vec::new());
    (&file).take(8).read_to_end(&mut start)?;
    let is_perf_data = perf_data::MAGICS.iter().any(|magic| start == **magic);
    if !is_perf_data && !JITDUMP_MAGICS.iter().any(|magic| start.starts_with(*magic)) {
        let bar = match metadata.len() {
            ..LARGE_FILE => ProgressBar::hidden(),
            _ => progress("reading"),
        };
        bar.set_length(metadata.len());
        let profile = recording::read(start.chain(bar.wrap_read(file)))?;
        return Ok(Input::Recording(Box::new(profile)));
    }
    // Both are read more than once.
    if !metadata.is_file() {
        let mut copy = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
        io::copy(&mut start.chain(file), &mut copy)?;
        file = copy;
    }
    Ok(match is_perf_data {
        true => Input::PerfData(PerfData::open(file, directory(path).as_deref())?),
        false => Input::Jitdump(file),
    })
}

/// Where to look for the files that go with an input.
pub(crate) fn directory(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().ok().filter(|_| path != "-")?;
    match path.is_file() {
        true => Some(path.parent()?.to_owned()),
        false => path.is_dir().then_some(path),
    }
}
