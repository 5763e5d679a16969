//! Times a JIT file's way into the index, and look-ups there.

use std::fs::{self, File};
use std::hash::BuildHasher as _;
use std::io::{BufWriter, Read as _, Seek as _, Write as _};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};

use super::Figures;
use super::one_process::OneProcess;
use crate::jit_files::offline::Reader;
use crate::profile::JitFormat;
use crate::units::{Address, Timestamp};

const BASE: u64 = 0x7f00_0000_0000;
const CODE_BYTES: u64 = 64;
const READ_BYTES: usize = 256 << 10;
const LOOK_UPS: u64 = 1_000_000;
/// How many functions a profile keeps coming back to.
const HOT: u64 = 1000;

/// As long for every function.
fn name(number: u64) -> String {
    format!("JS:*f{number:08} /srv/app/lib/module.js:10:1")
}

fn write_file(format: JitFormat, count: u64) -> Result<File> {
    let mut out = BufWriter::new(tempfile::tempfile()?);
    if format == JitFormat::Jitdump {
        let header = [0x4a69_5444_u32, 1, 40, 62, 0, 1, 0, 0, 0, 0];
        out.write_all(bytemuck::cast_slice(&header))?;
    }
    for number in 0..count {
        let (address, name) = (BASE + number * CODE_BYTES, name(number));
        if format == JitFormat::PerfMap {
            writeln!(out, "{address:x} {CODE_BYTES:x} {name}")?;
            continue;
        }
        let size = 56 + name.len() as u64 + 1 + CODE_BYTES;
        let (time, ids) = (1_000_000 + number, 1 << 32 | 1);
        let fields = [size << 32, time, ids, address, address, CODE_BYTES, number];
        out.write_all(bytemuck::cast_slice(&fields))?;
        write!(out, "{name}\0")?;
        out.write_all(&[0x90; CODE_BYTES as usize])?;
    }
    Ok(out.into_inner()?)
}

/// Passes on the whole file, and returns the seconds that took.
fn read(file: &mut File, mut take: impl FnMut(&[u8])) -> Result<f64> {
    file.rewind()?;
    let (start, mut buffer) = (Instant::now(), vec![0; READ_BYTES]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(start.elapsed().as_secs_f64()),
            length => take(&buffer[..length]),
        }
    }
}

fn heap_bytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = crate::host::proc::values(&status, "RssAnon").next();
    Ok(kib.context("no RssAnon")?.parse::<f64>()? * 1024.0)
}

/// The nanoseconds for a look-up of one of `among` functions, picked at random out of `count`.
fn look_up(space: &mut OneProcess, among: u64, count: u64) -> Result<f64> {
    let random = foldhash::quality::FixedState::default();
    let pick = |turn: u64| random.hash_one(random.hash_one(turn) % among) % (count * CODE_BYTES);
    let addresses: Vec<_> = (0..LOOK_UPS).map(|n| Address(BASE + pick(n))).collect();
    let (start, time) = (Instant::now(), Timestamp(1 << 62));
    let is_named = |&address: &Address| space.resolve(address, time);
    ensure!(addresses.iter().all(is_named), "a function was not found");
    Ok(start.elapsed().as_nanos() as f64 / LOOK_UPS as f64)
}

/// The nanoseconds for one read at a random place in as much memory as the index takes.
fn cache_miss(bytes: f64) -> f64 {
    let words = (bytes as usize / size_of::<usize>()).next_power_of_two();
    // This recurrence visits every word before it repeats.
    let next: Vec<_> = (0..words).map(|at| (at * 1_664_525 + 1) % words).collect();
    let start = Instant::now();
    std::hint::black_box((0..LOOK_UPS).fold(0, |at, _| next[at]));
    start.elapsed().as_nanos() as f64 / LOOK_UPS as f64
}

pub(super) fn measure(format: JitFormat, count: u64) -> Result<Figures> {
    let mut file = write_file(format, count)?;
    let reading = read(&mut file, |_| {})?;
    let before = heap_bytes()?;
    let (mut reader, mut space) = (Reader::new(format), OneProcess::new());
    let ingest = read(&mut file, |bytes| {
        space.apply(reader.feed(bytes).into_iter());
    })?;
    let each = (heap_bytes()? - before) / count as f64 - name(0).len() as f64;
    let millions = count as f64 / 1e6;
    Ok(vec![
        ("read", millions / reading),
        ("ingest", millions / ingest),
        ("bytes", each),
        ("random", look_up(&mut space, u64::MAX, count)?),
        ("hot", look_up(&mut space, HOT, count)?),
        ("miss", cache_miss(each * count as f64)),
    ])
}
