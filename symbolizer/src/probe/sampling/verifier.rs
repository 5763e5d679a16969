//! Ways to put things so that the kernel's verifier can follow them.

pub(crate) const PAGE: usize = 4096;

#[inline(always)]
pub(crate) fn to_page_end(address: u64) -> u64 {
    PAGE as u64 - address % PAGE as u64
}

/// `value`, or `limit` if that is less, in a form that lets the verifier see the bound.
#[inline(always)]
pub(crate) fn at_most(value: u64, limit: usize) -> u64 {
    // SAFETY: it reads a local. Being volatile, it stops the compiler from proving the comparison
    // needless, or from making it on a copy that the verifier does not track.
    let value = unsafe { (&raw const value).read_volatile() };
    if value > limit as u64 {
        limit as u64
    } else {
        value
    }
}

/// A value from a map, read again. The verifier does not follow values there, so it checks what comes
/// after once, and not once for each way that leads to it.
#[inline(always)]
pub(crate) fn fresh(value: &u64) -> u64 {
    // SAFETY: the pointer comes from a reference.
    unsafe { core::ptr::read_volatile(value) }
}
