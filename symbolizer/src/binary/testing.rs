//! Small ELF files around given sections, for tests and fuzz targets.

use object::elf;

/// The address and the offset of the first section.
pub(super) const START: u64 = 0x1000;
const HEADER_BYTES: u64 = 64;
const SEGMENT_BYTES: u64 = 56;
const SYMBOL_BYTES: u64 = 24;

/// Little-endian numbers, each with its width in bytes.
fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
    let bytes = |&(value, width): &(u64, usize)| value.to_le_bytes().into_iter().take(width);
    fields.iter().flat_map(bytes).collect()
}

/// The `.symtab` and the `.strtab` of functions of 16 bytes each, from [`START`] on.
pub(super) fn symbols(names: &[&str]) -> [Vec<u8>; 2] {
    let (mut table, mut strings) = (vec![0; SYMBOL_BYTES as usize], vec![0]);
    for (name, address) in names.iter().zip((START..).step_by(16)) {
        let (offset, kind) = (strings.len() as u64, elf::STT_FUNC.into());
        table.extend(fields(&[
            (offset, 4),
            (kind, 2),
            (1, 2),
            (address, 8),
            (16, 8),
        ]));
        strings.extend(name.bytes().chain([0]));
    }
    [table, strings]
}

/// An x86-64 file that is loaded whole at address 0. A `.symtab` must come just before its `.strtab`.
pub(super) fn image(sections: &[(&str, &[u8])]) -> Vec<u8> {
    let all_names = sections.iter().map(|it| it.0).chain([".shstrtab"]);
    let names = all_names.fold(String::from("\0"), |names, name| names + name + "\0");
    let (mut file, mut table) = (vec![0; START as usize], vec![0; HEADER_BYTES as usize]);
    let (mut name_at, mut frame_header) = (1, (elf::PT_NULL, 0));
    for (&(name, content), index) in sections
        .iter()
        .chain([&(".shstrtab", names.as_bytes())])
        .zip(1..)
    {
        let (at, size) = (file.len() as u64, content.len() as u64);
        let (kind, link, entry_size) = match name {
            ".symtab" => (elf::SHT_SYMTAB, index + 1, SYMBOL_BYTES),
            ".strtab" | ".shstrtab" => (elf::SHT_STRTAB, 0, 0),
            ".note.gnu.build-id" => (elf::SHT_NOTE, 0, 0),
            _ => (elf::SHT_PROGBITS, 0, 0),
        };
        if name == ".eh_frame" {
            frame_header = (elf::PT_GNU_EH_FRAME, at);
        }
        table.extend(fields(&[
            (name_at, 4),
            (kind.into(), 4),
            (0, 8),
            (at, 8),
            (at, 8),
            (size, 8),
        ]));
        table.extend(fields(&[(link, 8), (1, 8), (entry_size, 8)]));
        name_at += name.len() as u64 + 1;
        file.extend(content);
        file.resize(file.len().next_multiple_of(8), 0);
    }
    let (end, count) = (file.len() as u64, sections.len() as u64 + 2);
    let mut headers = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    headers.extend(fields(&[
        (elf::ET_DYN.into(), 2),
        (elf::EM_X86_64.into(), 2),
        (1, 4),
        (0, 8),
    ]));
    headers.extend(fields(&[
        (HEADER_BYTES, 8),
        (end, 8),
        (0, 4),
        (HEADER_BYTES, 2),
        (SEGMENT_BYTES, 2),
    ]));
    headers.extend(fields(&[
        (2, 2),
        (HEADER_BYTES, 2),
        (count, 2),
        (count - 1, 2),
    ]));
    for (kind, at) in [(elf::PT_LOAD, 0), frame_header] {
        let (rights, size) = (elf::PF_R | elf::PF_W | elf::PF_X, end - at);
        headers.extend(fields(&[
            (kind.into(), 4),
            (rights.into(), 4),
            (at, 8),
            (at, 8),
            (at, 8),
        ]));
        headers.extend(fields(&[(size, 8), (size, 8), (1, 8)]));
    }
    file[..headers.len()].copy_from_slice(&headers);
    [file, table].concat()
}
