//! Captures the frames that a runtime keeps outside the machine's stack.
//!
//! Each runtime has a program of its own, which the sampler calls for the processes that the agent has
//! asked about. Such a program takes one batch of frames, sends it, and calls itself for the next.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, ProgramArray};
use aya_ebpf::programs::PerfEventContext;

use crate::abi::{CaptureRequest, CapturedFrame, Piece, Sample, capture_end, kind};
use crate::kernel::{PAGE, at_most, copy_user, fresh, read_user};
use crate::rings::{SAMPLES, is_nearly_full};
use crate::stamp::Peek;

/// The frames that one run of a program takes. The kernel allows 32 runs or so in a row.
pub(crate) const BATCH: usize = 32;
/// The first run may put a record of its own before them.
const RECORDS: usize = BATCH + 1;
const SENT_SLOTS: u32 = 1 << 15;

/// What the agent wants of each pid.
#[map]
pub(crate) static REQUESTS: HashMap<u32, CaptureRequest> =
    HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);

#[map]
static CAPTURERS: ProgramArray = ProgramArray::with_max_entries(8, 0);

/// Hashes of the functions whose excerpts have been sent. One that loses its slot is sent again.
#[map]
static SENT: Array<u64> = Array::with_max_entries(SENT_SLOTS, 0);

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
    batch: Piece,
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
    read_user(base + offset.into()).unwrap_or(0)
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
    SAMPLES
        .output::<[u8]>(bytes, BPF_RB_NO_WAKEUP.into())
        .is_ok()
}

impl Capturer {
    /// Hands `sample` to its runtime's program, which sends it. If there is none, this returns.
    #[inline(always)]
    pub(crate) fn start(&mut self, context: &PerfEventContext, sample: &mut Sample) {
        let task = &sample.header.task;
        // SAFETY: the value is copied at once, and the kernel frees entries only after programs end.
        let Some(request) = (unsafe { REQUESTS.get(task.pid) }) else {
            return;
        };
        self.request = *request;
        self.process = task.start ^ (u64::from(task.pid) << 40 | u64::from(task.exec_count) << 20);
        (self.runs, self.is_lost, self.count) = (0, 0, 0);
        (self.batch.kind, self.excerpt.kind) = (kind::FRAMES, kind::EXCERPT);
        (self.batch.cpu, self.excerpt.cpu) = (sample.cpu, sample.cpu);
        (self.batch.time, self.excerpt.time) = (sample.header.time, sample.header.time);
        (sample.request, sample.capture_end) = (self.request.serial, capture_end::UNREADABLE);
        // SAFETY: the programs in the array take a sample's context.
        unsafe { CAPTURERS.tail_call(context, self.request.program) };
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

    /// Sends the batch. If the program `has_more`, runs it again, and returns only if that is refused.
    #[inline(always)]
    pub(crate) fn finish(&mut self, context: &PerfEventContext, has_more: bool) -> u32 {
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
        // SAFETY: as in `start`.
        unsafe { CAPTURERS.tail_call(context, self.request.program) };
        capture_end::TOO_DEEP
    }

    /// Whether the function with this hash is new, and there is room to describe it. It then counts as sent.
    #[inline(always)]
    pub(crate) fn is_first_sight(hash: u64) -> bool {
        let Some(slot) = SENT.get_ptr_mut(hash as u32 % SENT_SLOTS) else {
            return false;
        };
        // SAFETY: if CPUs race for the slot, an excerpt is sent twice, and no worse happens.
        let slot = unsafe { &mut *slot };
        let is_new = *slot != hash && !is_nearly_full(&SAMPLES);
        if is_new {
            *slot = hash;
        }
        is_new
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
