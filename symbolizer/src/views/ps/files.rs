//! Finds one process's JIT files, and counts what is in them.

use std::io::{self, Read as _};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::formats::{Damage, jitdump, names, perf_map};
use crate::host::discover;
use crate::host::open::{Cursor, OpenError, OpenFile};
use crate::host::proc::{self, MapsEntry};
use crate::host::{ProcessHandle, clock};
use crate::profile::JitFormat;
use crate::units::Timestamp;

/// Real processes have two.
const MAX_FILES: usize = 16;
const CHUNK_BYTES: usize = 256 << 10;
/// A process's start and a file's time are both rounded down to a timer tick.
const TICK_SLACK: Duration = Duration::from_millis(20);

pub(super) struct FoundFile {
    /// As its process sees it.
    pub path: String,
    pub format: JitFormat,
    /// The process has it open or mapped.
    pub is_held: bool,
    /// What it holds, or why it is not used.
    pub contents: Result<Contents, String>,
}

#[derive(Default)]
pub(super) struct Contents {
    pub size: u64,
    pub age: Duration,
    /// Functions announced, replaced ones included.
    pub symbols: u64,
    pub damaged: u64,
    pub first_damage: Option<Damage>,
    /// False if time ran out, so that the counts are of the file's start.
    pub is_complete: bool,
}

impl Contents {
    fn note_damage(&mut self, damage: Damage) {
        self.damaged += 1;
        self.first_damage.get_or_insert(damage);
    }
}

/// The files that the process has in use, and a map at its usual path. Counting ends at `deadline`.
pub(super) fn of(process: &ProcessHandle, maps: &[MapsEntry], deadline: Instant) -> Vec<FoundFile> {
    let describe = |path: &Path, format, opened: Result<OpenFile, OpenError>, began| {
        let read = |open: OpenFile| read(&open, format, began, deadline);
        let contents = opened.and_then(|open| read(open).map_err(OpenError::Other));
        FoundFile {
            path: path.to_string_lossy().into_owned(),
            format,
            is_held: true,
            contents: contents.map_err(|error| error.to_string()),
        }
    };
    let mut held = discover::held_files(process, maps);
    held.truncate(MAX_FILES);
    let mut files = Vec::new();
    for held in &held {
        // Without root, a deleted file can be had only through a descriptor.
        let by_descriptor = |error| process.open_descriptor(held.descriptor.ok_or(error)?);
        let opened = held.open(process).or_else(by_descriptor);
        let path = proc::undeleted(&held.path);
        files.push(describe(path, held.format, opened, Timestamp::ORIGIN));
    }
    let path = names::usual_map_path(process.task().inner_pid);
    if !held.iter().any(|held| held.path == path) {
        let opened = discover::open_usual_map(process);
        if !matches!(opened, Err(OpenError::Missing)) {
            let began = clock::from_boottime(process.task().start_boottime);
            files.push(FoundFile {
                is_held: false,
                ..describe(&path, JitFormat::PerfMap, opened, began)
            });
        }
    }
    files
}

/// Reads a file that must have been written after `began`.
fn read(
    file: &OpenFile,
    format: JitFormat,
    began: Timestamp,
    deadline: Instant,
) -> io::Result<Contents> {
    let state = file.state()?;
    if state.modified + TICK_SLACK < began {
        return Err(io::Error::other("an earlier process with this pid left it"));
    }
    Ok(Contents {
        size: state.size,
        age: clock::now().since(state.modified),
        ..count(Cursor(file, 0).take(state.size), format, deadline)?
    })
}

/// Half a record at the end is no damage, since its writer is still running.
fn count(mut source: impl io::Read, format: JitFormat, deadline: Instant) -> io::Result<Contents> {
    let (mut contents, mut chunk) = (Contents::default(), vec![0; CHUNK_BYTES]);
    let (mut map, mut dump) = (perf_map::Parser::new(), jitdump::Parser::new());
    let mut is_late = false;
    loop {
        let length = source.read(&mut chunk)?;
        contents.is_complete = length == 0;
        if contents.is_complete || is_late {
            return Ok(contents);
        }
        match format {
            JitFormat::PerfMap => map.feed(&chunk[..length], |item| match item {
                perf_map::Item::Entry(_) => contents.symbols += 1,
                perf_map::Item::Damage(damage) => contents.note_damage(damage),
            }),
            JitFormat::Jitdump => dump.feed(&chunk[..length], |item| match item {
                jitdump::Item::Header(_) => {}
                jitdump::Item::Record(record) => {
                    contents.symbols += u64::from(matches!(record.body, jitdump::Body::Load(_)));
                }
                jitdump::Item::Damage(damage) => contents.note_damage(damage),
            }),
        }
        is_late = Instant::now() >= deadline;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_half_line_is_no_damage_and_an_endless_file_is_cut_off() {
        let map = &b"1000 10 a\nnonsense\n2000 10 b\n30"[..];
        let whole = count(map, JitFormat::PerfMap, Instant::now()).unwrap();
        assert_eq!((whole.symbols, whole.damaged), (2, 1));
        assert_eq!(whole.first_damage.unwrap().offset, 10);
        assert!(whole.is_complete);

        let endless = count(io::repeat(b'\n'), JitFormat::PerfMap, Instant::now());
        assert!(!endless.unwrap().is_complete);
    }
}
