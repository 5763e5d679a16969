//! Finds a libc `FILE` in another process's memory, and reads what waits in its buffer.
//!
//! The process runs on meanwhile and may be hostile, so all that is read is checked and bounded.

use std::ops::Range;

use crate::binary;
use crate::host::ProcessHandle;
use crate::host::proc::{self, MapsEntry};

/// V8 and CPython ask for 2 MiB, though glibc gives them 4 KiB.
const MAX_BUFFER_BYTES: u64 = 16 << 20;
const MAX_OPEN_STREAMS: usize = 4096;
/// How much of a static program's memory is searched.
const MAX_SEARCH_BYTES: u64 = 32 << 20;
const SEARCH_STEP: u64 = 64 << 10;
/// Enough of either libc's `FILE`.
const STRUCT_BYTES: usize = 128;
/// Both libcs keep the write pointer here.
const WRITE_POINTER: usize = 40;

mod glibc {
    pub(super) const MAGIC: u64 = 0xfbad;
    pub(super) const NO_WRITES: u64 = 0x8;
    pub(super) const WRITE_BASE: usize = 32;
    pub(super) const BUFFER_START: usize = 56;
    pub(super) const BUFFER_END: usize = 64;
    pub(super) const CHAIN: usize = 104;
    pub(super) const DESCRIPTOR: usize = 112;
}

mod musl {
    pub(super) const WRITE_END: usize = 32;
    pub(super) const WRITE_BASE: usize = 56;
    pub(super) const BUFFER_START: usize = 88;
    pub(super) const BUFFER_SIZE: usize = 96;
    pub(super) const DESCRIPTOR: usize = 120;
    /// fopen puts the buffer right behind the struct.
    pub(super) const BUFFER_DISTANCE: u64 = 240;
}

fn word(bytes: &[u8], at: usize) -> u64 {
    bytes
        .get(at..)
        .and_then(<[u8]>::first_chunk)
        .map_or(0, |word| u64::from_ne_bytes(*word))
}

/// One reading of a `FILE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stream {
    address: u64,
    descriptor: u32,
    /// Empty until the first write.
    buffer: Range<u64>,
    unflushed: Range<u64>,
}

impl Stream {
    /// The stream that these bytes at `address` are, if they are one that writes to `descriptor`.
    pub(super) fn recognise(bytes: &[u8], address: u64, descriptor: u32) -> Option<Self> {
        let field = |at| word(bytes, at);
        let (buffer, base) = if field(0) as u32 >> 16 == glibc::MAGIC as u32 {
            let is_it =
                field(glibc::DESCRIPTOR) as u32 == descriptor && field(0) & glibc::NO_WRITES == 0;
            is_it.then(|| {
                (
                    field(glibc::BUFFER_START)..field(glibc::BUFFER_END),
                    field(glibc::WRITE_BASE),
                )
            })?
        } else {
            if field(musl::DESCRIPTOR) as u32 != descriptor {
                return None;
            }
            let buffer = field(musl::BUFFER_START)
                ..field(musl::BUFFER_START).checked_add(field(musl::BUFFER_SIZE))?;
            let is_writing =
                field(musl::WRITE_BASE) == buffer.start && field(musl::WRITE_END) == buffer.end;
            let is_it = buffer.start == address.wrapping_add(musl::BUFFER_DISTANCE)
                || is_writing && !buffer.is_empty();
            is_it.then_some((buffer, field(musl::WRITE_BASE)))?
        };
        let unflushed = base..field(WRITE_POINTER);
        let is_inside = buffer.start <= unflushed.start
            && unflushed.start <= unflushed.end
            && unflushed.end <= buffer.end;
        let is_sound = buffer.end.checked_sub(buffer.start)? <= MAX_BUFFER_BYTES
            && (is_inside || unflushed == (0..0));
        is_sound.then_some(Self {
            address,
            descriptor,
            buffer,
            unflushed,
        })
    }

    /// The stream that writes to `descriptor`. `buffer` is an address that it once wrote from.
    pub(super) fn find(
        process: &ProcessHandle,
        descriptor: u32,
        buffer: Option<u64>,
    ) -> Option<Self> {
        let maps = process.maps();
        match glibc_list(process, &maps) {
            Some(first) => Self::find_in_list(process, first, descriptor),
            None => Self::search(process, &maps, descriptor, buffer),
        }
    }

    fn find_in_list(process: &ProcessHandle, mut address: u64, descriptor: u32) -> Option<Self> {
        for _ in 0..MAX_OPEN_STREAMS {
            let bytes = process.memory(address, STRUCT_BYTES)?;
            if let Some(stream) = Self::recognise(&bytes, address, descriptor) {
                return Some(stream);
            }
            address = word(&bytes, glibc::CHAIN);
        }
        None
    }

    /// Without symbols, the struct is known by its shape. It is most likely just before its buffer,
    /// and else early in the heap.
    fn search(
        process: &ProcessHandle,
        maps: &[MapsEntry],
        descriptor: u32,
        buffer: Option<u64>,
    ) -> Option<Self> {
        let is_heap = |entry: &&MapsEntry| {
            entry.writable && !entry.executable && entry.region.file.inode == 0
        };
        let mut heaps: Vec<_> = maps
            .iter()
            .filter(is_heap)
            .map(|entry| entry.region.range.start.0..entry.region.range.end.0)
            .collect();
        let near_buffer = buffer.and_then(|buffer| {
            let heap = heaps.iter().find(|heap| heap.contains(&buffer))?;
            Some((buffer & !7).saturating_sub(SEARCH_STEP).max(heap.start)..buffer)
        });
        // Each heap gets a share, so that one huge one cannot use up the search.
        let share = (MAX_SEARCH_BYTES / heaps.len().max(1) as u64).max(SEARCH_STEP);
        heaps
            .iter_mut()
            .for_each(|heap| heap.end = heap.end.min(heap.start.saturating_add(share)));
        let steps = near_buffer
            .into_iter()
            .chain(heaps)
            .flat_map(|range| range.step_by(SEARCH_STEP as usize));
        let mut bytes = vec![0; SEARCH_STEP as usize + STRUCT_BYTES];
        steps
            .take((MAX_SEARCH_BYTES / SEARCH_STEP) as usize)
            .find_map(|start| {
                let length = process.read_memory(start, &mut bytes).ok()?;
                let places = bytes[..length]
                    .windows(STRUCT_BYTES)
                    .step_by(8)
                    .zip((start..).step_by(8));
                let mut streams = places
                    .filter_map(|(bytes, address)| Self::recognise(bytes, address, descriptor));
                streams.next()
            })
    }

    /// Another reading of it, or `None` if it has been closed.
    pub(super) fn again(&self, process: &ProcessHandle) -> Option<Self> {
        Self::recognise(
            &process.memory(self.address, STRUCT_BYTES)?,
            self.address,
            self.descriptor,
        )
    }

    pub(super) fn descriptor(&self) -> u32 {
        self.descriptor
    }

    pub(super) fn write_pointer_address(&self) -> u64 {
        self.address + WRITE_POINTER as u64
    }

    /// How many bytes were waiting when the write pointer had this value.
    pub(super) fn fill_at(&self, pointer: u64) -> Option<u64> {
        (self.buffer.start..=self.buffer.end)
            .contains(&pointer)
            .then(|| pointer - self.buffer.start)
    }

    pub(super) fn unflushed_len(&self) -> usize {
        (self.unflushed.end - self.unflushed.start) as usize
    }

    /// The waiting bytes after the first `skip`. A flush may tear them, which the caller detects
    /// by the file's size.
    pub(super) fn read_unflushed(&self, process: &ProcessHandle, skip: usize) -> Option<Vec<u8>> {
        process.memory(
            self.unflushed.start + skip as u64,
            self.unflushed_len().checked_sub(skip)?,
        )
    }
}

/// The newest open stream, if the process has a shared glibc.
fn glibc_list(process: &ProcessHandle, maps: &[MapsEntry]) -> Option<u64> {
    let is_libc = |name: &[u8]| name == b"libc.so.6" || name.starts_with(b"libc-2.");
    let first = maps.iter().find(|entry| {
        entry.region.file_offset == 0 && is_libc(proc::file_name(&entry.region.path))
    })?;
    let libc = binary::store()
        .open(process.open_mapped(&first.region).ok()?)
        .ok()??;
    let (list, base) = (
        libc.elf().export("_IO_list_all")?.start,
        libc.layout.loads().next()?.address,
    );
    let address = first
        .region
        .range
        .start
        .0
        .wrapping_add(list)
        .wrapping_sub(base);
    Some(word(&process.memory(address, 8)?, 0))
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;
    use std::os::unix::ffi::OsStrExt as _;

    use super::*;
    use crate::units::Pid;

    #[test]
    fn unflushed_bytes_are_read_from_a_real_stream() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = CString::new(file.path().as_os_str().as_bytes()).unwrap();
        // SAFETY: both strings end in NUL, and the stream is checked before use.
        let (stream, descriptor) = unsafe {
            let stream = libc::fopen(path.as_ptr(), c"w".as_ptr());
            assert!(!stream.is_null());
            libc::fputs(c"1000 10 waiting\n".as_ptr(), stream);
            (stream, libc::fileno(stream) as u32)
        };
        let process = ProcessHandle::new(
            ProcessHandle::identify(Pid(std::process::id())).unwrap().0,
            None,
        );
        process.refresh();
        let found = Stream::find(&process, descriptor, None).unwrap();
        assert_eq!(found.address, stream as u64);
        assert_eq!(found.read_unflushed(&process, 8).unwrap(), b"waiting\n");
        // SAFETY: the stream is open.
        unsafe { libc::fflush(stream) };
        assert_eq!(found.again(&process).unwrap().unflushed_len(), 0);
        // SAFETY: the stream is open, and is not used again.
        unsafe { libc::fclose(stream) };
    }

    #[test]
    fn a_stream_whose_pointers_disagree_is_refused() {
        let stream = |pointer: u64, end: u64| {
            let mut words = [0_u64; STRUCT_BYTES / 8];
            (words[0], words[4], words[5], words[7], words[8], words[14]) =
                (0xfbad_0000, 4096, pointer, 4096, end, 3);
            Stream::recognise(bytemuck::cast_slice(&words), 64, 3)
                .map(|stream| stream.unflushed_len())
        };
        assert_eq!(
            [
                stream(4100, 8192),
                stream(9000, 8192),
                stream(100, 8192),
                stream(4100, 1 << 40)
            ],
            [Some(4), None, None, None]
        );
    }
}
