//! Lists the precompiled methods of a [ReadyToRun image](crate::binary::ready_to_run).
//!
//! Its code is a sorted array of *runtime functions*. A method begins with one, and its exception
//! handlers follow as others. [`entry_points`] says where each begins, and [`names`] spells it from the
//! assembly's [`metadata`].

mod cursor;
mod entry_points;
mod metadata;
mod names;

use std::fs::File;

use self::entry_points::EntryPoint;
use self::metadata::Metadata;
use super::functions::FunctionList;
use super::mapped::MappedFile;
use super::protocol::Failure;
use crate::binary::elf::span;
use crate::binary::ready_to_run::ReadyToRun;
use crate::binary::symbol_table::Coverage;

// The format's sections.
const RUNTIME_FUNCTIONS: u32 = 102;
const METHOD_ENTRY_POINTS: u32 = 103;
const CALL_THUNKS: u32 = 106;
const INSTANCE_ENTRY_POINTS: u32 = 109;
/// If it is there, a runtime function may be the cold part of some other method than the one before it.
const HOT_COLD_MAP: u32 = 120;

/// In the style of the runtime's other stubs.
const THUNKS: &[u8] = b"stub ReadyToRun<DelayLoadThunk>";

/// Its methods, as a [`SymbolTable`](crate::binary::symbol_table::SymbolTable).
pub(super) fn symbols(file: &MappedFile, image: &ReadyToRun) -> Result<File, Failure> {
    let mut functions = FunctionList::new(file.elf());
    add_methods(file, image, &mut functions).ok_or_else(|| {
        Failure::Damaged("its tables of precompiled methods make no sense".into())
    })?;
    functions.tidy();
    functions.write(Coverage::Complete)
}

fn add_methods(
    file: &MappedFile,
    image: &ReadyToRun,
    functions: &mut FunctionList<'_>,
) -> Option<()> {
    let place = |wanted| image.tables.iter().find(|[kind, ..]| *kind == wanted);
    let table = |wanted| {
        let &[_, address, size] = place(wanted)?;
        file.slice(&span(file.layout.offset_of(address.into())?, size.into()))
    };
    let metadata = Metadata::parse(file.slice(&image.metadata)?)?;
    // Each is its first address, its end, and the address of its unwind data.
    let ranges = table(RUNTIME_FUNCTIONS)?.chunks_exact(12);
    let ranges: Vec<[u32; 3]> = ranges.map(bytemuck::pod_read_unaligned).collect();
    ranges
        .iter()
        .flat_map(|range| &range[..2])
        .is_sorted()
        .then_some(())?;
    let mut entries = Vec::new();
    entry_points::plain(table(METHOD_ENTRY_POINTS)?, &metadata, &mut |it| {
        entries.push(it)
    })?;
    if place(INSTANCE_ENTRY_POINTS).is_some() {
        entry_points::instances(table(INSTANCE_ENTRY_POINTS)?, &metadata, &mut |it| {
            entries.push(it)
        })?;
    }
    entries.sort_by_key(|entry| entry.function);
    for EntryPoint { function, name } in &entries {
        let later = &entries[entries.partition_point(|it| it.function <= *function)..];
        let next = match place(HOT_COLD_MAP) {
            Some(_) => function + 1,
            None => later.first().map_or(ranges.len(), |it| it.function),
        };
        let parts = ranges.get(*function..next)?;
        let ([start, ..], [_, end, _]) = (*parts.first()?, *parts.last()?);
        if let Some(name) = name {
            functions.add(name.as_bytes(), start.into(), (end - start).into());
        }
    }
    if let Some(&[_, address, size]) = place(CALL_THUNKS) {
        functions.add(THUNKS, address.into(), size.into());
    }
    Some(())
}
