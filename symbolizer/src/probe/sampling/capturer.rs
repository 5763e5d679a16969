//! Captures the frames that a runtime keeps outside the machine's stack.
//!
//! Each runtime has a walker. It takes the frames in runs, and each run sends one batch.

use super::abi::{CaptureRequest, CapturedFrame, Piece, Sample, capture_end, kind};
use super::machine::{copy_user, read_user, send_piece};
use super::scratch::Scratch;
use super::stamp::Peek;
use super::verifier::{PAGE, at_most, fresh};

/// The frames that one run of a program takes. The kernel allows 32 runs or so in a row.
pub(crate) const BATCH: usize = 32;
/// The first run may put a record of its own before them.
const RECORDS: usize = BATCH + 1;

/// It holds only integers, and starts with whatever the last sample has left in it.
pub(crate) trait Walker {
    /// The most steps in one run.
    const STEPS: usize;

    fn begin_run(&mut self, scratch: &mut Scratch);

    /// Returns false when the run is to end.
    fn step(&mut self, capturer: &mut Capturer) -> bool;

    fn has_more(&self) -> bool;
}

/// The state of one sample's capture.
#[repr(C)]
pub(crate) struct Capturer {
    pub request: CaptureRequest,
    /// How many runs have come before this one.
    pub runs: u64,
    /// Differs between processes, and between the programs that one pid runs.
    pub process: u64,
    pub is_lost: u64,
    count: u64,
    pub batch: Piece,
    frames: [CapturedFrame; RECORDS],
    excerpt: Piece,
    bytes: [u8; PAGE],
}

/// The sampled process's memory.
pub(crate) struct User;

impl Peek for User {
    #[inline(always)]
    fn peek<const N: usize>(&mut self, to: &mut [u64; N], length: u64, from: u64) -> bool {
        // SAFETY: the length is at most the array's.
        unsafe { copy_user(to.as_mut_ptr().cast(), at_most(length, 8 * N), from) }
    }
}

/// The word at a field in the sampled process. Zero if it cannot be read.
#[inline(always)]
pub(crate) fn word(base: u64, offset: impl Into<u64>) -> u64 {
    read_user(base.wrapping_add(offset.into())).unwrap_or(0)
}

/// Sends a piece and the `length` bytes that follow it, and says whether there was room.
///
/// # Safety
/// Those bytes must belong to the same allocation.
#[inline(always)]
unsafe fn send(piece: *const Piece, length: u64) -> bool {
    let size = size_of::<Piece>() + length as usize;
    // SAFETY: the caller vouches for the length.
    let bytes = unsafe { core::slice::from_raw_parts(piece.cast::<u8>(), size) };
    send_piece(bytes)
}

impl Capturer {
    #[inline(always)]
    pub(crate) fn start(&mut self, request: &CaptureRequest, sample: &mut Sample) {
        let task = &sample.header.task;
        self.request = *request;
        self.process = task.start ^ (u64::from(task.pid) << 40 | u64::from(task.exec_count) << 20);
        (self.runs, self.is_lost, self.count) = (0, 0, 0);
        (self.batch.kind, self.excerpt.kind) = (kind::FRAMES, kind::EXCERPT);
        (self.batch.stream, self.excerpt.stream) = (sample.stream, sample.stream);
        (self.batch.time, self.excerpt.time) = (sample.header.time, sample.header.time);
        (sample.request, sample.capture_end) = (self.request.serial, capture_end::UNREADABLE);
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, frame: CapturedFrame) {
        let count = fresh(&self.count);
        self.frames[at_most(count, RECORDS - 1) as usize] = frame;
        self.count = count + 1;
    }

    /// Until it is, the batch has room for two more records.
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        fresh(&self.count) >= BATCH as u64
    }

    /// Sends the batch, and says how the capture ends if this run is the last. `TOO_DEEP` asks for another.
    #[inline(always)]
    pub(crate) fn end_run(&mut self, has_more: bool) -> u32 {
        let length = size_of::<CapturedFrame>() as u64 * at_most(self.count, RECORDS);
        // SAFETY: the frames follow the piece with no gap.
        let is_sent = length == 0 || unsafe { send(&raw const self.batch, length) };
        if !is_sent || self.is_lost != 0 {
            return capture_end::UNREADABLE;
        }
        if !has_more {
            return capture_end::ROOT;
        }
        (self.runs, self.count) = (self.runs + 1, 0);
        capture_end::TOO_DEEP
    }

    /// Sends up to a page of the process's memory with the sample. If that fails, the agent reads it later.
    #[inline(never)]
    pub(crate) fn send_excerpt(&mut self, address: u64, length: u64) {
        let length = at_most(length, PAGE);
        self.excerpt.address = address;
        // SAFETY: `length` is at most the array's, which follows the piece with no gap.
        unsafe {
            if copy_user(self.bytes.as_mut_ptr(), length, address) {
                send(&raw const self.excerpt, length);
            }
        }
    }
}
