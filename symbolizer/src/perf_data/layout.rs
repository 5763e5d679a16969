//! The numbers in perf.data, from `linux/perf_event.h` and perf's `perf.data-file-format.txt`.

use crate::text::until_nul;

pub(crate) mod record {
    pub(crate) const MMAP: u32 = 1;
    pub(crate) const LOST: u32 = 2;
    pub(crate) const COMM: u32 = 3;
    pub(crate) const EXIT: u32 = 4;
    pub(crate) const FORK: u32 = 7;
    pub(crate) const SAMPLE: u32 = 9;
    pub(crate) const MMAP2: u32 = 10;
    pub(crate) const LOST_SAMPLES: u32 = 13;
    pub(crate) const KSYMBOL: u32 = 17;
    pub(crate) const CALLCHAIN_DEFERRED: u32 = 22;
    /// This and all later types come from perf itself, and carry no time.
    pub(crate) const ATTR: u32 = 64;
    pub(crate) const TRACING_DATA: u32 = 66;
    pub(crate) const FINISHED_ROUND: u32 = 68;
    pub(crate) const AUXTRACE: u32 = 71;
    pub(crate) const TIME_CONV: u32 = 79;
    pub(crate) const FEATURE: u32 = 80;
    pub(crate) const COMPRESSED: u32 = 81;
    pub(crate) const COMPRESSED2: u32 = 83;
}

/// Bits of a record's `misc` field.
pub(crate) mod misc {
    pub(crate) const MODE: u16 = 7;
    pub(crate) const KERNEL: u16 = 1;
    pub(crate) const USER: u16 = 2;
    /// In MMAP: not executable. In COMM: an exec. In FORK: made up for a running process.
    pub(crate) const VARIANT: u16 = 1 << 13;
    pub(crate) const MMAP_BUILD_ID: u16 = 1 << 14;
    pub(crate) const BUILD_ID_SIZE: u16 = 1 << 15;
    /// In LOST_SAMPLES: a filter has dropped them, as it was meant to.
    pub(crate) const FILTERED: u16 = 1 << 15;
}

/// Bits of `sample_type`.
pub(crate) mod field {
    pub(crate) const IP: u64 = 1;
    pub(crate) const TID: u64 = 1 << 1;
    pub(crate) const TIME: u64 = 1 << 2;
    pub(crate) const ADDR: u64 = 1 << 3;
    pub(crate) const READ: u64 = 1 << 4;
    pub(crate) const CALLCHAIN: u64 = 1 << 5;
    pub(crate) const ID: u64 = 1 << 6;
    pub(crate) const CPU: u64 = 1 << 7;
    pub(crate) const PERIOD: u64 = 1 << 8;
    pub(crate) const STREAM_ID: u64 = 1 << 9;
    pub(crate) const RAW: u64 = 1 << 10;
    pub(crate) const BRANCH_STACK: u64 = 1 << 11;
    pub(crate) const REGS_USER: u64 = 1 << 12;
    pub(crate) const STACK_USER: u64 = 1 << 13;
    pub(crate) const IDENTIFIER: u64 = 1 << 16;
}

pub(crate) mod feature {
    pub(crate) const TRACING_DATA: u8 = 1;
    pub(crate) const BUILD_ID: u8 = 2;
    pub(crate) const HOSTNAME: u8 = 3;
    pub(crate) const OSRELEASE: u8 = 4;
    pub(crate) const ARCH: u8 = 6;
    pub(crate) const CMDLINE: u8 = 11;
    pub(crate) const EVENT_DESC: u8 = 12;
    pub(crate) const AUXTRACE: u8 = 18;
    pub(crate) const DIR_FORMAT: u8 = 24;
    pub(crate) const COMPRESSED: u8 = 27;
    pub(crate) const CLOCK_DATA: u8 = 29;
}

/// Markers in a call chain, which say whose addresses follow.
pub(crate) mod context {
    pub(crate) const KERNEL: u64 = -128_i64 as u64;
    pub(crate) const USER: u64 = -512_i64 as u64;
    /// A cookie follows, and a later record with that cookie has the user part.
    pub(crate) const USER_DEFERRED: u64 = -640_i64 as u64;
    /// Every value from here up is a marker.
    pub(crate) const FIRST: u64 = -4095_i64 as u64;
}

pub(crate) const FILE_HEADER_SIZE: u64 = 104;
pub(crate) const RECORD_HEADER_SIZE: usize = 8;
/// perf cuts longer build ids to this.
pub(crate) const MAX_BUILD_ID: usize = 20;
/// The name of the kernel's own mapping. In an MMAP record, a symbol's name follows it.
pub(crate) const KERNEL_NAME: &str = "[kernel.kallsyms]";

/// Takes little-endian fields off the front of some bytes.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub(super) fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    pub(super) fn words(&mut self, count: u64) -> Option<&'a [[u8; 8]]> {
        Some(self.bytes(count.checked_mul(8)?)?.as_chunks().0)
    }

    pub(super) fn u16(&mut self) -> Option<u16> {
        Some(u16::from_le_bytes(self.bytes(2)?.try_into().ok()?))
    }

    pub(super) fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub(super) fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.bytes(8)?.try_into().ok()?))
    }

    /// A string of a feature section, which follows its padded length.
    pub(super) fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        self.bytes(length.into()).map(until_nul)
    }

    /// A record's type, `misc` and size.
    pub(super) fn record_header(&mut self) -> Option<(u32, u16, usize)> {
        let (kind, misc, size) = (self.u32()?, self.u16()?, usize::from(self.u16()?));
        (size >= RECORD_HEADER_SIZE).then_some((kind, misc, size))
    }
}

pub(super) fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Fields(bytes.get(offset..)?).u64()
}
