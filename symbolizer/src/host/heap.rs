//! jitsym's own heap.

/// glibc would give each thread an arena, up to eight for each CPU. The file workers come and go, and each
/// arena would end up as large as the largest job that any has had. This must come before any thread.
pub(crate) fn share_arenas(count: usize) {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a limit of the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, count as i32);
    }
}

/// Gives the kernel back the free pages in the midst of the heap, which glibc would keep for ever.
pub(crate) fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only returns free memory to the kernel.
    unsafe {
        libc::malloc_trim(0);
    }
}
