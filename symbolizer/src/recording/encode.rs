//! From the model to wire entries, within the format's limits.

use foldhash::HashMap;

use super::wire::{self, ChunkEntry, List, MAX_BYTES, MAX_FILES, MAX_TEXT, Ref};
use crate::profile::{Frame, JitDetail, Process, Run, SourceLine, Status, Symbol};
use crate::units::ProcessId;

/// Texts in lists are cut here, so that the longest list still fits in a chunk.
const MAX_ITEM: usize = 2048;

pub(super) fn text(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

fn item(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_ITEM)]
}

fn line(source: &Option<SourceLine>) -> Option<wire::Line<'_>> {
    source
        .as_ref()
        .map(|source| (item(&source.file), source.line))
}

pub(super) fn frame(
    process: ProcessId,
    frame: &Frame,
    symbol: Result<Ref, wire::Reason>,
) -> ChunkEntry<'_> {
    let link = frame.placement.as_ref().and_then(|placement| {
        let address = placement.link_address?;
        Some(wire::Link {
            bias: address.wrapping_sub(placement.file_offset),
            into_function: placement
                .unnamed_function
                .map(|start| address.wrapping_sub(start)),
        })
    });
    match (bare_frame(process, frame, symbol), link) {
        (frame, Some(link)) => ChunkEntry::LinkedFrame(frame, link),
        (frame, None) => ChunkEntry::Frame(frame),
    }
}

fn bare_frame(
    process: ProcessId,
    frame: &Frame,
    symbol: Result<Ref, wire::Reason>,
) -> wire::Frame<'_> {
    wire::Frame {
        process: process.0,
        address: frame.address.0,
        symbol,
        placement: frame.placement.as_ref().map(|placement| {
            let module = &placement.module;
            let build_id = Some(&*module.build_id).filter(|id| id.len() <= MAX_ITEM);
            (
                text(&module.path),
                build_id.unwrap_or_default(),
                placement.file_offset,
            )
        }),
        line: line(&frame.line),
        inlined: frame
            .inlined
            .iter()
            .map(|call| {
                (
                    &call.name[..call.name.floor_char_boundary(MAX_TEXT / 16)],
                    line(&call.line),
                )
            })
            .collect(),
    }
}

pub(super) fn symbol(symbol: &Symbol) -> wire::Symbol<'_> {
    wire::Symbol {
        kind: symbol.kind.into(),
        name: text(&symbol.name),
        start: symbol.start,
        size: symbol.size,
        jit: symbol.jit.as_ref().map(jit_detail),
    }
}

fn jit_detail(jit: &JitDetail) -> wire::JitDetail<'_> {
    let (mut files, mut positions, mut offset) = (Vec::new(), HashMap::default(), 0);
    // The last row of a cut table would claim the rest of the code, so it is all or nothing.
    let rows = jit
        .lines
        .iter()
        .filter(|_| jit.lines.len() <= wire::MAX_ROWS);
    let rows = rows.map(|row| wire::Row {
        advance: row
            .offset
            .wrapping_sub(std::mem::replace(&mut offset, row.offset)),
        source: line(&row.source).and_then(|(file, line)| {
            let position = *positions.entry(file).or_insert_with(|| {
                files.push(file);
                files.len() - 1
            });
            (position < MAX_FILES).then_some((position as u32, line))
        }),
    });
    let rows = rows.collect();
    let unwind = jit.unwind.as_ref();
    let unwind = unwind.filter(|data| data.eh_frame.len() + data.eh_frame_hdr.len() <= MAX_BYTES);
    wire::JitDetail {
        origin: jit.origin.into(),
        writer_pid: jit.writer_pid.0,
        index: jit.index,
        loaded: jit.loaded.0,
        files: List::from_iter(files),
        rows,
        unwind: unwind.map(|data| wire::Unwind {
            eh_frame: &data.eh_frame,
            eh_frame_hdr: &data.eh_frame_hdr,
            eh_frame_offset: data.eh_frame_offset,
            mapped_size: data.mapped_size,
        }),
    }
}

pub(super) fn run(run: &Run) -> wire::Run<'_> {
    wire::Run {
        started: run.started.0,
        started_unix_ns: run.started_unix_ns,
        frequency: run.frequency,
        target: text(&run.target),
        kernel_release: text(&run.kernel_release),
        hooks: run.hooks.map(Into::into),
    }
}

pub(super) fn run_details(run: &Run) -> wire::RunDetails<'_> {
    let counters = run.counters.iter();
    wire::RunDetails {
        architecture: item(&run.machine.architecture),
        host: item(&run.machine.name),
        pid_space: item(&run.machine.pid_space),
        has_waits: run.has_waits,
        counters: counters.map(|it| (item(&it.name), it.frequency)).collect(),
    }
}

pub(super) fn process(process: &Process) -> wire::ChunkEntry<'_> {
    let jit_files = process.jit_files.iter().map(|file| wire::JitFile {
        path: item(&file.path),
        format: file.format.into(),
        bytes_read: file.bytes_read,
        loads: file.loads,
        damaged: file.damaged,
        written: file.written.map(|time| time.0),
    });
    let fields = wire::Process {
        id: process.id.0,
        pid: process.pid.0,
        inner_pid: process.inner_pid.map(|pid| pid.0),
        comm: text(&process.comm),
        container: process.container().map(text),
        binaries: process.binaries.iter().map(|name| item(name)).collect(),
        jit_files: jit_files.collect(),
        ended: process.ended.map(|time| time.0),
    };
    let switches: List<_, MAX_FILES> = process.switches.iter().map(|it| item(it)).collect();
    match &process.read_runtime {
        None if switches.0.is_empty() => ChunkEntry::Process(fields),
        None => ChunkEntry::ProcessWithSwitches(fields, switches),
        Some(runtime) => {
            let runtime = wire::ReadRuntime {
                name: item(&runtime.name),
                version: item(&runtime.version),
                is_supported: runtime.is_supported,
            };
            ChunkEntry::ProcessWithReader(fields, switches, runtime)
        }
    }
}

/// `None` if the process's own entry has said all.
pub(super) fn process_details(process: &Process) -> Option<wire::ProcessDetails<'_>> {
    let (deployment, service) = (&process.deployment, &process.service);
    let texts = [
        &deployment.container,
        &deployment.pod,
        &deployment.unit,
        &service.declared,
        &service.script,
    ];
    let texts = texts.map(|it| it.as_deref().map(item));
    let [container, pod, unit, service, script] = texts;
    (texts != [process.container(), None, None, None, None]).then_some(wire::ProcessDetails {
        process: process.id.0,
        container,
        pod,
        unit,
        service,
        script,
    })
}

pub(super) fn status(status: &Status) -> wire::Status {
    wire::Status {
        time: status.time.0,
        lost_samples: status.lost.samples,
        lost_events: status.lost.events,
        lost_side_band: status.lost.side_band,
        markers_seen: status.markers_seen,
        writes_seen: status.writes_seen,
        backlog_bytes: status.backlog_bytes,
    }
}
