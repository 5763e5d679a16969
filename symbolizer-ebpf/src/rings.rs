//! The ring buffers, and the counts of what did not fit in them.
//!
//! Samples have a ring of their own, so that a flood of them cannot push out a write or an exit.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray, RingBuf};

use crate::abi::Counters;
use crate::kernel::setting;

// The loader sets both sizes.
#[map]
pub(crate) static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
pub(crate) static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

#[map]
static COUNTERS: PerCpuArray<Counters> = PerCpuArray::with_max_entries(1, 0);

/// The agent sets it while nothing is being sampled, and its timer is slow.
#[map]
static IS_DOZING: Array<u32> = Array::with_max_entries(1, 0);

#[inline(always)]
pub(crate) fn is_agent_dozing() -> bool {
    IS_DOZING.get(0) != Some(&0)
}

/// Whether more than so many `quarters` of `ring` are in use.
#[inline(always)]
pub(crate) fn is_fuller_than(ring: &RingBuf, quarters: u32) -> bool {
    let bytes = match core::ptr::eq(ring, &SAMPLES) {
        true => setting!(sample_ring_bytes),
        false => setting!(event_ring_bytes),
    };
    ring.query(BPF_RB_AVAIL_DATA.into()) > u64::from(bytes / 4 * quarters)
}

/// The flags to submit with. What is not urgent waits for the agent's timer while there is room.
#[inline(always)]
pub(crate) fn wakeup(ring: &RingBuf, urgent: bool) -> u64 {
    if urgent || is_fuller_than(ring, 1) {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    }
    .into()
}

#[inline(always)]
pub(crate) fn count(amount: u64, counter: impl FnOnce(&mut Counters) -> &mut u64) {
    if let Some(counters) = COUNTERS.get_ptr_mut(0) {
        // SAFETY: the entry belongs to this CPU, and the sampler, which may interrupt the other
        // programs, has its own counters.
        *counter(unsafe { &mut *counters }) += amount;
    }
}

/// Sends an event, which `fill` writes in place.
///
/// `T` must be one of the ABI's structs, for which any bytes are valid.
#[inline(always)]
pub(crate) fn send<T: 'static>(urgent: bool, fill: impl FnOnce(&mut T)) {
    let flags = wakeup(&EVENTS, urgent);
    let Some(mut entry) = EVENTS.reserve::<T>(0) else {
        return count(1, |it| &mut it.lost_events);
    };
    // SAFETY: the ring holds zeros or old events, and either makes a valid `T`.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(flags);
}
