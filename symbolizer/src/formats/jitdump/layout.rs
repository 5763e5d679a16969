//! The numbers of the jitdump format, and how to read its integers.

pub(crate) const MAGIC: u32 = 0x4a69_5444;

pub(crate) const LOAD: u32 = 0;
pub(crate) const MOVE: u32 = 1;
pub(crate) const DEBUG_INFO: u32 = 2;
pub(crate) const CLOSE: u32 = 3;
pub(crate) const UNWIND_INFO: u32 = 4;

pub(super) const HEADER_SIZE: usize = 40;
pub(super) const PREFIX_SIZE: usize = 16;

/// The longest header taken for real. No writer is known to extend it at all.
pub(super) const MAX_HEADER: usize = 4096;

/// The most padding in a record. Writers align to 8 bytes, if at all.
pub(super) const MAX_PADDING: usize = 64;

/// The length of a record up to its variable part.
pub(super) const fn fixed_size(id: u32) -> usize {
    match id {
        LOAD => 56,
        MOVE => 64,
        DEBUG_INFO => 32,
        UNWIND_INFO => 40,
        _ => PREFIX_SIZE,
    }
}

/// Bytes whose integers are in the writer's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Raw<'a> {
    pub bytes: &'a [u8],
    pub big_endian: bool,
}

impl Raw<'_> {
    #[inline]
    pub(crate) fn u32(self, at: usize) -> Option<u32> {
        let value = u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?);
        Some(if self.big_endian {
            value.swap_bytes()
        } else {
            value
        })
    }

    #[inline]
    pub(crate) fn u64(self, at: usize) -> Option<u64> {
        let value = u64::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?);
        Some(if self.big_endian {
            value.swap_bytes()
        } else {
            value
        })
    }

    /// All but the first `count` bytes.
    #[inline]
    pub(crate) fn skip(self, count: usize) -> Self {
        let bytes = self.bytes.get(count..).unwrap_or_default();
        Self { bytes, ..self }
    }

    /// At most the first `count` bytes.
    #[inline]
    pub(crate) fn take(self, count: usize) -> Self {
        let bytes = self.bytes.get(..count).unwrap_or(self.bytes);
        Self { bytes, ..self }
    }

    #[inline]
    pub(super) fn prefix(self) -> Option<Prefix> {
        Some(Prefix {
            timestamp: self.u64(8)?,
            id: self.u32(0)?,
            size: self.u32(4)? as usize,
        })
    }
}

/// What every record starts with.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prefix {
    pub id: u32,
    /// Of the whole record.
    pub size: usize,
    pub timestamp: u64,
}

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}
