//! Keeping a long-lived server's memory flat under glibc. A `MALLOC_` variable that the user has set wins.

/// Call this before any thread starts.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "no safe crate offers mallopt")]
pub fn tune_for_serving() {
    let settings = [
        // With a heap for each thread, the journal's entries wander among them, and every heap keeps its peak.
        ("MALLOC_ARENA_MAX", libc::M_ARENA_MAX, 1),
        // sled takes 512 KiB for each flush. In the heap, those buffers leave holes that small entries pin.
        ("MALLOC_MMAP_THRESHOLD_", libc::M_MMAP_THRESHOLD, 500_000),
        // Fixing that threshold also fixes this one, at a size that would shrink and regrow the heap all the time.
        ("MALLOC_TRIM_THRESHOLD_", libc::M_TRIM_THRESHOLD, 4 << 20),
    ];
    for (_, setting, value) in settings.into_iter().filter(|(name, ..)| std::env::var_os(name).is_none()) {
        // SAFETY: it takes two integers, and only sets a limit under the allocator's own lock.
        unsafe { libc::mallopt(setting, value) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn tune_for_serving() {}
