//! The headers of a ReadyToRun image: a .NET assembly that holds its methods' machine code too.
//!
//! It is a PE file, also on Linux, and the runtime maps its sections as a loader maps ELF segments. So
//! it gets a [`Layout`] with those segments and no sections, and is a binary like any other.

use std::ops::{Range, RangeInclusive};

use object::read::pe::ImageNtHeaders as _;
use object::{Endianness, LittleEndian as LE, elf, pe, pod};

use super::elf::{Layout, Segment, span};
use crate::host::open::ReadAt;

/// x86-64, changed so that Windows refuses the file.
const LINUX_X86_64: u16 = pe::IMAGE_FILE_MACHINE_AMD64 ^ 0x7b79;
const MAX_HEADER_BYTES: u64 = 4096;
const SIGNATURE: u32 = u32::from_le_bytes(*b"RTR\0");
/// The major versions of the format from .NET 8 to .NET 10.
const VERSIONS: RangeInclusive<u32> = 9..=16;
/// Its code is in a composite image, which in turn has no metadata and points to no such header.
const IS_COMPONENT: u32 = 0x20;
const MAX_TABLES: u32 = 64;

/// Where an image's names are, as file offsets.
#[derive(Debug)]
pub(crate) struct ReadyToRun {
    pub(super) metadata: Range<u64>,
    /// The number of each of the format's own sections, its address and its size.
    pub(super) tables: Vec<[u32; 3]>,
}

/// `None` unless it is an image of a known version, for this machine.
pub(super) fn layout(source: &dyn ReadAt, size: u64) -> Option<Layout> {
    let mut headers = vec![0; size.min(MAX_HEADER_BYTES) as usize];
    source.read_exact_at(&mut headers, 0).ok()?;
    let dos = pe::ImageDosHeader::parse(&*headers).ok()?;
    let mut offset = dos.nt_headers_offset().into();
    let (nt, directories) = pe::ImageNtHeaders64::parse(&*headers, &mut offset).ok()?;
    if nt.file_header.machine.get(LE) != LINUX_X86_64 {
        return None;
    }
    let sections = nt.sections(&*headers, offset).ok()?;
    let mut layout = Layout {
        is_64: true,
        endian: Endianness::Little,
        machine: elf::EM_X86_64,
        kind: elf::ET_DYN,
        segments: sections.iter().map(segment).collect(),
        ..Layout::empty(size)
    };
    let image = layout.over(source);
    let read = |address: u32, length: usize| image.read_loaded(address.into(), length as u64);
    let cli = directories.get(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR)?;
    let cli = read(cli.address_range().0, size_of::<pe::ImageCor20Header>())?;
    let (cli, _) = pod::from_bytes::<pe::ImageCor20Header>(&cli).ok()?;
    let (header, _) = cli.managed_native_header.address_range();
    let [signature, version, flags, count]: [u32; 4] =
        bytemuck::pod_read_unaligned(&read(header, 16)?);
    if signature != SIGNATURE
        || !VERSIONS.contains(&(version & 0xffff))
        || flags & IS_COMPONENT != 0
        || count > MAX_TABLES
    {
        return None;
    }
    let tables = read(header.checked_add(16)?, count as usize * 12)?;
    let (metadata, length) = cli.meta_data.address_range();
    layout.ready_to_run = Some(ReadyToRun {
        metadata: span(layout.offset_of(metadata.into())?, length.into()),
        tables: Vec::from_iter(tables.chunks(12).map(bytemuck::pod_read_unaligned)),
    });
    Some(layout)
}

fn segment(section: &pe::ImageSectionHeader) -> Segment {
    let has = |flag| section.characteristics.get(LE) & flag != 0;
    let ((address, size), (offset, length)) = (section.pe_address_range(), section.pe_file_range());
    Segment {
        kind: elf::PT_LOAD,
        is_executable: has(pe::IMAGE_SCN_MEM_EXECUTE),
        is_writable: has(pe::IMAGE_SCN_MEM_WRITE),
        address: address.into(),
        size: size.into(),
        bytes: span(offset.into(), length.into()),
    }
}
