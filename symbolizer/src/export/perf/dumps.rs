//! Writes every function of a jitdump, sampled or not, holding one at a time.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt as _, MetadataExt as _};
use std::path::Path;

use foldhash::{HashMap, HashSet};
use indicatif::ProgressBar;
use object::elf;

use super::directory::Directory;
use super::jitted::{Jitted, JittedFunction};
use super::sampled::Sampled;
use crate::formats::jitdump::{Body, Header, Load, Record};
use crate::formats::pairing::Pairing;
use crate::formats::{lines, unwind};
use crate::host::open::Links;
use crate::perf_data::Files;
use crate::perf_data::dump::{self, Losses};
use crate::profile::{CodeOrigin, JitFormat, Process, Symbol};
use crate::units::{Pid, Timestamp};

/// The other machines whose code fits a 64-bit little-endian file.
const MACHINES: [u16; 4] = [
    elf::EM_AARCH64,
    elf::EM_RISCV,
    elf::EM_PPC64,
    elf::EM_LOONGARCH,
];

/// Where a load and its records are. It waits for the next record, which may be its lines.
struct Pending {
    header: Header,
    /// Of the load, the debug record and the unwind record.
    spans: [Option<Range<u64>>; 3],
}

pub(super) fn write(
    directory: &mut Directory,
    jitted: &mut Jitted,
    dump: &File,
    progress: &ProgressBar,
) -> io::Result<Losses> {
    let mut buffers = [const { (0..0, Vec::new()) }; 3];
    let mut flush = |pending: Option<Pending>| {
        let Some(Pending { header, spans }) = pending else {
            return Ok(());
        };
        for ((held, bytes), span) in buffers.iter_mut().zip(spans) {
            let span = span.unwrap_or_default();
            // One unwind record may serve thousands of loads.
            if *held != span {
                bytes.resize((span.end - span.start) as usize, 0);
                dump.read_exact_at(bytes, span.start)?;
                *held = span;
            }
        }
        let bodies = buffers
            .each_ref()
            .map(|(_, bytes)| Some(Record::decode(bytes, header.big_endian)?.body));
        write_function(directory, jitted, &header, bodies)
    };
    let mut pending: Option<Pending> = None;
    let losses = dump::for_each_record(dump, progress, |&header, record, pairing| {
        match (pairing, &mut pending) {
            (Pairing::Load { debug, unwind }, _) => {
                let spans = [Some(record.span.clone()), debug, unwind];
                return flush(pending.replace(Pending { header, spans }));
            }
            (Pairing::LateDebug { .. }, Some(load)) => load.spans[1] = Some(record.span.clone()),
            _ => {}
        }
        Ok(())
    })?;
    flush(pending).map(|()| losses)
}

fn write_function(
    directory: &mut Directory,
    jitted: &mut Jitted,
    header: &Header,
    bodies: [Option<Body<'_>>; 3],
) -> io::Result<()> {
    let [Some(Body::Load(load)), debug, unwind] = bodies else {
        return Err(io::Error::other("the jitdump changed while it was read"));
    };
    let lines = match debug {
        Some(Body::DebugInfo(debug)) => lines::table(&debug, &load, header),
        _ => Vec::new(),
    };
    let unwind = match unwind {
        Some(Body::UnwindInfo(info)) => unwind::split(&info, &load),
        _ => None,
    };
    let machine = MACHINES
        .into_iter()
        .find(|&it| u32::from(it) == header.elf_machine);
    let function = JittedFunction {
        pid: Pid(load.pid),
        index: load.code_index,
        machine: machine.unwrap_or(elf::EM_X86_64),
        name: &String::from_utf8_lossy(load.name),
        size: load.code_size,
        code: load.code,
        lines: &lines,
        unwind: unwind.as_ref(),
    };
    jitted.write(directory, &function).map(drop)
}

/// Writes the dumps of the selected processes, and returns warnings about those that are gone.
pub(super) fn write_all(
    directory: &mut Directory,
    jitted: &mut Jitted,
    sampled: &Sampled<'_>,
    files: &Files,
    progress: &ProgressBar,
) -> io::Result<Vec<String>> {
    let mut known = Known {
        symbols: HashMap::default(),
        end: sampled.selection.profile.end(),
    };
    for (symbol, detail) in sampled
        .jit_symbols()
        .filter(|(_, it)| it.origin == CodeOrigin::File(JitFormat::Jitdump))
    {
        known
            .symbols
            .entry((detail.writer_pid, detail.index))
            .or_default()
            .push(symbol);
    }
    let (mut done, mut warnings) = (HashSet::default(), Vec::new());
    for process in sampled.selection.processes().iter().map(|row| row.process) {
        for listed in process
            .jit_files
            .iter()
            .filter(|it| it.format == JitFormat::Jitdump)
        {
            let places = files.places(Path::new(&listed.path));
            let found = places.iter().find_map(|place| {
                let dump = files.open(place, Links::Follow).ok()?.file;
                let metadata = dump.metadata().ok()?;
                let identity = (metadata.dev(), metadata.ino());
                (done.contains(&identity) || known.agrees_with(&dump, process))
                    .then_some((dump, identity))
            });
            match found {
                Some((_, identity)) if !done.insert(identity) => {}
                // Whoever read the dump for the profile has warned of its damage.
                Some((dump, _)) => _ = write(directory, jitted, &dump, progress)?,
                None => warnings.push(format!(
                    "{} is gone or is another process's, so only the sampled code of {} (pid {}) was written; put that dump beside the recording",
                    listed.path, process.comm, process.pid
                )),
            }
        }
    }
    Ok(warnings)
}

/// What a profile says of its dumps.
struct Known<'a> {
    symbols: HashMap<(Pid, u64), Vec<&'a Symbol>>,
    end: Timestamp,
}

impl Known<'_> {
    /// Whether a file is the dump that `process` wrote. One sampled function proves that. If none
    /// has reached the file, its pid and time must do.
    fn agrees_with(&self, dump: &File, process: &Process) -> bool {
        let (mut is_plausible, mut is_proved) = (None, false);
        let _ = dump::for_each_record(dump, &ProgressBar::hidden(), |header, record, _| {
            super::interrupt::check()?;
            let Body::Load(load) = record.body else {
                return Ok(());
            };
            is_plausible.get_or_insert(
                Pid(header.pid) == process.inner_pid.unwrap_or(process.pid)
                    && (header.has_tsc_timestamps() || record.timestamp <= self.end.0),
            );
            if let Some(symbols) = self.symbols.get(&(Pid(load.pid), load.code_index)) {
                is_plausible = Some(false);
                is_proved = symbols
                    .iter()
                    .any(|symbol| is_same(symbol, &load, record.timestamp));
            }
            match is_proved {
                true => Err(io::ErrorKind::Other.into()),
                false => Ok(()),
            }
        });
        is_proved || is_plausible == Some(true)
    }
}

fn is_same(symbol: &Symbol, load: &Load<'_>, time: u64) -> bool {
    let is_same_time = symbol
        .jit
        .as_ref()
        .is_some_and(|detail| detail.loaded.0 == time);
    String::from_utf8_lossy(load.name) == *symbol.name
        && load.code_size == symbol.size
        && (is_same_time || load.code_address == symbol.start)
}
