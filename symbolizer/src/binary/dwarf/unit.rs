//! The lines and inlined calls of one compilation unit.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, Dwarf, Reader as _, Section as _,
    Unit, UnitRef,
};

use super::sections::Slice;
use crate::profile::SourceLine;

const MAX_LINE_PROGRAM_BYTES: usize = 8 << 20;
const MAX_ROWS: usize = 1 << 20;
const MAX_INLINED_RANGES: usize = 1 << 19;
/// The most entries and ranges that are read in one unit.
const FUEL: usize = 1 << 23;
const MAX_FILES: u64 = 1 << 14;
const MAX_PATH_BYTES: usize = 1024;
const MAX_INLINE_DEPTH: usize = 128;

#[derive(Clone, Copy)]
struct Position {
    file: u32,
    /// Zero where there is none.
    line: u32,
}

struct Inlined {
    code: Range<u64>,
    function: DebugInfoOffset,
    called_from: Position,
}

#[derive(Default)]
pub(super) struct UnitTable {
    files: Vec<Option<Arc<str>>>,
    /// Sorted. Each lasts until the next.
    rows: Vec<(u64, Position)>,
    /// A call comes before those inside it.
    inlined: Vec<Inlined>,
}

/// Opens a unit, unless its table of files, which gimli reads whole, could be huge.
pub(super) fn open<'a>(dwarf: &Dwarf<Slice<'a>>, at: DebugInfoOffset) -> Option<Unit<Slice<'a>>> {
    let header = dwarf.unit_header(at).ok()?;
    let abbreviations = dwarf.abbreviations(&header).ok()?;
    let root = header.entry(&abbreviations, header.root_offset()).ok()?;
    for attribute in root.attrs() {
        if let AttributeValue::DebugLineRef(offset) = attribute.value() {
            let mut program = *dwarf.debug_line.reader();
            program.skip(offset.0).ok()?;
            if program.read_initial_length().ok()?.0 > MAX_LINE_PROGRAM_BYTES {
                return None;
            }
        }
    }
    Unit::new_with_abbreviations(dwarf, header, abbreviations).ok()
}

/// The entry that an attribute refers to, in this unit or another.
pub(super) fn referent(
    unit: &Unit<Slice<'_>>,
    value: AttributeValue<Slice<'_>>,
) -> Option<DebugInfoOffset> {
    match value {
        AttributeValue::UnitRef(inside) => {
            let start = unit.header.debug_info_offset()?;
            start.0.checked_add(inside.0).map(DebugInfoOffset)
        }
        AttributeValue::DebugInfoRef(offset) => Some(offset),
        _ => None,
    }
}

/// The address ranges of an entry. Linkers move those of discarded code to address 0.
pub(super) fn ranges<'a>(
    unit: UnitRef<'_, Slice<'a>>,
    entry: &DebuggingInformationEntry<Slice<'a>>,
) -> impl Iterator<Item = Range<u64>> {
    let mut ranges = unit.die_ranges(entry).ok();
    std::iter::from_fn(move || ranges.as_mut()?.next().ok()?).map(|range| match range.begin {
        0 => 0..0,
        start => start..range.end,
    })
}

fn path(unit: UnitRef<'_, Slice<'_>>, index: u64) -> Option<Arc<str>> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text = |value| unit.attr_string(value).ok();
    // Directory 0 is that of the compilation.
    let directory = file
        .directory(header)
        .filter(|_| file.directory_index() != 0);
    let parts = [
        unit.comp_dir,
        directory.and_then(text),
        Some(text(file.path_name())?),
    ];
    let mut path = PathBuf::new();
    for part in parts.into_iter().flatten() {
        path.push(&*(part.len() <= MAX_PATH_BYTES).then(|| part.to_string_lossy())?);
    }
    Some(path.to_string_lossy().into())
}

fn number(value: Option<u64>) -> u32 {
    value.and_then(|value| value.try_into().ok()).unwrap_or(0)
}

impl UnitTable {
    pub(super) fn new(unit: UnitRef<'_, Slice<'_>>, deadline: Instant) -> Self {
        let mut table = Self::default();
        // What was read before any damage is kept.
        table.read_lines(unit, deadline);
        // Where one sequence ends and another begins, the beginning counts.
        table
            .rows
            .sort_by_key(|(address, at)| (*address, at.line != 0));
        table.read_inlined(unit, deadline);
        table
    }

    fn read_lines(&mut self, unit: UnitRef<'_, Slice<'_>>, deadline: Instant) -> Option<()> {
        let program = unit.line_program.clone()?;
        let files = 0..=MAX_FILES.min(program.header().file_names().len() as u64);
        let files = files.take_while(|_| Instant::now() < deadline);
        self.files = files.map(|index| path(unit, index)).collect();
        let (mut rows, mut sequence) = (program.rows(), Vec::<(u64, Position)>::new());
        while self.rows.len() + sequence.len() < MAX_ROWS {
            let (_, row) = rows.next_row().ok()??;
            let line = row.line().filter(|_| !row.end_sequence());
            let position = Position {
                file: number(Some(row.file_index())),
                line: number(line.map(u64::from)),
            };
            sequence.pop_if(|last| last.0 == row.address());
            sequence.push((row.address(), position));
            if row.end_sequence() {
                if sequence[0].0 != 0 {
                    self.rows.append(&mut sequence);
                }
                sequence.clear();
            }
        }
        None
    }

    fn read_inlined(&mut self, unit: UnitRef<'_, Slice<'_>>, deadline: Instant) -> Option<()> {
        let (mut entries, mut fuel) = (unit.entries(), 0..FUEL);
        while self.inlined.len() < MAX_INLINED_RANGES {
            let entry = entries.next_dfs().ok()??;
            fuel.nth(entry.attrs().len() / 8)?;
            if entry.tag() != gimli::DW_TAG_inlined_subroutine {
                continue;
            }
            if Instant::now() > deadline {
                break;
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            let function = origin.and_then(|origin| referent(&unit, origin));
            let field = |name| number(entry.attr(name).and_then(|it| it.udata_value()));
            for code in ranges(unit, entry).take(MAX_INLINED_RANGES) {
                fuel.next()?;
                self.inlined.push(Inlined {
                    code,
                    function: function.unwrap_or(DebugInfoOffset(usize::MAX)),
                    called_from: Position {
                        file: field(gimli::DW_AT_call_file),
                        line: field(gimli::DW_AT_call_line),
                    },
                });
            }
        }
        None
    }

    pub(super) fn bytes(&self) -> usize {
        let paths: usize = self.files.iter().flatten().map(|path| path.len()).sum();
        paths + size_of_val(&self.rows[..]) + size_of_val(&self.inlined[..])
    }

    fn source(&self, Position { file, line }: Position) -> Option<SourceLine> {
        let file = self.files.get(file as usize)?.clone()?;
        (line != 0).then_some(SourceLine { file, line })
    }

    /// The line in the function at `address`, and then each inlined function with the line in it.
    pub(super) fn find(
        &self,
        address: u64,
    ) -> (
        Option<SourceLine>,
        Vec<(DebugInfoOffset, Option<SourceLine>)>,
    ) {
        let calls = self.inlined.iter().filter(|it| it.code.contains(&address));
        let calls: Vec<_> = calls.take(MAX_INLINE_DEPTH).collect();
        let row = self.rows[..self.rows.partition_point(|row| row.0 <= address)].last();
        let positions = calls.iter().map(|call| call.called_from);
        let mut lines = positions.chain(row.map(|row| row.1));
        let mut next_line = || self.source(lines.next()?);
        let outermost = next_line();
        let inner = calls.iter().map(|call| (call.function, next_line()));
        (outermost, inner.collect())
    }
}
