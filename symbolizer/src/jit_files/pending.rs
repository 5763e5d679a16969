//! The part of a JIT file that is still in its writer's stdio buffer.

use std::time::Duration;

use super::marks::Marks;
use super::stdio::Stream;
use crate::host::ProcessHandle;
use crate::units::Timestamp;

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// The same for a file that is still empty. V8 maps its marker first and makes its stream next, and all that
/// a short program announces may stay in the buffer.
const FIRST_RETRY_IF_EMPTY: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct Pending {
    /// The writer's descriptor for the file, and an address that it wrote from.
    descriptor: Option<u32>,
    buffer: Option<u64>,
    stream: Option<Stream>,
    next_search: Timestamp,
    searches: u32,
    /// The writer's memory may not be read.
    pub is_forbidden: bool,
    /// What was last seen in the buffer. It follows the bytes taken from the file.
    pub bytes: Vec<u8>,
    pub marks: Marks,
    /// A sample has added a mark since the buffer was last read.
    pub has_new_marks: bool,
}

impl Pending {
    pub(super) fn note_descriptor(&mut self, descriptor: u32, buffer: Option<u64>) {
        if self.buffer.is_none() && buffer.is_some() {
            self.next_search = Timestamp::ORIGIN;
        }
        self.stream
            .take_if(|stream| stream.descriptor() != descriptor);
        self.descriptor = Some(descriptor);
        self.buffer = buffer.or(self.buffer);
    }

    /// Another process is now writing the file, from memory of its own.
    pub(super) fn change_writer(&mut self) {
        self.stream = None;
        self.bytes.clear();
        self.marks.clear();
    }

    pub(super) fn has_stream(&self) -> bool {
        self.stream.is_some()
    }

    pub(super) fn write_pointer_address(&self) -> Option<u64> {
        self.stream.as_ref().map(Stream::write_pointer_address)
    }

    /// Looks for the stream, ever less often if there is none. An error is returned only once.
    pub(super) fn search(
        &mut self,
        writer: &ProcessHandle,
        now: Timestamp,
        is_file_empty: impl FnOnce() -> bool,
    ) -> std::io::Result<()> {
        let (None, Some(descriptor), false) = (&self.stream, self.descriptor, self.is_forbidden)
        else {
            return Ok(());
        };
        if now < self.next_search {
            return Ok(());
        }
        let pause = match is_file_empty() {
            true => FIRST_RETRY_IF_EMPTY,
            false => FIRST_RETRY,
        };
        self.next_search = now + pause * (1 << self.searches.min(10));
        self.searches += 1;
        if let Err(error) = writer.read_memory(0, &mut [])
            && error.kind() == std::io::ErrorKind::PermissionDenied
        {
            self.is_forbidden = true;
            return Err(error);
        }
        self.stream = Stream::find(writer, descriptor, self.buffer);
        Ok(())
    }

    /// Notes the write pointer that a sample saw, when the file held `offset` bytes.
    pub(super) fn observe(
        &mut self,
        writer: &ProcessHandle,
        time: Timestamp,
        offset: u64,
        pointer: u64,
    ) {
        let Some(stream) = &self.stream else { return };
        if stream.fill_at(pointer).is_none() {
            // The buffer is allocated at the first write, and freed at the close.
            self.stream = stream.again(writer);
        }
        if let Some(fill) = self
            .stream
            .as_ref()
            .and_then(|stream| stream.fill_at(pointer))
        {
            self.marks.add(time, offset + fill);
            self.has_new_marks = true;
        }
    }

    /// What has joined [`Self::bytes`] in the buffer. `None` if it was flushed or closed meanwhile.
    pub(super) fn read_more(&mut self, writer: &ProcessHandle) -> Option<Vec<u8>> {
        self.stream = self.stream.as_ref()?.again(writer);
        self.stream
            .as_ref()?
            .read_unflushed(writer, self.bytes.len())
    }

    /// Takes bytes that have reached the file off the front. If they differ from what was seen, it
    /// forgets that, and returns how many agreed.
    pub(super) fn reconcile(&mut self, written: &[u8]) -> Option<usize> {
        let agreed = self
            .bytes
            .iter()
            .zip(written)
            .take_while(|(seen, written)| seen == written)
            .count();
        let differs = agreed < self.bytes.len().min(written.len());
        self.bytes
            .drain(..if differs { self.bytes.len() } else { agreed });
        differs.then_some(agreed)
    }
}

#[cfg(test)]
#[test]
fn a_stream_that_is_made_after_the_marker_is_found_at_the_next_tick() {
    use std::os::fd::IntoRawFd as _;

    let (process, mut pending) = (ProcessHandle::own().unwrap(), Pending::default());
    let (descriptor, marked) = (tempfile::tempfile().unwrap().into_raw_fd(), Timestamp(1));
    pending.note_descriptor(descriptor.cast_unsigned(), None);
    pending.search(&process, marked, || true).unwrap();
    assert!(!pending.has_stream());
    // SAFETY: the descriptor is given away, and the mode is a C string.
    let stream = unsafe { libc::fdopen(descriptor, c"w".as_ptr()) };
    let tick = marked + Duration::from_millis(50);
    pending.search(&process, tick, || true).unwrap();
    assert!(pending.has_stream());
    // SAFETY: the stream was found, so it is open. It is not used again.
    unsafe { libc::fclose(stream) };
}
