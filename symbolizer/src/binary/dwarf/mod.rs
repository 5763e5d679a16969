//! Finds source lines and inlined calls in DWARF of any byte order.
//!
//! The data is another user's, so nothing here recurses, every table has a limit, and so does the
//! time that one binary may take.

mod sections;
mod unit;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use gimli::{DebugInfoOffset, UnitOffset};

use self::sections::Sections;
use self::unit::UnitTable;
use super::demangle::demangle;
use crate::binary::elf::Elf;
use crate::profile::{InlinedCall, SourceLine};
use crate::recent::Recent;

const MAX_SECTION_BYTES: u64 = 1 << 30;
const MAX_RANGES: usize = 1 << 20;
const MAX_UNITS: usize = 1 << 18;
const MAX_TABLE_BYTES: usize = 32 << 20;
const MAX_NAMES: usize = 4096;
const MAX_NAME_BYTES: usize = 16 * 1024;
/// How many references may lie between a call and its function's name.
const MAX_HOPS: usize = 4;
/// How long a binary's debug info may hold up the symbolizer at first, and its share of the time after.
const FIRST_ALLOWANCE: Duration = Duration::from_secs(10);
const LATER_SHARE: u32 = 10;

#[derive(Default)]
pub(crate) struct Source {
    pub line: Option<SourceLine>,
    pub inlined: Vec<InlinedCall>,
}

pub(super) struct DebugInfo {
    sections: Sections,
    /// In order.
    units: Vec<DebugInfoOffset>,
    /// Sorted by address.
    ranges: Vec<(Range<u64>, DebugInfoOffset)>,
    tables: HashMap<DebugInfoOffset, UnitTable>,
    table_bytes: usize,
    names: Recent<DebugInfoOffset, Arc<str>>,
    opened: Instant,
    spent: Duration,
}

impl DebugInfo {
    pub(super) fn new(elf: &Elf) -> Option<Self> {
        let sections = Sections::copy(elf, MAX_SECTION_BYTES)?;
        let (dwarf, opened) = (sections.dwarf(), Instant::now());
        let (mut headers, mut units, mut ranges) = (dwarf.units(), Vec::new(), Vec::new());
        while let Ok(Some(header)) = headers.next()
            && let Some(offset) = header.debug_info_offset()
            && units.len() < MAX_UNITS
            && opened.elapsed() < FIRST_ALLOWANCE / 2
        {
            units.push(offset);
            if let Some(unit) = unit::open(&dwarf, offset)
                && let Ok(root) = unit.entry(header.root_offset())
            {
                let room = MAX_RANGES - ranges.len();
                let code = unit::ranges(unit.unit_ref(&dwarf), &root).take(room);
                ranges.extend(code.filter(|it| !it.is_empty()).map(|it| (it, offset)));
            }
        }
        ranges.sort_unstable_by_key(|(range, _)| range.start);
        Some(Self {
            sections,
            units,
            ranges,
            tables: HashMap::default(),
            table_bytes: 0,
            names: Recent::new(MAX_NAMES),
            opened,
            spent: opened.elapsed(),
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.sections.bytes() + size_of_val(&self.ranges[..]) + self.table_bytes
    }

    pub(super) fn source(&mut self, address: u64) -> Option<Source> {
        let allowed = FIRST_ALLOWANCE + self.opened.elapsed() / LATER_SHARE;
        let began = Instant::now();
        let source = self.find(address, began + allowed.checked_sub(self.spent)?);
        self.spent += began.elapsed();
        source
    }

    fn find(&mut self, address: u64, deadline: Instant) -> Option<Source> {
        let earlier = self.ranges.partition_point(|it| it.0.start <= address);
        let &(ref range, offset) = self.ranges[..earlier].last()?;
        if !range.contains(&address) {
            return None;
        }
        if self.table_bytes > MAX_TABLE_BYTES && !self.tables.contains_key(&offset) {
            (self.tables, self.table_bytes) = Default::default();
        }
        let dwarf = self.sections.dwarf();
        let table = self.tables.entry(offset).or_insert_with(|| {
            let unit = unit::open(&dwarf, offset);
            let table = unit.map(|unit| UnitTable::new(unit.unit_ref(&dwarf), deadline));
            self.table_bytes += table.as_ref().map_or(0, UnitTable::bytes);
            table.unwrap_or_default()
        });
        let (line, calls) = table.find(address);
        let inlined = calls.into_iter().map(|(function, line)| {
            let name = || name(&dwarf, &self.units, function);
            let name = || name().unwrap_or_else(|| "[inlined]".into()).into();
            (Instant::now() < deadline).then(|| InlinedCall {
                name: self.names.get_or_insert_with(function, name),
                line,
            })
        });
        let inlined = inlined.collect::<Option<_>>()?;
        Some(Source { line, inlined })
    }
}

/// The name of the function that the entry at `offset` describes.
fn name(
    dwarf: &gimli::Dwarf<sections::Slice<'_>>,
    units: &[DebugInfoOffset],
    mut offset: DebugInfoOffset,
) -> Option<String> {
    for _ in 0..MAX_HOPS {
        let start = *units[..units.partition_point(|start| start.0 <= offset.0)].last()?;
        let unit = unit::open(dwarf, start)?;
        let entry = unit.entry(UnitOffset(offset.0 - start.0)).ok()?;
        let first = |names: [_; 2]| names.into_iter().find_map(|name| entry.attr_value(name));
        if let Some(value) = first([gimli::DW_AT_linkage_name, gimli::DW_AT_name]) {
            let name = dwarf.attr_string(&unit, value).ok()?.slice();
            let name = &name[..name.len().min(MAX_NAME_BYTES)];
            return Some(demangle(&String::from_utf8_lossy(name)));
        }
        let next = first([gimli::DW_AT_abstract_origin, gimli::DW_AT_specification])?;
        offset = unit::referent(&unit, next)?;
    }
    None
}
