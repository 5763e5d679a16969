//! The debug sections that give one function its source lines.

use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Sections,
};
use gimli::{Encoding, Format, LineEncoding, LittleEndian};

use super::elf::TEXT;
use crate::profile::{LineRow, SourceLine};
use crate::text::printable;

const ENCODING: Encoding = Encoding {
    format: Format::Dwarf32,
    version: 4,
    address_size: 8,
};

/// Named sections, or none if no row has a source. `name` is printable.
pub(super) fn sections(name: &str, size: u64, rows: &[LineRow]) -> Vec<(&'static str, Vec<u8>)> {
    let mut found = Vec::new();
    let mut sections = Sections::new(EndianVec::new(LittleEndian));
    if unit(name, size, rows).is_some_and(|mut unit| unit.write(&mut sections).is_ok()) {
        let Ok(()) = sections.for_each_mut::<_, std::convert::Infallible>(|id, section| {
            found.extend(Some((id.name(), section.take())).filter(|(_, bytes)| !bytes.is_empty()));
            Ok(())
        });
    }
    found
}

fn source(row: &LineRow) -> Option<&SourceLine> {
    row.source.as_ref().filter(|source| !source.file.is_empty())
}

fn unit(name: &str, size: u64, rows: &[LineRow]) -> Option<DwarfUnit> {
    let path = |source: &SourceLine| printable(&source.file).into_owned().into_bytes();
    let main_file = path(rows.iter().find_map(source)?);
    let (no_directory, file) = (
        LineString::String(Vec::new()),
        LineString::String(main_file.clone()),
    );
    let mut program = LineProgram::new(
        ENCODING,
        LineEncoding::default(),
        no_directory,
        None,
        file,
        None,
    );
    let ends = rows
        .iter()
        .skip(1)
        .map(|row| row.offset.into())
        .chain([size]);
    let mut covered = 0;
    for (row, end) in rows.iter().zip(ends) {
        let (start, end) = (u64::from(row.offset), end.min(size));
        let Some(source) = source(row).filter(|_| covered <= start && start < end) else {
            continue;
        };
        // Code with no source lies between sequences.
        if program.in_sequence() && covered < start {
            program.end_sequence(covered);
        }
        if !program.in_sequence() {
            program.begin_sequence(Some(Address::Constant(TEXT)));
        }
        let file = program.add_file(
            LineString::String(path(source)),
            program.default_directory(),
            None,
        );
        let next = program.row();
        (next.address_offset, next.file, next.line) = (start, file, source.line.into());
        program.generate_row();
        covered = end;
    }
    program
        .in_sequence()
        .then(|| program.end_sequence(covered))?;

    let mut dwarf = DwarfUnit::new(ENCODING);
    dwarf.unit.line_program = program;
    let root = dwarf.unit.root();
    let function = dwarf.unit.add(root, gimli::DW_TAG_subprogram);
    for (entry, name) in [(root, main_file), (function, name.into())] {
        let entry = dwarf.unit.get_mut(entry);
        entry.set(gimli::DW_AT_name, AttributeValue::String(name));
        entry.set(
            gimli::DW_AT_low_pc,
            AttributeValue::Address(Address::Constant(TEXT)),
        );
        entry.set(gimli::DW_AT_high_pc, AttributeValue::Udata(size));
    }
    Some(dwarf)
}
