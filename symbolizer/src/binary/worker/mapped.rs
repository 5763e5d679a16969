//! A file that a worker has been handed.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read as _;
use std::ops::Range;
use std::path::PathBuf;

use memmap2::Mmap;
use object::Endian as _;
use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD, SHF_COMPRESSED};

use super::protocol::Failure;
use crate::binary::elf::{Elf, Layout};
use crate::host::open::{ReadAt, own_link};

pub(super) struct MappedFile {
    file: File,
    bytes: Mmap,
    pub layout: Layout,
}

impl ReadAt for MappedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> std::io::Result<usize> {
        self.bytes().read_at(buffer, offset)
    }
}

impl MappedFile {
    pub(super) fn new(file: File) -> Result<Self, Failure> {
        // SAFETY: a file that changes meanwhile can crash only the worker, and jitsym then drops
        // whatever the worker has said of it.
        let bytes = unsafe { Mmap::map(&file) }.map_err(Failure::of)?;
        let layout = Layout::parse(&&*bytes, bytes.len() as u64);
        let layout = layout.ok_or_else(|| Failure::Damaged("it is no ELF file".into()))?;
        Ok(Self {
            file,
            bytes,
            layout,
        })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The bytes at these file offsets, if it has them all.
    pub(super) fn slice(&self, range: &Range<u64>) -> Option<&[u8]> {
        self.bytes.get(range.start as usize..range.end as usize)
    }

    pub(super) fn elf(&self) -> Elf<'_> {
        self.layout.over(self)
    }

    /// The path by which blazesym reaches it.
    pub(super) fn path(&self) -> PathBuf {
        own_link(&self.file)
    }

    /// How large its compressed sections claim to be once unpacked. blazesym allocates that unchecked.
    pub(super) fn unpacked_bytes(&self, is_wanted: impl Fn(&[u8]) -> bool) -> u64 {
        let Layout {
            is_64,
            endian,
            sections,
            ..
        } = &self.layout;
        let packed = sections
            .iter()
            .filter(|it| it.flags & u64::from(SHF_COMPRESSED) != 0 && is_wanted(&it.name));
        let claims = packed.filter_map(|section| {
            let header = self.bytes.get(section.bytes.start as usize..)?;
            Some(match is_64 {
                true => endian.read_u64(*header.get(8..)?.first_chunk()?),
                false => endian.read_u32(*header.get(4..)?.first_chunk()?).into(),
            })
        });
        claims.fold(0, u64::saturating_add)
    }

    /// A section's content, unpacked. It is empty if there is none.
    pub(super) fn section(&self, name: &str) -> Result<Cow<'_, [u8]>, Failure> {
        let Some(section) = self.layout.section(name) else {
            return Ok(Cow::default());
        };
        let damaged = || Failure::Damaged(format!("{name} cannot be read"));
        let bytes = self.slice(&section.bytes).ok_or_else(damaged)?;
        if section.flags & u64::from(SHF_COMPRESSED) == 0 {
            return Ok(bytes.into());
        }
        let (header, packed) = bytes
            .split_at_checked(if self.layout.is_64 { 24 } else { 12 })
            .ok_or_else(damaged)?;
        let mut content = Vec::new();
        match header
            .first_chunk()
            .map(|&method| self.layout.endian.read_u32(method))
        {
            Some(ELFCOMPRESS_ZLIB) => {
                flate2::bufread::ZlibDecoder::new(packed).read_to_end(&mut content)
            }
            Some(ELFCOMPRESS_ZSTD) => {
                zstd::Decoder::with_buffer(packed).and_then(|mut it| it.read_to_end(&mut content))
            }
            _ => return Err(damaged()),
        }
        .map_err(Failure::of)?;
        Ok(content.into())
    }
}
