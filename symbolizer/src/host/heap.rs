//! jitsym's own heap.

/// Gives the kernel back the free pages in the midst of the heap, which glibc would keep for ever.
pub(crate) fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only returns free memory to the kernel.
    unsafe {
        libc::malloc_trim(0);
    }
}
