//! Keeping a long-lived server's memory flat.

/// glibc gives each thread a heap of its own. The journal's entries move from one to another as they turn over, and
/// every heap keeps its peak, so memory creeps up for hours. Call this before any thread starts.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "no safe crate offers mallopt")]
pub fn use_one_heap() {
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        // SAFETY: it takes two integers, and only sets a limit under the allocator's own lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn use_one_heap() {}
