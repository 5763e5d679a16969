//! What the fuzz targets do with their bytes. Each function panics if a reader breaks a promise.

use std::io;

use indicatif::ProgressBar;

use super::one_process::OneProcess;
use crate::binary::fuzz as binary;
use crate::export::folded;
use crate::formats::jitdump::{self, Body, Header, Record};
use crate::formats::pairing::{Pairer, Pairing};
use crate::formats::{lines, perf_map, unwind};
use crate::index::Change;
use crate::jit_files::offline::{self, Reader};
use crate::perf_data::{self, PerfData};
use crate::profile::{Events, Filter, JitFormat, Merger, Profile, Tiers};
use crate::recording::{self, repack};
use crate::units::Timestamp;
use crate::views::lens::Lens;
use crate::views::report;

/// A size of piece that the input's length picks.
fn piece_size(bytes: &[u8]) -> usize {
    bytes.len() % 61 + 1
}

/// Parses a jitdump whole and in pieces, and gives each load its lines and unwind data.
pub fn jitdump(file: &[u8]) {
    let parse = |size: usize| {
        let (mut parser, mut found) = (jitdump::Parser::new(), Vec::new());
        let mut visit = |item: jitdump::Item<'_>| {
            found.push(match item {
                jitdump::Item::Header(header) => (Some(header), None, None),
                jitdump::Item::Record(record) => (None, Some(record.span), None),
                jitdump::Item::Damage(damage) => (None, None, Some(damage)),
            });
        };
        file.chunks(size)
            .for_each(|piece| parser.feed(piece, &mut visit));
        parser.finish(&mut visit);
        found
    };
    let whole = parse(usize::MAX);
    assert_eq!(whole, parse(piece_size(file)));

    let (mut header, mut pairer) = (Header::default(), Pairer::default());
    let mut last_load = None;
    for (new_header, span, _) in whole {
        header = new_header.unwrap_or(header);
        let Some(span) = span else { continue };
        let decode = |span: std::ops::Range<u64>| {
            let bytes = &file[span.start as usize..span.end as usize];
            Record::decode(bytes, header.big_endian).map(|record| Record { span, ..record })
        };
        let Some(record) = decode(span) else { continue };
        if let Body::Load(load) = record.body {
            last_load = Some(load);
        }
        let spans = match pairer.push(&record) {
            Pairing::Load { debug, unwind } => [debug, unwind],
            Pairing::LateDebug { .. } => [Some(record.span), None],
            Pairing::None => continue,
        };
        let load = last_load.expect("records pair only with a load");
        for paired in spans.into_iter().flatten().filter_map(decode) {
            match paired.body {
                Body::DebugInfo(debug) => {
                    let rows = lines::table(&debug, &load, &header);
                    let is_inside = |offset| u64::from(offset) < load.code_size;
                    assert!(rows.iter().all(|row| is_inside(row.offset)));
                    assert!(rows.is_sorted_by(|one, next| one.offset < next.offset));
                }
                Body::UnwindInfo(info) => {
                    if let Some(data) = unwind::split(&info, &load) {
                        let size = data.eh_frame.len() + data.eh_frame_hdr.len();
                        assert_eq!(size, info.data.len());
                    }
                }
                _ => {}
            }
        }
    }
    index(JitFormat::Jitdump, file);
}

/// Parses a perf map whole and in pieces.
pub fn perf_map(file: &[u8]) {
    let parse = |size: usize| {
        let (mut parser, mut found) = (perf_map::Parser::new(), Vec::new());
        let mut visit = |item: perf_map::Item<'_>| {
            found.push(match item {
                perf_map::Item::Entry(entry) => {
                    assert!(!entry.name.contains(&b'\n'));
                    assert!(entry.span.end <= file.len() as u64);
                    Ok((entry.start, entry.size, entry.name.to_vec(), entry.span))
                }
                perf_map::Item::Damage(damage) => Err(damage),
            });
        };
        file.chunks(size)
            .for_each(|piece| parser.feed(piece, &mut visit));
        parser.finish(&mut visit);
        found
    };
    assert_eq!(parse(usize::MAX), parse(piece_size(file)));
    index(JitFormat::PerfMap, file);
}

/// Puts what a file announces into the index, and looks each function up.
fn index(format: JitFormat, file: &[u8]) {
    let changes = Reader::new(format).feed(file);
    let places = changes.iter().filter_map(|change| match change {
        Change::Load(code) => Some((code.start, code.born.latest)),
        _ => None,
    });
    let (places, mut space) = (places.collect::<Vec<_>>(), OneProcess::new());
    space.apply(changes.into_iter());
    for &(address, time) in &places {
        space.resolve(address, time);
    }
    space.forget_before(Timestamp::NEVER);
}

/// Takes the input as a libc `FILE` followed by a JIT file, whose end is still in that buffer.
pub fn pending(memory: &[u8]) {
    let Some((stream, file)) = memory.split_at_checked(offline::STREAM_BYTES) else {
        return;
    };
    let Some(waiting) = offline::unflushed_len(stream) else {
        return;
    };
    let (flushed, buffered) = file.split_at(file.len().saturating_sub(waiting));
    let places = |changes: Vec<Change>| -> Vec<_> {
        let loads = changes.into_iter().filter_map(|change| match change {
            Change::Load(code) => Some((code.range(), code.name)),
            _ => None,
        });
        loads.collect()
    };
    for format in [JitFormat::Jitdump, JitFormat::PerfMap] {
        let mut reader = Reader::new(format);
        reader.feed(flushed);
        // A read of half of the buffer must announce nothing that the flush takes back.
        let seen = &buffered[..buffered.len() / 2];
        let provisional = places(reader.clone().feed(seen));
        assert!(places(reader.feed(buffered)).starts_with(&provisional));
        assert_eq!(offline::reconcile(seen, buffered), None);
        let agreed = offline::reconcile(seen, flushed);
        assert!(agreed.is_none_or(|count| seen[count] != flushed[count]));
    }
}

/// Reads a recording, and reports on it.
pub fn recording(file: &[u8]) {
    if let Ok(profile) = recording::read(file) {
        show(&profile);
    }
}

/// Names the samples of a perf.data, and reports on them.
pub fn perf_data(file: &[u8]) {
    if let Ok(data) = PerfData::open(binary::in_memory(file), None)
        && let Ok((profile, _)) = perf_data::read(&data, &ProgressBar::hidden())
    {
        show(&profile);
    }
}

fn show(profile: &Profile) {
    report::write_table(&mut io::sink(), profile, 20).expect("the sink takes all");
    let mut merger = Merger::default();
    (0..2).for_each(|_| drop(merger.add("it", profile)));
    let mut merged = merger.finish();
    let (only_jit, ignored) = (true, Vec::new());
    Lens { only_jit, ignored }.apply(&mut merged);
    let mut text = Vec::new();
    for (profile, events) in [(profile, Events::Main), (&merged, Events::Wall)] {
        let selection = profile.select(&Filter {
            events,
            ..Filter::default()
        });
        folded::write(&mut text, &selection, Tiers::Split).expect("memory takes all");
    }
    let is_printable = |byte: &u8| *byte == b'\n' || !byte.is_ascii_control();
    assert!(text.iter().all(is_printable));
}

/// Reads a binary's headers, symbols, lines and unwind data.
pub fn elf(file: &[u8]) {
    binary::elf(file).iter().for_each(crate::unwind::exercise);
}

/// Takes the input as a binary's DWARF sections, with `--next--` between them.
pub fn dwarf(sections: &[u8]) {
    binary::dwarf(sections);
}

/// Finds functions in an `.eh_frame`, and works out their rules.
pub fn eh_frame(section: &[u8]) {
    binary::eh_frame(section)
        .iter()
        .for_each(crate::unwind::exercise);
}

/// Reads Go's table of functions and lines.
pub fn gopclntab(section: &[u8]) {
    binary::gopclntab(section);
}

/// Names Python frames from an image of a process's memory.
pub fn cpython(image: &[u8]) {
    crate::runtimes::exercise_cpython(image);
}

/// Names Java frames from an image of a JVM's memory, which `changes` spoil.
pub fn hotspot(changes: &[u8]) {
    crate::runtimes::exercise_hotspot(changes);
}

/// Names JavaScript frames from an image of V8's heap, which `changes` spoil.
pub fn v8(changes: &[u8]) {
    crate::runtimes::exercise_v8(changes);
}

/// The entries of a recording's whole chunks.
pub fn unpack(file: &[u8]) -> Vec<u8> {
    repack::entries(file)
}

/// A recording with these entries, whatever they are.
pub fn pack(entries: &[u8]) -> Vec<u8> {
    repack::file_of([entries])
}
