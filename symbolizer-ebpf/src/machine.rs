//! What the code that reads a thread's memory needs of the kernel. The agent has its own of each.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::abi::lane;
use crate::capturer::Capturer;
use crate::kernel::setting;
pub(crate) use crate::kernel::{copy_user, read_user};
use crate::rings::{SAMPLES, is_fuller_than};

const SENT_SLOTS: u32 = 1 << 15;
const THREAD_SLOTS: u32 = 1 << 12;

/// Hashes of the functions whose excerpts have been sent. One that loses its slot is sent again.
#[map]
static SENT: Array<u64> = Array::with_max_entries(SENT_SLOTS, 0);

/// The state that each Python thread was last found to have.
#[map]
static PYTHON_THREADS: Array<u64> = Array::with_max_entries(THREAD_SLOTS, 0);

/// Says whether there was room.
#[inline(always)]
pub(crate) fn send_piece(bytes: &[u8]) -> bool {
    let flags = BPF_RB_NO_WAKEUP.into();
    SAMPLES.output::<[u8]>(bytes, flags).is_ok()
}

#[inline(always)]
pub(crate) fn is_short_of_room() -> bool {
    is_fuller_than(&SAMPLES, 3)
}

#[inline(always)]
pub(crate) fn stack_bytes() -> u32 {
    setting!(stack_bytes)
}

/// Whether the function with this hash is new, and there is room to describe it. It then counts as sent.
#[inline(always)]
pub(crate) fn is_first_sight(hash: u64) -> bool {
    let Some(slot) = SENT.get_ptr_mut(hash as u32 % SENT_SLOTS) else {
        return false;
    };
    // SAFETY: if CPUs race for the slot, an excerpt is sent twice, and no worse happens.
    let slot = unsafe { &mut *slot };
    let is_new = *slot != hash && !is_short_of_room();
    if is_new {
        *slot = hash;
    }
    is_new
}

#[inline(always)]
pub(crate) fn python_thread(hash: u32) -> Option<&'static mut u64> {
    let slot = PYTHON_THREADS.get_ptr_mut(hash % THREAD_SLOTS);
    // SAFETY: whatever another thread or CPU writes there is checked before it is used.
    slot.map(|it| unsafe { &mut *it })
}

#[inline(always)]
pub(crate) fn send_v8_string(capturer: &mut Capturer, text: u64) -> u32 {
    v8_send_string(capturer.batch.stream % lane::COUNT, text)
}

/// The verifier checks an exported function once, and any other again for each call.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn v8_send_string(lane: u32, text: u64) -> u32 {
    let scratch = crate::sampler::scratch(lane);
    scratch.map_or(0, |it| crate::v8::send_string(&mut it.capturer, text))
}
